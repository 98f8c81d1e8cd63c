"""Turning a cube stored map by map into one stored as spectra, through disk."""

import math
import os
import shutil
from pathlib import Path

import xarray as xr

from xska21.core.chunks import spectral_chunks
from xska21.core.errors import InputError
from xska21.core.model import CUBES, checked, pixel_dims
from xska21.io.formats import format_of
from xska21.io.opening import open
from xska21.io.saving import save

_BLOCK_BYTES = 2**26


def restripe(cube: xr.Dataset, path: str | os.PathLike[str]) -> xr.Dataset:
    """Copy a cube to the zarr store ``path`` in one pass, and open it as whole spectra.

    Use it on a cube larger than memory that is stored a channel at a time; open that with
    ``chunks=None``, or give one that dask holds in chunks of whole maps. It needs
    ``cube.nbytes`` of free disk, and refuses at once if there is less.
    """
    cube, target = checked(cube, "restripe", CUBES), Path(path).expanduser().absolute()
    if format_of(target) != "zarr":
        raise InputError(f"restripe writes zarr; give a path that ends in .zarr, not {target.name}")
    free = shutil.disk_usage(next(folder for folder in target.parents if folder.exists())).free
    if free < cube.nbytes:
        raise InputError(
            f"restriping needs {cube.nbytes / 2**30:.1f} GiB at {target.parent}, which has "
            f"{free / 2**30:.1f} GiB free; choose another place"
        )
    dims = pixel_dims(cube.SKY)
    if not cube.SKY.chunks:
        map_bytes = math.prod(cube.sizes[dim] for dim in dims) * cube.SKY.dtype.itemsize
        step = cube.SKY.encoding.get("preferred_chunks", {}).get("frequency", 1)
        cube = cube.chunk({"frequency": step * max(1, _BLOCK_BYTES // (map_bytes * step))})
    # Cutting each block into slabs moves no data between blocks, so memory stays bounded.
    slabs = spectral_chunks(cube.SKY, {})
    return open(save(cube.chunk({dim: slabs[dim] for dim in dims}), target))
