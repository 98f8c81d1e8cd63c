"""The grid of a simulation, and any initial density that comes with it."""

import zlib
from typing import Any

import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core import constructors
from xska21.core.backend import Array, dataset_to_gpu, namespace, to_host
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.errors import InputError
from xska21.core.graph import array_of, solve
from xska21.core.model import as_dataset, ascending, checked, extra_dims, good_values, voxels_of
from xska21.simulate.boxes import cell_counts

_CELLS, _CELL_SIDE = 64, 2.0


def starting_point(
    shape: Any, size: Any, density: Any, cosmology: Any, gpu: bool
) -> tuple[xr.Dataset, Array]:
    """The coordinates of the box; and its initial density, or an empty array on its device."""
    if density is None:
        cells = cell_counts(_CELLS if shape is None else shape)
        blank = np.broadcast_to(np.float32(0), cells)
        box = constructors.box(blank, size=_CELL_SIDE * np.array(cells) if size is None else size)
        values = np.empty(0)
    else:
        box = _given(density, size)
        values = box.SKY.data
        if cell_counts(values.shape) != cell_counts(values.shape if shape is None else shape):
            raise InputError(f"initial_density has the shape {values.shape}; give no other shape")
        values = array_of(solve(_usable, values, good_values(box).data), values.shape, values, "f4")
    if gpu:
        values = dataset_to_gpu(xr.DataArray(values).to_dataset(name="SKY")).SKY.data
    if cosmology is not None or "cosmology" not in box.coords:
        box = box.assign_coords(cosmology_coords(DEFAULT if cosmology is None else cosmology))
    return voxels_of(box), values


def _given(density: Any, size: Any) -> xr.Dataset:
    if isinstance(density, xr.Dataset | xr.DataArray) == (size is not None):
        raise InputError("give size= if initial_density is an array, and not if it is a box")
    box = as_dataset(density) if size is None else constructors.box(density, size=size)
    box = checked(box, "initial_density", ("box",))
    if extra_dims(box) or "redshift" in box.coords:
        raise InputError(
            "initial_density must be one box with no redshift: the linear field, grown to z = 0"
        )
    return ascending(box).transpose("x", "y", "z", ...)


def _usable(values: Array, good: Array) -> Array:
    if not good.all():
        raise InputError("initial_density has missing values; it needs one for every cell")
    return namespace(values).ascontiguousarray(values, np.float32)


def fingerprint(density: Array) -> str:
    """What tells one initial density from another, in a result's history."""
    return density.name if is_dask_collection(density) else f"{zlib.crc32(to_host(density)):08x}"
