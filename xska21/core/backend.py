"""One body for NumPy and CuPy: namespaces, copies between host and device, and FFTs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import ducc0
import numpy as np
import xarray as xr
from array_api_compat import is_cupy_array, is_dask_array

from xska21.core.errors import InputError
from xska21.core.threads import over_runs, thread_count

#: A NumPy or CuPy array; or None, where that is the default.
Array: TypeAlias = Any


def namespace(array: Array) -> Any:
    """The NumPy-like module that holds ``array``, or the chunks of a dask array."""
    if is_dask_array(array):
        return namespace(array._meta)
    if is_cupy_array(array):
        import cupy

        return cupy
    return array.__array_namespace__()


def on_host(array: Array) -> bool:
    """Whether ``array`` lives in main memory."""
    return namespace(array) is np


def to_host(array: Array) -> Array:
    """``array`` in main memory. Every copy from a device goes through here."""
    if on_host(array):
        return array
    if is_dask_array(array):
        return array.map_blocks(to_host, meta=np.empty((0,) * array.ndim, array.dtype))
    return array.get()


def beside(array: Array, other: Array) -> Array:
    """``array`` on the device that holds ``other``. Every copy to a device goes through here."""
    if namespace(array) is namespace(other):
        return array
    if is_dask_array(array):
        target = other._meta if is_dask_array(other) else namespace(other).empty(0)
        return array.map_blocks(partial(beside, other=target), meta=beside(array._meta, other))
    return namespace(other).asarray(to_host(array))


def dataset_to_host(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with its data in main memory, lazily if it is lazy."""
    return ds.copy(data={name: to_host(values.data) for name, values in ds.data_vars.items()})


def dataset_to_gpu(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with its data on the GPU, lazily if it is lazy."""
    try:
        import cupy
    except ImportError:
        raise InputError('CuPy is not installed; run: pip install "xska21[gpu]"') from None
    if not cupy.is_available():
        raise InputError("CuPy finds no GPU on this machine; run on the CPU instead")
    gpu = cupy.empty(0)
    return ds.copy(data={name: beside(values.data, gpu) for name, values in ds.data_vars.items()})


def in_row_order(array: Array) -> Array:
    """``array``, copied if its last axis is not the one along which memory runs."""
    if not on_host(array) or array.dtype.kind != "f" or abs(array.strides[-1]) <= array.itemsize:
        return array
    # NumPy's own copy misses the cache at every element, and is ten times slower.
    return ducc0.misc.transpose(array, np.empty(array.shape, array.dtype), thread_count())


def rfftn(array: Array, *, stack: bool = False) -> Array:
    """Unnormalised transform of a real 3-D array, or of each plane of a ``stack``."""
    if not on_host(array):
        return namespace(array).fft.rfftn(array, axes=(1, 2) if stack else (0, 1, 2))
    out = np.empty((*array.shape[:2], array.shape[2] // 2 + 1), np.result_type(array, np.complex64))

    def planes(run: slice) -> None:
        # A plane at a time stays in cache between its two passes.
        for index in range(run.start, run.stop):
            ducc0.fft.r2c(array[index], out=out[index])

    over_runs(planes, len(array), array[0].size)
    if not stack:
        depth = out[:, 0].size
        over_runs(lambda run: ducc0.fft.c2c(out[:, run], [0], out=out[:, run]), out.shape[1], depth)
    return out


def irfftn(array: Array, shape: Sequence[int]) -> Array:
    """Unnormalised inverse of `rfftn` over the last axes of an array, which it may overwrite."""
    axes = tuple(range(array.ndim - len(shape), array.ndim))
    if not on_host(array):
        return namespace(array).fft.irfftn(array, tuple(shape), axes, norm="forward")
    return ducc0.fft.c2r(
        array,
        axes=axes,
        lastsize=shape[-1],
        forward=False,
        nthreads=thread_count(),
        allow_overwriting_input=True,
    )
