"""Kernel: the sky's prior, as the modes of a smooth field, with band powers that the data set.

References
----------
MacKay (1992), Neural Computation 4, 415.
"""

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

from xska21.geometry.slopes import Centres

# A mode with less of the first one's variance, as a beam passes it, is beyond any scan.
_FAINTEST = 1e-10
_SCALE_RATIO = 2.0
_FIRST_BAND, _BAND_RATIO = 8, 1.5
_ITERATIONS = 6


def sky_modes(centres: Centres, beam: float) -> np.ndarray:
    """(pixel, mode), from the largest scale down; each has a mean of zero.

    Their sum is a field with the same variance in each octave, seen through a Gaussian ``beam``
    of this standard deviation in radians.
    """
    square = cdist(centres.directions, centres.directions, "sqeuclidean")
    covariance, scale = np.zeros(square.shape), beam
    while scale == beam or scale**2 < square.max():
        covariance += np.exp(square / (-4 * scale**2))
        scale *= _SCALE_RATIO
    for axis in (0, 1):
        covariance -= covariance.mean(axis, keepdims=True)
    variances, shapes = scipy.linalg.eigh(covariance, overwrite_a=True, driver="evd")
    kept = np.flatnonzero(variances > _FAINTEST * variances[-1])[::-1]
    return np.ascontiguousarray(shapes[:, kept] * np.sqrt(variances[kept]))


def band_powers(
    precision: np.ndarray, sums: np.ndarray, power: np.ndarray, most: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each mode's prior variance, improved from ``power``; and the posterior's covariance.

    The data give the amplitudes this ``precision``, and these weighted ``sums``. The powers
    maximise the evidence times their own roots, which keeps a band under the noise from zero.
    """
    rank = np.arange(len(sums)).clip(_FIRST_BAND - 1)
    band = np.floor(np.log(rank / _FIRST_BAND) / np.log(_BAND_RATIO)).astype(int) + 1
    for _ in range(_ITERATIONS):
        covariance = _covariance(precision, power)
        measured = np.bincount(band, 1 - covariance.diagonal() / power)[band]
        found = np.bincount(band, (covariance @ sums) ** 2)[band]
        # The fixed point of power = (found + power) / measured, reached faster where it can be.
        power = (found + power * np.clip(3 - measured, 0, 1)) / np.where(
            measured > 3, measured - 1, np.clip(measured, 1e-3, 2)
        )
        power = power.clip(1e-30 * most, most)
    return power, _covariance(precision, power)


def _covariance(precision: np.ndarray, power: np.ndarray) -> np.ndarray:
    root = scipy.linalg.cholesky(precision + np.diag(1 / power), lower=True, check_finite=False)
    inverse = scipy.linalg.lapack.dpotri(root, lower=True)[0]
    return inverse + np.tril(inverse, -1).T
