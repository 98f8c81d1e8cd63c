"""Kernels: C_ℓ(Δν) as a mean over pairs of fields, and its covariance."""

import math

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import as_block
from xska21.core.threads import in_parallel
from xska21.geometry.bands import bin_index
from xska21.geometry.modes import pairs as tables_of
from xska21.stats.errors import variance_square
from xska21.stats.maps.fields import Cube, Weighting
from xska21.stats.maps.lags import delay_form, lag_covariance, lattice_of
from xska21.stats.maps.pair import Pair
from xska21.stats.maps.smooth import drift_of
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup

# Power varies within a bin, which raises its variance; so that is summed over narrower cells.
_CELL_RATIO, _MOST_CELLS, _LEAST_CELL_MODES = 1.15, 8, 32


class LagMeter:
    """The mean over ``pairs`` of ``fields``, which are in memory and on the host."""

    def __init__(
        self, setup: Setup, plan: Plan, fields: list[xr.Dataset], pairs: list[tuple[int, ...]]
    ) -> None:
        assert plan.grid is not None
        self.plan, self._rings = plan, plan.grid.coefficient_rings
        self._pairs = _with_data(setup, plan, fields, pairs)
        self._form = _bilinear_form(len(tables_of(pairs[0])), len(fields))
        weightings = [pair.weighting for pair in self._pairs]
        sizes = np.array([weighting.estimator.norm[0] for weighting in weightings])
        self._size, self._shares = sizes.sum(), sizes / sizes.sum()
        self._by_lag = self._shares[:, None] * [weighting.pairs for weighting in weightings]
        self.deepest = weightings[self._by_lag[:, 0].argmax()]
        #: The weight of each channel; and at each lag, the sum of the products of those.
        self.channel = np.sqrt(self._shares @ [weighting.channel**2 for weighting in weightings])
        self.pairs = self._by_lag.sum(axis=0)
        variance = self.deepest.estimator.unit_variance[0]
        self.mode_count = 2 / np.where((plan.bins.norm > 0) & (variance > 0), variance, np.inf)
        self.bright_shapes = np.max([pair.bright for pair in self._pairs], axis=0)

    def power(self) -> tuple[np.ndarray, np.ndarray]:
        """The spectrum and its drift, each as (bin, lag)."""
        found = np.array([(pair.power, pair.foreground()) for pair in self._pairs])
        shares = self._by_lag[:, None, None] * np.isfinite(found[:, :1])
        total = shares.sum(axis=0)
        means = np.sum(np.nan_to_num(found) * shares, axis=0) / np.where(total > 0, total, np.nan)
        return means[0], np.array([drift_of(foreground) for foreground in means[1]])

    def covariances(self) -> np.ndarray:
        """That of the spectrum, and that of its faint part, each as (bin, lag, lag)."""
        return np.stack(in_parallel(self._covariances, range(len(self.plan.bins))), axis=1)

    def _covariances(self, number: int) -> np.ndarray:
        lags, inverse = len(self.pairs), 1 / np.where(self.pairs > 0, self.pairs, np.nan)
        if not self.mode_count[number]:
            return np.full((2, lags, lags), np.nan)
        scale, cells = 2 / self.mode_count[number] * np.outer(inverse, inverse), self._cells(number)

        def without(shapes: list[np.ndarray]) -> np.ndarray:
            products = sum(self._product(members, shapes) * share for members, share in cells)
            return lag_covariance(np.asarray(products), lags) * scale

        whole = without([np.zeros((lags, 0))] * len(self._pairs))
        if not any(pair.bright[number] for pair in self._pairs):
            return np.array([whole, whole])
        doubts = np.tensordot(self._shares, [pair.doubts(number) for pair in self._pairs], 1)
        return np.array([whole, without([pair.shapes(number) for pair in self._pairs]) + doubts])

    def _cells(self, number: int) -> list[tuple[np.ndarray, float]]:
        """The coefficients in each cell of a bin, and the cell's share of the bin's modes."""
        modes, inside = self.plan.modes, self.plan.shells.index == number
        low, high = modes.k_perp[inside][[0, -1]]
        count = min(math.log(high / low, _CELL_RATIO), self.mode_count[number] / _LEAST_CELL_MODES)
        edges = np.geomspace(low, high, int(np.clip(count, 1, _MOST_CELLS)) + 1)[1:-1]
        cell = np.where(inside, bin_index(modes.k_perp, np.r_[0, edges]), -1)
        shares = modes.count / self.plan.shells.norm[number]
        return [
            (np.flatnonzero((cell == n)[self._rings[0]]), shares[cell == n].sum())
            for n in np.unique(cell[inside])
        ]

    def _product(self, members: np.ndarray, shapes: list[np.ndarray]) -> np.ndarray:
        """What `lag_covariance` takes, for one cell with each pair's ``shapes`` projected out.

        The square of a measured matrix of channels holds its own scatter, which grows with their
        number. So this is the product of two, from halves of the cell with different headings.
        """
        ring, part = (values[members] for values in self._rings)
        count = self.plan.modes.count
        root = np.sqrt(2 * part * count[ring] / (count[np.unique(ring)].sum() * self._size))
        picked = [
            [(field.coefficients.take(members, axis=1) * root).view(float) for field in pair.fields]
            for pair in self._pairs
        ]
        for fields, bright in zip(picked, shapes, strict=True):
            for field in fields:
                field -= bright @ (bright.T @ field)
        power = np.sum([np.square(f).sum(axis=0) for fields in picked for f in fields], axis=0)
        first, second = (
            delay_form(np.asarray(sum(_grams([f[:, half] for f in fields]) for fields in picked)))
            for half in _halves(power)
        )
        second = np.tensordot(self._form, second, 1) if len(second) > 1 else second
        return np.sum(first.real * second.real + first.imag * second.imag, axis=0)


def _with_data(
    setup: Setup, plan: Plan, fields: list[xr.Dataset], pairs: list[tuple[int, ...]]
) -> list[Pair]:
    """Each pair that has voxels in common."""
    places, blocks = lattice_of(fields[0])[0], [as_block(field, plan.dims) for field in fields]
    cubes = [Cube(field, plan.dims) for field in fields]
    found: list[Pair] = []
    for pair in pairs:
        own = [blocks[n] for n in pair]
        if len(pairs) > 1 and not (own[0].good() & own[1].good()).any():
            continue
        weight = setup.weight(plan, own)
        weight = np.ones(cubes[0].values.shape) if weight is None else weight
        alike = (p.weighting for p in found if np.array_equal(p.weighting.given, weight))
        weighting = next(alike, None) or Weighting(plan, places, weight)
        found.append(Pair(weighting, [cubes[n] for n in pair]))
    if not found:
        raise InputError("no two splits have data in the same voxel; check their flags")
    return found


def _halves(power: np.ndarray) -> tuple[slice, slice]:
    """Two runs of nearly equal ``power``, neither empty."""
    running = np.cumsum(power)
    cut = int(np.clip(np.searchsorted(running - power / 2, running[-1] / 2), 1, len(power) - 1))
    return slice(cut), slice(cut, None)


def _grams(fields: list[np.ndarray]) -> np.ndarray:
    matrices = np.array([first @ second.T for first, second in tables_of(fields)])
    return (matrices + matrices.mT) / 2


def _bilinear_form(tables: int, splits: int) -> np.ndarray:
    """`variance_square` as a matrix."""
    units = np.eye(tables)
    sums = variance_square(list((units[:, None] + units).T), splits)
    alone = variance_square(list(units), splits)
    return (sums - alone - alone[:, None]) / 2
