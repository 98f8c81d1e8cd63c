"""Kernel: the gain of one dish through one stretch, from all of its firings.

It is a bandpass × a drift that all channels share × small changes in the bandpass's shape.
Noise in the bandpass is constant in time, and noise in the drift is constant along the band.
Noise in the changes would be neither, and would multiply the whole system temperature; so
only those that are surely real are kept.
"""

from dataclasses import dataclass

import numpy as np

from xska21.calibration.applying import Product
from xska21.calibration.firings import Firings, rank_one, trends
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
def track(pause: float, *tiles: Firings | None) -> DiodeSolution | None:
    """The solution, if there is one. The diode never waits longer than ``pause`` seconds."""
    if not (parts := [part for part in tiles if part]):
        return None
    sums, weights = np.array([p.sums for p in parts]), np.array([p.weights for p in parts])
    guess = np.nan_to_num(sums[:, 0].sum(axis=0) / weights[:, 0].sum(axis=0))
    scales, spectrum = rank_one(np.nan_to_num(sums[:, 0] / weights[:, 0]), weights[:, 0], guess)
    time = np.concatenate([p.time for p in parts])
    level = np.concatenate([p.level * scale for p, scale in zip(parts, scales, strict=True)])
    weight = np.concatenate([p.level_weight / s**2 for p, s in zip(parts, scales, strict=True)])
    if not (valid := (level > 0) & np.isfinite(weight)).any():
        return None
    curve, kept = drift(time[valid], level[valid], weight[valid])
    spectra = bandpass(spectrum, scales**2 @ weights[:, 0], _LEAST_SIGNIFICANCE)[None]
    if kept.sum() >= _FEWEST_FOR_TRENDS:
        followed = np.concatenate([p.trends for p in parts])[valid], weight[valid]
        changes = _changes(*followed, sums, weights, np.outer(scales, spectrum)[:, None])
        spectra = spectra * (changes + np.eye(len(changes), 1)) if changes.any() else spectra
    return DiodeSolution(curve, spectra, _lapses(time[valid][kept], _REACH * pause))


def _changes(
    trends: np.ndarray, weight: np.ndarray, sums: np.ndarray, weights: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """How each channel follows each trend, as a share of each tile's ``mean`` step."""
    score = (mean * (sums - mean * weights)).sum(axis=0)
    information = (mean[:, 0] ** 2 * weights[:, 0]).sum(axis=0)
    usual = np.median(information[information > 0])
    independent = orthonormal((trends.T * weight) @ trends / weight.sum())[1:]
    slopes = independent @ score / np.maximum(information, usual)
    return independent.T @ significant(slopes, usual**-0.5) if len(slopes) else 0 * score


def _lapses(time: np.ndarray, reach: float) -> np.ndarray:
    starts, ends = np.r_[-np.inf, time + reach], np.r_[time - reach, np.inf]
    return np.column_stack([starts, ends])[starts < ends].ravel()
