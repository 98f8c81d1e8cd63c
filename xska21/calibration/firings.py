"""Kernel: the steps that the diode makes in one tile, reduced to a spectrum and a time series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import ndtri

from xska21.calibration.scatter import median, per_time, relative_noise, spectra_at
from xska21.calibration.stencils import Stencil, stencil
from xska21.core.block import Block
from xska21.core.waterfalls import Tile

_OUTLIER = 5.0
_ROUNDS = 2
# A cubic misses the sky by about this share of its own difference from a straight line.
_CUBIC_ERROR = 0.3


@dataclass(frozen=True)
class Firings:
    """The steps of one dish per kelvin, as ``level`` × a spectrum.

    ``sums`` is Σ w u step / level in each channel, and ``weights`` is Σ w u, for the inverse
    variance w and each of the `trends` u. ``misfit`` is the χ² of each wave along the band.
    """

    time: np.ndarray
    trends: np.ndarray
    level: np.ndarray
    level_weight: np.ndarray
    sums: np.ndarray
    weights: np.ndarray
    misfit: np.ndarray


class _Steps(NamedTuple):
    """(firing, channel): each step, its white noise, and what the sky's curvature added."""

    step: np.ndarray
    noise: np.ndarray
    bend: np.ndarray


def trends(tile: Tile) -> np.ndarray:
    """What the shape of a bandpass may follow, as (time, trend). The first is constant."""
    across, height = per_time(tile, "across"), np.sin(np.radians(per_time(tile, "elevation")))
    return np.column_stack([np.ones(len(across)), height, across, across**2, across**3])


@np.errstate(all="ignore")
def measure_firings(block: Block, tile: Tile) -> Firings | None:
    """The tile's firings; None if it has no good one."""
    time = per_time(tile, "time")
    if (near := stencil(per_time(tile, "firing"), time, tile.own)) is None:
        return None
    _, starts, counts = np.unique(near.firing, return_index=True, return_counts=True)
    steps, middle = _steps(block, tile, near), near.on[starts + counts // 2]
    if len(starts) < len(near.on):
        steps = _means(steps, starts)
    return _factored(steps, time[middle], trends(tile)[middle])


def _steps(block: Block, tile: Tile, near: Stencil) -> _Steps:
    noise, diode = relative_noise(block, tile), tile.labels["diode"][:, 0]
    lit, dark = spectra_at(block, near.on), np.array([spectra_at(block, t) for t in near.off])
    cubic, bend = (np.einsum("nt,ntc->tc", w, dark) for w in (near.cubic, near.cubic - near.linear))
    # Within a firing, each sample that is off serves two that are on.
    uses = np.minimum(np.bincount(near.firing)[near.firing], 2)
    relative = uses * ((near.cubic * noise[near.off]) ** 2).sum(axis=0)
    spread = np.sqrt((lit * noise[near.on, None]) ** 2 + cubic**2 * relative[:, None])
    diode = diode[near.on] if len(diode) > 1 else diode
    return _Steps((lit - cubic) / diode, spread / diode, bend / diode)


def _means(steps: _Steps, starts: np.ndarray) -> _Steps:
    good = np.isfinite(steps.step)
    count = np.add.reduceat(good, starts, dtype=float)
    step, noise, bend = (np.add.reduceat(np.where(good, a, 0), starts) / count for a in steps)
    return _Steps(step, noise / np.sqrt(count), bend)


def _factored(steps: _Steps, time: np.ndarray, trends: np.ndarray) -> Firings | None:
    weight, guess = _robust_weights(steps)
    step, bend = (np.where(weight > 0, array, 0) for array in (steps.step, steps.bend))
    level, spectrum = _rank_one(step, weight, guess)
    information = weight @ spectrum**2
    if not (seen := information > 0).any():
        return None
    doubt = _CUBIC_ERROR * ((weight * bend) @ spectrum / information)
    level_weight = (1 / (1 / information + doubt**2))[seen]
    sums, weights = (trends.T * level) @ (weight * step), (trends.T * level**2) @ weight
    waves = dct((step - np.outer(level, spectrum)) * np.sqrt(weight), norm="ortho")
    misfit = np.einsum("tc,tc->c", waves, waves)
    return Firings(time[seen], trends[seen], level[seen], level_weight, sums, weights, misfit)


def _robust_weights(steps: _Steps) -> tuple[np.ndarray, np.ndarray]:
    """Inverse variances that are zero for outliers, and a first spectrum.

    They are a product of time and channel: those of each value's own noise would bias the mean.
    """
    by_channel = median(steps.noise, 0)
    by_time = median(steps.noise / by_channel, 1)
    level = median(steps.step / median(steps.step, 0), 1)
    # A channel that is flagged for a while has missed some of the drift.
    spectrum = median(steps.step / level[:, None], 0)
    misfit = np.abs(steps.step - np.outer(level, spectrum)) / np.outer(by_time, by_channel)
    excess = np.maximum(median(misfit, 1) / ndtri(0.75), 1)
    weight = np.outer((by_time * excess) ** -2, by_channel**-2)
    return np.where(misfit < _OUTLIER * excess[:, None], weight, 0), np.nan_to_num(spectrum)


@np.errstate(all="ignore")
def joined(parts: list[Firings]) -> Firings:
    """The firings of consecutive tiles, with levels that refer to one spectrum."""
    sums, weights = np.array([p.sums for p in parts]), np.array([p.weights for p in parts])
    guess = np.nan_to_num(sums[:, 0].sum(axis=0) / weights[:, 0].sum(axis=0))
    scales, _ = _rank_one(np.nan_to_num(sums[:, 0] / weights[:, 0]), weights[:, 0], guess)
    scales = np.where(scales > 0, scales, 1)
    each = np.repeat(scales, [len(part.time) for part in parts])
    return Firings(
        np.concatenate([part.time for part in parts]),
        np.concatenate([part.trends for part in parts]),
        np.concatenate([part.level for part in parts]) * each,
        np.concatenate([part.level_weight for part in parts]) / each**2,
        np.tensordot(scales, sums, 1),
        np.tensordot(scales**2, weights, 1),
        np.sum([part.misfit for part in parts], axis=0),
    )


def _rank_one(
    values: np.ndarray, weight: np.ndarray, spectrum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A level for each row and a spectrum, improved from a guess; zero where they have no data."""
    weighted = weight * values
    for _ in range(_ROUNDS):
        level = np.nan_to_num((weighted @ spectrum) / (weight @ spectrum**2))
        spectrum = np.nan_to_num((level @ weighted) / (level**2 @ weight))
    return level, spectrum
