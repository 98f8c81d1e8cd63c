"""Averages of a table of modes over bins, or over broad overlapping bands."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from xska21.core.compiled import kernel
from xska21.core.errors import InputError
from xska21.core.threads import over_runs
from xska21.core.units import in_units
from xska21.geometry.modes import Modes, magnitudes

# A mode that lies on an edge, up to float error, belongs to the bin above it.
EDGE_TOLERANCE = 1 + 1e-9
_MOST_BINS = 4096


@dataclass(frozen=True)
class Reach:
    """The wavenumbers that the data resolve: the lowest, the least useful step, the highest."""

    lowest: float
    step: float
    highest: float


class Bands:
    """Functions of the modes, one per row of ``values``; ``norm`` makes their sums averages.

    If each row is a function of k⊥ times one of k∥ (but for k = 0), ``factors`` holds those.
    """

    def __init__(
        self,
        values: sparse.sparray,
        modes: Modes,
        norm: np.ndarray | None = None,
        factors: Any = None,
    ) -> None:
        self._values, self.count, self.factors = values, modes.count, factors
        self.norm = values @ modes.count if norm is None else norm

    @property
    def values(self) -> sparse.sparray:
        """The functions, as (row, mode)."""
        return self._values

    def __len__(self) -> int:
        return len(self.norm)

    def mean(self, tables: np.ndarray) -> np.ndarray:
        """Each band's average of each table; zero for a band with no modes."""
        return (self.values @ (tables * self.count).T).T * self.inverse_norm

    @property
    def inverse_norm(self) -> np.ndarray:
        """``1 / norm``, or zero for a band with no modes."""
        return 1 / np.where(self.norm > 0, self.norm, np.inf)

    def multipoles(self, modes: Modes, orders: tuple[int, ...]) -> "Bands":
        """These bands times the Legendre polynomial in μ of each order, one order after another."""
        if orders == (0,):
            return self
        mu = np.tile(modes.k_par, len(modes.k_perp)) / np.maximum(magnitudes(modes), 1e-300)
        legendre = np.polynomial.legendre.legvander(mu, max(orders)).T[list(orders)]
        legendre[1:, 0] = 0
        values = sparse.vstack([self.values.multiply(row) for row in legendre], format="csr")
        return Bands(values, modes, np.concatenate([self.norm / (2 * n + 1) for n in orders]))


class Bins(Bands):
    """Bands that do not overlap. ``index`` is each mode's bin; out of range, it is in none."""

    def __init__(self, index: np.ndarray, size: int, modes: Modes, factors: Any = None) -> None:
        self.index, self.size, self.count, self.factors = index, size, modes.count, factors
        self.norm = self.sums(None)

    @cached_property
    def values(self) -> sparse.sparray:
        """Ones at the members of each bin."""
        return indicator(self.index, self.size)

    def mean(self, tables: np.ndarray) -> np.ndarray:
        """Each bin's average of each table; zero for a bin with no modes."""
        return self.sums(tables) * self.inverse_norm

    def sums(self, tables: np.ndarray | None) -> np.ndarray:
        """The sum of each table over all the modes in each bin; for None, their number."""
        if tables is not None and tables.ndim > 1:
            return np.array([self.sums(table) for table in tables])

        def part(run: slice) -> np.ndarray:
            table = None if tables is None else tables[run]
            return _sum_by_bin(self.index[run], self.size, self.count[run], table)

        return np.sum(over_runs(part, len(self.index)), axis=0)


@kernel
def _sum_by_bin(
    index: np.ndarray, size: int, count: np.ndarray, table: np.ndarray | None
) -> np.ndarray:
    sums = np.zeros(size)
    for mode in range(len(index)):
        if 0 <= index[mode] < size:
            sums[index[mode]] += count[mode] if table is None else count[mode] * table[mode]
    return sums


def monopole_of(array: np.ndarray, shells: int) -> np.ndarray:
    """For each bin of each order along the last axis, the value in that bin's monopole."""
    return np.tile(array[..., :shells], array.shape[-1] // shells)


def bin_edges(bins: Any, reach: Reach, unit: str, most: int) -> np.ndarray:
    """The given edges, or logarithmic ones that are never closer than the data resolve."""
    if bins is not None and np.ndim(bins):
        edges = in_units(bins, unit, "bins")
        sound = edges.ndim == 1 and 1 < len(edges) <= _MOST_BINS + 1 and np.isfinite(edges).all()
        if not sound or edges[0] < 0 or (np.diff(edges) <= 0).any():
            raise InputError(f"bins must be 2 to {_MOST_BINS + 1} rising edges, none negative")
        return edges
    span = reach.highest - reach.lowest
    if span <= 0:
        raise InputError("the data span too few cells to bin; select more, or give bins= as edges")
    count = int(np.clip(span / reach.step, 1, most)) if bins is None else bins
    if not isinstance(count, int | np.integer) or not 0 < count <= _MOST_BINS:
        raise InputError(f"bins must be a count from 1 to {_MOST_BINS}, or edges, not {bins!r}")
    even = reach.lowest + min(reach.step, span / count) * np.arange(count + 1)
    steep = np.geomspace(reach.lowest or reach.step / 2, reach.highest, count + 1)
    return np.r_[reach.lowest, np.maximum(even, steep)[1:]]


def bin_index(k: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bin of each wavenumber: -1 below the edges, ``len(edges) - 1`` above them."""
    index, edges = np.empty(len(k), np.int32), edges / EDGE_TOLERANCE
    over_runs(lambda run: _find_bins(k[run], edges, index[run]), len(k))
    return index


@kernel
def _find_bins(k: np.ndarray, edges: np.ndarray, index: np.ndarray) -> None:
    # Tables rise along each row, so the bin of the last mode is the best place to start.
    found = -1
    for mode in range(len(k)):
        while found >= 0 and k[mode] < edges[found]:
            found -= 1
        while found + 1 < len(edges) and k[mode] >= edges[found + 1]:
            found += 1
        index[mode] = found


def indicator(index: np.ndarray, size: int) -> sparse.csr_array:
    """A row for each bin, with ones at its members. An index out of range is in no bin."""
    inside = np.flatnonzero((index >= 0) & (index < size))
    return sparse.csr_array((np.ones(len(inside)), (index[inside], inside)), (size, len(index)))


def splines(k: np.ndarray, nodes: np.ndarray, degree: int) -> sparse.csr_array:
    """A row for each B-spline on rising ``nodes``, flat past the ends. They sum to one."""
    if len(nodes) < 2:
        return sparse.csr_array(np.ones((1, len(k))))
    knots = np.pad(nodes, degree, mode="edge")
    inside = k.clip(nodes[0], nodes[-1])
    return BSpline.design_matrix(inside, knots, degree, extrapolate=True).T.tocsr()


def graded_nodes(start: float, step: float, stop: float, ratio: float) -> np.ndarray:
    """From ``start`` to at most ``stop``: ``step`` apart, or a ``ratio`` apart if that is more."""
    nodes = [start]
    while (following := max(nodes[-1] + step, nodes[-1] * ratio)) <= stop:
        nodes.append(following)
    return np.array(nodes)
