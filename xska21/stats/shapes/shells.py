"""Sums over the closed triangles whose sides lie in three shells of Fourier space.

Such a sum is the mean product of the three filtered fields. On a grid with more points than the
three highest wavenumbers add up to, no triangle closes by aliasing. A shell is even along each
axis, so the fields are expanded in real cosines and sines, and only as far as the shell goes:
then a transform is three small matrix products, and any size of grid is as good as another.

References
----------
Scoccimarro (2015), PRD 92, 083532; Watkinson et al. (2017), MNRAS 472, 2436.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xska21.core.backend import Array, beside, namespace, on_host, to_host
from xska21.core.threads import in_parallel
from xska21.geometry.bands import EDGE_TOLERANCE
from xska21.stats.shapes.volume import Volume

# Triples share a grid if the least of them needs this share of its points along each axis.
_TIER = 0.75
# So many values of all the fields are held at once: what stays in cache, or what fills a GPU.
_HOST_VALUES, _DEVICE_VALUES = 2**18, 2**26


class Shells:
    """The modes of a box between each pair of ``edges``, which is (shell, 2).

    The mean is in no shell, nor is a Nyquist plane, whose wavevector has no one sign. Along a
    light cone, nor are the modes that the means of its slices took with them.
    """

    def __init__(self, volume: Volume, edges: np.ndarray) -> None:
        self._volume, self._edges = volume, edges / EDGE_TOLERANCE
        self._step = 2 * np.pi / volume.sides
        highest = (np.array(volume.shape) - 1) // 2
        #: The highest index of each shell along each axis.
        self.reach = np.minimum(self._edges[:, 1:] // self._step, highest).astype(int)
        x, y, z = (
            (step * np.arange(most + 1)) ** 2
            for step, most in zip(self._step, self.reach.max(axis=0), strict=True)
        )
        self._k = np.sqrt(x[:, None, None] + y[:, None] + z)
        self._k[0, 0, : None if volume.evolves else 1] = -1

    def members(self, shell: int) -> np.ndarray:
        """Which modes of the first octant are in a shell, as far as it reaches."""
        k, (lower, upper) = _corner(self._k, self.reach[shell] + 1), self._edges[shell]
        return (k >= lower) & (k < upper)

    def census(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of modes in each shell and their mean wavenumber, or else its middle."""
        count, mean = np.zeros(len(self.reach)), self._edges.mean(axis=1) * EDGE_TOLERANCE
        for shell in range(len(count)):
            members = self.members(shell)
            x, y, z = (np.minimum(np.arange(size) + 1.0, 2) for size in members.shape)
            count[shell] = members @ z @ y @ x
            if count[shell]:
                mean[shell] = (members * _corner(self._k, members.shape)) @ z @ y @ x / count[shell]
        return count, mean

    def triangle_counts(self, triples: np.ndarray) -> np.ndarray:
        """The number of ordered, closed triangles in each triple of shells."""
        return self._mean_products(lambda s: self.members(s) * 1.0, triples, even=True).round()

    def sums(self, field: Array, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ |c|² over each shell and Σ c₁c₂c₃ over each triple, for Fourier coefficients c."""
        series = field
        for size, most in zip(field.shape, self.reach.max(axis=0), strict=True):
            waves = beside((_waves(size, most) / size).astype(field.dtype), field)
            series = (series.reshape(size, -1).T @ waves).reshape(*series.shape[1:], -1)
        squares = np.zeros(len(self.reach))

        def part(shell: int) -> Array:
            inside = self.members(shell)
            for axis, size in enumerate(inside.shape):
                inside = inside.take(np.arange(1, 2 * size) // 2, axis)
            kept = _corner(series, inside.shape) * beside(inside, field)
            squares[shell] = float((kept * kept).sum(dtype=np.float64))
            return kept

        return squares, self._mean_products(part, triples, even=False)

    def _mean_products(
        self, series: Callable[[int], Array], triples: np.ndarray, *, even: bool
    ) -> np.ndarray:
        """The mean product of each triple of the fields whose ``series`` are given."""
        needed = self.reach[triples].sum(axis=1) + 1
        points = needed.prod(axis=1)
        tier = (np.log(points / points.max(initial=1)) / (3 * math.log(_TIER))).astype(int)
        means = np.empty(len(triples))
        for chosen in (tier == number for number in np.unique(tier)):
            used, local = np.unique(triples[chosen], return_inverse=True)
            basis = _half_cosines if even else _waves
            waves = [*map(basis, needed[chosen].max(axis=0), self.reach[used].max(axis=0))]
            means[chosen] = _on_one_grid(series, used, waves, local.reshape(-1, 3))
        return means


def _corner(array: Array, shape: Sequence[int] | np.ndarray) -> Array:
    return array[tuple(slice(size) for size in shape)]


def _waves(size: int, most: int) -> np.ndarray:
    """Columns of mean square one at ``size`` points: 1, then a cosine and a sine of each index."""
    order = np.arange(2 * most + 1)
    phase = 2 * np.pi / size * np.outer(np.arange(size), (order + 1) // 2)
    return np.where(order, math.sqrt(2) * np.cos(phase - np.pi / 2 * (1 - order % 2)), 1.0)


def _half_cosines(size: int, most: int) -> np.ndarray:
    """The waves of each index and its negative, added. Being even, they need half the points."""
    half, index = (size + 1) // 2, np.arange(most + 1)
    return np.cos(np.pi / half * np.outer(np.arange(half) + 0.5, index)) * np.where(index, 2, 1)


def _on_one_grid(
    series: Callable[[int], Array], shells: np.ndarray, waves: list[np.ndarray], triples: np.ndarray
) -> np.ndarray:
    def along_x(shell: int) -> Array:
        terms = series(shell)
        matrix = beside(waves[0][:, : len(terms)].astype(terms.dtype), terms)
        return (matrix @ terms.reshape(len(terms), -1)).reshape(-1, *terms.shape[1:])

    planes = in_parallel(along_x, shells.tolist())
    like, (nx, ny, nz) = planes[0], map(len, waves)
    along_y, along_z = (beside(matrix.astype(like.dtype), like) for matrix in waves[1:])
    step = max(1, (_HOST_VALUES if on_host(like) else _DEVICE_VALUES) // (len(planes) * ny * nz))
    # With the middle shell first, the other two fill a rectangle.
    triples = np.sort(triples)[:, [1, 2, 0]]
    groups = [*map(partial(_Group, triples), np.unique(triples[:, 0]))]

    def slab(start: int) -> Array:
        xp = namespace(like)
        fields = xp.empty((len(planes), min(step, nx - start) * ny, nz), like.dtype)
        for field, terms in zip(fields, planes, strict=True):
            lines = along_y[:, : terms.shape[1]] @ terms[start : start + step]
            xp.matmul(lines.reshape(len(field), -1), along_z[:, : terms.shape[2]].T, out=field)
        fields = fields.reshape(len(planes), -1)
        return xp.concatenate([group.sums(fields) for group in groups]).astype(np.float64)

    sums = np.empty(len(triples))
    order = np.concatenate([group.members for group in groups])
    sums[order] = to_host(sum(in_parallel(slab, range(0, nx, step))))
    return sums / (nx * ny * nz)


class _Group:
    """The triples that start with one field, whose sums are entries of one matrix product."""

    def __init__(self, triples: np.ndarray, first: int) -> None:
        self.members, self._first = np.flatnonzero(triples[:, 0] == first), int(first)
        others = triples[self.members, 1:]
        self._runs = [*map(slice, others.min(axis=0).tolist(), (others.max(axis=0) + 1).tolist())]
        self._entries = tuple((others - others.min(axis=0)).T)

    def sums(self, fields: Array) -> Array:
        second, third = self._runs
        return ((fields[self._first] * fields[second]) @ fields[third].T)[self._entries]
