"""Sums over visibilities for each plane of a cube, in memory that does not grow with time.

A plane is a run of channels. Gridding runs on the host, and this is where tiles are copied there.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from scipy.constants import speed_of_light

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.graph import Solution, after, later, solve
from xska21.core.threads import shares
from xska21.core.visibilities import tracks, with_uvw
from xska21.core.waterfalls import Tile, Tiling, reduce_tiles

# Each call of the gridder costs transforms of the whole plane, so it should have many samples.
_SAMPLES_PER_PIXEL, _FEWEST_SAMPLES, _MOST_SAMPLES = 8, 2**17, 2**23
_SLABS, _SLAB_SAMPLES = 16, 2**17
_UNTURNED = 1e-12

#: Arrays with the axes (split, plane, ...).
Sums: TypeAlias = list[np.ndarray]


class Samples(NamedTuple):
    """Some of a plane's visibilities as (row, frequency), with zeros where they are missing."""

    #: The split and the plane.
    place: tuple[int, int]
    uvw: np.ndarray
    frequency: np.ndarray
    values: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class Planes:
    """Which samples go into each plane, and the direction to which they are phased."""

    channels: list[slice]
    pixels: int
    #: (time, 3, 3) from the u, v and w of the data to those of the planes.
    turns: np.ndarray
    #: The least and the most projected length, in wavelengths; and the most in metres.
    wavelengths: tuple[float, float] = (0.0, np.inf)
    longest: float = np.inf
    #: Whether the delay w / c has been taken out of the data.
    phased: bool = True

    def means(self, values: np.ndarray) -> np.ndarray:
        """For each plane, the mean of what is given for each channel."""
        return np.array([values[run].mean() for run in self.channels])

    def sum(self, ds: xr.Dataset, kernel: Callable[..., Any], *solutions: Solution) -> Solution:
        """The `Sums` of the arrays that ``kernel(samples, *solutions)`` returns.

        ``ds`` ascends, and may have a ``split_number``. The kernel is called even with no rows.
        """
        ds = with_uvw(ds)
        ds = ds if "split_number" in ds.coords else ds.assign_coords(split_number=0)
        also = ["UVW"]
        if not tracks(ds) or np.abs(self.turns - np.eye(3)).max() > _UNTURNED:
            ds, also = ds.assign(turn=(("time", "new", "old"), self.turns)), [*also, "turn"]
        if not any(map(is_dask_collection, solutions)):
            # Even with nothing to wait for, this makes dask read the variables of a place together.
            ds = after(ds, later(int))
        tiling, slabs = self._tiling(ds)
        splits = int(ds.split_number.max()) + 1
        each = partial(
            _slab, replace(self, turns=np.eye(3), phased=tracks(ds)), slabs, splits, kernel
        )
        parts = reduce_tiles(ds, tiling, each, *solutions, labels=["split_number"], also=also)
        # All slabs advance together: one that ran ahead would hold the chunks that others need.
        total = None
        for run in product(range(len(tiling.times)), range(len(tiling.rows))):
            total = solve(_added, total, *(parts.pop((*run, n)) for n in range(len(slabs))))
        return total

    def _tiling(self, ds: xr.Dataset) -> tuple[Tiling, list[slice]]:
        """The tiles, and the planes in each of their runs of channels."""
        wanted = np.clip(_SAMPLES_PER_PIXEL * self.pixels, _FEWEST_SAMPLES, _MOST_SAMPLES)
        rows = math.ceil(wanted * len(self.channels) / ds.sizes["frequency"])
        times = max(1, rows // ds.sizes["baseline_id"])
        tiling = Tiling.of(ds, [slice(0, ds.sizes["time"])], times=times, rows=rows)
        work = ds.VISIBILITY.size + self.pixels * len(self.channels)
        slabs = shares(len(self.channels), min(_SLABS, 1 + work // _SLAB_SAMPLES))
        runs = [slice(self.channels[s.start].start, self.channels[s.stop - 1].stop) for s in slabs]
        return replace(tiling, channels=runs), slabs


def _added(total: Sums | None, *slabs: Sums) -> Sums:
    whole = [np.concatenate(parts, axis=1, dtype=float) for parts in zip(*slabs, strict=True)]
    for new, old in zip(whole, total or (), strict=False):
        new += old
    return whole


def _slab(
    planes: Planes,
    slabs: list[slice],
    splits: int,
    kernel: Callable[..., Any],
    block: Block,
    tile: Tile,
    *solutions: Any,
) -> Sums:
    numbers = range(len(planes.channels))[slabs[tile.index[2]]]
    found = [kernel(each, *solutions) for each in _samples(planes, numbers, splits, block, tile)]
    arrays = map(np.array, zip(*found, strict=True))
    return [array.reshape(splits, len(numbers), *array.shape[1:]) for array in arrays]


def _samples(
    planes: Planes, numbers: range, splits: int, block: Block, tile: Tile
) -> Iterator[Samples]:
    shape = block.values.shape[:2]
    uvw = np.broadcast_to(to_host(tile.arrays["UVW"])[:, :, 0], (*shape, 3)).astype(
        float, copy=False
    )
    shift = None
    if "turn" in tile.arrays:
        held, uvw = uvw, uvw @ to_host(tile.arrays["turn"])[:, 0, 0].mT
        shift = (planes.phased * held[..., 2] - uvw[..., 2]) / speed_of_light
    length = np.hypot(uvw[..., 0], uvw[..., 1])
    # Neither an autocorrelation nor a missing row, whose UVW is NaN, passes this.
    used = (length > 0) & (length <= planes.longest) & np.isfinite(uvw[..., 2])
    arrays = [None if a is None else to_host(a) for a in (block.values, block.weight, block.flag)]
    for split in range(splits):
        wanted = used & (tile.labels["split_number"][..., 0] == split)
        rows = slice(None) if wanted.all() else np.nonzero(wanted)
        own, lengths = uvw[rows].reshape(-1, 3), length[rows].reshape(-1, 1)
        for plane in numbers:
            start, stop = (end - tile.channels.start for end in _ends(planes.channels[plane]))
            frequency = tile.labels["frequency"].ravel()[start:stop].astype(float)
            part = Block(*(_cut(a, block.values.shape, rows, slice(start, stop)) for a in arrays))
            values, weight = _good(part, lengths, frequency, planes.wavelengths)
            if shift is not None:
                turn = np.exp(2j * np.pi * shift[rows].reshape(-1, 1) * frequency)
                values = np.multiply(values, turn, out=np.empty_like(values), casting="same_kind")
            yield Samples((split, plane), own, frequency, values, weight)


def _ends(run: slice) -> tuple[int, int]:
    return run.start, run.stop


def _cut(array: np.ndarray | None, shape: tuple[int, ...], rows: Any, channels: slice) -> Any:
    if array is None:
        return None
    part = np.broadcast_to(array, shape)[:, :, channels][rows]
    return np.ascontiguousarray(part).reshape(-1, part.shape[-1])


def _good(
    block: Block, lengths: np.ndarray, frequency: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The values and weights, with zeros where they are missing or beyond the ``limits``."""
    values = block.values.astype(np.result_type(block.values, np.complex64), copy=False)
    good, real = block.good(), values.real.dtype
    if limits != (0.0, np.inf):
        wavelengths = lengths * (frequency / speed_of_light)
        good &= (wavelengths >= limits[0]) & (wavelengths <= limits[1])
    weight = good.astype(real) if block.weight is None else block.weight.astype(real, copy=False)
    return (
        (values, weight) if good.all() else (np.where(good, values, 0), np.where(good, weight, 0))
    )
