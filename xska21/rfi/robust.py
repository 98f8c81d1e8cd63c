"""Kernels: levels and scatters that interference cannot move. NaN is a missing value."""

import numpy as np
import scipy.ndimage

from xska21.core.compiled import kernel

SIGMA_PER_MEDIAN = 1.4826
_STRIDES = (3, 9, 27, 81)
# In usual steps. No smooth curve departs from its running median by this share of the window.
_LEAST_HEIGHT, _HEIGHT_PER_WIDTH = 6.0, 0.6
_SQUARE = 32


def median(rows: np.ndarray) -> np.ndarray:
    """Along the last axis; NaN for a row that has no values."""
    ranked = np.sort(rows)
    count = rows.shape[-1] - np.isnan(ranked).sum(axis=-1, keepdims=True)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis=-1)
    return (np.take_along_axis(ranked, middle, -1) / 2).sum(axis=-1)


def running_median(values: np.ndarray, width: int) -> np.ndarray:
    """Of the ``width`` nearest values that are not missing."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return values
    width = min(width, len(known) - 1) | 1
    usual = scipy.ndimage.median_filter(values[known], width, mode="mirror")
    return np.interp(np.arange(len(values)), known, usual).astype(values.dtype)


def some(size: int, most: int) -> np.ndarray:
    """At most ``most`` indices below ``size``, spread so that they keep step with no period."""
    if size <= most:
        return np.arange(size)
    return np.sort((np.arange(most) * 0.6180339887 % 1 * size).astype(int))


@kernel
def transposed(array: np.ndarray) -> np.ndarray:
    """A copy with its axes swapped, made in squares that stay in the cache."""
    out = np.empty((array.shape[1], array.shape[0]), array.dtype)
    for top in range(0, array.shape[0], _SQUARE):
        for column in range(array.shape[1]):
            source, target = array[top : top + _SQUARE, column], out[column, top : top + _SQUARE]
            for n in range(len(target)):
                target[n] = source[n]
    return out


@kernel
def without_plateaus(rows: np.ndarray) -> np.ndarray:
    """Each row, with a running median in place of whatever leaves it abruptly.

    A peak that rises smoothly is kept, however high it is.
    """
    out, work = rows.copy(), np.empty((6, rows.shape[1]), rows.dtype)
    for row in out:
        values, size = work[0], 0
        for value in row:
            values[size] = value
            size += value == value
        if size > 2:
            _flatten(values[:size], work[1:])
        size = 0
        for n in range(len(row)):
            if row[n] == row[n]:
                row[n] = values[size]
                size += 1
    return out


@kernel
def _flatten(values: np.ndarray, work: np.ndarray) -> None:
    size = len(values)
    level, step, spare, usual = work[0, :size], work[1, :size], work[2, :size], work[3, :size]
    ahead = values[1:]
    for n in range(size - 1):
        step[n] = abs(ahead[n] - values[n])
    step[size - 1] = step[size - 3]
    _median_of_three(values, 1, level)
    _median_of_three(step, 1, spare)
    _median_of_three(spare, 3, usual)
    _median_of_three(usual, 9, step)
    for stride in _STRIDES:
        _median_of_three(level, stride, spare)
        level, spare = spare, level
        if stride > 9:
            _median_of_three(step, stride, spare)
            step, spare = spare, step
        height = np.float32(max(_LEAST_HEIGHT, _HEIGHT_PER_WIDTH * 3 * stride))
        for n in range(size):
            usual[n] = max(usual[n], step[n])
            values[n] = level[n] if abs(values[n] - level[n]) > height * usual[n] else values[n]


@kernel
def _median_of_three(values: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Repeated at thrice the stride, this comes close to a running median."""
    size = len(values)
    stride = min(stride, size // 3)
    middle, last, inner = values[stride:], values[2 * stride :], out[stride:]
    for n in range(size - 2 * stride):
        inner[n] = max(min(values[n], middle[n]), min(max(values[n], middle[n]), last[n]))
    for n in range(stride):
        out[n], out[size - 1 - n] = inner[n], out[size - 1 - n - stride]
