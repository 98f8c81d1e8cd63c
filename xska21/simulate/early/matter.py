"""Matter: its linear modes, and where second-order perturbation theory takes it.

References
----------
Scoccimarro (1998), MNRAS 299, 1097, appendix D.
"""

from itertools import combinations

import numpy as np

from xska21.core.backend import Array, beside
from xska21.numerics.random import normal_rows
from xska21.simulate.early.mesh import Mesh
from xska21.simulate.early.moving import deposited
from xska21.sky.early.collapse import Collapse


def drawn_modes(mesh: Mesh, collapse: Collapse, seed: int) -> Array:
    """Gaussian modes of the mean linear overdensity in each cell, as it would be today."""

    def amplitude(*axes: np.ndarray) -> np.ndarray:
        k = np.sqrt(sum(axis**2 for axis in axes)).clip(1e-20)
        x, y, z = (
            np.sinc(a * step / (2 * np.pi)) for a, step in zip(axes, mesh.steps, strict=True)
        )
        return np.sqrt(collapse.power(k) / mesh.cell_volume) * (x * y * z)

    rows = mesh.shape[0]
    white = normal_rows((seed, "first light"), slice(0, rows), mesh.count // rows)
    return mesh.modes(beside(white.reshape(mesh.shape), mesh.like)) * mesh.even(amplitude)


class Flow:
    """How far the matter of each cell has moved, in cells, at first and at second order."""

    def __init__(self, mesh: Mesh, modes: Array) -> None:
        self._mesh = mesh
        potential = mesh.over_k_squared(modes)
        self._first = self._pull(potential)
        self._second = self._pull(mesh.over_k_squared(mesh.modes(self._tides(potential))))

    def _pull(self, potential: Array) -> list[Array]:
        mesh = self._mesh
        pairs = zip(mesh.gradient, mesh.steps, strict=True)
        return [mesh.field(potential * (slope / step)) for slope, step in pairs]

    def _tides(self, potential: Array) -> Array:
        """The source of the second order: 3/7 of the sum of the tidal tensor's minors."""
        mesh = self._mesh
        x, y, z = (mesh.field(potential * mesh.placed(k**2)) for k in mesh.k)
        minors = x * y + (x + y) * z
        for first, second in combinations(mesh.gradient, 2):
            minors -= mesh.field(potential * (first * second)) ** 2
        return minors * (3 / 7)

    def density(self, growth: float) -> Array:
        """The overdensity when the linear growth factor is ``growth``."""
        pairs = zip(self._first, self._second, strict=True)
        return deposited(*((first + growth * second) * growth for first, second in pairs)) - 1


def infall(mesh: Mesh, modes: Array) -> Array:
    """The linear displacement along z, in Mpc, at the near face of each cell of an overdensity."""
    k = mesh.k[2]
    # Half a cell back, and such that the difference between two faces is the exact slope.
    phase = k * mesh.steps[2] / 2
    factor = 1j * k * np.exp(-1j * phase) / np.sinc(phase / np.pi)
    return mesh.field(mesh.over_k_squared(modes) * mesh.placed(factor))
