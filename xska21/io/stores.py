"""zarr and netCDF, through xarray."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import SerializableLock

from xska21.core.coordinates import healpix_coords, nside_of
from xska21.core.errors import InputError
from xska21.core.units import in_units
from xska21.io.attributes import for_netcdf, for_zarr, restored, with_attributes
from xska21.io.formats import format_of
from xska21.io.source import Source, lazy_variable

_ALIASES = {"freq": "frequency", "nu": "frequency", "pixel": "cell", "pix": "cell", "cells": "cell"}


# Consolidated metadata is not part of zarr's specification.
_ZARR: dict[str, Any] = {"consolidated": False}


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split()).split(". ")[0]
        raise InputError(
            f"{path} is truncated, or is not an xarray Dataset in zarr or netCDF-4 ({cause}); "
            "copy or write it again"
        ) from None


class _StoredArray:
    """A variable of a store as a `Stored` array, whose faults name the file."""

    def __init__(self, variable: xr.Variable, path: Path) -> None:
        self.variable, self.path = variable, path
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with _blaming(self.path):
            return self.variable[key].values


def open_nodes(path: Path) -> dict[str, xr.Dataset]:
    """Each group of the store by its path, read on demand. Closing the first closes them all."""
    with _blaming(path):
        if format_of(path) == "zarr":
            groups = xr.open_groups(path, engine="zarr", cache=False, **_ZARR)
        else:
            # Under its default lock xarray shares handles by name, even with a replaced file.
            groups = xr.open_groups(path, engine="h5netcdf", cache=False, lock=SerializableLock())
        nodes = {name: _on_demand(groups[name], path) for name in sorted(groups)}
    nodes["/"].set_close(partial(_close, list(groups.values())))
    return nodes


def _close(groups: list[xr.Dataset]) -> None:
    for group in groups:
        group.close()


def _on_demand(stored: xr.Dataset, path: Path) -> xr.Dataset:
    coords = {name: coord.variable.load() for name, coord in stored.coords.items()}
    ds = xr.Dataset(coords=coords, attrs=stored.attrs)
    for name, values in stored.data_vars.items():
        ds[name] = lazy_variable(values.dims, _StoredArray(values.variable, path), values.attrs)
        ds[name].encoding["preferred_chunks"] = values.encoding.get("preferred_chunks", {})
    return with_attributes(ds, restored)


def write_store(data: xr.Dataset | xr.DataTree, path: Path, **zarr_options: Any) -> None:
    """Write ``data`` chunk by chunk."""
    is_zarr = format_of(path) == "zarr"
    prepare = partial(_storable, is_zarr=is_zarr)
    data = data.map_over_datasets(prepare) if isinstance(data, xr.DataTree) else prepare(data)
    if is_zarr:
        data.to_zarr(path, **_ZARR, **zarr_options)
    else:
        data.to_netcdf(path, engine="h5netcdf")


def _storable(ds: xr.Dataset, is_zarr: bool) -> xr.Dataset:
    """``ds`` without the encoding of the file that it came from, in chunks that zarr accepts."""
    ds = with_attributes(ds.drop_encoding(), for_zarr if is_zarr else for_netcdf)
    # zarr has a standard type only for strings of any length, and netCDF is surest of fixed ones.
    text = {
        name: (
            values.dims,
            values.values.astype(object).astype(object if is_zarr else str),
            values.attrs,
        )
        for name, values in ds.variables.items()
        if values.dtype.kind in "UOT"
    }
    even = {
        name: values.variable.chunk({dim: max(sizes) for dim, sizes in values.chunksizes.items()})
        for name, values in ds.data_vars.items()
        if values.chunks
    }
    return ds.assign(even | text)


def with_standard_names(
    ds: xr.Dataset, path: Path, variable: str | None, target: str
) -> xr.Dataset:
    """A Dataset that another program wrote, with its cube under the name ``target``."""
    arrays = {k: v for k, v in ds.data_vars.items() if v.dtype != bool and k != "WEIGHT"}
    widest = max((values.ndim for values in arrays.values()), default=0)
    candidates = [str(name) for name, values in arrays.items() if values.ndim == widest]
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
