"""Lognormal fields: the Gaussian spectrum whose exponential has a given one.

References
----------
Coles & Jones (1991), MNRAS 248, 1.
"""

import math
from collections.abc import Sequence

import numpy as np

from xska21.core.errors import InputError
from xska21.geometry.bands import splines
from xska21.geometry.canvas import Canvas
from xska21.geometry.modes import cosine_matrix, mirror_counts
from xska21.sky.projection import Shell, cell_multipole

# The share of the variance by which a field may miss its spectrum. A few modes of any sampled
# spectrum would need a Gaussian power just below zero.
_MOST_MISSED = 0.02
# In Mpc: twice the distance past which the square of the correlation function is negligible.
_PATCH = 160.0
_PATCH_CELLS, _LEAST_SIDE, _MOST_SIDES = 2**22, 32, (512, 512, 2048)
_RADII = 96
_ROUNDS, _DAMPING = 4, 0.7


def exponentiate(gaussian: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    """1 + δ, whose mean is 1, in place."""
    gaussian -= variance / 2
    return np.exp(gaussian, out=gaussian)


class Octant:
    """Spectra on one octant of the modes of a periodic lattice, whose mean is the variance."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._cosines, self._size = [cosine_matrix(n) for n in shape], math.prod(shape)
        self._share = math.prod(np.ix_(*(mirror_counts(n) / n for n in shape)))

    def variance(self, power: np.ndarray) -> float:
        """The mean over all modes."""
        return float(np.vdot(power, self._share))

    def _transform(self, even: np.ndarray) -> np.ndarray:
        x, y, z = self._cosines
        return (x @ (y @ (even @ z.T)).reshape(len(x), -1)).reshape(even.shape)

    def _correlation(self, power: np.ndarray) -> np.ndarray:
        return self._transform(power) / self._size

    def gaussian(self, power: np.ndarray, present: np.ndarray | None = None) -> np.ndarray:
        """The spectrum of the Gaussian field whose exponential has ``power``.

        If it can have only the modes that are ``present``, those alone are matched, by Newton's
        method from the answer for all.
        """
        correlation = self._correlation(power)
        _require_possible(correlation.min() > -1)
        gaussian = self._transform(np.log1p(correlation))
        missed = np.minimum(gaussian, 0)
        gaussian -= missed
        for _ in range(0 if present is None else _ROUNDS):
            own = self._correlation(gaussian * present)
            missed = (power - self._transform(np.expm1(own))) * present
            step = self._transform(self._correlation(missed) * np.exp(-own))
            gaussian = (gaussian + _DAMPING * step).clip(0)
        _require_possible(self.variance(np.abs(missed)) <= _MOST_MISSED * correlation.max())
        return gaussian


def exponential_excess(
    shell: Shell, canvas: Canvas, multipole: np.ndarray, theta: np.ndarray
) -> np.ndarray:
    """The part of a shell's spectrum that taking the exponential in each voxel makes.

    It is worked out on a flat patch of the canvas's pixels, which has no wave that it lacks.
    """
    shape = _patch_shape(shell, canvas)
    spans = np.array(shape[:2]) * canvas.sides
    ky, kx = (
        2 * np.pi / span * np.arange(n // 2 + 1) for n, span in zip(shape, spans, strict=False)
    )
    radius = np.hypot.outer(ky, kx).ravel()
    radius[0] = cell_multipole(1 / spans.prod())
    present = radius <= canvas.wavenumber[-1] * 1.001
    radii, steps = (
        np.geomspace(radius[0], radius.max(), _RADII),
        np.linspace(0, np.pi, shape[2] // 2 + 1),
    )
    power = splines(radius, radii, 1).T @ shell.spectrum(radii, steps) * present[:, None]
    octant = (power / canvas.pixel_area).reshape(len(ky), len(kx), -1)
    mask = None if present.all() else present.reshape(len(ky), len(kx), 1)
    excess = power - Octant(shape).gaussian(octant, mask).reshape(power.shape) * canvas.pixel_area
    rings = splines(radius, radii, 1).multiply(present).tocsr()
    rings = rings[rings.sum(axis=1) > 0.5]
    means = rings @ np.column_stack([radius, excess]) / rings.sum(axis=1)[:, None]
    _, distinct = np.unique(means[:, 0].round(6), return_index=True)
    profile = splines(multipole, means[distinct, 0], 1).T @ means[distinct, 1:]
    return profile @ splines(theta, steps, 1)


def _patch_shape(shell: Shell, canvas: Canvas) -> list[int]:
    wanted = _PATCH / np.array([*(canvas.sides * shell.distance), shell.width])
    wanted = wanted.clip(_LEAST_SIDE, np.minimum(_MOST_SIDES, [*canvas.shape, np.inf]))
    wanted[:2] /= max(1, math.sqrt(wanted.prod() / _PATCH_CELLS))
    return [int(wanted[0]), int(wanted[1]), 2 * int(wanted[2] / 2)]


def _require_possible(possible: bool | np.bool_) -> None:
    if not possible:
        raise InputError(
            "no lognormal field has this spectrum on these cells, as it varies too strongly; "
            "use larger cells, or lognormal=False"
        )
