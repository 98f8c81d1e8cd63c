"""Eigenmodes of covariances whose eigenvalues span the precision of float64."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

_CLIFF = 5.0
_STEP = 1.5
_SLOPE_OVER_THREE = 2.5


def count_bright_modes(eigenvalues: np.ndarray, limit: int) -> int:
    """How many of the descending ``eigenvalues`` stand above the floor of signal and noise.

    Foreground eigenvalues fall steeply and the floor is gentle. The count runs to the last
    cliff, then on while the fall stays steep. It stops at the first flat stretch, so that a
    step within the floor, such as between two noise levels, is not mistaken for foreground.
    """
    limit = min(limit, len(eigenvalues) - 1)
    if limit < 1 or not eigenvalues[0] > 0:
        return 0
    values = np.pad(np.maximum(eigenvalues, eigenvalues[0] * 1e-24), (0, 3), mode="edge")
    cliffs = np.flatnonzero(values[:limit] > _CLIFF * values[1 : limit + 1])
    count = int(cliffs[-1]) + 1 if cliffs.size else 0
    while count < limit and values[count] > min(
        _STEP * values[count + 1], _SLOPE_OVER_THREE * values[count + 3]
    ):
        count += 1
    return count


def leading_modes(symmetric: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``count`` largest eigenvalues, descending, and their vectors as columns."""
    size = len(symmetric)
    if not count:
        return np.empty(0), np.empty((size, 0))
    values, vectors = scipy.linalg.eigh(
        symmetric, subset_by_index=(max(size - count, 0), size - 1), check_finite=False
    )
    return values[::-1], vectors[:, ::-1]


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Columns turned so that the largest element of each is positive."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=0)[None], axis=0)
    return vectors * np.where(largest < 0, -1.0, 1.0)


@dataclass(frozen=True)
class SplitCovariance:
    """The covariance of ``basis @ S + R``, kept in parts so that the faint one keeps its digits.

    Summed into one matrix, a foreground 10⁵ times the signal rounds the faint eigenvalues at the
    level of their spacing. So the bright modes are found first and projected out of each part.
    """

    basis: np.ndarray
    ss: np.ndarray
    rs: np.ndarray
    rr: np.ndarray

    def eigenvalues(self) -> np.ndarray:
        """Every eigenvalue, descending."""
        bright = self._bright[0]
        _, diagonal, beside, _ = self._tridiagonal
        faint = scipy.linalg.eigvalsh_tridiagonal(diagonal, beside, lapack_driver="sterf")[::-1]
        return np.concatenate([bright, faint.clip(0)])[: len(self.rr)]

    def eigenvectors(self, count: int) -> np.ndarray:
        """The first ``count`` eigenvectors, as orthonormal columns."""
        vectors = self._bright[1][:, :count]
        if more := count - vectors.shape[1]:
            reflectors, diagonal, beside, tau = self._tridiagonal
            top = (len(diagonal) - more, len(diagonal) - 1)
            faint = scipy.linalg.eigh_tridiagonal(diagonal, beside, select="i", select_range=top)[1]
            faint[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], tau, faint[1:], 64 * more)[0]
            vectors = np.hstack([vectors, faint[:, ::-1]])
        return np.linalg.qr(vectors)[0]

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        along = self.basis.T @ vectors
        inside = self.ss @ along + self.rs.T @ vectors
        return self.basis @ inside + self.rs @ along + self.rr @ vectors

    @cached_property
    def _bright(self) -> tuple[np.ndarray, np.ndarray]:
        """The modes so far above the rest that three steps of subspace iteration converge."""
        size = len(self.rr)
        spare = np.cos(np.outer(np.arange(size) + 0.5, np.arange(1, 5) * 0.7))
        span = np.linalg.qr(np.hstack([self.basis, spare]))[0]
        for _ in range(3):
            span = np.linalg.qr(self._times(span))[0]
        values, vectors = leading_modes(span.T @ self._times(span), span.shape[1])
        keep = values > max(1e4 * values[-1], 1e-12 * values[0], 0)
        return values[keep], span @ vectors[:, keep]

    @cached_property
    def _tridiagonal(self) -> tuple[np.ndarray, ...]:
        """The faint part, reduced once for both its eigenvalues and its eigenvectors."""
        bright = self._bright[1]

        def outside(matrix: np.ndarray) -> np.ndarray:
            return matrix - bright @ (bright.T @ matrix)

        basis, rs, turned = outside(self.basis), outside(self.rs), self.rr @ bright
        left = np.hstack([basis, bright])
        right = np.hstack([basis @ self.ss / 2 + rs, -(turned + outside(turned)) / 2])
        faint = self.rr + np.hstack([left, right]) @ np.hstack([right, left]).T
        return lapack.dsytrd(faint.T, lower=True, lwork=32 * len(faint), overwrite_a=True)[:4]
