"""Kernels: the outliers in a block of spectra, given what is normal."""

from dataclasses import dataclass

import numpy as np

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.numerics.primitives import subtract, weigh
from xska21.numerics.projection import SpectralModel, normal_matrices, solve_normal

_MOST_ROUNDS = 24
_MOST_BAD_SHARE = 0.3


@dataclass(frozen=True)
class Normality:
    """A model of good spectra, which leaves out the bad channels, and the limits about it."""

    model: SpectralModel
    #: Each channel's rms residual at the typical weight or above.
    scatter: np.ndarray
    typical_weight: float
    threshold: float
    #: The rms of its standardised residuals above which a whole pixel is bad.
    pixel_limit: float


def mark_outliers(block: Block, normality: Normality, flag: Array) -> None:
    """Set ``flag`` where a value is missing, an outlier, or in a bad channel or pixel."""
    good, kept, level = standard_residuals(block, normality)
    spoilt = kept.sum(axis=0, dtype=np.int32) < (1 - _MOST_BAD_SHARE) * good.sum(
        axis=0, dtype=np.int32
    )
    flag[...] = ~kept | (spoilt | (level > normality.pixel_limit))


def standard_residuals(block: Block, normality: Normality) -> tuple[Array, Array, Array]:
    """Where there are data, which of them are no outliers, and each pixel's rms without those.

    An outlier pulls the fit of its whole spectrum. So the worst are dropped first and the
    spectrum is fitted again, until none is left; then any that fit after all are let back.
    """
    xp = namespace(block.values)
    fitter = _Fitter(block, normality)
    good = fitter.good
    kept = good.copy()
    size, level = fitter.residuals(slice(None), kept)
    suspects = active = xp.flatnonzero(size.max(axis=0) > normality.threshold)
    size = size[:, active]
    for _ in range(_MOST_ROUNDS):
        if not len(active):
            break
        size = fitter.studentised(active, kept[:, active], size)
        cut = xp.maximum(normality.threshold, 0.8 * size.max(axis=0))
        kept[:, active] &= size <= cut
        size = fitter.residuals(active, kept[:, active])[0] * kept[:, active]
        still = xp.flatnonzero(size.max(axis=0) > normality.threshold)
        active, size = active[still], size[:, still]
    if len(suspects):
        size, level[suspects] = fitter.residuals(suspects, kept[:, suspects])
        size = fitter.studentised(suspects, kept[:, suspects], size, everywhere=True)
        limit = normality.threshold * xp.maximum(level[suspects], 1.0)
        kept[:, suspects] = good[:, suspects] & (size <= limit)
    return good, kept, level


class _Fitter:
    """Fits of some of a block's spectra, on some of their channels."""

    def __init__(self, block: Block, normality: Normality) -> None:
        xp = namespace(block.values)
        self.values, self.model = block.values, normality.model
        scatter = np.where(normality.scatter > 0, normality.scatter, np.inf)
        self.good = block.good() & beside(normality.scatter > 0, block.values)[:, None]
        self.precision = beside(scatter[:, None] ** -2.0, block.values)
        if block.weight is not None:
            relative = xp.where(self.good, block.weight, 0) / normality.typical_weight
            self.precision = self.precision * xp.minimum(relative, 1.0)
        # Orthonormal under the usual precision, so that the normal matrices are near identity.
        self.shapes = (
            np.linalg.qr(self.model.basis / scatter[:, None])[0] * normality.scatter[:, None]
        )
        self.basis = beside(self.shapes, block.values)

    def _precision(self, pixels: slice | Array) -> Array:
        return (
            self.precision
            if self.precision.shape[1] < self.good.shape[1]
            else self.precision[:, pixels]
        )

    def residuals(self, pixels: slice | Array, kept: Array) -> tuple[Array, Array]:
        """Each good value's residual in standard deviations, and the rms of those kept."""
        xp = namespace(self.values)
        values, precision = self.values[:, pixels], self._precision(pixels)
        weight, weighted = weigh(values, kept, precision, self.model.mean)
        amplitudes = solve_normal(self.basis, weight, self.basis.T @ weighted)
        size = xp.empty(values.shape)
        subtract(
            values,
            self.model.mean,
            self.shapes,
            amplitudes,
            residual=size,
            gain=self.good[:, pixels],
            fill=0.0,
        )
        xp.abs(size, out=size)
        size *= xp.sqrt(precision)
        xp.minimum(size, 1e100, out=size)
        freedom = xp.maximum(kept.sum(axis=0, dtype=np.int32) - self.model.rank, 1)
        return size, xp.sqrt(xp.einsum("cp,cp->p", size * kept, size) / freedom)

    def studentised(
        self, pixels: Array, kept: Array, size: Array, *, everywhere: bool = False
    ) -> Array:
        """Residual sizes over their own spread, which is less where the fit leans on a value."""
        xp = namespace(self.values)
        precision, rank = self._precision(pixels), self.model.rank
        if rank:
            inverse = xp.linalg.inv(normal_matrices(self.basis, precision * kept)).reshape(
                -1, rank**2
            )
            products = (self.basis[:, :, None] * self.basis[:, None, :]).reshape(-1, rank**2)
            leverage = (products @ inverse.T) * precision
            size = size / xp.sqrt(xp.maximum(xp.where(kept, 1 - leverage, 1 + leverage), 1e-3))
        return size if everywhere else size * kept
