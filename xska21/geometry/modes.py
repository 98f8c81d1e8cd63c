"""The Fourier or harmonic modes of a field, grouped into a table by (k⊥, k∥).

A function of the modes also has a form in "lags", the separations between pairs of points,
where convolving with a survey's window is a product.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np
import scipy.special

from xska21.core.backend import Array, beside, namespace, on_host, to_host
from xska21.core.compiled import kernel
from xska21.core.threads import in_parallel, over_runs, thread_count

Item = TypeVar("Item")


class Modes(Protocol):
    """A table is an array whose last axis runs over every pair of ``k_perp`` and ``k_par``."""

    #: The distinct wavenumbers (or multipoles) across the line of sight, and along it.
    k_perp: np.ndarray
    k_par: np.ndarray
    #: Modes behind each table entry, counting k and -k both.
    count: np.ndarray
    #: Volume, area or length of the domain, and which of those it is.
    volume: float
    ndim: int

    def lags(self, tables: np.ndarray) -> np.ndarray:
        """The sum over all modes of each table times the mode's correlation, at every lag."""

    def window_lags(self, tables: np.ndarray) -> np.ndarray:
        """Q such that ``lags(f) * Q * lags(g)`` sums to f × (window ∗ g) over all modes."""


def pairs(fields: Sequence[Item]) -> list[tuple[Item, Item]]:
    """Each field with itself and then, if there are two, the first with the second."""
    return [(field, field) for field in fields] + ([(fields[0], fields[1])] if fields[1:] else [])


def magnitudes(modes: Modes) -> np.ndarray:
    """The table of the wavenumber."""
    k = np.empty((len(modes.k_perp), len(modes.k_par)))

    def fill(run: slice) -> None:
        np.sqrt(np.add.outer(modes.k_perp[run] ** 2, modes.k_par**2, out=k[run]), out=k[run])

    over_runs(fill, len(k), k.shape[1])
    return k.ravel()


class Lattice:
    """The modes of a periodic grid whose last axis is the line of sight.

    An axis of one cell does not count, so the same class serves boxes, maps and lines.
    """

    def __init__(self, shape: Sequence[int], lengths: Sequence[float]) -> None:
        self.shape, self.lengths = tuple(shape), tuple(lengths)
        self.ndim = sum(size > 1 for size in shape)
        self.volume = math.prod(lengths)
        kx, ky, self.k_par = (
            2 * np.pi / length * np.arange(size // 2 + 1)
            for size, length in zip(shape, lengths, strict=True)
        )
        squares = np.add.outer(kx**2, ky**2)
        # Rounding puts wavevectors that differ only by float error into the same ring.
        keys = (squares / (squares.max() or 1.0)).round(12)
        _, first, ring = np.unique(keys, return_index=True, return_inverse=True)
        self.k_perp = np.sqrt(squares.ravel()[first])
        self._ring = ring.reshape(squares.shape)
        in_ring = np.bincount(ring.ravel(), np.outer(*map(mirror_counts, shape[:2])).ravel())
        self.count = np.outer(in_ring, mirror_counts(shape[2])).ravel()

    def average(self, first: Array, second: Array) -> np.ndarray:
        """Host tables of the mean of Re(first × second*), from real-input FFTs.

        The inputs are (batch, x, y, z), with the last axis of more than one cell halved.
        """
        batch, _, ny, nz = first.shape
        first, second = first.reshape(batch, -1, nz), second.reshape(batch, -1, nz)
        return _sum_rings(first, second, *self.rings(ny), len(self.k_perp)).reshape(batch, -1)

    def rings(self, ny: int) -> tuple[np.ndarray, np.ndarray]:
        """For each (x, y) of an FFT with ``ny`` columns, its k⊥ and its share of that mean."""
        ring = self._ring[np.ix_(unsigned_index(self.shape[0]), unsigned_index(self.shape[1])[:ny])]
        twins = mirror_counts(self.shape[1]) if ny < self.shape[1] else np.ones(ny)
        ring, twins = ring.ravel(), np.tile(twins, self.shape[0])
        return ring, twins / np.bincount(ring, twins)[ring]

    def lags(self, tables: np.ndarray) -> np.ndarray:
        """Every table is even along each axis, so cosine transforms over one octant suffice."""
        rings = self.lags_along(tables.reshape(-1, len(self.k_par)))
        return self.lags_across(rings.reshape(len(tables), -1, len(self.k_par)))

    def lags_along(self, rows: np.ndarray) -> np.ndarray:
        """The part of `lags` along the line of sight, for functions of k∥."""
        return rows.astype(np.float32, copy=False) @ self._cosines[2].T

    def lags_across(self, rings: np.ndarray) -> np.ndarray:
        """The rest of `lags`, for arrays of (table, k⊥, anything)."""
        along_x, along_y, _ = self._cosines
        octant = rings.astype(np.float32, copy=False).take(self._ring, axis=1)
        octant = along_y @ octant if rings.shape[2] > 1 else octant[..., 0] @ along_y.T
        return (along_x @ octant.reshape(len(rings), len(along_x), -1)).reshape(len(rings), -1)

    def from_lags(self, lags: np.ndarray) -> np.ndarray:
        """The transpose of `lags`: factors on the modes, from rows of factors on the lags."""
        along_x, along_y, along_z = self._cosines
        octant = (along_x.T @ lags.reshape(len(lags), len(along_x), -1)).reshape(
            len(lags), *self._ring.shape, -1
        )
        octant = (along_y.T @ octant @ along_z).reshape(len(lags), self._ring.size, -1)
        rings = np.zeros((len(lags), len(self.k_perp), len(self.k_par)))
        np.add.at(rings.swapaxes(0, 1), self._ring.ravel(), octant.swapaxes(0, 1).astype(float))
        return rings.reshape(len(lags), -1)

    def window_lags(self, tables: np.ndarray) -> np.ndarray:
        """`lags`, times the share of all separations that each stands for."""
        x, y, z = (mirror_counts(size) / size for size in self.shape)
        share = (x[:, None, None] * y[:, None] * z).ravel().astype(np.float32)
        return self.lags(tables / self.volume) * share

    @cached_property
    def _cosines(self) -> list[np.ndarray]:
        return [cosine_matrix(size).astype(np.float32) for size in self.shape]


class Harmonics:
    """The spherical harmonics up to ``lmax``."""

    volume = 4 * np.pi
    ndim = 2

    def __init__(self, lmax: int) -> None:
        self.k_perp, self.k_par = np.arange(lmax + 1.0), np.zeros(1)
        self.count = 2 * self.k_perp + 1

    def lags(self, tables: np.ndarray) -> np.ndarray:
        """Legendre series, at enough Gauss nodes to integrate a product of three exactly."""
        return ((tables * self.count) @ self._quadrature[0].T).astype(np.float32)

    def window_lags(self, tables: np.ndarray) -> np.ndarray:
        """`lags`, times the quadrature weights.

        Scattered gaps give a window a white tail that runs on past ``lmax``. It is taken out
        of the series, and acts at zero separation alone.
        """
        tail = tables[:, -(len(self.count) // 8 + 1) :].mean(axis=1, keepdims=True)
        smooth = self.lags(tables - tail)[:, :-1] * self._quadrature[1]
        return (np.hstack([smooth, tail]) / self.volume).astype(np.float32)

    @cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """The polynomials at the Gauss nodes and then at zero separation; the nodes' weights."""
        nodes, weights = scipy.special.roots_legendre(3 * len(self.count) // 2 + 1)
        return np.polynomial.legendre.legvander(np.r_[nodes, 1], len(self.count) - 1), weights / 2


def unsigned_index(size: int) -> np.ndarray:
    """The absolute wavenumber index at each position of an FFT axis."""
    return np.minimum(np.arange(size), size - np.arange(size))


def mirror_counts(size: int) -> np.ndarray:
    """How many positions of an FFT axis share each absolute index."""
    return np.bincount(unsigned_index(size)).astype(np.float64)


def cosine_matrix(size: int) -> np.ndarray:
    """The Fourier transform of an even sequence, from and to its first half."""
    index = np.arange(size // 2 + 1)
    return np.cos(2 * np.pi / size * np.outer(index, index)) * mirror_counts(size)


def _sum_rings(
    first: Array, second: Array, ring: np.ndarray, share: np.ndarray, rings: int
) -> np.ndarray:
    batch, _, depth = first.shape
    if on_host(first):
        # Pages from np.zeros fault twice under +=, and the second fault stalls every thread.
        sums = np.full((batch, rings, depth), 0.0)
        # Each thread has rings of its own, so that no two write to the same sums.
        owner = ring * thread_count() // rings
        in_parallel(
            lambda rows: _add_products(first, second, rows, ring, share, sums),
            [np.flatnonzero(owner == thread) for thread in range(thread_count())],
        )
        return sums
    xp = namespace(first)
    products = (first * second.conj()).real.astype(np.float64) * beside(share, first)[:, None]
    slot = (xp.arange(batch)[:, None] * rings + beside(ring, first))[:, :, None] * depth
    sums = xp.bincount((slot + xp.arange(depth)).ravel(), products.ravel(), batch * rings * depth)
    return to_host(sums).reshape(batch, rings, depth)


@kernel
def _add_products(
    first: np.ndarray,
    second: np.ndarray,
    rows: np.ndarray,
    ring: np.ndarray,
    share: np.ndarray,
    sums: np.ndarray,
) -> None:
    for item in range(len(first)):
        for row in rows:
            total, factor = sums[item, ring[row]], share[row]
            left, right = first[item, row], second[item, row]
            for z in range(len(total)):
                a, b = np.complex128(left[z]), np.complex128(right[z])
                total[z] += factor * (a.real * b.real + a.imag * b.imag)
