"""Work on slabs of whole maps, which beams and simulations need.

The size of a slab depends on the size of a map alone. So memory does not grow with the number
of channels, and what is made does not depend on the chunks that a user asks for.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.utils import funcname

from xska21.core.backend import Array, namespace
from xska21.core.graph import Solution, computed, solution_name, solve
from xska21.core.threads import as_task, in_parallel, shares, thread_count

_SLAB_VALUES = 2**21
_FEWEST_CHANNELS, _MOST_CHANNELS = 4, 64
# So many running totals are kept side by side, which bounds both the memory and the parallelism.
_CHAINS = 16


def slab_sizes(channels: int, pixels: int) -> tuple[int, ...]:
    """The number of channels in each slab."""
    return _cut(channels, min(max(_SLAB_VALUES // pixels, _FEWEST_CHANNELS), _MOST_CHANNELS))


def _cut(size: int, step: int) -> tuple[int, ...]:
    return tuple(min(step, size - start) for start in range(0, size, step))


def runs_of(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of the given sizes."""
    stops = np.cumsum(sizes).tolist()
    return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


def from_slabs(
    function: Callable[..., np.ndarray],
    sizes: tuple[int, ...],
    shape: tuple[int, ...],
    *solutions: Solution,
) -> da.Array:
    """A lazy float64 cube of maps of ``shape``, made by ``function(channels, *solutions)``."""
    axes = tuple(range(1 + len(shape)))
    return da.blockwise(
        partial(_make_slab, function, shape),
        axes,
        da.arange(sum(sizes), chunks=(sizes,)),
        (0,),
        *(part for solution in solutions for part in (solution, None)),
        name=f"{funcname(function).strip('_')}-{uuid4().hex}",
        new_axes=dict(enumerate(shape, start=1)),
        meta=np.empty((0,) * len(axes)),
    )


def _make_slab(
    function: Callable[..., np.ndarray], shape: tuple[int, ...], index: np.ndarray, *solutions: Any
) -> np.ndarray:
    return as_task(function, _run(index), *solutions).astype(float, copy=False).reshape(-1, *shape)


def _run(index: np.ndarray) -> slice:
    return slice(int(index[0]), int(index[-1]) + 1)


def map_slabs(
    function: Callable[..., Array], arrays: Sequence[Array], *solutions: Solution
) -> Array:
    """``function(channels, *solutions, *slabs)`` over arrays whose first axis is frequency.

    Slabs are (channel, pixel). The result has the shape and type of the first array.
    """
    first = arrays[0]
    sizes = slab_sizes(len(first), first.size // len(first))
    if not isinstance(first, da.Array):
        return _map_now(function, arrays, max(sizes), *map(computed, solutions))
    axes, chunks = tuple(range(first.ndim)), (sizes, *first.shape[1:])
    return da.blockwise(
        partial(_map_slab, function, len(arrays)),
        axes,
        da.arange(len(first), chunks=(sizes,)),
        (0,),
        *(part for array in arrays for part in (array.rechunk(chunks), axes)),
        *(part for solution in solutions for part in (solution, None)),
        name=solution_name(function),
        meta=first._meta,
    )


def _map_slab(function: Callable[..., Array], count: int, index: np.ndarray, *args: Any) -> Array:
    slabs = [slab.reshape(len(index), -1) for slab in args[:count]]
    result = as_task(function, _run(index), *args[count:], *slabs)
    return result.astype(args[0].dtype, copy=False).reshape(args[0].shape)


def _map_now(
    function: Callable[..., Array], arrays: Sequence[Array], step: int, *solutions: Any
) -> Array:
    first = arrays[0]
    result = namespace(first).empty(first.shape, first.dtype)

    def fill(run: slice) -> None:
        slabs = [array[run].reshape(run.stop - run.start, -1) for array in arrays]
        result[run] = function(run, *solutions, *slabs).reshape(-1, *first.shape[1:])

    in_parallel(fill, runs_of(_cut(len(first), min(step, -(-len(first) // thread_count())))))
    return result


def sum_slabs(
    function: Callable[..., tuple[Array, ...]], arrays: Sequence[Array], *solutions: Solution
) -> Solution:
    """The sums over slabs of each array that ``function(channels, *solutions, *slabs)`` returns."""
    first = arrays[0]
    sizes = slab_sizes(len(first), first.size // len(first))
    if not isinstance(first, da.Array):
        solutions = tuple(map(computed, solutions))

    def running_total(runs: list[slice]) -> Solution:
        total = None
        for run in runs:
            slabs = [array[run] for array in arrays]
            total = solve(_add_slab, function, run, total, len(slabs), *slabs, *solutions)
        return total

    runs = runs_of(sizes)
    totals = in_parallel(running_total, [runs[share] for share in shares(len(runs), _CHAINS)])
    return solve(_add, *totals)


def _add_slab(
    function: Callable[..., tuple[Array, ...]], run: slice, total: Any, count: int, *args: Any
) -> tuple[Array, ...]:
    parts = function(run, *args[count:], *(slab.reshape(len(slab), -1) for slab in args[:count]))
    return parts if total is None else _add(total, parts)


def _add(*totals: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(sum(parts[1:], parts[0]) for parts in zip(*totals, strict=True))
