"""Kernels: levels and scatters that interference cannot move. NaN is a missing value."""

import numpy as np
import scipy.ndimage

from xska21.core.compiled import kernel

SIGMA_PER_MEDIAN = 1.4826
_STRIP = 32


def median(rows: np.ndarray) -> np.ndarray:
    """Along the last axis; NaN for a row that has no values."""
    if not rows.shape[-1]:
        return np.full(rows.shape[:-1], np.nan)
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


def transposed(array: np.ndarray) -> np.ndarray:
    """A copy with its last two axes swapped. It is several times faster than NumPy's."""
    out = np.empty(array.swapaxes(-1, -2).shape, array.dtype)
    for plane in np.ndindex(array.shape[:-2]):
        _transpose(np.ascontiguousarray(array[plane]), out[plane])
    return out


@kernel
def _transpose(array: np.ndarray, out: np.ndarray) -> None:
    rows, columns = np.uintp(array.shape[0]), np.uintp(array.shape[1])
    for top in range(np.uintp(0), rows, np.uintp(_STRIP)):
        bottom = min(top + np.uintp(_STRIP), rows)
        for column in range(columns):
            for row in range(top, bottom):
                out[column, row] = array[row, column]
