"""Fitting each spectrum with a few spectral shapes, on the channels that it has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.numerics.primitives import project, weigh

# Keeps the normal equations of a nearly empty spectrum solvable, and leaks 10⁻⁷ at worst.
_LEAST_RIDGE = 1e-14


@dataclass(frozen=True)
class SpectralModel:
    """Spectra as ``mean + basis @ amplitudes``. The arrays live on the host.

    The columns of ``basis`` are orthonormal under ``channel_weight``, which is zero for a
    channel that the model does not cover. ``ridge`` is each amplitude's prior precision.
    """

    mean: np.ndarray
    basis: np.ndarray
    channel_weight: np.ndarray
    ridge: np.ndarray | float = 0.0

    @property
    def rank(self) -> int:
        """The number of shapes."""
        return self.basis.shape[1]

    @cached_property
    def dual(self) -> np.ndarray:
        """The matrix that takes a complete spectrum to its amplitudes."""
        return np.ascontiguousarray(self.basis.T * self.channel_weight)


@dataclass(frozen=True)
class SpectraFit:
    """The amplitudes of a block and, unless it was complete and plain, the weights behind them."""

    amplitudes: Array
    good: Array = None
    weight: Array = None
    pixel_weight: Array = None


def fit_spectra(block: Block, model: SpectralModel) -> SpectraFit:
    """Weighted least squares for each spectrum. A missing value never enters."""
    xp = namespace(block.values)
    if block.is_plain() and model.rank and model.channel_weight.all():
        amplitudes = project(model.dual, block.values)
        if xp.isfinite(amplitudes).all():
            return SpectraFit(amplitudes - beside(model.dual @ model.mean, amplitudes)[:, None])
    good = block.good()
    good[beside(np.flatnonzero(model.channel_weight == 0), good)] = False
    given = beside(model.channel_weight, good)[:, None] if block.weight is None else block.weight
    uniform = block.weight is None and set(model.channel_weight) <= {0.0, 1.0}
    weight, weighted = weigh(block.values, good, None if uniform else given, model.mean)
    if block.weight is None:
        pixel_weight = xp.ones(good.shape[1])
    else:
        covered = project(model.channel_weight[None], good)[0]
        pixel_weight = xp.where(covered > 0, weight.sum(axis=0) / xp.maximum(covered, 1e-300), 1.0)
    basis = beside(model.basis, weight)
    amplitudes = solve_normal(basis, weight, basis.T @ weighted, model.ridge, pixel_weight)
    return SpectraFit(amplitudes, good, weight, pixel_weight)


def normal_matrices(
    design: Array, weight: Array, ridge: np.ndarray | float = 0.0, level: Array | None = None
) -> Array:
    """``design.T @ diag(w) @ design + level * ridge`` for each column ``w`` of ``weight``."""
    rank = design.shape[1]
    rows, columns = np.triu_indices(rank)
    slot = np.empty((rank, rank), int)
    slot[rows, columns] = slot[columns, rows] = np.arange(len(rows))
    triangle = (design[:, beside(rows, design)] * design[:, beside(columns, design)]).T @ weight
    prior = beside((ridge + _LEAST_RIDGE) * np.ones((1, rank)), design).T
    triangle[beside(slot.diagonal(), design)] += prior if level is None else prior * level
    return triangle[beside(slot, design)].transpose(2, 0, 1)


def solve_normal(
    design: Array,
    weight: Array,
    projected: Array,
    ridge: np.ndarray | float = 0.0,
    level: Array | None = None,
) -> Array:
    """Least-squares coefficients for each column, given ``projected = design.T @ (w * y)``."""
    if not design.shape[1]:
        return projected
    normal = normal_matrices(design, weight, ridge, level)
    return namespace(normal).linalg.solve(normal, projected.T[:, :, None])[:, :, 0].T
