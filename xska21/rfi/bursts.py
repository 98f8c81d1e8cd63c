"""Kernels: bursts too broad to stand out along the band, told from the sky by their abruptness.

Arrays are single precision, with axes (frequency, time). NaN is a missing value.
"""

import numpy as np
import scipy.ndimage

from xska21.rfi.plateaus import without_plateaus
from xska21.rfi.robust import median, running_median, some, transposed

_CELL, _FEWEST_CELLS, _FIRINGS, _SAMPLED = 12, 4, 7, 8
# In usual steps from one time to the next.
_LEAST_HEIGHT = 6.0


def bursts(excess: np.ndarray, firing: np.ndarray) -> np.ndarray:
    """Where they are, with a margin, in the ``excess`` of the power over each channel's level."""
    width = min(_CELL, max(len(excess) // _FEWEST_CELLS, 1))
    cells = _cell_medians(excess, width)
    if firing.any():
        cells -= np.array([_diode_steps(cell, firing) for cell in cells])
    # What the whole band shares is judged apart, since the sky in it would hide the rest.
    shared = np.fmin.reduce(cells, axis=0, keepdims=True)
    own = cells - shared
    noise = _usual_step(own[some(len(own), _SAMPLED)])
    found = _abrupt(own, noise) | _abrupt(shared, max(noise, _usual_step(shared)))
    found = scipy.ndimage.binary_opening(found, np.ones((2, 1)))
    found = scipy.ndimage.binary_dilation(found, np.ones((3, 1)))
    return found[np.minimum(np.arange(len(excess)) // width, len(cells) - 1)]


def _usual_step(rows: np.ndarray) -> float:
    return float(median(np.abs(np.diff(rows)).ravel()))


def _abrupt(rows: np.ndarray, step: float) -> np.ndarray:
    return np.abs(rows - without_plateaus(rows, cliffs=True)) > _LEAST_HEIGHT * step


def _cell_medians(values: np.ndarray, width: int) -> np.ndarray:
    count = len(values) // width
    return transposed(median(transposed(values[: count * width]).reshape(-1, count, width)))


def _diode_steps(level: np.ndarray, firing: np.ndarray) -> np.ndarray:
    """What is left of the diode in a time series, as the gain drifts."""
    steps, off = np.zeros_like(level), np.flatnonzero(~firing & ~np.isnan(level))
    if len(off):
        between = np.interp(np.flatnonzero(firing), off, level[off])
        steps[firing] = running_median(level[firing] - between, _FIRINGS)
    return steps
