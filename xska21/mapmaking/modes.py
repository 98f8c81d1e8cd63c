"""Parting spectra into a few modes, which hold the foregrounds and most 1/f noise, and a rest.

Any map-maker errs a little on a bright sky: by its structure within a pixel, and in the modes
that the scans hardly measure. Were each channel mapped alone with its own flags, those errors
would differ from channel to channel, and no cleaning could remove them. The amplitude of a mode
has one map for all channels, so its errors stay in that mode.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xska21.core.block import Block
from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.conjugate import conjugate_gradients
from xska21.numerics.lowrank import fit_low_rank
from xska21.numerics.projection import normal_matrices

_CHANNELS_PER_MODE = 4
# Where gaps leave an amplitude open, it is held to at least so many times the noise's variance.
_LEEWAY = 10.0
_OFFSET_TOLERANCE, _OFFSET_STEPS = 1e-10, 30


@dataclass(frozen=True)
class Modes:
    """(channel, mode) shapes, of which the first are ``bright``; and the prior on each."""

    shapes: np.ndarray
    ridge: np.ndarray
    bright: int = 0

    @classmethod
    def of(cls, changes: Block, most: int) -> Self:
        """The modes that stand out in differences between spectra; then polynomials."""
        channels, count = changes.values.shape
        live = np.count_nonzero(changes.weight.any(axis=1))
        most = min(most, min(live, count) // _CHANNELS_PER_MODE)
        if not most:
            return cls(np.zeros((channels, 0)), np.zeros(0))
        fit = fit_low_rank(changes)
        model, root = fit.model, np.sqrt(fit.model.channel_weight)[:, None]
        smooth = np.polynomial.legendre.legvander(np.linspace(-1, 1, channels), most - 1)
        shapes = np.linalg.qr(np.hstack([model.basis, smooth])[:, :most] * root)[0]
        variance = np.r_[1 / np.maximum(model.ridge, 1e-100), np.zeros(most)][:most] + _LEEWAY
        shapes = shapes / nonzero(root) * (root > 0)
        return cls(shapes, fit.pixel_weight / variance, min(model.rank, most))

    def __len__(self) -> int:
        return len(self.ridge)

    def __getitem__(self, kept: slice | np.ndarray) -> Self:
        return replace(self, shapes=self.shapes[:, kept], ridge=self.ridge[kept])

    def part(self, series: Series) -> tuple[Series, Series]:
        """The amplitudes of the modes, and what they leave in each channel."""
        if not len(self):
            return series[:0], series
        weight, shapes = series.weight, self.shapes
        covariance = np.linalg.inv(normal_matrices(shapes, weight.T, self.ridge))
        weighted = weight * series.values
        amplitudes = _times(covariance, weighted @ shapes)
        amplitudes -= self._owed_to_offsets(weight, covariance, weighted.sum(axis=0), amplitudes)
        rest = (series.values - amplitudes @ shapes.T) * (weight > 0)
        precision = len(self) / np.trace(covariance, axis1=1, axis2=2)
        precision *= weight @ shapes.any(axis=1) > 0
        alike = np.broadcast_to(precision[:, None], amplitudes.shape)
        return replace(series, values=amplitudes, weight=alike), replace(series, values=rest)

    def _owed_to_offsets(
        self, weight: np.ndarray, covariance: np.ndarray, sums: np.ndarray, amplitudes: np.ndarray
    ) -> np.ndarray:
        """Channels with other flags have their means over other skies, and so false offsets."""
        total = weight.sum(axis=0)[:, None]

        def fitted(offsets: np.ndarray) -> np.ndarray:
            return _times(covariance, weight @ (self.shapes * offsets))

        def summed(amplitudes: np.ndarray) -> np.ndarray:
            return np.sum(self.shapes * (weight.T @ amplitudes), axis=1, keepdims=True)

        right = sums[:, None] - summed(amplitudes)
        offsets = conjugate_gradients(
            lambda offsets: total * offsets - summed(fitted(offsets)),
            right,
            lambda residual: residual / nonzero(total),
            _OFFSET_TOLERANCE * np.sum(right**2 / nonzero(total)),
            _OFFSET_STEPS,
        )
        return fitted(offsets.values)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("tij,tj->ti", matrices, vectors)
