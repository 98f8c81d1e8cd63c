"""Chunk logic: solution intervals, the tiles that are solved, and the tables that come of them.

A batch is a run of times that holds whole intervals, or the several runs of one long interval.
Nothing is kept of a batch once its own gains are applied.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.core.folding import fold
from xska21.core.graph import Solution, picked, refer_to, shared, solution_name, solve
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

    def solve(self, measured: Any) -> Any:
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

    def finished(self, finish: Solution, solved: list[list[Solution]]) -> list[Solution]:
        """For each batch. ``finish`` is, or will be, the `Solver.finish` of a method."""

        def one(number: int) -> Solution:
            return solve(_call, finish, self.intervals(self.batches[number]), *solved[number])

        numbers = range(len(solved))
        return (
            [*map(one, numbers)] if is_dask_collection(solved[0][0]) else in_parallel(one, numbers)
        )

    def spread(
        self,
        finished: list[Solution],
        layout: Shapes,
        like: Array,
    ) -> dict[str, xr.Variable]:
        """The arrays of every batch, repeated at each time of their intervals."""
        xp, kinds = namespace(like), [dtype for _, dtype, _ in layout.values()]
        runs = [
            (solution, self.interval[self.tiling.times[run]] - self.interval[first])
            for solution, batch in zip(finished, self.batches, strict=True)
            for run, first in ((run, self.tiling.times[batch[0]].start) for run in batch)
        ]
        if is_dask_collection(finished[0]):
            name, (references, needed) = solution_name(_rows), refer_to([run[0] for run in runs])
            tasks: dict[Any, Any] = {
                (name, n): Task((name, n), _rows, references[n], rows, tuple(kinds), xp.empty(0))
                for n, (_, rows) in enumerate(runs)
            }
            graph = HighLevelGraph.from_collections(name, tasks, needed)
            arrays = []
            for n, (sizes, dtype, _) in enumerate(layout.values()):
                chunks = [self.tiling.chunks[0], *((size,) for size in sizes.values())]
                arrays.append(
                    picked(graph, name, n, chunks, xp.empty((0,) * len(chunks), dtype), 1)
                )
        else:
            parts = [_rows(*run, kinds, like) for run in runs]
            arrays = [xp.concatenate(each) for each in zip(*parts, strict=True)]
        return {
            name: xr.Variable(("time", *sizes), array, {"units": units})
            for (name, (sizes, _, units)), array in zip(layout.items(), arrays, strict=True)
        }

    def awaited(self, finished: list[Solution]) -> list[Solution]:
        """What a second pass must wait for, lest it read all of a long interval too soon."""
        return [each for each, batch in zip(finished, self.batches, strict=True) if len(batch) > 1]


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


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _rows(
    arrays: Sequence[np.ndarray], rows: np.ndarray, kinds: Sequence[DTypeLike], like: Array
) -> list[Array]:
    return [beside(a[rows].astype(k, copy=False), like) for a, k in zip(arrays, kinds, strict=True)]
