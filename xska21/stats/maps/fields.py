"""Kernels: cubes under one set of weights, and their angular power at each lag."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse

from xska21.core.backend import Array
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.spectra import map_spectra
from xska21.core.threads import in_parallel, shares
from xska21.numerics.lowrank import fit_low_rank
from xska21.numerics.projection import SpectralModel, fit_spectra
from xska21.numerics.sampling import sample_spectra
from xska21.stats.estimator import Estimator, RawPower
from xska21.stats.maps.lags import lag_sums, lag_tables, pair_sums
from xska21.stats.maps.smooth import smooth_shapes
from xska21.stats.mixing import Window
from xska21.stats.plan import Plan
from xska21.stats.window import Decoupling, decouple

# Weights within this factor of a channel's times a pixel's lose little by being taken as such.
_MOST_UNEVEN = 2.0
_SLAB_VALUES = 2**21


class Cube:
    """An in-memory cube on the host, as (channel, pixel) arrays."""

    def __init__(self, cube: xr.Dataset, dims: tuple[str, ...]) -> None:
        self._cube, self._dims = cube, dims
        self.values = self._as_maps(cube)

    def _as_maps(self, cube: xr.Dataset) -> np.ndarray:
        return cube.SKY.variable.transpose(*self._dims).values.reshape(cube.sizes["frequency"], -1)

    @cached_property
    def bright(self) -> np.ndarray:
        """The mean spectrum and the bright modes, continued across gaps."""
        model = _dominant_modes(sample_spectra(self._cube))
        return self._as_maps(map_spectra(self._cube, _fitted, model, outputs={"SKY": float}))


def _dominant_modes(sample: Block) -> SpectralModel:
    """A few large waves of a red signal can pass for bright modes, but never outweigh the rest."""
    fit = fit_low_rank(sample)
    amplitudes = fit_spectra(sample, fit.model).amplitudes
    variance, vectors = np.linalg.eigh(amplitudes @ amplitudes.T / amplitudes.shape[1])
    kept = variance > fit.floor**2 * np.count_nonzero(fit.model.channel_weight)
    basis = fit.model.basis @ vectors[:, kept]
    return replace(fit.model, basis=basis, ridge=fit.floor**2 / variance[kept])


def _fitted(block: Block, model: SpectralModel, bright: Array) -> None:
    bright[...] = model.mean[:, None] + model.basis @ fit_spectra(block, model).amplitudes


@dataclass(frozen=True)
class Weighed:
    """Weighted maps on the lattice of channels, and their coefficients."""

    maps: np.ndarray
    coefficients: np.ndarray


class Weighting:
    """One set of weights, for channels at the given ``places`` of a lattice.

    Foregrounds are smooth in lag only if every pair of channels sees the same sky. So all
    channels share the ``pixel`` weights. Where flags or weights depart from that, the bright part
    of the cube is taken under the shared weights, and only the rest under its own.
    """

    def __init__(self, plan: Plan, places: np.ndarray, weight: np.ndarray) -> None:
        assert plan.grid is not None
        if np.count_nonzero(weight.any(axis=1)) < 2:
            raise InputError("only one channel has data, and it has no lags; use pspec('angular')")
        self.given, self.plan, self._grid, self._places = weight, plan, plan.grid, places
        channel, pixel = weight.sum(axis=1, dtype=float), weight.sum(axis=0, dtype=float)
        self.pixel = pixel / pixel.max()
        self._shared = np.outer(channel / self.pixel.sum(), self.pixel)
        self.is_even = bool(
            np.all(
                (weight <= _MOST_UNEVEN * self._shared) & (self._shared <= _MOST_UNEVEN * weight)
            )
        )
        #: The weight of each voxel, and that of each place of the lattice.
        self.voxel = self._shared if self.is_even else weight.astype(float)
        self.channel = self._on_lattice(channel / self.pixel.sum())
        is_whole = plan.space.filled and np.allclose(self.pixel, 1, rtol=1e-12) and self.is_even
        shape = (1, len(pixel))
        self.estimator = Estimator(plan, None if is_whole else self.pixel[None], shape)
        ring, share = self._grid.coefficient_rings
        self.rings = sparse.csc_array((share, (ring, np.arange(len(ring)))))
        self.pairs, self.shapes = pair_sums(self.channel), smooth_shapes(self.channel)
        self._known: dict[int, list[Weighed]] = {}

    def _on_lattice(self, array: np.ndarray) -> np.ndarray:
        if self._places[-1] < len(array):
            return array
        lattice = np.zeros((self._places[-1] + 1, *array.shape[1:]), array.dtype)
        lattice[self._places] = array
        return lattice

    def _transformed(self, maps: np.ndarray) -> Weighed:
        maps = maps * np.sqrt(self.plan.space.cell)
        slabs = shares(len(maps), max(2, maps.size // _SLAB_VALUES))
        parts = in_parallel(lambda slab: self._grid.coefficients(maps[slab]), slabs)
        return Weighed(self._on_lattice(maps), self._on_lattice(np.concatenate(parts)))

    def weighed(self, cube: Cube) -> list[Weighed]:
        """All of ``cube``; and then, if the weights are not even, the part that has its own."""
        if id(cube) not in self._known:
            if self.is_even:
                parts = [_centred(cube.values, self._shared)]
            else:
                rest = _centred(cube.values - cube.bright, self.voxel)
                parts = [_centred(cube.bright, self._shared) + rest, rest]
            self._known[id(cube)] = [*map(self._transformed, parts)]
        return self._known[id(cube)]

    def power(self, first: Cube, second: Cube) -> np.ndarray:
        """The cross power, as (lag, bin); NaN at a lag that no pixel has."""
        whole, *rest = (
            self._sums(*pair) for pair in zip(*map(self.weighed, (first, second)), strict=True)
        )
        norm = self.pairs * self.estimator.norm
        if not rest:
            return self.estimator.power(_over(whole, norm))
        bright = RawPower(whole.table - rest[0].table, whole.variance - rest[0].variance)
        own_norm, decoupling = self._own_window
        raw = _over(rest[0], own_norm)
        faint = self.plan.bins.mean(raw.table) + decoupling.correction(raw.table, raw.variance)
        return self.estimator.power(_over(bright, norm)) + faint

    def _sums(self, first: Weighed, second: Weighed) -> RawPower:
        table = lag_tables(first.coefficients, second.coefficients, self.rings)
        return RawPower(table, lag_sums(first.maps @ second.maps.T))

    @cached_property
    def _own_window(self) -> tuple[np.ndarray, Decoupling]:
        """The sum of the products of the weights at each lag, and the correction for them."""
        assert self.estimator.decoupling is not None
        weights, shared = self._transformed(self.voxel), self.estimator.decoupling.window
        sums = self._sums(weights, weights)
        norm = sums.variance / shared.cell
        power = np.where(norm[:, None] > 0, _over(sums, norm).table, shared.power)
        # Gaps have nothing to scatter of the mean, which is gone.
        mean_share = shared.mean_share + (power - shared.power) / shared.power[0, 0]
        square_power, cell = (a.repeat(len(norm), 0) for a in (shared.square_power, shared.cell))
        window = Window(power, square_power, mean_share, cell)
        return norm, decouple(self.plan, window)

    def white_level(self, variance: np.ndarray) -> float:
        """The power at zero lag of independent noise with this variance in each voxel."""
        square = self.voxel**2
        mean = np.sum(square * np.where(square > 0, variance, 0)) / square.sum()
        return float(mean * self.plan.space.cell.mean())


def _centred(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted maps, each less its mean."""
    field = np.where(weight > 0, values, np.float64(0))
    field -= (np.vecdot(field, weight) / np.maximum(weight.sum(axis=1), 1e-300))[:, None]
    field *= weight
    return field


def _over(sums: RawPower, norm: np.ndarray) -> RawPower:
    norm = np.where(norm > 0, norm, np.nan)
    return RawPower(sums.table / norm[:, None], sums.variance / norm)
