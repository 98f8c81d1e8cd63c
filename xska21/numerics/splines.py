"""Curves that are as smooth as their data allow, on the host.

References
----------
Eilers & Marx (1996), Statistical Science 11, 89: B-splines with a penalty on differences.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy.interpolate import BSpline
from scipy.linalg.lapack import dpbsv

_DEGREE = 3
_THIRD_DIFFERENCE = np.array([1.0, -3.0, 3.0, -1.0])
# Relative to the usual weight of a knot. Stiffer ones are lost to rounding.
_STIFFNESSES = 10.0 ** np.arange(-6, 12.5)
_FEWEST_POINTS = 5
# The χ² that a slope must save, and then a bend.
_PRICE = 4.0


@dataclass(frozen=True)
class Curve:
    """A spline that averages over about ``span`` points.

    Beyond its data it goes straight on for a ``margin``, and then stays level.
    """

    spline: BSpline
    span: float
    margin: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Its values."""
        within = np.clip(x, self.spline.t[_DEGREE], self.spline.t[-_DEGREE - 1])
        beyond = np.clip(x - within, -self.margin, self.margin)
        # SciPy refuses the read-only or unaligned arrays that arrive from another worker.
        spline = BSpline(self.spline.t.copy(), self.spline.c.copy(), _DEGREE)
        return spline(within) + beyond * spline(within, nu=1)


def smoothest_curve(x: np.ndarray, y: np.ndarray, weight: np.ndarray, intervals: int) -> Curve:
    """The penalised spline of greatest evidence, for positive inverse variances ``weight``.

    A constant or a straight line takes its place, if that fits about as well.
    """
    ends, count = np.arange(-_DEGREE, intervals + _DEGREE + 1), len(np.unique(x))
    knots = x.min() + (np.ptp(x) or 1.0) * (1 + 1e-6) / intervals * ends
    lines = [
        Polynomial.fit(x, y, n, knots[[0, -1]], w=np.sqrt(weight)) for n in range(min(2, count))
    ]
    shapes = [(line(knots[2:-2]), len(x) / terms) for terms, line in enumerate(lines, start=1)]
    if count >= _FEWEST_POINTS:
        fit = _Fit(knots, x, y - lines[1](x), weight)
        trials = {stiffness: fit.trial(stiffness) for stiffness in _STIFFNESSES}
        best = min(trials, key=lambda stiffness: trials[stiffness][0])
        span = np.clip(3 * best ** (1 / 6) * len(x) / intervals, 1, len(x) / 3)
        shapes.append((shapes[1][0] + trials[best][1], span))
    margin = np.ptp(x) / max(1, count - 1)
    curves = [Curve(BSpline(knots, shape, _DEGREE), span, margin) for shape, span in shapes]
    misfits = [weight @ (y - curve.spline(x)) ** 2 for curve in curves]
    return curves[np.argmin(misfits + _PRICE * np.arange(len(curves)))]


class _Fit:
    """The banded normal equations."""

    def __init__(self, knots: np.ndarray, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        self.design, self.y, self.weight = BSpline.design_matrix(x, knots, _DEGREE), y, weight
        size = self.design.shape[1]
        rows, first = self.design.data.reshape(len(x), -1), self.design.indices[:: _DEGREE + 1]
        self.normal = _bands(rows, first, weight, size)
        steps = np.arange(size - _DEGREE)
        usual = np.full(len(steps), np.median(weight) * len(x) / len(steps))
        self.usual = usual[0]
        self.penalty = _bands(np.tile(_THIRD_DIFFERENCE, (len(steps), 1)), steps, usual, size)
        self.target = (weight * y) @ self.design

    def trial(self, stiffness: float) -> tuple[float, np.ndarray]:
        """Twice the negative log evidence, and the coefficients."""
        factor, found, failed = dpbsv(self.normal + stiffness * self.penalty, self.target, lower=1)
        if failed:
            return np.inf, np.zeros(len(found))
        bends = np.convolve(found, _THIRD_DIFFERENCE, "valid")
        misfit = self.weight @ (self.y - self.design @ found) ** 2
        volume = 2 * np.log(factor[0]).sum() - len(bends) * np.log(stiffness)
        return misfit + stiffness * self.usual * (bends @ bends) + volume, found


def _bands(rows: np.ndarray, first: np.ndarray, weight: np.ndarray, size: int) -> np.ndarray:
    """The lower bands of AᵀWA, where each row of A has four entries from column ``first``."""
    bands = np.zeros((_DEGREE + 1, size))
    for row, column in zip(*np.tril_indices(_DEGREE + 1), strict=True):
        products = weight * rows[:, row] * rows[:, column]
        bands[row - column] += np.bincount(first + column, products, size)
    return bands
