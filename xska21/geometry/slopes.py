"""The slope of a map within each of its pixels, from whichever neighbours it has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

# Slopes are along axes that turn about this direction, on which no grid has a pixel.
_POLE = np.array([0.3141, 0.5926, 0.5358])
# In pixels: neighbours are nearer than this, and a slope that they leave open is held to zero.
_REACH, _RIDGE = 1.6, 0.02


@dataclass(frozen=True)
class Centres:
    """Unit vectors to some pixels, which are ``spacing`` radians apart."""

    directions: np.ndarray
    spacing: float

    def __getitem__(self, pixels: np.ndarray) -> Self:
        return type(self)(self.directions[pixels], self.spacing)

    def offsets(self, pixels: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(2, direction): how many pixels each lies from the centre of its own, along two axes."""
        first = np.cross(_POLE, self.directions)
        first /= np.linalg.norm(first, axis=1, keepdims=True)
        axes = first, np.cross(self.directions, first)
        return np.array([np.sum(a[pixels] * directions, axis=1) for a in axes]) / self.spacing


class Slopes:
    """The plane through each pixel that best fits its neighbours, in (pixel, column) maps.

    Each column has the pixels that are ``seen``, and has no slopes if it has none.
    """

    def __init__(self, centres: Centres, seen: np.ndarray) -> None:
        tree, shape = KDTree(centres.directions), (len(seen), len(seen))
        pairs = tree.query_pairs(_REACH * centres.spacing, output_type="ndarray")
        own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
        u, v = centres.offsets(own, centres.directions[other])
        self._steps = [csr_array((step, (own, other)), shape) for step in (u, v)]
        self._seen = seen = seen.astype(float)
        self._lopsided = [step @ seen for step in self._steps]
        uu, uv, vv = (csr_array((x, (own, other)), shape) @ seen for x in (u * u, u * v, v * v))
        uu, vv = uu + _RIDGE, vv + _RIDGE
        self._inverse = np.array([[vv, -uv], [-uv, uu]]) * seen / (uu * vv - uv**2)

    def of(self, maps: np.ndarray) -> np.ndarray:
        """(2, pixel, column), per pixel along the axes of `Centres.offsets`."""
        maps = maps * self._seen
        sums = [s @ maps - lop * maps for s, lop in zip(self._steps, self._lopsided, strict=True)]
        return self._inverse[0] * sums[0] + self._inverse[1] * sums[1]

    def transposed(self, slopes: np.ndarray) -> np.ndarray:
        """The transpose of `of`."""
        sums = self._inverse[0] * slopes[0] + self._inverse[1] * slopes[1]
        parts = zip(self._steps, self._lopsided, sums, strict=True)
        return self._seen * sum(step.T @ each - lop * each for step, lop, each in parts)
