"""Work on scans and visibilities, in tiles that depend on their coordinates alone.

A row is a dish or a baseline. A kernel takes a `Block` with axes (time, row, frequency), the
`Tile` that says where it lies, and any solutions. Times and frequencies must already ascend.
A further dimension that a verb takes whole, such as ``polarization``, follows those three.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product, zip_longest
from operator import getitem
from typing import Any, Self, TypeAlias
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import funcname
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.core.graph import Solution, after, computed, picked, refer_to, shared, solution_name
from xska21.core.model import extra_dims, layout_of, measured
from xska21.core.slabs import runs_of
from xska21.core.threads import as_task, in_parallel, shares
from xska21.core.timing import seconds_of

#: The place of a tile along time, rows and frequency.
Index: TypeAlias = tuple[int, int, int]

_Labels: TypeAlias = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Tile:
    """The part of the data that a kernel answers for. Its block holds the ``seen`` times.

    ``labels`` has ``time`` in seconds, ``frequency``, and each coordinate that was asked for, cut
    as the block is. They are on the host, and have three axes that broadcast against it.
    ``arrays`` has each variable that was asked for ``also``, cut likewise and beside the block,
    with any further axes last: ``UVW`` is (time, row, 1, 3).
    """

    index: Index
    times: slice
    seen: slice
    rows: slice
    channels: slice
    labels: _Labels
    arrays: Mapping[str, Array]

    @property
    def own(self) -> slice:
        """The times of its block that are not halo."""
        return slice(self.times.start - self.seen.start, self.times.stop - self.seen.start)


@dataclass(frozen=True)
class Tiling:
    """Consecutive runs along each axis, and the times that each run of times sees."""

    times: list[slice]
    seen: list[slice]
    rows: list[slice]
    channels: list[slice]

    @classmethod
    def of(
        cls,
        ds: xr.Dataset,
        stretches: Sequence[slice],
        *,
        times: int | None = None,
        rows: int | None = 1,
        channels: int | None = None,
        halo: int = 0,
    ) -> Self:
        """Even tiles of at most the given sizes. No tile or ``halo`` leaves its stretch of time."""
        _, row_count, channel_count = (ds.sizes[dim] for dim in layout_of(ds)[1])
        runs = [(run, whole) for whole in stretches for run in _cut(whole, times)]
        return cls(
            [run for run, _ in runs],
            [slice(max(r.start - halo, w.start), min(r.stop + halo, w.stop)) for r, w in runs],
            _cut(slice(0, row_count), rows),
            _cut(slice(0, channel_count), channels),
        )

    def __iter__(self) -> Iterator[Index]:
        return product(range(len(self.times)), range(len(self.rows)), range(len(self.channels)))

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The sizes of the tiles along each axis."""
        axes = self.times, self.rows, self.channels
        return tuple(tuple(run.stop - run.start for run in runs) for runs in axes)

    def spans(self, index: Index) -> tuple[slice, slice, slice, slice]:
        """The times, seen times, rows and channels of one tile."""
        time, row, channel = index
        return self.times[time], self.seen[time], self.rows[row], self.channels[channel]


def _cut(whole: slice, longest: int | None) -> list[slice]:
    size = whole.stop - whole.start
    runs = shares(size, math.ceil(size / (longest or size)))
    return [slice(whole.start + run.start, whole.start + run.stop) for run in runs]


def reduce_tiles(
    ds: xr.Dataset,
    tiling: Tiling,
    kernel: Callable[..., Any],
    *solutions: Solution,
    labels: Sequence[str] = (),
    also: Sequence[str] = (),
) -> dict[Index, Solution]:
    """``kernel(block, tile, *solutions)`` of each tile: a small result, made only once."""
    data = Waterfalls(ds, tiling, solutions, labels, also)
    if not data.lazy:
        solutions = tuple(map(computed, solutions))
        results = in_parallel(lambda i: kernel(*data.tile(i), *solutions), list(tiling))
        return dict(zip(tiling, results, strict=True))
    name = solution_name(kernel)
    graph = data.graph(name, kernel, solutions)
    return {index: Delayed((name, *index), graph, layer=name) for index in tiling}


def map_tiles(
    ds: xr.Dataset,
    tiling: Tiling,
    kernel: Callable[..., None],
    *solutions: Solution,
    outputs: Mapping[str, DTypeLike],
    summaries: Mapping[str, DTypeLike] | None = None,
    labels: Sequence[str] = (),
    also: Sequence[str] = (),
) -> dict[str, xr.Variable]:
    """The arrays that ``kernel(block, tile, *solutions, *outputs, *summaries)`` fills in.

    An output covers the tile's own times. A summary has one entry in their place, and so runs
    along ``stretch``, which counts the tiling's runs of time.
    """
    data = Waterfalls(ds, tiling, solutions, labels, also)
    wanted = [(dtype, False) for dtype in outputs.values()]
    wanted += [(dtype, True) for dtype in (summaries or {}).values()]
    arrays = (_map_lazily if data.lazy else _map_now)(data, kernel, wanted, solutions)
    return {
        name: xr.Variable(("stretch", *data.dims[1:]) if summary else data.dims, array)
        for name, (_, summary), array in zip(
            [*outputs, *(summaries or {})], wanted, arrays, strict=True
        )
    }


def _labels(ds: xr.Dataset, names: Sequence[str]) -> _Labels:
    dims = layout_of(ds)[1]
    found = {name: ds[name].variable.set_dims(dims).values for name in ("frequency", *names)}
    return found | {"time": seconds_of(ds)[:, None, None]}


def _part(array: Array, *runs: slice) -> Array:
    """An array that omits a dimension has length one along it."""
    if array is None:
        return None
    return array[
        tuple(r if n > 1 else slice(None) for r, n in zip(runs, array.shape, strict=False))
    ]


def _call(function: Callable[..., Any], unpacked: tuple[Block, Tile], *solutions: Solution) -> Any:
    return as_task(function, *unpacked, *solutions)


def _unpacked(
    index: Index, spans: tuple[slice, ...], labels: _Labels, also: Sequence[str], *arrays: Array
) -> tuple[Block, Tile]:
    times, seen, rows, channels = spans
    values, weight, flag, *others = (None if a is None else beside(a, arrays[0]) for a in arrays)
    own = {name: _part(label, *spans[1:]) for name, label in labels.items()}
    tile = Tile(index, times, seen, rows, channels, own, dict(zip(also, others, strict=True)))
    return Block(values, weight, flag), tile


def _joined(cuts: list[slice], *chunks: Array) -> Array:
    parts = [chunk[cut] for chunk, cut in zip(chunks, cuts, strict=True)]
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)


class Waterfalls:
    """Values, weights and flags, with axes (time, row, frequency), read after the solutions."""

    def __init__(
        self,
        ds: xr.Dataset,
        tiling: Tiling,
        solutions: Sequence[Solution],
        labels: Sequence[str],
        also: Sequence[str],
    ) -> None:
        main, dims = layout_of(ds)
        self.tiling, self.labels, self.also = tiling, _labels(ds, labels), tuple(also)
        self.whole = {dim: ds.sizes[dim] for dim in sorted(map(str, extra_dims(ds)))}
        self.dims = (*dims, *self.whole)
        ds = after(measured(ds).assign({name: ds[name].variable for name in also}), *solutions)
        self.lazy = any(values.chunks is not None for values in ds.data_vars.values())
        chunks = dict(zip(dims, tiling.chunks, strict=True))

        def arranged(values: xr.Variable, axes: Sequence[str]) -> Array:
            axes = [*axes, *sorted(str(dim) for dim in values.dims if dim not in axes)]
            array = values.set_dims(axes).data
            sizes = tuple(chunks.get(dim, -1) if dim in values.dims else 1 for dim in axes)
            if isinstance(array, da.Array):
                return array.rechunk(sizes, method="tasks")
            # Cut at once, for the reason given in `shared`.
            return da.from_array(array, sizes) if self.lazy else array

        names = main, "WEIGHT", "FLAG"
        self.arrays = [arranged(ds[k].variable, self.dims) if k in ds else None for k in names]
        self.arrays += [arranged(ds[name].variable, dims) for name in also]

    def tile(self, index: Index) -> tuple[Block, Tile]:
        """One tile of data that are in memory."""
        spans = self.tiling.spans(index)
        parts = (_part(array, *spans[1:]) for array in self.arrays)
        return _unpacked(index, spans, self.labels, self.also, *parts)

    def chunks(self, summary: bool) -> tuple[tuple[int, ...], ...]:
        """Those of an output, or of a summary."""
        times, *rest = self.tiling.chunks
        whole = [(size,) for size in self.whole.values()]
        return ((1,) * len(times) if summary else times, *rest, *whole)

    def graph(
        self, name: str, function: Callable[..., Any], solutions: Sequence[Solution]
    ) -> HighLevelGraph:
        """Tasks of ``function(block, tile, *solutions)``."""
        (labels, *references), collections = refer_to([shared(self.labels), *solutions])
        starts = np.array([run.start for run in self.tiling.times])
        tasks: dict[Any, Any] = {}
        for index in self.tiling:
            spans, key = self.tiling.spans(index), (name, *index)
            parts = (_seen(array, index, spans[1], starts) for array in self.arrays)
            unpacked = Task(None, _unpacked, index, spans, labels, self.also, *parts)
            tasks[key] = Task(key, _call, function, unpacked, *references)
        collections += [array for array in self.arrays if array is not None]
        return HighLevelGraph.from_collections(name, tasks, collections)


def _seen(array: da.Array | None, index: Index, seen: slice, starts: np.ndarray) -> Any:
    """The chunk of a tile, joined to its halo."""
    if array is None:
        return None
    _, *across = (i % n for i, n in zip_longest(index, array.numblocks, fillvalue=0))
    if len(array) == 1:
        return TaskRef((array.name, 0, *across))
    first, last = np.searchsorted(starts, [seen.start, seen.stop - 1], "right") - 1
    near = range(first, last + 1)
    cuts = [slice(max(seen.start - starts[n], 0), seen.stop - starts[n]) for n in near]
    return Task(None, _joined, cuts, *(TaskRef((array.name, n, *across)) for n in near))


_Wanted: TypeAlias = list[tuple[DTypeLike, bool]]


def _map_now(
    data: Waterfalls, kernel: Callable[..., None], wanted: _Wanted, solutions: Sequence[Solution]
) -> list[Array]:
    xp, solutions = namespace(data.arrays[0]), tuple(map(computed, solutions))
    chunks = [data.chunks(summary) for _, summary in wanted]
    arrays = [xp.empty(tuple(map(sum, c)), w[0]) for c, w in zip(chunks, wanted, strict=True)]
    runs = [[runs_of(sizes) for sizes in axes] for axes in chunks]

    def fill(index: Index) -> None:
        places = (tuple(map(getitem, axes, index)) for axes in runs)
        kernel(*data.tile(index), *solutions, *map(getitem, arrays, places))

    in_parallel(fill, list(data.tiling))
    return arrays


def _filled(
    kernel: Callable[..., None], wanted: _Wanted, block: Block, tile: Tile, *solutions: Any
) -> list[Array]:
    times, shape = tile.times.stop - tile.times.start, block.values.shape[1:]
    empty = namespace(block.values).empty
    arrays = [empty((1 if summary else times, *shape), dtype) for dtype, summary in wanted]
    kernel(block, tile, *solutions, *arrays)
    return arrays


def _map_lazily(
    data: Waterfalls, kernel: Callable[..., None], wanted: _Wanted, solutions: Sequence[Solution]
) -> list[Array]:
    name = f"{funcname(kernel).strip('_')}-{uuid4().hex}"
    graph = data.graph(name, functools.partial(_filled, kernel, wanted), solutions)
    xp = namespace(data.arrays[0])
    return [
        picked(graph, name, number, data.chunks(summary), xp.empty((0,) * len(data.dims), dtype), 3)
        for number, (dtype, summary) in enumerate(wanted)
    ]
