"""Weighted means over groups of times, baselines or channels, a tile at a time.

Each tile gives sums for the groups that it touches. Tiles that share a group are merged in a tree,
so memory follows the size of the result and not that of the data.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from xska21.core.backend import Array, namespace
from xska21.core.block import Block
from xska21.core.graph import picked
from xska21.core.slabs import runs_of
from xska21.core.threads import in_parallel, shares
from xska21.core.visibilities import tile_shape
from xska21.core.waterfalls import Index, Tile, Tiling, Waterfalls

_AXES = {"time": 0, "baseline_id": 1, "frequency": 2}
_FIELDS = ("times", "rows", "channels")
_AT_ONCE = 4


class Alignment(NamedTuple):
    """``apply(values, weight, uvw, tile)`` returns those three, and may overwrite the first two."""

    apply: Callable[[Array, Array, Array, Tile], tuple[Array, Array, Array]]
    #: The coordinate that it needs among the tile's labels.
    label: str


class _Sums(NamedTuple):
    """For ascending ``groups`` along the first axis: Σwv, Σw, and ΣUVW with its count."""

    groups: np.ndarray
    arrays: list[Array]


@dataclass(frozen=True)
class _Summer:
    axis: int
    alignment: Alignment | None
    dtypes: tuple[np.dtype, np.dtype]

    def of_tile(self, block: Block, tile: Tile) -> _Sums:
        xp, weight = namespace(block.values), block.weights()
        values = xp.where(weight > 0, block.values, 0) * weight
        uvw = tile.arrays["UVW"].astype(float)
        uvw = xp.broadcast_to(uvw, (*values.shape[:2], 1, 3))
        if self.alignment:
            values = values.astype(complex, copy=False)
            values, weight, uvw = self.alignment.apply(values, weight, uvw, tile)
        known = xp.isfinite(uvw)
        arrays = [values, weight, xp.where(known, uvw, 0.0), known.astype(float)]
        arrays = [xp.moveaxis(array, self.axis, 0) for array in arrays]
        groups, index = np.unique(tile.labels["group"].ravel(), return_inverse=True)
        return _Sums(groups, [_summed(a, index) if len(a) == len(index) else a for a in arrays])

    def means(self, *parts: _Sums) -> list[Array]:
        total, weight, uvw, count = (
            namespace(array).moveaxis(array, 0, self.axis) for array in _merged(*parts).arrays
        )
        xp, flag = namespace(total), weight == 0
        mean = (total * (1 / xp.where(flag, np.nan, weight))).astype(self.dtypes[0], copy=False)
        uvw = (uvw / xp.where(count > 0, count, np.nan))[:, :, :1]
        return [mean, weight.astype(self.dtypes[1], copy=False), flag, uvw]


def _summed(array: Array, index: np.ndarray) -> Array:
    """Sums along the first axis: the first member of every group, then the second, and so on."""
    order, counts = index.argsort(kind="stable"), np.bincount(index)
    starts = np.cumsum(counts) - counts
    total = array[order[starts]]
    for rank in range(1, counts.max()):
        having = np.flatnonzero(counts > rank)
        total[slice(None) if len(having) == len(counts) else having] += array[
            order[starts[having] + rank]
        ]
    return total


def _merged(*parts: _Sums) -> _Sums:
    if len(parts) == 1:
        return parts[0]
    groups = np.unique(np.concatenate([part.groups for part in parts]))
    xp = namespace(parts[0].arrays[0])
    totals = [xp.zeros((len(groups), *a.shape[1:]), a.dtype) for a in parts[0].arrays]
    for part in parts:
        for total, array in zip(totals, part.arrays, strict=True):
            total[np.searchsorted(groups, part.groups)] += array
    return _Sums(groups, totals)


def _segments(groups: np.ndarray, longest: int) -> list[list[slice]]:
    """Runs of at most ``longest``, in lists between which the groups only ascend."""
    before, after = np.maximum.accumulate(groups), np.minimum.accumulate(groups[::-1])[::-1]
    clean = np.r_[np.flatnonzero(before[:-1] < after[1:]) + 1, len(groups)]
    segments, start = [], 0
    while start < len(groups):
        nearest, furthest = np.searchsorted(clean, [start, start + longest], "right")
        stop = int(clean[max(nearest, furthest - 1)])
        segments.append([slice(*run) for run in pairwise([*range(start, stop, longest), stop])])
        start = stop
    return segments


def _tiling(ds: xr.Dataset, axis: int) -> tuple[Tiling, int]:
    """Tiles of whole spectra, and the longest that they may be along ``axis``.

    Across it they lie within the chunks: a chunk that two sums shared would wait for the later.
    """
    shape, sizes = tile_shape(ds), []
    for dim, most in zip(_AXES, shape, strict=False):
        chunks = ds.VISIBILITY.variable.chunksizes.get(dim, (ds.sizes[dim],))
        sizes.append([run.stop - run.start for n in chunks for run in shares(n, -(-n // most))])
    times, rows = map(runs_of, sizes)
    longest = math.prod(shape) // max(sizes[1 - axis]) if axis < 2 else ds.sizes["frequency"]
    return Tiling(times, times, rows, [slice(0, ds.sizes["frequency"])]), longest


def grouped_means(
    ds: xr.Dataset, dim: str, groups: np.ndarray, alignment: Alignment | None
) -> dict[str, xr.Variable]:
    """The four variables of visibilities, averaged along ``dim``; ``groups`` count from zero."""
    axis = _AXES[dim]
    tiling, longest = _tiling(ds, axis)
    segments = _segments(groups, longest)
    tiling = replace(tiling, **{_FIELDS[axis]: [run for segment in segments for run in segment]})
    labels = ["group", *([alignment.label] if alignment else [])]
    data = Waterfalls(
        ds.assign_coords(group=(dim, groups)),
        replace(tiling, seen=tiling.times),
        (),
        labels,
        ["UVW"],
    )
    chunks = list(data.chunks(summary=False))
    chunks[axis] = tuple(len(np.unique(groups[s[0].start : s[-1].stop])) for s in segments)
    numbers = runs_of([len(segment) for segment in segments])
    members: dict[Any, list[Any]] = {
        index: [
            (*index[:axis], number, *index[axis + 1 :])
            for number in range(numbers[index[axis]].start, numbers[index[axis]].stop)
        ]
        for index in product(*(range(len(sizes)) for sizes in chunks[:3]))
    }
    kind = ds.VISIBILITY.dtype if alignment is None else np.result_type(ds.VISIBILITY.dtype, 1j)
    summer = _Summer(
        axis, alignment, (kind, ds.WEIGHT.dtype if "WEIGHT" in ds else np.dtype(float))
    )
    shapes = [chunks] * 3 + [[*chunks[:2], (1,), (3,)]]
    outputs = list(zip(shapes, (*summer.dtypes, bool, float), strict=True))
    *arrays, uvw = (_lazily if data.lazy else _now)(data, summer, members, outputs)
    attrs: list[Any] = [ds.VISIBILITY.attrs, ds.WEIGHT.attrs if "WEIGHT" in ds else {}, {}]
    return {
        name: xr.Variable(data.dims, array, {"units": "1"} | own)
        for name, array, own in zip(("VISIBILITY", "WEIGHT", "FLAG"), arrays, attrs, strict=True)
    } | {"UVW": xr.Variable((*data.dims[:2], "uvw_label"), uvw[:, :, 0], {"units": "m"})}


def _now(
    data: Waterfalls, summer: _Summer, members: dict[Index, list[Index]], outputs: list[Any]
) -> list[Array]:
    xp = namespace(data.arrays[0])
    arrays = [xp.empty(tuple(map(sum, chunks)), dtype) for chunks, dtype in outputs]

    def total(tiles: list[Index]) -> _Sums:
        if len(tiles) == 1:
            return summer.of_tile(*data.tile(tiles[0]))
        step = -(-len(tiles) // _AT_ONCE)
        return _merged(*(total(tiles[n : n + step]) for n in range(0, len(tiles), step)))

    def fill(index: Index) -> None:
        for array, part, (chunks, _) in zip(
            arrays, summer.means(total(members[index])), outputs, strict=True
        ):
            array[tuple(runs_of(sizes)[n] for sizes, n in zip(chunks, index, strict=False))] = part

    in_parallel(fill, list(members))
    return arrays


def _lazily(
    data: Waterfalls, summer: _Summer, members: dict[Index, list[Index]], outputs: list[Any]
) -> list[Array]:
    sums, merges, name = (f"{step}-{uuid4().hex}" for step in ("sums", "merged", "average"))
    graph = data.graph(sums, summer.of_tile, ())
    tasks: dict[Any, Any] = {}

    def total(function: Callable[..., Any], key: Any, tiles: list[Index]) -> TaskRef:
        step = -(-len(tiles) // _AT_ONCE)
        parts = [
            total(_merged, (merges, len(part), *part[0]), part)
            if part[1:]
            else TaskRef((sums, *part[0]))
            for part in (tiles[n : n + step] for n in range(0, len(tiles), step))
        ]
        tasks[key] = Task(key, function, *parts)
        return TaskRef(key)

    for index, tiles in members.items():
        total(summer.means, (name, *index), tiles)
    graph = HighLevelGraph({**graph.layers, name: tasks}, {**graph.dependencies, name: {sums}})
    empty = namespace(data.arrays[0]).empty
    return [
        picked(graph, name, number, chunks, empty((0,) * len(chunks), dtype), 3)
        for number, (chunks, dtype) in enumerate(outputs)
    ]
