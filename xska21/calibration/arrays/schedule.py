"""Chunk logic: solution intervals, the tiles that are solved, and the tables that come of them.

A batch is a run of times that holds whole intervals, or the several runs of one long interval.
One pass solves them all and keeps only their gains; a second applies those.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self, TypeAlias
from uuid import uuid4

import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.core.folding import fold
from xska21.core.graph import Solution, picked, refer_to, shared, solve
from xska21.core.threads import in_parallel, shares
from xska21.core.timing import sampling_interval, seconds_of, stretches
from xska21.core.waterfalls import Tile, Tiling, reduce_tiles

#: For each variable: its sizes other than along time, its type and its unit.
Shapes: TypeAlias = Mapping[str, tuple[Mapping[str, int], DTypeLike, str]]


class Solver(Protocol):
    """The kernels of a method."""

    def measure(self, block: Block, tile: Tile, intervals: np.ndarray, *given: Any) -> Any:
        """What a tile says. ``intervals`` numbers that of each of its times, from zero."""

    def merge(self, *parts: Any) -> Any:
        """The measurements of consecutive runs of one interval, as one."""

    def solve(self, measured: Any, /) -> Any:
        """The solutions for a batch, in one run of channels."""

    def finish(self, intervals: np.ndarray, *solved: Any) -> Sequence[np.ndarray]:
        """From those of every run of channels: arrays that have the intervals first."""


@dataclass(frozen=True)
class Schedule:
    """The ``interval`` of each time, and the numbers of the runs of time in each batch."""

    tiling: Tiling
    interval: np.ndarray
    batches: list[range]

    @classmethod
    def of(
        cls, ds: xr.Dataset, seconds: float | None, solution: np.ndarray, sizes: Mapping[str, Any]
    ) -> Self:
        """Even intervals of at most so many ``seconds``, in tiles of about these ``sizes``.

        ``solution`` numbers the solution that each channel is in.
        """
        times, channels = sizes["times"], _channel_runs(solution, sizes["channels"])
        edges, batches, start = _edges(ds, seconds), [], 0
        runs: list[slice] = []
        for stop, following in pairwise([*edges[1:], edges[-1] + times + 1]):
            if following - start > times:
                cuts = shares(stop - start, math.ceil((stop - start) / times))
                batches.append(range(len(runs), len(runs) + len(cuts)))
                runs += [slice(start + cut.start, start + cut.stop) for cut in cuts]
                start = stop
        tiling = Tiling(runs, runs, [slice(0, ds.sizes["baseline_id"])], channels)
        return cls(tiling, np.repeat(np.arange(len(edges) - 1), np.diff(edges)), batches)

    def intervals(self, batch: range) -> np.ndarray:
        """That of each of its times, counted from zero."""
        own = self.interval[self.tiling.times[batch[0]].start : self.tiling.times[batch[-1]].stop]
        return own - own[0]

    def solved(
        self, ds: xr.Dataset, solver: Solver, *given: Solution, also: Sequence[str] = ()
    ) -> list[list[Solution]]:
        """For each batch, in each run of channels."""
        held = kept_once((self, solver), ds)
        found = reduce_tiles(ds, self.tiling, _measured, held, *given, also=also)

        def whole(batch: range, channels: int) -> Solution:
            parts = [found[run, 0, channels] for run in batch]
            return parts[0] if len(batch) == 1 else solve(_solve, held, fold(solver.merge, parts))

        return [[whole(b, c) for c in range(len(self.tiling.channels))] for b in self.batches]

    def finished(
        self, finish: Solution, solved: list[list[Solution]], shapes: Shapes, like: Array
    ) -> "Found":
        """The variables beside ``like``. ``finish`` is, or will be, a `Solver.finish`."""
        kinds = tuple(np.dtype(dtype) for _, dtype, _ in shapes.values())

        def one(number: int) -> Solution:
            intervals = self.intervals(self.batches[number])
            return solve(_finish, finish, kinds, intervals, *solved[number])

        numbers, lazy = range(len(solved)), is_dask_collection(solved[0][0])
        tables = [*map(one, numbers)] if lazy else in_parallel(one, numbers)
        times = self.tiling.times
        runs = [
            (table, self.interval[times[run]] - self.interval[times[batch[0]].start])
            for table, batch in zip(tables, self.batches, strict=True)
            for run in batch
        ]
        return spread(runs, shapes, like)


class Found(NamedTuple):
    """Solved ``variables`` at each time, and what must be known before the data are read again."""

    variables: dict[str, xr.Variable]
    awaited: list[Solution]


def spread(runs: list[tuple[Solution, np.ndarray]], shapes: Shapes, like: Array) -> Found:
    """Variables beside ``like``, from each run's table and the rows that its times take."""
    xp, tables = namespace(like), [table for table, _ in runs]
    if is_dask_collection(tables[0]):
        name, (references, needed) = f"gains-{uuid4().hex}", refer_to(tables)
        tasks: dict[Any, Any] = {
            (name, n): Task((name, n), _rows, references[n], rows, xp.empty(0))
            for n, (_, rows) in enumerate(runs)
        }
        graph, arrays = HighLevelGraph.from_collections(name, tasks, needed), []
        for number, (sizes, dtype, _) in enumerate(shapes.values()):
            chunks = [tuple(len(rows) for _, rows in runs), *((size,) for size in sizes.values())]
            meta = xp.empty((0,) * len(chunks), dtype)
            arrays.append(picked(graph, name, number, chunks, meta, 1))
    else:
        arrays = [*map(xp.concatenate, zip(*(_rows(*run, like) for run in runs), strict=True))]
    variables = {
        name: xr.Variable(("time", *sizes), array, {"units": units})
        for (name, (sizes, _, units)), array in zip(shapes.items(), arrays, strict=True)
    }
    return Found(variables, tables)


def kept_once(value: Any, ds: xr.Dataset) -> Solution:
    """``value``, which a graph holds under one key if ``ds`` is lazy."""
    return shared(value) if is_dask_collection(ds) else value


def starts_of(labels: np.ndarray) -> np.ndarray:
    """Where each run of equal ``labels`` begins."""
    return np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])


def _channel_runs(solution: np.ndarray, longest: int) -> list[slice]:
    """Runs of about so many channels, which hold whole solutions."""
    edges = np.r_[starts_of(solution), len(solution)].tolist()
    runs = shares(len(edges) - 1, -(-len(solution) // longest))
    return [slice(edges[run.start], edges[run.stop]) for run in runs]


def _edges(ds: xr.Dataset, longest: float | None) -> list[int]:
    seconds = seconds_of(ds)
    if longest is None:
        return list(range(len(seconds) + 1))
    step, edges = sampling_interval(seconds) or 1.0, []
    for stretch in stretches(ds):
        since = seconds[stretch] - seconds[stretch.start] + step / 2
        whole = since[-1] + step / 2
        count = max(1, math.ceil(whole / longest - 1e-3))
        edges += (stretch.start + starts_of(since * count // whole)).tolist()
    return [*edges, len(seconds)]


def _measured(block: Block, tile: Tile, held: tuple[Schedule, Solver], *given: Any) -> Any:
    schedule, solver = held
    own = schedule.interval[tile.times]
    measured = solver.measure(block, tile, own - own[0], *given)
    first, last = np.searchsorted(schedule.interval, [own[0], own[-1] + 1])
    return solver.solve(measured) if last - first == len(own) else measured


def _solve(held: tuple[Schedule, Solver], measured: Any) -> Any:
    return held[1].solve(measured)


def _finish(finish: Callable[..., Any], kinds: Sequence[np.dtype], *args: Any) -> list[np.ndarray]:
    return [array.astype(kind) for array, kind in zip(finish(*args), kinds, strict=True)]


def _rows(arrays: Sequence[np.ndarray], rows: np.ndarray, like: Array) -> list[Array]:
    return [beside(array[rows], like) for array in arrays]
