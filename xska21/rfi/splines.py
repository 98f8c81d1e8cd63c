"""Kernels: a least-squares cubic spline down each column of an array, across its gaps.

Arrays are single precision. Values may have a first axis of planes, which share their weights.
"""

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.robust import transposed

# A slight pull between neighbouring coefficients carries the curve over a gap of any width.
_TENSION = 2e-6
_BASIS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


def smoothed(
    values: np.ndarray, weight: np.ndarray, spacing: float, sideways: float | None = None
) -> np.ndarray:
    """With knots about ``spacing`` apart. A value of no weight is ignored, and may be NaN.

    The coefficients of the columns may be smoothed in turn, with knots ``sideways`` apart.
    """
    size, columns = weight.shape
    pieces = max(round(size / spacing), 1)
    piece, place = np.divmod((np.arange(size) + 0.5) * (pieces / size), 1)
    shapes = (np.vander(place, 4, increasing=True) @ _BASIS.T).astype(np.float32)
    planes, first = values.reshape(-1, size, columns), piece.astype(np.uintp)
    bands = np.zeros((pieces + 3, 4, columns), np.float32)
    sums = np.zeros((len(planes), pieces + 3, columns), np.float32)
    _accumulate(planes, weight, shapes, first, bands, sums)
    support = transposed(bands[:, 0])
    _factorise(bands, np.float32(_TENSION * size / pieces))
    _substitute(bands, sums)
    if sideways:
        support /= np.maximum(support.max(axis=0), np.float32(1e-30))
        sums = transposed(smoothed(transposed(sums), support, sideways))
    return _evaluate(sums, shapes, first).reshape(values.shape)


@kernel
def _accumulate(
    planes: np.ndarray,
    weight: np.ndarray,
    shapes: np.ndarray,
    first: np.ndarray,
    bands: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The normal equations. ``bands[i, lag]`` is the entry in row i + lag of column i."""
    columns = weight.shape[1]
    weighted = np.empty(columns, np.float32)
    for n in range(len(weight)):
        for i in range(4):
            row = first[n] + np.uintp(i)
            for lag in range(4 - i):
                product = shapes[n, i] * shapes[n, i + lag]
                for k in range(columns):
                    bands[row, lag, k] += product * weight[n, k]
        for plane in range(len(planes)):
            for k in range(columns):
                weighted[k] = weight[n, k] * planes[plane, n, k] if weight[n, k] else np.float32(0)
            for i in range(4):
                row, shape = first[n] + np.uintp(i), shapes[n, i]
                for k in range(columns):
                    sums[plane, row, k] += shape * weighted[k]


@kernel
def _factorise(bands: np.ndarray, tension: float) -> None:
    """Into the Cholesky factor, with the inverse of its diagonal."""
    size, _, columns = bands.shape
    for i in range(size):
        links = tension * np.float32((i > 0) + (i < size - 1))
        for k in range(columns):
            bands[i, 1, k] -= tension
            bands[i, 0, k] = np.float32(1) / np.sqrt(
                max(bands[i, 0, k] + links, tension * np.float32(0.01))
            )
        for lag in range(1, min(4, size - i)):
            for k in range(columns):
                bands[i, lag, k] *= bands[i, 0, k]
            for near in range(1, lag + 1):
                target, left, right = bands[i + near, lag - near], bands[i, lag], bands[i, near]
                for k in range(columns):
                    target[k] -= left[k] * right[k]


@kernel
def _substitute(bands: np.ndarray, sums: np.ndarray) -> None:
    size = len(bands)
    for plane in sums:
        for i in range(size):
            for lag in range(1, min(4, i + 1)):
                _take_product(plane[i], bands[i - lag, lag], plane[i - lag])
            _scale(plane[i], bands[i, 0])
        for i in range(size - 1, -1, -1):
            for lag in range(1, min(4, size - i)):
                _take_product(plane[i], bands[i, lag], plane[i + lag])
            _scale(plane[i], bands[i, 0])


@kernel
def _take_product(target: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] -= left[k] * right[k]


@kernel
def _scale(target: np.ndarray, factor: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] *= factor[k]


@kernel
def _evaluate(coefficients: np.ndarray, shapes: np.ndarray, first: np.ndarray) -> np.ndarray:
    fit = np.empty((len(coefficients), len(first), coefficients.shape[2]), np.float32)
    for plane in range(len(fit)):
        for n in range(len(first)):
            near, out = coefficients[plane, first[n] :], fit[plane, n]
            a, b, c, d = shapes[n, 0], shapes[n, 1], shapes[n, 2], shapes[n, 3]
            for k in range(len(out)):
                out[k] = a * near[0, k] + b * near[1, k] + c * near[2, k] + d * near[3, k]
    return fit
