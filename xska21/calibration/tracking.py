"""Kernel: the gain of one dish through one stretch, from all of its firings.

It is a bandpass × a drift that all channels share × small changes in the bandpass's shape.
Noise in the bandpass is constant in time, and noise in the drift is constant along the band.
Noise in the changes would be neither, and would multiply the whole system temperature; so
only those that are surely real are kept.
"""

from dataclasses import dataclass

import numpy as np

from xska21.calibration.applying import Product
from xska21.calibration.firings import Firings, trends
from xska21.calibration.scatter import per_time
from xska21.calibration.smoothness import bandpass, drift, orthonormal, significant
from xska21.core.waterfalls import Tile
from xska21.numerics.splines import Curve

_FEWEST_FOR_TRENDS = 20
_LEAST_SIGNIFICANCE = 10.0
# A gain holds for this many of the diode's longest pauses from a good firing.
_REACH = 10


@dataclass(frozen=True)
class DiodeSolution:
    """``drift`` × `trends` @ ``spectra``, except in the ``lapses``: rising pairs of times."""

    drift: Curve
    spectra: np.ndarray
    lapses: np.ndarray

    def terms(self, tile: Tile) -> dict[str, Product]:
        """The gain in one tile."""
        time = per_time(tile, "time")
        level = self.drift(time)
        level[(np.searchsorted(self.lapses, time) % 2 == 1) | (level <= 0)] = np.nan
        used = trends(tile)[:, : len(self.spectra)]
        return {"gain": Product(level[:, None] * used, self.spectra)}


@np.errstate(all="ignore")
def track(pause: float, whole: Firings | None) -> DiodeSolution | None:
    """The solution, if there is one. The diode never waits longer than ``pause`` seconds."""
    if whole is None:
        return None
    spectrum = np.nan_to_num(whole.sums[0] / whole.weights[0])
    if not (valid := (whole.level > 0) & np.isfinite(whole.level_weight)).any():
        return None
    time = whole.time[valid]
    curve, kept = drift(time, whole.level[valid], whole.level_weight[valid])
    spectra = bandpass(spectrum, whole.weights[0], _LEAST_SIGNIFICANCE)[None]
    if kept.sum() >= _FEWEST_FOR_TRENDS and (changes := _changes(whole, spectrum, valid)).any():
        spectra = spectra * (changes + np.eye(len(changes), 1))
    return DiodeSolution(curve, spectra, _lapses(time[kept], _REACH * pause))


def _changes(whole: Firings, spectrum: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """How each channel follows each trend, as a share of its mean."""
    score = spectrum * (whole.sums - spectrum * whole.weights)
    information = spectrum**2 * whole.weights[0]
    usual = np.median(information[information > 0])
    trends, weight = whole.trends[valid], whole.level_weight[valid]
    independent = orthonormal((trends.T * weight) @ trends / weight.sum())[1:]
    slopes = independent @ score / np.maximum(information, usual)
    # The sky and 1/f noise make the longest waves along the band noisier than the rest.
    noise = np.sqrt(np.maximum(whole.misfit / len(whole.time), 1) / usual)
    return independent.T @ significant(slopes, noise) if len(slopes) else 0 * score


def _lapses(time: np.ndarray, reach: float) -> np.ndarray:
    starts, ends = np.r_[-np.inf, time + reach], np.r_[time - reach, np.inf]
    return np.column_stack([starts, ends])[starts < ends].ravel()
