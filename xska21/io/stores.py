"""zarr and netCDF, through xarray."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xska21.core.coordinates import healpix_coords, nside_of
from xska21.core.errors import InputError
from xska21.core.units import in_units
from xska21.io.formats import format_of
from xska21.io.source import Source

Data = TypeVar("Data", xr.Dataset, xr.DataTree)

_ALIASES = {"freq": "frequency", "nu": "frequency", "pixel": "cell", "pix": "cell", "cells": "cell"}


def _options(path: Path) -> dict[str, Any]:
    # Consolidated metadata is not part of zarr's specification.
    zarr = {"engine": "zarr", "consolidated": False}
    return zarr if format_of(path) == "zarr" else {"engine": "h5netcdf"}


def open_store(path: Path) -> dict[str, xr.Dataset]:
    """Each group of the store by its path, read on demand."""
    try:
        groups = xr.open_groups(path, cache=False, **_options(path))
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path} is truncated, or is not an xarray Dataset in zarr or netCDF-4 "
            f"({str(error).splitlines()[0].split('. ')[0]}); copy or write it again"
        ) from None
    for ds in groups.values():
        for name in ds.coords:
            ds.variables[name].load()
    return groups


def write_store(data: xr.Dataset | xr.DataTree, path: Path) -> None:
    """Write ``data`` chunk by chunk."""
    options = _options(path)
    data = data.map_over_datasets(_storable) if isinstance(data, xr.DataTree) else _storable(data)
    if options.pop("engine") == "zarr":
        data.to_zarr(path, **options)
    else:
        data.to_netcdf(path, engine="h5netcdf")


def _storable(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` without the encoding of the file that it came from, in chunks that zarr accepts."""
    ds = ds.drop_encoding()
    text = {name: v.variable.astype(object) for name, v in ds.coords.items() if v.dtype.kind == "U"}
    even = {
        name: values.variable.chunk({dim: max(sizes) for dim, sizes in values.chunksizes.items()})
        for name, values in ds.data_vars.items()
        if values.chunks
    }
    return ds.assign_coords(text).assign(even)


def with_standard_names(
    ds: xr.Dataset, path: Path, variable: str | None, target: str
) -> xr.Dataset:
    """A Dataset that another program wrote, with its cube under the name ``target``."""
    widest = max((values.ndim for values in ds.data_vars.values()), default=0)
    candidates = [str(k) for k, v in ds.data_vars.items() if v.ndim == widest and v.dtype != bool]
    name = variable or (target if target in ds else candidates[0] if len(candidates) == 1 else None)
    if name not in ds:
        raise InputError(
            f"it is not clear which array of {path} to read; give variable= from {candidates}"
        )
    names: dict[Hashable, Hashable] = {
        dim: _ALIASES.get(str(dim).lower(), str(dim).lower()) for dim in ds[name].dims
    }
    ds = ds if name == target else ds.drop_vars(target, errors="ignore").rename({name: target})
    return ds.rename({old: new for old, new in names.items() if old != new})


def store_source(ds: xr.Dataset, name: str, path: Path) -> Source:
    """The cube in the variable ``name``."""
    array = ds[name]
    coords = {str(k): v.variable for k, v in array.coords.items() if "frequency" not in v.dims}
    if (
        "cell" in array.dims
        and "cell_ids" not in coords
        and (nside := nside_of(array.sizes["cell"]))
    ):
        coords |= healpix_coords(nside, np.arange(array.sizes["cell"]))
    if "cell_ids" not in coords and not {"x", "y"} <= coords.keys():
        raise InputError(
            f"{path} has dimensions {array.dims}, and no x and y in degrees or HEALPix cell; "
            "open it with xarray and use xs.cube"
        )
    for dim in {"x", "y"} & coords.keys():
        coords[dim] = xr.Variable(dim, in_units(ds[dim], "deg", dim), {"units": "deg"})
    return Source(
        array.variable,
        array.dims,
        coords,
        array.attrs.get("units"),
        in_units(ds.frequency, "Hz", "frequency") if "frequency" in ds.coords else None,
        in_units(ds.beam_fwhm, "deg", "beam_fwhm") if "beam_fwhm" in ds else None,
        dict(ds.attrs),
        array.encoding.get("preferred_chunks", {}),
    )
