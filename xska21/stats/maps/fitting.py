"""Kernels: a smooth curve fitted to the long lags of one bin, and continued to the short ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.polynomial import legendre

_ROUNDING = 1e-13
# A covariance from N modes is itself unsure. The fit's weights add this over N to its diagonal.
_UNSURE = 4.0
_OFFSETS = np.geomspace(1e-2, 1e7, 55)
_AMPLITUDES = np.geomspace(1e-3, 1e30, 265)


@dataclass(frozen=True)
class Curve:
    """A fit that is linear in the whitened data."""

    degree: int
    #: From those data to the curve at every lag.
    operator: np.ndarray
    #: The covariance of what the prior, and not the data, has set.
    doubt: np.ndarray | float
    #: Minus twice the log of its evidence; lower is better.
    cost: float


#: From the degree, the lags on 0 to 1, the matrix that whitens them, and the whitened data.
Family = Callable[[int, np.ndarray, np.ndarray, np.ndarray], Curve]


def even_polynomial(degree: int, x: np.ndarray, whiten: np.ndarray, data: np.ndarray) -> Curve:
    """Generalised least squares, at the cost of Akaike's criterion."""
    design = legendre.legvander(x, degree)[:, ::2]
    left, sizes, right = np.linalg.svd(whiten @ design, full_matrices=False)
    misfit = data - left @ (left.T @ data)
    return Curve(degree, design @ (right.T / sizes) @ left.T, 0.0, misfit @ misfit + 2 * len(sizes))


def polynomial_process(degree: int, x: np.ndarray, whiten: np.ndarray, data: np.ndarray) -> Curve:
    """The Gaussian process with the kernel c (x x' + b)^degree, and the likeliest c and b."""
    powers = np.arange(degree + 1)
    binomial = np.array([math.comb(degree, power) for power in powers])
    designs = x[:, None] ** powers * np.sqrt(binomial / _OFFSETS[:, None] ** powers)[:, None]
    left, sizes, right = np.linalg.svd(whiten @ designs, full_matrices=False)
    along = data @ left
    misfit = np.sum((data - np.matvec(left, along)) ** 2, axis=1)
    amplitude = _AMPLITUDES[:, None] / sizes[:, 0] ** 2
    spread = 1 + amplitude[..., None] * sizes**2
    cost = misfit + np.sum(along**2 / spread + np.log(spread), axis=-1)
    c, b = np.unravel_index(cost.argmin(), cost.shape)
    shapes = designs[b] @ right[b].T / spread[c, b]
    operator = amplitude[c, b] * (shapes * sizes[b]) @ left[b].T
    return Curve(degree, operator, amplitude[c, b] * shapes @ shapes.T, cost[c, b])


@dataclass(frozen=True)
class Extrapolation:
    """The foreground at every lag, and the covariance of its error and of the residual's."""

    foreground: np.ndarray
    foreground_covariance: np.ndarray
    covariance: np.ndarray
    degree: int
    reduced_chi2: float


@dataclass(frozen=True)
class Lags:
    """One bin at the lags ``x``, none missing. The signal's expected shape is ``signal``.

    The part of that which is ``hidden`` under the foregrounds is not in the ``power``.
    """

    x: np.ndarray
    power: np.ndarray
    covariance: np.ndarray
    signal: np.ndarray
    hidden: np.ndarray
    beyond: np.ndarray
    modes: float


def extrapolate(lags: Lags, family: Family, degrees: range) -> Extrapolation:
    """The best curve of any of ``degrees`` but the last, which only says how unsure that is."""
    covariance = _positive(lags.covariance, (_ROUNDING * np.abs(lags.power).max()) ** 2)
    whiten = _whitening(covariance, lags.beyond, lags.modes)
    data = whiten @ lags.power
    curves = [family(degree, lags.x, whiten, data) for degree in degrees]
    best = min(range(len(curves) - 1), key=lambda number: curves[number].cost)
    curve, foreground = curves[best], curves[best].operator @ data
    fitted, residual = curve.operator @ whiten, lags.power - foreground
    freedom = max(len(data) - np.vdot(whiten.T, curve.operator), 1.0)
    chi2 = float(np.sum((whiten @ residual) ** 2))
    kept, amplitude = np.eye(len(fitted)) - fitted, _amplitude(residual, lags)
    shifts = [
        curves[best + 1].operator @ data - foreground,
        _from_further(lags, covariance, family, curve.degree) - foreground,
        fitted @ lags.signal * amplitude,
        kept @ lags.hidden * amplitude,
    ]
    excess = max(0.0, 1 - (freedom + 3 * math.sqrt(2 * freedom)) / max(chi2, 1e-300))
    modelling = curve.doubt + np.transpose(shifts) @ shifts
    modelling += excess * _misfit_covariance(residual, covariance, lags)
    return Extrapolation(
        foreground,
        fitted @ covariance @ fitted.T + modelling,
        kept @ covariance @ kept.T + modelling,
        curve.degree,
        chi2 / freedom,
    )


def _from_further(lags: Lags, covariance: np.ndarray, family: Family, degree: int) -> np.ndarray:
    """The curve fitted from twice as far out. It differs if the signal is wider than expected."""
    start, count = int(lags.beyond.argmax()), int(lags.beyond.sum())
    skipped = max(0, min(start, count // 4, count - degree - 2))
    whiten = _whitening(covariance, np.arange(len(lags.x)) >= start + skipped, lags.modes)
    data = whiten @ lags.power
    return family(degree, lags.x, whiten, data).operator @ data


def _positive(covariance: np.ndarray, least: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * values.clip(max(_ROUNDING * values[-1], least, 1e-200))) @ vectors.T


def _whitening(covariance: np.ndarray, beyond: np.ndarray, modes: float) -> np.ndarray:
    """From all lags to independent blends, of unit variance, of those that are fitted."""
    fitted = covariance[np.ix_(beyond, beyond)]
    root = np.linalg.cholesky(fitted + np.diag(fitted.diagonal() * _UNSURE / modes))
    return scipy.linalg.solve_triangular(root, np.eye(len(covariance))[beyond], lower=True)


def _amplitude(residual: np.ndarray, lags: Lags) -> float:
    """Of the signal at zero lag. Noise is there too, so the next lags may give a lower limit."""
    seen = lags.signal - lags.hidden
    near = seen * (~lags.beyond & (lags.x > 0))
    at_zero = abs(residual[0]) / max(seen[0], 1e-300)
    return min(at_zero, abs(near @ residual) / max(near @ near, 1e-300))


def _misfit_covariance(residual: np.ndarray, covariance: np.ndarray, lags: Lags) -> np.ndarray:
    """What the curve misses at the long lags is taken to go on, unchanged, at the short ones."""
    places = np.round(lags.x / np.diff(lags.x).min()).astype(int)
    weight, series = lags.beyond / np.sqrt(covariance.diagonal()), np.zeros(places[-1] + 1)
    series[places] = residual * weight / np.linalg.norm(weight)
    correlation = np.correlate(series, series, "full")[places[-1] :]
    return correlation[np.abs(places - places[:, None])]
