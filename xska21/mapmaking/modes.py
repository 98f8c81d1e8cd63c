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
# The rest wanders if, in some channels, its variance is so many times that of its steps.
_WANDERING, _CHANNELS_SEEN, _REFITS = 2.0, 16, 2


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
        live = int(np.count_nonzero(changes.weight.any(axis=1)))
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
        amplitudes = self._fitted(series.values, weight, covariance)
        rest = (series.values - amplitudes @ shapes.T) * (weight > 0)
        for _ in range(_REFITS if _wanders(rest, weight) else 0):
            steadied = series.values - self._from_neighbours(rest, weight)
            amplitudes = self._fitted(steadied, weight, covariance)
            rest = (series.values - amplitudes @ shapes.T) * (weight > 0)
        precision = len(self) / np.trace(covariance, axis1=1, axis2=2)
        precision *= weight @ shapes.any(axis=1) > 0
        alike = np.broadcast_to(precision[:, None], amplitudes.shape)
        return replace(series, values=amplitudes, weight=alike), replace(series, values=rest)

    def _from_neighbours(self, rest: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The rest as the spectra on either side foretell it, so gaps mix none of it into modes."""
        filled, times = np.zeros((len(rest) + 2, rest.shape[1])), np.arange(-1, len(rest) + 1)
        for channel in np.flatnonzero(weight.any(axis=0)):
            good = np.flatnonzero(weight[:, channel])
            filled[:, channel] = np.interp(times, good, rest[good, channel])
        foretold, dual = (filled[2:] + filled[:-2]) / 2, self.shapes.T * weight.mean(axis=0)
        return foretold - foretold @ (np.linalg.pinv(dual @ self.shapes) @ dual).T @ self.shapes.T

    def _fitted(self, values: np.ndarray, weight: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Amplitudes, along with offsets: channels with other flags have their means elsewhere."""
        weighted = weight * values
        amplitudes = _times(covariance, weighted @ self.shapes)
        total = weight.sum(axis=0)[:, None]

        def fitted(offsets: np.ndarray) -> np.ndarray:
            return _times(covariance, weight @ (self.shapes * offsets))

        def summed(amplitudes: np.ndarray) -> np.ndarray:
            return np.sum(self.shapes * (weight.T @ amplitudes), axis=1, keepdims=True)

        right = weighted.sum(axis=0)[:, None] - summed(amplitudes)
        offsets = conjugate_gradients(
            lambda offsets: total * offsets - summed(fitted(offsets)),
            right,
            lambda residual: residual / nonzero(total),
            _OFFSET_TOLERANCE * np.sum(right**2 / nonzero(total)),
            _OFFSET_STEPS,
        )
        return amplitudes - fitted(offsets.values)


def _wanders(rest: np.ndarray, weight: np.ndarray) -> bool:
    step = max(1, rest.shape[1] // _CHANNELS_SEEN)
    rest, weight = rest[:, ::step], weight[:, ::step]
    changes = np.sum(np.diff(rest, axis=0) ** 2 * np.minimum(weight[1:], weight[:-1]))
    return bool(np.sum(rest**2 * weight) > _WANDERING * changes)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("tij,tj->ti", matrices, vectors)
