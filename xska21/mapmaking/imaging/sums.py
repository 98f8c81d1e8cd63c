"""Kernels: what some samples add to a plane's density of weights, its image and its PSF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.constants import speed_of_light

from xska21.geometry.gridding import Field, degrid, grid
from xska21.geometry.planes import Samples, Sums
from xska21.mapmaking.imaging.beams import sampling_of


@dataclass(frozen=True)
class Gridder:
    """``factors`` are what `reweighting` returned, or None for natural weights."""

    field: Field
    accuracy: float

    def density(self, samples: Samples) -> tuple[np.ndarray]:
        """The weight in each cell of half the uv plane. A cell is the inverse of the field."""
        rows, columns = self.field.shape
        count = (rows + 3) * (columns // 2 + 2)
        return (np.bincount(self._cells(samples).ravel(), samples.weight.ravel(), count),)

    def _cells(self, samples: Samples) -> np.ndarray:
        (rows, columns), step = self.field.shape, self.field.step
        per_metre = samples.frequency / speed_of_light
        u = np.rint(samples.uvw[:, :1] * (per_metre * columns * step[1])).astype(np.int32)
        v = np.rint(samples.uvw[:, 1:2] * (per_metre * rows * step[0])).astype(np.int32)
        v = np.where(u == 0, np.abs(v), v * np.sign(u))
        return np.abs(u) * (rows + 3) + v + rows // 2 + 1

    def _weight(self, samples: Samples, factors: np.ndarray | None) -> np.ndarray:
        if factors is None:
            return samples.weight
        found = factors[samples.place].astype(samples.weight.dtype)[self._cells(samples)]
        return found * samples.weight

    def dirty(self, samples: Samples, factors: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """The image, the sampling, and the sums of weights, of noise variance and of samples."""
        weight, rows = self._weight(samples, factors), (samples.uvw, samples.frequency)
        image = grid(*rows, samples.values, self.field, weight=weight, accuracy=self.accuracy)
        ones = weight.astype(samples.values.dtype)
        wide = grid(*rows, ones, self.field.doubled(), accuracy=self.accuracy, w_term=False)
        total = variance = weight.sum(dtype=float)
        if factors is not None:
            variance = np.sum(weight * (weight / np.where(weight, samples.weight, 1)), dtype=float)
        return image, sampling_of(wide), np.array([total, variance, np.count_nonzero(weight)])

    def residual(self, samples: Samples, factors: np.ndarray | None, state: Any) -> tuple[Any]:
        """The image of what a plane's model leaves; zero if the ``state`` has no new one."""
        if (model := state.new_model(samples.place[1])) is None:
            return (np.zeros(self.field.shape, np.float32),)
        weight, rows = self._weight(samples, factors), (samples.uvw, samples.frequency)
        left = samples.values - degrid(*rows, model, self.field, accuracy=self.accuracy)
        return (grid(*rows, left, self.field, weight=weight, accuracy=self.accuracy),)


def reweighting(sums: Sums, robust: float | None) -> np.ndarray:
    """The factor on the weights in each cell: uniform, or Briggs's (1995) for a ``robust``."""
    (density,) = sums
    if robust is None:
        return 1 / np.where(density > 0, density, np.inf)
    total, squares = (np.sum(density**n, axis=-1, keepdims=True) for n in (1, 2))
    return 1 / (1 + density * (5 * 10**-robust) ** 2 * total / np.where(total > 0, squares, 1))
