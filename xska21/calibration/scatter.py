"""Kernels: robust statistics, and the radiometer noise of total-power data."""

import numpy as np
from scipy.special import ndtri

from xska21.core.backend import Array, to_host
from xska21.core.block import Block
from xska21.core.waterfalls import Tile
from xska21.geometry.frames import to_vectors

_MOST_VALUES = 2**15
# A spectrometer's window correlates channels that are nearer than this.
_LAG = 3
# Data that seem this much quieter than the radiometer equation allows have no noise to measure.
_QUIETEST = 0.05


def median(values: np.ndarray, axis: int) -> np.ndarray:
    """Ignoring NaN, several times faster than NumPy's; NaN where there is nothing else."""
    ordered = np.sort(values, axis=axis)
    count = np.count_nonzero(ordered == ordered, axis=axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, i, axis) for i in ((count - 1) // 2, count // 2))
    return (low + high).squeeze(axis) / 2


def deviation(values: np.ndarray) -> float:
    """The standard deviation about zero of Gaussian values, among outliers and NaN."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(median(sizes, 0) / ndtri(0.75)) if sizes.size else np.nan


def spectra_at(block: Block, times: np.ndarray) -> np.ndarray:
    """Some spectra of one dish, copied to the host; NaN where they are missing, or zero."""

    def picked(array: Array) -> Array:
        whole = array is not None and len(array) == len(block.values)
        return array if array is None else to_host(array[times] if whole else array)

    part = Block(*map(picked, (block.values, block.weight, block.flag)))
    values = part.values.astype(np.float64, copy=False)
    np.copyto(values, np.nan, where=~part.good() | (values == 0))
    return values[:, 0]


def per_time(tile: Tile, name: str) -> np.ndarray:
    """A label of one dish, at each time that its block holds."""
    return np.broadcast_to(tile.labels[name][:, 0, 0], len(tile.labels["time"]))


def pointing(tile: Tile) -> np.ndarray:
    """Unit vectors to where one dish points."""
    return to_vectors(per_time(tile, "ra"), per_time(tile, "dec"))


def relative_noise(block: Block, tile: Tile) -> np.ndarray:
    """The white noise at each time, as a share of the total power.

    The ratio of successive spectra is free of the bandpass, and its curvature along the band is
    free of the sky and of correlated 1/f noise.
    """
    seconds, channels = per_time(tile, "exposure"), block.values.shape[-1]
    firing = per_time(tile, "firing")
    first = _successive(firing, max(1, _MOST_VALUES // channels))
    change = np.log(np.abs(spectra_at(block, first + 1) / spectra_at(block, first)))
    change /= np.sqrt(1 / seconds[first] + 1 / seconds[first + 1])[:, None]
    if lag := min(_LAG, channels // 8):
        change = (change[:, : -2 * lag] - 2 * change[:, lag:-lag] + change[:, 2 * lag :]) / 6**0.5
    else:
        change = change[firing[first] == firing[first + 1]]
    measured, expected = deviation(change), tile.labels["radiometer"].item()
    return (measured if measured > _QUIETEST * expected else expected) / np.sqrt(seconds)


def _successive(firing: np.ndarray, most: int) -> np.ndarray:
    """The first of pairs of samples, which have the diode in one state if any pair does."""
    alike = np.flatnonzero(firing[1:] == firing[:-1])
    pairs = alike if len(alike) else np.arange(len(firing) - 1)
    return pairs[:: max(1, -(-len(pairs) // most))]
