"""The spectral modes and the noise of a scan, from a sample of bounded size with the sky in it."""

from dataclasses import dataclass

import numpy as np

from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.geometry.slopes import Centres
from xska21.instrument.flicker import Flicker
from xska21.mapmaking.modes import Modes
from xska21.mapmaking.residuals import SIGNIFICANT, Meter, Trial
from xska21.mapmaking.sample import Sample
from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.drifts import Drifts
from xska21.numerics.octaves import Octaves

# The sky is mapped in so many channels, besides the modes.
_CHANNELS = 8
# The rest is bright if noise is less than this share of it.
_BRIGHT_REST = 0.1
# Drifts under this share of the white noise, at a radian in so many samples, cost under 1%.
_HARMLESS, _CROSSING = 0.1, 5.0


@dataclass(frozen=True)
class Noise:
    """The ``white`` variance at unit weight and the ``drifts``: of each mode, then of the rest."""

    modes: Modes
    white: np.ndarray
    drifts: Drifts
    #: For each, 1 if slopes across the pixels fit better than level pixels, and -1 if worse.
    slopes_fit: np.ndarray
    interval: float
    #: Of a channel about its mean in a series, sky and all.
    variance: float

    def needs_slopes(self, resolved: bool) -> np.ndarray:
        """Where they fit better; and where a smooth sky has drifts, unless they fit worse.

        A filter against drifts magnifies the steps between level pixels, so the map loses large
        scales. The sky is smooth if the beam is ``resolved``, or if slopes fit any mode better.
        """
        lives = 1 / (self.drifts.rates * self.interval)
        at_crossing = 2 * lives / (1 + (lives / _CROSSING) ** 2) @ self.drifts.variances
        better, smooth = self.slopes_fit > 0, resolved or self.slopes_fit.sum() > 0
        return better | (smooth & (self.slopes_fit == 0) & (at_crossing > _HARMLESS))


def estimate(
    sample: Sample, centres: Centres, interval: float, most_modes: int, known: Flicker | None
) -> Noise:
    """The noise, of which only the level is measured if its spectrum is ``known``."""
    if not sample.series:
        raise InputError(
            "every sample on the grid is flagged, blank, constant or of zero weight; "
            "check FLAG, WEIGHT and the pointing"
        )
    series = list(sample.series.values())
    modes = Modes.of(Block(sample.changes.T.copy(), sample.weight.T.copy()), most_modes)
    meter = Meter(interval, max(np.ptp(each.path.seconds) for each in series))
    octaves, share, slopes_fit = _measure(series, modes, meter, centres)
    if share[:, -1].min() < _BRIGHT_REST and len(modes) > modes.bright:
        # Gaps would carry a little of that sky into the faint modes.
        modes = modes[: modes.bright]
        octaves, _, slopes_fit = _measure(series, modes, meter, centres)
    excess = octaves.variance > octaves.variance[:, -1:] * (1 + SIGNIFICANT * octaves.uncertainty)
    kept = np.flatnonzero(excess.any(axis=0)[:-1] | (np.arange(len(modes)) < modes.bright))
    modes, kept = modes[kept], np.append(kept, -1)
    white, drifts = octaves[kept].fit(interval)
    if known is not None:
        white, drifts = _of_model(known, modes, octaves[kept], interval)
    squares = sum(float(np.sum(each.values**2, dtype=float)) for each in series)
    count = sum(np.count_nonzero(each.weight) for each in series)
    return Noise(modes, white, drifts, slopes_fit[kept], interval, squares / count)


def _of_model(
    flicker: Flicker, modes: Modes, measured: Octaves, interval: float
) -> tuple[np.ndarray, Drifts]:
    unit, count = np.linalg.qr(modes.shapes)[0], len(measured.pairs)
    shares = flicker.shares(unit)
    shares = np.append(shares, max(len(unit) - shares.sum(), 0) / (len(unit) - len(shares)))
    cycles = np.geomspace(2.0 ** -(count + 2), 0.5, 4096)
    model = Octaves.expected(cycles, 1 + np.outer(flicker.excess(cycles / interval), shares), count)
    white, drifts = model.fit(interval)
    return white * nonzero(measured.variance[0, -1:]) / model.variance[0, -1], drifts


def _measure(
    series: list[Series], modes: Modes, meter: Meter, centres: Centres
) -> tuple[Octaves, np.ndarray, np.ndarray]:
    """For each mode and the rest: its noise, the share of it that is noise, and if slopes fit."""
    live = np.flatnonzero(np.any([each.weight.any(axis=0) for each in series], axis=0))
    chosen, few, totals = spread_over(live, min(len(live), _CHANNELS)), [], []
    for each in series:
        amplitudes, rest = modes.part(each.astype(float))
        few.append(amplitudes.beside(rest[chosen]))
        totals.append(meter.of([amplitudes.beside(rest)], len(modes)))
    total = sum(totals[1:], totals[0])
    share, slopes_fit = Trial(few, len(modes), meter, centres).share_of_noise(total)
    # The modes take their part of the white noise from the rest.
    whole = np.append(np.ones(len(modes)), len(live) / max(len(live) - len(modes), 1))
    return total.times(share * whole), share, slopes_fit


def spread_over(items: np.ndarray, count: int) -> np.ndarray:
    """So many of ``items``, evenly spaced, with repeats if there are too few."""
    return items[(np.arange(count) * 2 + 1) * len(items) // (2 * count)]
