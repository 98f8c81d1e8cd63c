"""Splits of a survey: independent observations of the same sky, along one dimension."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from xska21.core.coordinates import read_record, require_same_grid
from xska21.core.errors import InputError
from xska21.core.model import CUBES, as_dataset, ascending, checked, good_values, measured
from xska21.core.provenance import with_history
from xska21.core.units import label, unit_of
from xska21.core.verb import verb


def join_splits(cubes: Sequence[xr.Dataset] | Mapping[str, xr.Dataset], /) -> xr.Dataset:
    """Cubes of the same voxels, as one with a ``split`` dimension and ascending axes.

    A mapping's keys name the splits. Unlike `xarray.concat`, it refuses splits that differ in
    their grid, beam or unit. Join them before cleaning.
    """
    named = dict(cubes.items() if isinstance(cubes, Mapping) else enumerate(cubes))
    names = list(named)
    parts = [ascending(checked(as_dataset(cube), "join_splits", CUBES)) for cube in named.values()]
    if len(parts) < 2 or any("cleaning" in p.attrs or "split" in p.dims for p in parts):
        raise InputError("join_splits needs two or more cubes that are not yet cleaned or joined")
    for name, part in zip(names[1:], parts[1:], strict=True):
        _require_alike(parts[0], part, f"split {name}")
    if any("FLAG" in part for part in parts):
        parts = [part.assign(FLAG=part.get("FLAG", ((), False, {"units": "1"}))) for part in parts]
    first = measured(parts[0])
    joined = {
        name: xr.Variable.concat([_like(part[name], parts, name) for part in parts], "split")
        for name in first.data_vars
    }
    labels = np.array(names, object if isinstance(names[0], str) else int)
    ds = (
        first.drop_vars([*joined, "split"], errors="ignore")
        .assign(joined)
        .assign_coords(split=labels)
    )
    return with_history(ds, first, "join_splits", [len(parts)], {})


def _like(array: xr.DataArray, parts: list[xr.Dataset], name: object) -> xr.Variable:
    """``array`` on every dimension that it has in any split."""
    sizes = {dim: size for part in parts for dim, size in part[name].sizes.items()}
    return array.variable.set_dims(sizes)


def _require_alike(first: xr.Dataset, other: xr.Dataset, name: str) -> None:
    require_same_grid(first, other, name, "the first")
    widths = [ds.coords.get("beam_fwhm", np.nan) for ds in (first, other)]
    differences = {
        "unit": unit_of(first.SKY) != unit_of(other.SKY),
        "frame": first.attrs.get("frame") != other.attrs.get("frame"),
        "beam": not np.allclose(widths[0], widths[1], rtol=1e-3, equal_nan=True)
        or read_record(first, "beam_shape", None) != read_record(other, "beam_shape", None),
        "kind of weights": len(
            {ds.WEIGHT.attrs.get("units", "1") if "WEIGHT" in ds else None for ds in (first, other)}
        )
        > 1,
    }
    for what, differs in differences.items():
        if differs:
            raise InputError(f"{name} has another {what} than the first; give them all the same")


@verb(*CUBES, whole=lambda options: [options.get("dim", "split")])
def coadd(splits: xr.Dataset, /, *, dim: str = "split") -> xr.Dataset:
    """The inverse-variance mean of uncleaned splits, with the sum of their weights."""
    if dim not in splits.SKY.dims or "cleaning" in splits.attrs:
        raise InputError(f"coadd needs a cube with a {dim} dimension that is not yet cleaned")
    sky = splits.SKY.variable.transpose(dim, ...)
    good, dims = good_values(splits).variable.transpose(*sky.dims).data, sky.dims[1:]
    given = splits.WEIGHT.variable.set_dims(sky.dims).data if "WEIGHT" in splits else 1.0
    weight = np.where(good, given, 0.0).astype(float)
    total = weight.sum(axis=0)
    mean = (np.where(good, sky.data, 0) * weight).sum(axis=0) / np.where(total > 0, total, np.nan)
    units = splits.WEIGHT.attrs.get("units", "1") if "WEIGHT" in splits else "1"
    coords = {name: coord for name, coord in splits.SKY.coords.items() if dim not in coord.dims}
    return xr.Dataset(coords={k: v.variable for k, v in coords.items()}, attrs=splits.attrs).assign(
        SKY=(dims, mean.astype(sky.dtype), {"units": label(unit_of(splits.SKY))}),
        WEIGHT=(dims, total, {"units": units}),
    )
