"""A kernel that gives some numbers for each spectrum, and may take some that belong to it.

This is the pattern for fits whose parameters are maps: they stay in the cube's chunks.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import xarray as xr
from dask.utils import funcname
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, in_row_order, namespace, on_host
from xska21.core.chunks import as_whole_spectra
from xska21.core.graph import Solution, after, computed
from xska21.core.model import as_block, measured, pixel_dims
from xska21.core.spectra import flattened, tiles
from xska21.core.threads import as_task, in_parallel, shares


def map_pixels(
    cube: xr.Dataset,
    kernel: Callable[..., None],
    *solutions: Solution,
    maps: Array = None,
    rows: int,
    dtype: DTypeLike = float,
    width: int,
) -> Array:
    """The array of ``rows`` maps that ``kernel(block, maps, *solutions, out)`` fills in.

    It and ``maps`` have one axis of their own, and then the cube's `pixel_dims`. On the host the
    kernel gets about ``width`` pixels at a time.
    """
    cube = after(as_whole_spectra(measured(cube)), *solutions)
    block = as_block(cube, ("frequency", *pixel_dims(cube.SKY)))
    sky, fill = block.values, partial(_fill, kernel, rows, dtype, width)
    if not isinstance(sky, da.Array):
        return fill(sky, block.weight, block.flag, *map(computed, (maps, *solutions)))
    if maps is not None:
        chunks = (-1, *sky.chunks[1:])
        maps = maps.rechunk(chunks) if isinstance(maps, da.Array) else da.from_array(maps, chunks)
    return da.map_blocks(
        partial(as_task, fill),
        *(sky, block.weight, block.flag, maps, *solutions),
        name=f"{funcname(kernel).strip('_')}-{uuid4().hex}",
        chunks=((rows,), *sky.chunks[1:]),
        meta=sky._meta.astype(dtype),
    )


def _fill(
    kernel: Callable[..., None],
    rows: int,
    dtype: DTypeLike,
    width: int,
    sky: Array,
    weight: Array,
    flag: Array,
    maps: Array,
    *solutions: Any,
) -> Array:
    block = flattened(sky, weight, flag)
    pixels = block.values.shape[1]
    out = namespace(sky).empty((rows, pixels), dtype)
    if maps is not None:
        maps = in_row_order(beside(maps, sky)).reshape(len(maps), pixels)

    def fill(run: slice) -> None:
        kernel(block[run], None if maps is None else maps[:, run], *solutions, out[:, run])

    in_parallel(fill, shares(pixels, math.ceil(pixels / width)) if on_host(sky) else tiles(block))
    return out.reshape(rows, *sky.shape[1:])
