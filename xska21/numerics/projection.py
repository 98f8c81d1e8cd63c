"""Fitting each spectrum with a few spectral shapes, on the channels that it has."""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from xska21.core.backend import Array, beside, namespace, on_host
from xska21.core.block import Block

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
    """The amplitudes of a block. ``weight`` is None if no value is missing or weighted alone.

    Otherwise ``weight`` is each value's, relative to its spectrum's ``pixel_weight``.
    """

    amplitudes: Array
    weight: Array | None = None
    pixel_weight: Array | None = None


def fit_spectra(block: Block, model: SpectralModel) -> SpectraFit:
    """Weighted least squares for each spectrum. A missing value never enters."""
    xp = namespace(block.values)
    if block.is_plain() and model.rank and model.channel_weight.all():
        with np.errstate(invalid="ignore"):
            amplitudes = beside(model.dual, block.values) @ block.values
        if xp.isfinite(amplitudes).all():
            return SpectraFit(amplitudes - beside(model.dual @ model.mean, amplitudes)[:, None])
    weight, weighted, pixel_weight = _weigh(block, model)
    basis = beside(model.basis, weight)
    amplitudes = solve_normal(basis, weight, basis.T @ weighted, model.ridge)
    return SpectraFit(amplitudes, weight, pixel_weight)


def _weigh(block: Block, model: SpectralModel) -> tuple[Array, Array, Array]:
    """Weights relative to each spectrum's own, the centred values times those, and the own."""
    xp = namespace(block.values)
    profile = beside(model.channel_weight, block.values)
    weight = block.weights()
    weight[profile == 0] = 0
    good = weight > 0
    pixel_weight = weight.sum(axis=0) / xp.maximum(profile @ good, 1e-300)
    weight /= xp.where(pixel_weight > 0, pixel_weight, 1.0)
    weighted = xp.where(good, block.values - beside(model.mean, weight)[:, None], 0.0)
    weighted *= weight
    return weight, weighted, pixel_weight


def normal_matrices(design: Array, weight: Array, ridge: np.ndarray | float = 0.0) -> Array:
    """``design.T @ diag(w) @ design`` for each column ``w`` of ``weight``, with the ridge."""
    size, rank = design.shape
    products = (design[:, :, None] * design[:, None, :]).reshape(size, rank * rank)
    normal = (weight.T @ products).reshape(weight.shape[1], rank, rank)
    return normal + beside(np.eye(rank) * (ridge + _LEAST_RIDGE), normal)


def solve_normal(
    design: Array, weight: Array, projected: Array, ridge: np.ndarray | float = 0.0
) -> Array:
    """Least-squares coefficients for each column, given ``projected = design.T @ (w * y)``."""
    if not design.shape[1]:
        return projected
    normal = normal_matrices(design, weight, ridge)
    return namespace(normal).linalg.solve(normal, projected.T[:, :, None])[:, :, 0].T


def subtract_model(
    values: Array,
    model: SpectralModel,
    amplitudes: Array,
    residual: Array,
    fitted: Array | None = None,
    scale: np.ndarray | None = None,
) -> None:
    """Fill ``residual`` (times a ``scale`` per channel) and ``fitted``, working in float64."""
    scale = np.ones(len(values)) if scale is None else scale
    if on_host(values):
        spare = -model.rank % 4
        basis = np.pad(model.basis, ((0, 0), (0, spare)))
        amplitudes = np.ascontiguousarray(np.pad(amplitudes, ((0, spare), (0, 0))))
        _subtract(values, model.mean, np.ascontiguousarray(basis), amplitudes, scale, residual, fitted)
        return
    spectra = beside(model.basis, values) @ amplitudes + beside(model.mean, values)[:, None]
    residual[...] = (values - spectra) * beside(scale, values)[:, None]
    if fitted is not None:
        fitted[...] = spectra


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _subtract(
    values: np.ndarray,
    mean: np.ndarray,
    basis: np.ndarray,
    amplitudes: np.ndarray,
    scale: np.ndarray,
    residual: np.ndarray,
    fitted: np.ndarray | None,
) -> None:
    row = np.empty(values.shape[1])
    for channel in range(len(values)):
        row[:] = mean[channel]
        for mode in range(0, len(amplitudes), 4):
            a, b, c, d = basis[channel, mode : mode + 4]
            for pixel in range(len(row)):
                row[pixel] += (
                    a * amplitudes[mode, pixel]
                    + b * amplitudes[mode + 1, pixel]
                    + c * amplitudes[mode + 2, pixel]
                    + d * amplitudes[mode + 3, pixel]
                )
        source, target, factor = values[channel], residual[channel], scale[channel]
        for pixel in range(len(row)):
            target[pixel] = (source[pixel] - row[pixel]) * factor
        if fitted is not None:
            target = fitted[channel]
            for pixel in range(len(row)):
                target[pixel] = row[pixel]
