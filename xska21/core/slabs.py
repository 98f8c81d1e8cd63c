"""Work on slabs of whole maps, which beams need, and arrays that are made tile by tile.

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
from numpy.typing import DTypeLike

from xska21.core.backend import Array, namespace
from xska21.core.graph import Solution, computed, solution_name
from xska21.core.threads import as_task, in_parallel, thread_count

_SLAB_VALUES = 2**21
_FEWEST_CHANNELS, _MOST_CHANNELS = 4, 64


def slab_sizes(channels: int, pixels: int) -> tuple[int, ...]:
    """The number of channels in each slab."""
    return _cut(channels, min(max(_SLAB_VALUES // pixels, _FEWEST_CHANNELS), _MOST_CHANNELS))


def _cut(size: int, step: int) -> tuple[int, ...]:
    return tuple(min(step, size - start) for start in range(0, size, step))


def runs_of(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of the given sizes."""
    stops = np.cumsum(sizes).tolist()
    return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


def from_tiles(
    function: Callable[..., np.ndarray],
    chunks: Sequence[Sequence[int]],
    *solutions: Solution,
    whole: Sequence[int] = (),
    dtype: DTypeLike = float,
) -> da.Array:
    """A lazy host array whose tiles are ``function(*slices, *solutions)``.

    There is a slice for each axis of ``chunks``; further axes, of sizes ``whole``, are not cut.
    """
    axes = range(len(chunks) + len(whole))
    numbers = [(da.arange(len(sizes), chunks=1), (axis,)) for axis, sizes in enumerate(chunks)]
    return da.blockwise(
        partial(_make_tile, function, [runs_of(sizes) for sizes in chunks], whole, dtype),
        tuple(axes),
        *(part for pair in numbers for part in pair),
        *(part for solution in solutions for part in (solution, None)),
        name=f"{funcname(function).strip('_')}-{uuid4().hex}",
        new_axes=dict(zip(axes[len(chunks) :], whole, strict=True)),
        adjust_chunks=dict(enumerate(map(tuple, chunks))),
        align_arrays=False,
        meta=np.empty((0,) * len(axes), dtype),
    )


def _make_tile(
    function: Callable[..., np.ndarray],
    runs: list[list[slice]],
    whole: Sequence[int],
    dtype: DTypeLike,
    *args: Any,
) -> np.ndarray:
    slices = [axis[number[0]] for axis, number in zip(runs, args, strict=False)]
    tile = as_task(function, *slices, *args[len(runs) :]).astype(dtype, copy=False)
    return tile.reshape(*(run.stop - run.start for run in slices), *whole)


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
    result = as_task(function, slice(int(index[0]), int(index[-1]) + 1), *args[count:], *slabs)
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
