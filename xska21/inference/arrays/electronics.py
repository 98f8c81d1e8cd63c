"""The gains of a forward model: their form, their priors, and where a fit of them starts."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xska21.calibration.calibrating import calibrate
from xska21.core.backend import Array
from xska21.core.gains import GAIN_DIMS
from xska21.core.timing import seconds_of
from xska21.inference.arrays.observed import DIMS, Observed
from xska21.inference.priors import LogNormal, Normal
from xska21.instrument import measurement
from xska21.instrument.electronics import GainErrors, Reflections
from xska21.numerics.delays import prolate_root
from xska21.numerics.tones import strongest_delay

_FEED = ("antenna_name", "jones")
LAYOUT = {
    "gain_level": ((), "1"),
    "gain_amplitude": (_FEED, "1"),
    "gain_phase": (_FEED, "deg"),
    "gain_delay": (_FEED, "s"),
    "gain_ripple": ((*_FEED, "ripple_mode", "part"), "1"),
    "gain_drift": ((*_FEED, "drift_mode", "part"), "1"),
    "reflection_amplitude": ((*_FEED, "part"), "1"),
    "reflection_delay": (("antenna_name",), "s"),
}

# Raw data have any unit, so the gains must not set the scale of flux. In e-folds.
_ANY_LEVEL = 10.0
_FAINTEST_MODE = 1e-4
# For each cycle across the band.
_TRIAL_DELAYS = 16


class Electronics(NamedTuple):
    """Each channel's ``offset`` from the middle of the band, and the shapes of smooth changes."""

    offset: Array
    ripples: Array
    drifts: Array

    @classmethod
    def of(cls, ds: xr.Dataset, errors: GainErrors) -> "Electronics":
        """With the periods of ``errors``."""
        frequency = ds.frequency.values
        shapes = (
            _modes(frequency, errors.ripple_period),
            _modes(seconds_of(ds), errors.drift_period),
        )
        return cls(frequency - frequency.mean(), *shapes)

    @property
    def sizes(self) -> dict[str, int]:
        """Of the dimensions that only parameters have."""
        return {"ripple_mode": self.ripples.shape[1], "drift_mode": self.drifts.shape[1], "part": 2}

    def gains(self, xp: Any, given: dict[str, Array]) -> Array:
        """(time, antenna, frequency, jones), or what broadcasts to that; None with no gains."""
        offset, parts, found = self.offset[:, None], xp.asarray([1, 1j]), None
        if "gain_level" in given:
            constant = given["gain_amplitude"] + 1j * xp.radians(given["gain_phase"])
            ripple = xp.einsum("fm,ajm->afj", self.ripples, given["gain_ripple"] @ parts)
            drift = xp.einsum("tm,ajm->taj", self.drifts, given["gain_drift"] @ parts)
            found = given["gain_level"] * xp.exp(constant[:, None] + ripple)
            found = found * measurement.delay_gain(given["gain_delay"][:, None], offset)
            found = found * xp.exp(drift)[:, :, None]
        if "reflection_delay" in given:
            amplitude, delay = given["reflection_amplitude"] @ parts, given["reflection_delay"]
            echo = measurement.reflection_gain(amplitude[:, None], delay[:, None, None], offset)
            found = echo if found is None else found * echo
        return found


def _modes(places: np.ndarray, period: float) -> np.ndarray:
    root = prolate_root(places, 1 / period)
    return root[:, np.sqrt(np.mean(root**2, axis=0)) > _FAINTEST_MODE]


def gain_priors(errors: GainErrors, middle: float, turns: np.ndarray) -> dict[str, Any]:
    """Phases and delays are those less the reference's, and zero in feeds that ``turns`` lacks."""
    phase = np.hypot(errors.phase, 360 * errors.delay * middle)
    return {
        "gain_level": LogNormal(1, _ANY_LEVEL),
        "gain_amplitude": Normal(0, errors.amplitude),
        "gain_phase": Normal(0, np.sqrt(2) * phase * turns),
        "gain_delay": Normal(0, np.sqrt(2) * errors.delay * turns),
        "gain_ripple": Normal(0, errors.ripple / np.sqrt(2)),
        "gain_drift": Normal(0, errors.drift / np.sqrt(2)),
    }


def reflection_priors(echoes: Reflections) -> dict[str, Any]:
    """Each part of the amplitude is as wide as the whole."""
    return {"reflection_amplitude": Normal(0, echoes.amplitude), "reflection_delay": echoes.delay}


def solved_gains(data: Observed, parts: list[xr.Dataset], reference: int) -> np.ndarray:
    """Those of StEFCal, in every channel."""
    ds = data.ds
    weight = xr.Variable(DIMS, data.weight, {"units": "Jy-2"})
    ds = ds.assign(VISIBILITY=ds.VISIBILITY.assign_attrs(units="Jy"), WEIGHT=weight)
    options = {"smooth": False, "min_snr": 0, "interval": np.ptp(seconds_of(ds)) * 2 + 1e4}
    solved = calibrate(ds, sky=parts, reference=str(data.names[reference]), **options)
    return solved.gain.sel(data.coords).transpose(*GAIN_DIMS).values.astype(complex)


def corrections(data: Observed, model: np.ndarray) -> np.ndarray:
    """(antenna, frequency, jones): the factor on each gain that alone fits ``model`` best."""
    first, second, left, right = data.wiring
    weighed = data.weight * model.conj()
    sums = np.stack([np.sum(weighed * each, axis=0) for each in (data.values, model)], axis=-1)
    totals = np.zeros((len(data.names), len(data.jones), model.shape[2], 2), complex)
    for antennas, feeds, part in ((first, left, sums), (second, right, sums.conj())):
        np.add.at(totals, (antennas[:, None], feeds), part.swapaxes(1, 2))
    return (totals[..., 0] / totals[..., 1].real.clip(1e-300)).swapaxes(1, 2)


def guess(
    gains: np.ndarray, frequency: np.ndarray, delays: tuple[Any, Any] | None
) -> dict[str, Any]:
    """Parameters near a table of gains: phases and the ``delays`` of echoes have many minima."""
    count = np.isfinite(gains).sum(axis=0).swapaxes(1, 2)
    gains = np.nansum(gains, axis=0).swapaxes(1, 2) / count.clip(1)
    if not (known := (count > 0) & (gains != 0)).any():
        return {}
    size, offset = np.log(np.abs(np.where(known, gains, 1))), frequency - frequency.mean()
    level, turns = np.median(size[known]), known * np.exp(1j * np.angle(gains))
    delay = np.zeros(gains.shape[:2])
    if len(frequency) > 1:
        delay = strongest_delay(turns.reshape(delay.size, -1), frequency).reshape(delay.shape)
    phase = np.angle(
        np.sum(turns / measurement.delay_gain(delay[..., None], offset), axis=-1), True
    )
    amplitude = np.sum((size - level) * known, axis=-1) / known.sum(axis=-1).clip(1)
    found = {"gain_level": np.exp(level), "gain_amplitude": amplitude}
    found |= {"gain_phase": phase, "gain_delay": delay}
    if delays is not None and len(frequency) > 3:
        found |= _echoes(known * (size - level - amplitude[..., None]), known, offset, delays)
    return found


def _echoes(
    size: np.ndarray, known: np.ndarray, offset: np.ndarray, delays: tuple[Any, Any]
) -> dict[str, np.ndarray]:
    """From the logarithm of each gain's modulus, which the reference's own echo does not enter."""
    smooth = np.linalg.qr(np.vander(offset / np.ptp(offset), 3))[0]
    size = known * (size - size @ smooth @ smooth.T)
    count = 2 + int(_TRIAL_DELAYS * np.max(delays[1] - delays[0]) * np.ptp(offset))
    found = []
    for own, good, trials in zip(size, known, np.linspace(*delays, count).T, strict=True):
        waves = measurement.delay_gain(-trials, offset[:, None])
        amplitudes = 2 * own @ waves / good.sum(axis=-1, keepdims=True).clip(1)
        best = np.sum(np.abs(amplitudes) ** 2, axis=0).argmax()
        found.append((amplitudes[:, best, None].copy().view(float), trials[best]))
    amplitude, delay = map(np.array, zip(*found, strict=True))
    return {"reflection_amplitude": amplitude, "reflection_delay": delay}
