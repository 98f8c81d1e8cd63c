"""The excursion set: how many photons the sphere round each cell has made, at its best radius.

A cell is ionised if any sphere round it has made a photon for each of its baryons. Each sphere's
count is kept as a ratio to the mean of the universe, which changes slowly with time. So one pass
over the radii serves every redshift near its own.

References
----------
Mesinger, Furlanetto & Cen (2011), MNRAS 411, 955; Sheth & Tormen (2002), MNRAS 329, 61.
"""

import math
from functools import lru_cache

import numpy as np
import scipy.special

from xska21.core.backend import Array, beside, namespace, on_host, to_host
from xska21.core.compiled import kernel
from xska21.core.threads import over_runs
from xska21.simulate.early.mesh import Mesh
from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.collapse import CRITICAL, MASSES, Collapse

_RADIUS_STEP = 1.1
# A sharp cut in k at this over R keeps the volume of a sphere of radius R.
_CUT = (9 * np.pi / 2) ** (1 / 3)
# The barrier is √a δ [1 + b (σ² / a δ²)^c], with the constants that 21cmFAST takes.
_A, _B, _C = 0.73, 0.34, 0.81
_LEVELS = np.linspace(-1, 2.5, 351)
_PER_LEVEL, _LAST = np.float32(1 / (_LEVELS[1] - _LEVELS[0])), np.float32(len(_LEVELS) - 1.001)
_BATCH = 1024
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


def photon_ratios(
    mesh: Mesh, density: Array, modes: Array, model: Astrophysics, collapse: Collapse, growth: float
) -> tuple[Array, Array]:
    """Photons for each baryon over their mean: in each cell, and at most in a sphere round it."""
    radii = _radii(mesh, model.bubble_radius)
    tables = [_yield_table(model, collapse, radius, growth) for radius in radii]
    own = density.copy()
    own *= 1 / _look_up(own, tables[0])
    best = own.copy()
    spheres = mesh.low_passes(modes, [_CUT / radius for radius in radii[1:]])
    for sphere, table in zip(spheres, tables[1:], strict=True):
        _raise_to(best, sphere, 1 / _look_up(sphere, table))
    return own, best


def _radii(mesh: Mesh, largest: float) -> list[float]:
    """From that of a cell's volume to the ``largest``, or to where only the box's mean is left."""
    radius, largest = np.cbrt(mesh.cell_volume * 3 / (4 * np.pi)), min(largest, max(mesh.sides))
    steps = math.ceil(math.log(largest / radius, _RADIUS_STEP))
    return [radius, *(min(radius * _RADIUS_STEP**n, largest) for n in range(1, steps + 1))]


def _yield_table(
    model: Astrophysics, collapse: Collapse, radius: float, growth: float
) -> np.ndarray:
    """Photons for each baryon at each of the levels of overdensity, relative to those at none."""
    masses, shares = _progenitors(collapse, radius, growth)
    photons = shares @ model.efficiency(masses) + 1e-250
    return (photons / np.interp(0, _LEVELS, photons)).clip(1e-15, 1e15).astype(np.float32)


@lru_cache(maxsize=640)
def _progenitors(collapse: Collapse, radius: float, growth: float) -> tuple[np.ndarray, np.ndarray]:
    """Halo masses, and the share of a sphere's matter in each at each level of overdensity.

    No parameter of the galaxies enters, so a table of them works this out once.
    """
    whole = min(float(collapse.mass(radius)), MASSES[-1])
    span = np.log(whole / MASSES[0]) / 2
    masses = MASSES[0] * np.exp(span * (_NODES + 1))
    variance, own = ((growth * collapse.sigma(m)) ** 2 for m in (masses, collapse.mass(radius)))
    gap, orders = variance - own, np.arange(6)[:, None]
    series = (scipy.special.binom(_C, orders) * (-gap / variance) ** orders).sum(axis=0)
    level = _LEVELS[:, None]
    crossing = np.exp(-((_barrier(variance) - level) ** 2) / (2 * gap)) / np.sqrt(
        2 * np.pi * gap**3
    )
    shares = (_barrier(variance, series) - level).clip(0) * crossing
    shares *= 2 * variance * collapse.slope(masses) * span * _WEIGHTS
    # At the barrier the sphere is itself one halo.
    collapsed = level > 0.99 * _barrier(own)
    return np.r_[masses, whole], np.hstack([np.where(collapsed, 0, shares), collapsed])


def _barrier(variance: np.ndarray, series: np.ndarray | float = 1.0) -> np.ndarray:
    return np.sqrt(_A) * CRITICAL * (1 + _B * series * (variance / (_A * CRITICAL**2)) ** _C)


def _look_up(field: Array, table: np.ndarray) -> float:
    """Replace each overdensity by its value in ``table``, and give their mean."""
    if on_host(field):
        over_runs(lambda run: _interpolate(field[run], table), len(field), field[0].size)
    else:
        place, values = ((field + 1) * _PER_LEVEL).clip(0, _LAST), beside(table, field)
        below = place.astype(np.int32)
        field[...] = values[below] + (place - below) * (values[below + 1] - values[below])
    return float(field.sum()) / field.size


@kernel
def _interpolate(field: np.ndarray, table: np.ndarray) -> None:
    """The places in the table are found in a loop of their own, which vectorises."""
    values, rises = field.reshape(-1), table[1:] - table[:-1]
    below, beyond = np.empty(_BATCH, np.uint32), np.empty(_BATCH, np.float32)
    for start in range(0, len(values), _BATCH):
        batch = values[start : start + _BATCH]
        for n in range(len(batch)):
            place = min(max((batch[n] + np.float32(1)) * _PER_LEVEL, np.float32(0)), _LAST)
            below[n], beyond[n] = np.int32(place), place - np.float32(np.int32(place))
        for n in range(len(batch)):
            batch[n] = table[below[n]] + beyond[n] * rises[below[n]]


def _raise_to(best: Array, field: Array, scale: float) -> None:
    field *= scale
    namespace(best).maximum(best, field, out=best)


class Filling:
    """The share of a box that is ionised, for any mean number of photons for each baryon."""

    _LOWEST, _STEP, _BINS = -12.0, 0.01, 3600

    def __init__(self, own: Array, best: Array) -> None:
        xp = namespace(best)
        place = (xp.log(best.ravel()) - self._LOWEST) * (1 / self._STEP)
        bins = place.clip(0, self._BINS - 1).astype(np.int64)
        self._cells, self._photons = (
            np.r_[0, to_host(xp.bincount(bins, weights, self._BINS)).cumsum()] / best.size
            for weights in (None, own.ravel())
        )

    def __call__(self, budget: np.ndarray) -> np.ndarray:
        """The cells in bubbles, and what the others' own photons ionise."""
        place = (-np.log(budget) - self._LOWEST) / self._STEP
        cells, photons = (
            np.interp(place, np.arange(len(below)), below) for below in (self._cells, self._photons)
        )
        return np.minimum(1 - cells + budget * photons, 1)
