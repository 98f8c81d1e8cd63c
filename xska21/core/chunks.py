"""Chunks of whole spectra, in which every pass over a cube works."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr
from dask.base import is_dask_collection

from xska21.core.model import measured, pixel_dims

_CHUNK_BYTES = 2**26
# Cutting a stored chunk means reading it again, so one this many times too large stays whole.
_LARGEST_STORED = 4


def spectral_chunks(sky: xr.DataArray, stored: Mapping[Hashable, int]) -> dict[Hashable, int]:
    """Chunks of whole spectra, of a size that suits a small worker.

    They are multiples of the ``stored`` chunks where those fit, and otherwise slabs of them.
    """
    dims = pixel_dims(sky)
    room = max(1, _CHUNK_BYTES // (sky.sizes["frequency"] * sky.dtype.itemsize))
    unit = {dim: stored.get(dim, 1) for dim in dims}
    if math.prod(unit.values()) > _LARGEST_STORED * room:
        for dim in dims:
            unit[dim] = min(unit[dim], max(1, room * unit[dim] // math.prod(unit.values())))
    chunks = dict.fromkeys(sky.dims, 1) | {"frequency": sky.sizes["frequency"]}
    count = max(1, room // math.prod(unit.values()))
    for dim in reversed(dims):
        chunks[dim] = min(sky.sizes[dim], unit[dim] * count)
        count = max(1, count // math.ceil(sky.sizes[dim] / unit[dim]))
    return chunks


def as_whole_spectra(cube: xr.Dataset) -> xr.Dataset:
    """``cube`` with its values, weights and flags in the same chunks of whole spectra."""
    arrays = measured(cube)
    if not is_dask_collection(arrays):
        return cube
    chunks: dict[Hashable, Any] = dict(cube.SKY.variable.chunksizes)
    if len(chunks.get("frequency", ())) != 1:
        chunks = spectral_chunks(cube.SKY, {dim: max(sizes) for dim, sizes in chunks.items()})
    return cube.assign(
        {
            name: values.variable.chunk({dim: chunks[dim] for dim in values.dims})
            for name, values in arrays.data_vars.items()
        }
    )
