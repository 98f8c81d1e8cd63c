"""The "reduce" and "apply" of reduce, solve, apply, over blocks of whole spectra.

A kernel takes a `Block` and the solutions that it needs. In memory the blocks are cache-sized
tiles on the thread pool; on dask each chunk is cut into the same tiles inside its task.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from operator import mod
from typing import Any, TypeVar
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import funcname
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, in_row_order, namespace, on_host
from xska21.core.block import Block
from xska21.core.chunks import as_whole_spectra
from xska21.core.graph import Solution, after, computed, picked, refer_to, solution_name
from xska21.core.model import measured, pixel_dims
from xska21.core.threads import as_task, in_parallel, over_runs, shares, thread_count

Result = TypeVar("Result")

_TILE_VALUES = 2**21
_DEVICE_TILE_VALUES = 2**26
_LEAST_TILE_PIXELS = 2048
_FAN_IN = 4


def tiles(block: Block) -> list[slice]:
    """Runs of pixels whose temporaries stay in cache, or fill a GPU."""
    size = _TILE_VALUES if on_host(block.values) else _DEVICE_TILE_VALUES
    # With many channels, a narrow tile would cost more to add to a covariance than to multiply.
    width = max(size // len(block.values), _LEAST_TILE_PIXELS)
    return shares(block.values.shape[-1], math.ceil(block.values.shape[-1] / width))


def reduce_spectra(
    cube: xr.Dataset,
    kernel: Callable[..., Result],
    combine: Callable[[Result, Result], Result],
    *solutions: Solution,
    tiled: bool = True,
    placed: bool = False,
) -> Solution:
    """``kernel(block, *solutions)`` of every block, folded with ``combine``.

    With ``tiled=False`` the kernel gets whole chunks; with ``placed``, its pixels' positions.
    """
    layout = _Layout(after(as_whole_spectra(measured(cube)), *solutions))
    run = functools.partial(_reduce_tiles, kernel, combine) if tiled else kernel
    if not layout.lazy:
        return run(layout.block(placed=placed), *map(computed, solutions))
    references, collections = refer_to(solutions)
    name = f"{funcname(kernel).strip('_')}-{uuid4().hex}"
    tasks: dict[Any, Any] = {
        (name, number): Task((name, number), as_task, run, block, *references)
        for number, block in enumerate(layout.block_tasks(placed=placed).values())
    }
    result = _add_tree(tasks, combine)
    graph = HighLevelGraph.from_collections(result, tasks, layout.collections + collections)
    return Delayed(result, graph)


def map_spectra(
    cube: xr.Dataset,
    kernel: Callable[..., None],
    *solutions: Solution,
    outputs: Mapping[str, DTypeLike],
    placed: bool = False,
) -> xr.Dataset:
    """``cube`` with the ``outputs`` that ``kernel(block, *solutions, *out)`` fills in."""
    cube = after(as_whole_spectra(cube), *solutions)
    layout = _Layout(cube)
    dtypes = list(outputs.values())
    if layout.lazy:
        arrays = _map_chunks(layout, kernel, dtypes, solutions, placed)
    else:
        arrays = _map_tiles(
            kernel, dtypes, layout.sky.shape, layout.block(placed=placed), *map(computed, solutions)
        )
    return cube.assign(
        {
            name: xr.Variable(layout.dims, array).transpose(*cube.SKY.dims)
            for name, array in zip(outputs, arrays, strict=True)
        }
    )


class _Layout:
    """The arrays of a cube with frequency first, and a length-one axis for each omitted one."""

    def __init__(self, cube: xr.Dataset) -> None:
        self.dims = ("frequency", *pixel_dims(cube.SKY))
        self.arrays: list[Array] = [
            cube[name].variable.set_dims(self.dims).data if name in cube else None
            for name in ("SKY", "WEIGHT", "FLAG")
        ]
        self.sky = self.arrays[0]
        self.lazy = isinstance(self.sky, da.Array)
        self.collections: list[Any] = [
            array for array in self.arrays if isinstance(array, da.Array)
        ]
        self._cube = cube

    def _positions(self) -> list[np.ndarray]:
        """Per axis, the term that each index adds to the position of a pixel."""
        if "cell" in self.dims:
            return [self._cube.cell_ids.values]
        strides = {"y": self._cube.sizes["x"], "x": 1}
        return [
            self._cube[dim].values.argsort().argsort() * strides[str(dim)] for dim in self.dims[1:]
        ]

    def block(self, *, placed: bool = False) -> Block:
        return flattened(*self.arrays, *(self._positions() if placed else ()))

    def block_tasks(self, *, placed: bool = False) -> dict[tuple[int, ...], Task]:
        def refer(array: da.Array | None, index: tuple[int, ...]) -> TaskRef | None:
            if array is None:
                return None
            # An array that omits a dimension has one block along it.
            return TaskRef((array.name, *map(mod, index, array.numblocks)))

        terms = [
            np.split(term, np.cumsum(sizes)[:-1])
            for term, sizes in zip(
                self._positions() if placed else (), self.sky.chunks[1:], strict=False
            )
        ]
        return {
            index: Task(
                None,
                flattened,
                *(refer(array, index) for array in self.arrays),
                *(term[i] for term, i in zip(terms, index[1:], strict=False)),
            )
            for index in product(*map(range, self.sky.numblocks))
        }


def flattened(sky: Array, weight: Array, flag: Array, *terms: Array) -> Block:
    """A `Block` of arrays with frequency first. The ``terms`` add up to each pixel's position."""

    def as_spectra(array: Array | None) -> Array | None:
        if array is None:
            return None
        array = in_row_order(beside(array, sky))
        if math.prod(array.shape[1:]) > 1:
            array = namespace(sky).broadcast_to(array, (len(array), *sky.shape[1:]))
        return array.reshape(len(array), -1)

    position = functools.reduce(np.add.outer, terms).ravel() if terms else None
    return Block(as_spectra(sky), as_spectra(weight), as_spectra(flag), position)


def _reduce_tiles(
    kernel: Callable[..., Result],
    combine: Callable[[Result, Result], Result],
    block: Block,
    *solutions: Any,
) -> Result:
    def fold(run: list[slice]) -> Result:
        return functools.reduce(combine, (kernel(block[tile], *solutions) for tile in run))

    every = tiles(block)
    runs = [every[share] for share in shares(len(every), 2 * thread_count())]
    return functools.reduce(combine, in_parallel(fold, runs))


def _map_tiles(
    kernel: Callable[..., None],
    dtypes: Sequence[DTypeLike],
    shape: tuple[int, ...],
    block: Block,
    *solutions: Any,
) -> list[Array]:
    outputs = [namespace(block.values).empty(block.values.shape, dtype) for dtype in dtypes]

    if on_host(block.values):
        # Each tile touches every page, so otherwise all threads would fault in each of them.
        over_runs(lambda rows: [out[rows, ::512].fill(0) for out in outputs], *block.values.shape)

    def fill(tile: slice) -> None:
        kernel(block[tile], *solutions, *(output[:, tile] for output in outputs))

    in_parallel(fill, tiles(block))
    return [output.reshape(shape) for output in outputs]


def _add_tree(tasks: dict[Any, Task], combine: Callable[[Any, Any], Any]) -> str:
    """Add the tasks that fold ``tasks`` into one result, and return its key."""
    level = list(tasks)
    while len(level) > _FAN_IN:
        name = f"{funcname(combine).strip('_')}-{uuid4().hex}"
        groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
        level = [(name, number) for number in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            tasks[key] = Task(key, as_task, _fold, combine, *map(TaskRef, group))
    result = solution_name(combine)
    tasks[result] = Task(result, as_task, _fold, combine, *map(TaskRef, level))
    return result


def _fold(combine: Callable[[Result, Result], Result], *parts: Result) -> Result:
    return functools.reduce(combine, parts)


def _map_chunks(
    layout: _Layout,
    kernel: Callable[..., None],
    dtypes: Sequence[DTypeLike],
    solutions: Sequence[Solution],
    placed: bool,
) -> list[da.Array]:
    references, collections = refer_to(solutions)
    chunks = layout.sky.chunks
    name = f"{funcname(kernel).strip('_')}-{uuid4().hex}"
    blocks = layout.block_tasks(placed=placed)
    tasks: dict[Any, Any] = {}
    for index, block in blocks.items():
        shape = tuple(sizes[i] for sizes, i in zip(chunks, index, strict=True))
        key = (name, *index)
        tasks[key] = Task(key, as_task, _map_tiles, kernel, dtypes, shape, block, *references)
    graph = HighLevelGraph.from_collections(name, tasks, layout.collections + collections)
    return [
        picked(graph, name, number, chunks, layout.sky._meta.astype(dtype))
        for number, dtype in enumerate(dtypes)
    ]
