"""Kernel: the steps that the diode makes in one tile, reduced to a spectrum and a time series."""

from dataclasses import dataclass

import numpy as np

from xska21.calibration.scatter import median, per_time, relative_noise, spectra_at
from xska21.core.block import Block
from xska21.core.waterfalls import Tile

_OUTLIER = 5.0
_ROUNDS = 2


@dataclass(frozen=True)
class Firings:
    """The steps of one dish per kelvin, as ``level`` × a spectrum.

    ``sums`` is Σ w u step / level in each channel, and ``weights`` is Σ w u, for the inverse
    variance w and each of the `trends` u.
    """

    time: np.ndarray
    trends: np.ndarray
    level: np.ndarray
    level_weight: np.ndarray
    sums: np.ndarray
    weights: np.ndarray


def trends(tile: Tile) -> np.ndarray:
    """What the shape of a bandpass may follow, as (time, trend). The first is constant."""
    across, height = per_time(tile, "across"), np.sin(np.radians(per_time(tile, "elevation")))
    return np.column_stack([np.ones(len(across)), height, across, across**2, across**3])


@np.errstate(all="ignore")
def measure_firings(block: Block, tile: Tile) -> Firings | None:
    """The tile's firings; None if it has no good one."""
    time = per_time(tile, "time")
    on, before, after, share = _neighbours(per_time(tile, "firing"), time, tile.own)
    if not len(on):
        return None
    lit, early, late = (spectra_at(block, times) for times in (on, before, after))
    noise, share = relative_noise(block, tile)[:, None], share[:, None]
    diode = np.broadcast_to(tile.labels["diode"][:, 0], (len(time), lit.shape[1]))[on]
    dark = early + share * (late - early)
    spread = (lit * noise[on]) ** 2 + (dark * noise[before]) ** 2 * (share**2 + (1 - share) ** 2)
    return _factored((lit - dark) / diode, np.sqrt(spread) / diode, time[on], trends(tile)[on])


def _neighbours(firing: np.ndarray, time: np.ndarray, own: slice) -> tuple[np.ndarray, ...]:
    """Samples with the diode on, two with it off, and the share of the later in interpolating.

    Each sample of a long firing takes its mirror images in the firing's two edges.
    """
    on, off = own.start + np.flatnonzero(firing[own]), np.flatnonzero(~firing)
    if not len(off):
        return (off,) * 4
    place = np.searchsorted(off, on)
    last, following = off[(place - 1).clip(0)], off[place.clip(max=len(off) - 1)]
    before = off[(place - np.abs(on - last)).clip(0)]
    after = off[(place - 1 + np.abs(following - on)).clip(max=len(off) - 1)]
    before = np.where((place == 0) | (time[after] == time[on]), after, before)
    after = np.where((place == len(off)) | (time[before] == time[on]), before, after)
    share = np.nan_to_num((time[on] - time[before]) / (time[after] - time[before]), posinf=0)
    # From one side alone the slope of the sky is taken for the diode, so that is a last resort.
    sound = (before != after) | (time[before] == time[on])
    keep = sound if sound.any() else ~sound
    return on[keep], before[keep], after[keep], np.where(before == after, 0, share)[keep]


def _factored(
    step: np.ndarray, noise: np.ndarray, time: np.ndarray, trends: np.ndarray
) -> Firings | None:
    spectrum, by_channel = median(step, 0), median(noise, 0)
    level, by_time = median(step / spectrum, 1), median(noise / by_channel, 1)
    # Weights that followed each value's own noise would bias the mean.
    misfit = np.abs(step - np.outer(level, spectrum)) / np.outer(by_time, by_channel)
    excess = np.maximum(median(misfit, 1) / 0.6745, 1)
    good = misfit < _OUTLIER * excess[:, None]
    weight = np.where(good, np.outer((by_time * excess) ** -2, by_channel**-2), 0)
    step = np.where(good, step, 0)
    level, spectrum = rank_one(step, weight, np.nan_to_num(spectrum))
    level_weight = weight @ spectrum**2
    if not (seen := level_weight > 0).any():
        return None
    sums, weights = (trends.T * level) @ (weight * step), (trends.T * level**2) @ weight
    return Firings(time[seen], trends[seen], level[seen], level_weight[seen], sums, weights)


def rank_one(
    values: np.ndarray, weight: np.ndarray, spectrum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A level for each row and a spectrum, improved from a guess; zero where they have no data."""
    weighted = weight * values
    for _ in range(_ROUNDS):
        level = np.nan_to_num((weighted @ spectrum) / (weight @ spectrum**2))
        spectrum = np.nan_to_num((level @ weighted) / (level**2 @ weight))
    return level, spectrum
