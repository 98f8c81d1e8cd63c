"""Gaussian processes along frequency: the likelihood of many spectra, and the posterior.

The spectra enter as a root of their mean outer product, so no cost depends on their number.
Bright parts are never added to faint ones in one matrix, where rounding would hide the faint.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from xska21.numerics.kernels import Covariance

_JITTER = 4 * np.finfo(float).eps


class Whitener:
    """A square matrix W for which Wᵀ W is the inverse of a covariance that has a dense part."""

    def __init__(self, covariance: Covariance) -> None:
        dense, root = covariance.dense, covariance.root
        assert dense is not None
        size = len(dense)
        dense = dense.copy()
        dense.ravel()[:: size + 1] *= 1 + _JITTER * size
        self._lower, failed = lapack.dpotrf(dense.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        if root.shape[1] > size:
            root = np.transpose(np.linalg.qr(root.T, mode="r"))
        #: The root's amplitudes are a ridge regression, which a QR decomposition solves.
        self.rank = root.shape[1]
        diagonal = self._lower.diagonal()
        if self.rank:
            stacked = np.eye(size + self.rank, self.rank, -size, order="F")
            stacked[:size] = self._solve(root)
            self._qr = lapack.dgeqrf(stacked, lwork=32 * self.rank, overwrite_a=True)[:2]
            diagonal = np.concatenate([diagonal, self._qr[0].diagonal()])
        self.log_determinant = 2 * float(np.log(np.abs(diagonal)).sum())

    def _solve(self, columns: np.ndarray) -> np.ndarray:
        return blas.dtrsm(1.0, self._lower, columns, lower=True)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """W @ ``columns``."""
        if not self.rank:
            return self._solve(columns)
        stacked = np.zeros((len(columns) + self.rank, columns.shape[1]), order="F")
        stacked[: len(columns)] = self._solve(columns)
        room = 64 * stacked.shape[1] + 4160
        return lapack.dormqr("L", "T", *self._qr, stacked, room, overwrite_c=True)[0][self.rank :]

    @cached_property
    def matrix(self) -> np.ndarray:
        """W itself."""
        return self(np.eye(len(self._lower)))

    def whitened(self, covariance: Covariance) -> np.ndarray:
        """W @ ``covariance`` @ Wᵀ."""
        root = self.matrix @ covariance.root
        dense = 0.0 if covariance.dense is None else self.matrix @ covariance.dense @ self.matrix.T
        return root @ root.T + dense

    def log_likelihood(self, data: np.ndarray) -> float:
        """The mean over spectra whose mean outer product is ``data @ data.T``."""
        white = self(data)
        misfit = float(np.einsum("ij,ij", white, white))
        return -(misfit + self.log_determinant + len(data) * math.log(2 * math.pi)) / 2


def posterior_covariance(part: np.ndarray, whole: Whitener) -> np.ndarray:
    """Of one ``part`` of a process, given the ``whole``; and so of the rest too."""
    white = whole(part)
    return part - white.T @ white


@dataclass(frozen=True)
class Modes:
    """The spectral shapes in which a part and the rest of a process are both uncorrelated.

    The part has unit variance in each. ``lost`` descends, and is the share of each that goes
    to the posterior mean of the rest, which is ``shapes * lost @ duals.T`` times a spectrum.
    """

    shapes: np.ndarray
    duals: np.ndarray
    lost: np.ndarray

    @classmethod
    def of(cls, prior: np.ndarray, posterior: np.ndarray) -> "Modes":
        """From the part's two covariances. A channel of no variance is in no mode."""
        live = np.flatnonzero(prior.diagonal())
        square, duals = np.ix_(live, live), np.zeros((len(prior), len(live)))
        lost, duals[live] = scipy.linalg.eigh(posterior[square], prior[square], check_finite=False)
        duals = duals[:, ::-1].copy()
        return cls(prior @ duals, duals, lost[::-1].clip(0, 1))

    def filter(self) -> np.ndarray:
        """The matrix that takes a spectrum to the posterior mean of the part."""
        return (self.shapes * (1 - self.lost)) @ self.duals.T

    def basis(self, count: int, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The first shapes, on the channels ``rows``, made orthonormal under their ``weight``."""
        root = np.sqrt(weight)[:, None]
        return np.linalg.qr(root * self.shapes[rows, :count])[0] / np.where(root > 0, root, np.inf)
