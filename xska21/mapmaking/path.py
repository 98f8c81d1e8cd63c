"""The path of a dish over the pixels: the pointing matrix, and its transpose."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from xska21.core.compiled import kernel


@dataclass(frozen=True)
class Path:
    """The time and pixel of each sample, and its (2, time) offsets from the pixel's centre.

    Maps are stacks of (pixel, column) planes: the values alone, or with their two slopes.
    """

    seconds: np.ndarray
    pixel: np.ndarray
    offsets: np.ndarray

    def seen(self, planes: np.ndarray, slot: np.ndarray) -> np.ndarray:
        """(time, column) samples of maps in which pixel p is number ``slot[p]``."""
        return _gather(planes, slot[self.pixel], self.offsets)

    def add_to(
        self, planes: np.ndarray, slot: np.ndarray, values: np.ndarray, scale: np.ndarray
    ) -> None:
        """The transpose of `seen`, of ``values`` times the ``scale`` of each column."""
        _scatter(planes, slot[self.pixel], self.offsets, values, scale)


def slots_of(pixels: np.ndarray) -> np.ndarray:
    """The table that takes each of the ascending ``pixels`` to its place among them."""
    slot = np.zeros(pixels[-1] + 1, np.int32)
    slot[pixels] = np.arange(len(pixels))
    return slot


def count_patches(visited: list[np.ndarray]) -> int:
    """The number of parts of a map that none of the ``visited`` sets of pixels links."""
    first, other = (np.concatenate(ends) for ends in ([0 * v + v[0] for v in visited], visited))
    links = coo_array((np.ones(len(first), bool), (first, other)), (other.max() + 1,) * 2)
    return len(np.unique(connected_components(links, directed=False)[1][other]))


@kernel
def _gather(planes: np.ndarray, place: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    values = np.zeros((len(place), planes.shape[2]))
    for t in range(len(place)):
        for plane in range(len(planes)):
            factor, row = offsets[plane - 1, t] if plane else 1.0, place[t]
            for i in range(planes.shape[2]):
                values[t, i] += factor * planes[plane, row, i]
    return values


@kernel
def _scatter(
    planes: np.ndarray,
    place: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
) -> None:
    for t in range(len(place)):
        for plane in range(len(planes)):
            factor, row = offsets[plane - 1, t] if plane else 1.0, place[t]
            for i in range(len(scale)):
                planes[plane, row, i] += factor * scale[i] * values[t, i]
