"""What all the methods for scans share: two passes over the tiles, and a solve for each slab."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.block import Block
from xska21.core.folding import fold
from xska21.core.graph import Solution, part_of, solve
from xska21.core.model import Kind
from xska21.core.options import Model, Number, Whole
from xska21.core.threads import in_parallel, shares
from xska21.core.timing import sampling_interval, seconds_of, stretches
from xska21.core.units import label, unit_of
from xska21.core.waterfalls import Tile, Tiling, reduce_tiles
from xska21.geometry.grid import grid_of
from xska21.geometry.slopes import Centres
from xska21.instrument.flicker import Flicker
from xska21.mapmaking.equations import Filter
from xska21.mapmaking.estimation import Noise, estimate
from xska21.mapmaking.pointing import with_pixels
from xska21.mapmaking.sample import Sample
from xska21.mapmaking.series import LABELS, Series
from xska21.mapmaking.solving import Plan, equations_of, solve_common, solve_slab
from xska21.numerics.random import stream

_TILE_VALUES, _FEWEST_TIMES, _MOST_TIMES = 2**22, 1024, 16384
_SLAB_CHANNELS = 32
_PIXELS_PER_BEAM = 1.5


@dataclass(frozen=True, kw_only=True)
class ScanMapper(Model, ABC):
    """A method for scans, which is defined by its filter in time.

    Parameters
    ----------
    max_modes
        The most spectral modes to map apart from the channels. With 0 each channel is mapped
        alone, and flags that differ between channels then make foregrounds rough.
    tolerance
        Conjugate gradients stop when their residual is this share of the noise.
    max_iterations
        Or after so many steps, and then ``converged`` is False.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan",)

    max_modes: Annotated[int, Whole()] = 20
    tolerance: Annotated[float, Number(above=0, most=1)] = 1e-4
    max_iterations: Annotated[int, Whole(1)] = 2000

    @abstractmethod
    def filter(self, noise: Noise, resolved: bool) -> Filter:
        """For each mode, and then for the rest; ``resolved`` if a beam spans several pixels."""

    def known_noise(self) -> Flicker | None:
        """The spectrum of the noise, if it is not to be measured."""
        return None

    def make(self, data: xr.Dataset, pixels: xr.Dataset) -> xr.Dataset:
        """The maps of each split, with their weights and how they converged."""
        (scan, places, centres), channels = with_pixels(data, pixels), data.frequency.size
        times = int(np.clip(_TILE_VALUES // channels, _FEWEST_TIMES, _MOST_TIMES))
        tiling = Tiling.of(scan, stretches(scan), times=times)
        sampler = partial(_sample, scan.sizes["time"] * scan.sizes["antenna_name"])
        sample = fold(Sample.merge, reduce_tiles(scan, tiling, sampler, labels=LABELS).values())
        beam = np.radians(np.min(scan.coords.get('beam_fwhm', 0.0))).item()
        resolved = beam >= _PIXELS_PER_BEAM * centres.spacing
        plan = solve(self._plan, sample, centres, resolved, sampling_interval(seconds_of(scan)) or 1.0)
        slabs = shares(channels, math.ceil(channels / _SLAB_CHANNELS))
        parts = reduce_tiles(scan, tiling, partial(_equations, slabs), plan, labels=LABELS)
        cubes = _Cubes(scan, pixels, slabs)
        return cubes.labelled(fold(_add, parts.values()), plan, places)

    def _plan(self, sample: Sample, centres: Centres, resolved: bool, interval: float) -> Plan:
        noise = estimate(sample, centres, interval, self.max_modes, self.known_noise())
        return Plan(noise, self.filter(noise, resolved), centres, self.tolerance, self.max_iterations)


def _sample(spectra: int, block: Block, tile: Tile) -> Sample:
    return Sample.of(Series.of(block, tile), tile.index, len(block.values) / spectra)


def _equations(
    slabs: list[slice], block: Block, tile: Tile, plan: Plan
) -> dict[tuple[int, int], Any]:
    """By split and part: the common equations, and then those of each slab."""
    found: dict[tuple[int, int], Any] = {}
    for split in np.unique(tile.labels["split_number"].clip(0)).tolist():
        series = Series.of(block, tile, split)
        if plan.screen.baseline is not None:
            # One sample says nothing but its own offset.
            several = np.count_nonzero(series.weight, axis=0) > 1
            series = replace(series, weight=series.weight * several).centred()
        if series.weight.any():
            parts = equations_of(series, plan, slabs, stream(0, "noise", *tile.index, split))
            found |= {(split, number): part for number, part in enumerate(parts)}
    return found


def _add(*totals: dict[tuple[int, int], Any]) -> dict[tuple[int, int], Any]:
    keys = set().union(*totals)
    groups = {key: [total[key] for total in totals if key in total] for key in keys}
    return {key: parts[0].sum(*parts) for key, parts in groups.items()}


class _Cubes:
    """From the sum of the equations to labelled arrays, on the device of the scan."""

    def __init__(self, scan: xr.Dataset, pixels: xr.Dataset, slabs: list[slice]) -> None:
        self._grid, self._slabs, self._like = grid_of(pixels), slabs, scan.SPECTRUM.data
        self._unit, self._splits = unit_of(scan.SPECTRUM), range(int(scan.split_number.max()) + 1)

    def labelled(self, total: Solution, plan: Solution, places: np.ndarray) -> xr.Dataset:
        solved = [self._solved(total, plan, places, split) for split in self._splits]
        unit, dims, shape = self._unit, ("split", "frequency", *self._grid.dims), self._grid.shape
        variables = {
            "SKY": (dims, self._joined(solved, "sky", shape, float), unit),
            "WEIGHT": (dims, self._joined(solved, "weight", shape, float), unit**-2),
            "converged": (dims[:2], self._joined(solved, "converged", (), bool), unit**0),
            "iterations": (dims[:2], self._joined(solved, "iterations", (), int), unit**0),
            "shared_noise": (dims[:1], self._first(solved, "shared_noise", float), unit),
            "n_spectral_modes": (dims[:1], self._first(solved, "n_modes", int), unit**0),
        }
        return xr.Dataset({k: (d, a, {"units": label(u)}) for k, (d, a, u) in variables.items()})

    def _solved(
        self, total: Solution, plan: Solution, places: np.ndarray, split: int
    ) -> list[Solution]:
        shared = solve(solve_common, solve(dict.get, total, (split, 0)), plan)
        parts = [solve(dict.get, total, (split, 1 + n)) for n in range(len(self._slabs))]
        size = math.prod(self._grid.shape)

        def one(number: int) -> Solution:
            return solve(solve_slab, parts[number], shared, plan, places, self._slabs[number], size)

        return in_parallel(one, range(len(parts)))

    def _joined(
        self, solved: list[list[Solution]], name: str, shape: tuple[int, ...], dtype: type
    ) -> Array:
        shapes = [(slab.stop - slab.start, *shape) for slab in self._slabs]
        part = partial(part_of, like=self._like, dtype=dtype)
        rows = [[part(s, name, n) for s, n in zip(row, shapes, strict=True)] for row in solved]
        return np.stack([np.concatenate(row) for row in rows])

    def _first(self, solved: list[list[Solution]], name: str, dtype: type) -> Array:
        return np.concatenate([part_of(row[0], name, (1,), self._like, dtype) for row in solved])
