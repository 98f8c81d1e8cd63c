"""The two passes over a scan: one for a sample, and one for the equations of every slab."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from xska21.core.block import Block
from xska21.core.folding import fold
from xska21.core.graph import Solution, solve
from xska21.core.threads import in_parallel, shares
from xska21.core.timing import sampling_interval, seconds_of, stretches
from xska21.core.waterfalls import Tile, Tiling, reduce_tiles
from xska21.geometry.slopes import Centres
from xska21.mapmaking.pointing import with_pixels
from xska21.mapmaking.sample import Sample
from xska21.mapmaking.series import LABELS, Series
from xska21.mapmaking.solving import Plan, equations_of
from xska21.mapmaking.splitting import dish_ranks
from xska21.numerics.random import stream

#: From the sample, the pixels in use, the seconds in a sample and the beam's width in radians.
Planner: TypeAlias = Callable[[Sample, Centres, float, float], Plan]
#: By split and part: the common equations, and then those of each slab.
_Parts: TypeAlias = dict[tuple[int, int], Any]

_TILE_VALUES, _FEWEST_TIMES, _MOST_TIMES = 2**22, 1024, 16384
_SLAB_CHANNELS = 32
_LABELS = (*LABELS, "dish_rank")


class Passes:
    """The ``plan`` for a ``scan``, and its equations on the grid's pixels at ``places``."""

    def __init__(
        self, data: xr.Dataset, pixels: xr.Dataset, planner: Planner, weighs: bool = True
    ) -> None:
        """If it ``weighs``, data that have no weights get them from their scatter."""
        read = partial(_series, weighs and "WEIGHT" not in data)
        ranked = data.assign_coords(dish_rank=dish_ranks(data))
        self.scan, self.places, centres = with_pixels(ranked, pixels)
        channels, seconds = data.sizes["frequency"], seconds_of(data)
        self.slabs = shares(channels, math.ceil(channels / _SLAB_CHANNELS))
        times = int(np.clip(_TILE_VALUES // channels, _FEWEST_TIMES, _MOST_TIMES))
        self._tiling = Tiling.of(data, stretches(data), times=times)
        sample = self._folded(partial(_sample, read, data.SPECTRUM.size // channels), Sample.merge)
        beam = float(np.radians(np.min(data.coords.get("beam_fwhm", 0.0))))
        self.plan = solve(planner, sample, centres, sampling_interval(seconds) or 1, beam)
        self._total = self._folded(partial(_equations, read, self.slabs), _add, self.plan)

    def _folded(
        self, kernel: Callable[..., Any], merge: Callable[..., Any], *solutions: Solution
    ) -> Solution:
        """Each run of time has its own total, so that chunks that span several hold up none."""
        parts = reduce_tiles(self.scan, self._tiling, kernel, *solutions, labels=_LABELS)
        dishes, runs = self.scan.dish_rank.values.argsort().tolist(), range(len(self._tiling.times))
        return fold(merge, [fold(merge, [parts[run, dish, 0] for dish in dishes]) for run in runs])

    def solved(
        self, split: int, of_common: Callable[..., Any], of_slab: Callable[..., Any]
    ) -> list[Solution]:
        """``of_slab(equations, of_common(common, plan), plan, channels)`` for each slab.

        Equations are None where the split has no data.
        """
        common = solve(of_common, solve(dict.get, self._total, (split, 0)), self.plan)

        def one(number: int) -> Solution:
            equations = solve(dict.get, self._total, (split, 1 + number))
            return solve(of_slab, equations, common, self.plan, self.slabs[number])

        return in_parallel(one, range(len(self.slabs)))


def _place(tile: Tile) -> tuple[int, int]:
    return tile.index[0], tile.labels["dish_rank"].item()


def _series(weighs: bool, block: Block, tile: Tile, split: int | None = None) -> Series:
    series = Series.of(block, tile, split)
    return series.weighed() if weighs else series


def _sample(read: Callable[..., Series], spectra: int, block: Block, tile: Tile) -> Sample:
    return Sample.of(read(block, tile), _place(tile), len(block.values) / spectra)


def _equations(
    read: Callable[..., Series], slabs: list[slice], block: Block, tile: Tile, plan: Plan
) -> _Parts:
    found: _Parts = {}
    for split in np.unique(tile.labels["split_number"].clip(0)).tolist():
        series = read(block, tile, split)
        if plan.screen.baseline is not None:
            # One sample says nothing but its own offset.
            several = np.count_nonzero(series.weight, axis=0) > 1
            series = replace(series, weight=series.weight * several).centred()
        if series.weight.any():
            parts = equations_of(series, plan, slabs, stream(0, "noise", *_place(tile), split))
            found |= {(split, number): part for number, part in enumerate(parts)}
    return found


def _add(*totals: _Parts) -> _Parts:
    keys = set().union(*totals)
    groups = {key: [total[key] for total in totals if key in total] for key in keys}
    return {key: parts[0].sum(*parts) for key, parts in groups.items()}
