"""Gains and flags as pyuvdata stores them. They are small, and are read at once."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.visibilities import PAIR
from xska21.io.radio.extra import pyuvdata
from xska21.io.radio.headers import UNITS, array_of, labels_from, places_of, seconds_from

#: The order of the axes of pyuvdata's gains.
STORED_DIMS = ("antenna_name", "frequency", "time", "jones")


def read_gains(path: Path, file_type: str) -> xr.Dataset:
    """A calfits or calh5 file as a table of gains, by which data are divided."""
    with pyuvdata() as module:
        table = module.UVCal.from_file(
            path, file_type=file_type, run_check=False, background_lsts=False
        )
    if table.cal_type != "gain":
        raise InputError(
            f"{path.name} holds delays; turn them into gains with pyuvdata's UVCal.convert_to_gain"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = table.gain_array if table.gain_convention == "divide" else 1 / table.gain_array
    array = array_of(table)
    scale = {"gain_scale": UNITS.get(table.gain_scale, table.gain_scale)}
    values = {"gain": gain, "FLAG": table.flag_array}
    return (
        array.isel(antenna_name=places_of(table.ant_array, array))
        .assign({name: (STORED_DIMS, each, {"units": "1"}) for name, each in values.items()})
        .assign_coords(_axis("time", table.time_array, table.time_range, seconds_from, "s"))
        .assign_coords(_axis("frequency", table.freq_array, table.freq_range, np.asarray, "Hz"))
        .assign_coords(jones=np.array(labels_from(table.jones_array), object))
        .assign_attrs(scale if table.gain_scale else {})
        .transpose("time", ...)
    )


def _axis(dim: str, points: Any, ranges: Any, convert: Any, unit: str) -> dict[str, xr.Variable]:
    if points is not None:
        return {dim: xr.Variable(dim, convert(points), {"units": unit})}
    lower, upper = convert(ranges).T
    found = {dim: (lower + upper) / 2, f"{dim}_lower": lower, f"{dim}_upper": upper}
    return {name: xr.Variable(dim, values, {"units": unit}) for name, values in found.items()}


def read_flags(path: Path) -> xr.Dataset:
    """A UVFlag file: ``FLAG``, or a metric as the ``SPECTRUM`` of a scan with its ``WEIGHT``."""
    with pyuvdata() as module:
        table = module.UVFlag()
        table.read(str(path), run_check=False)
    values = {"FLAG": table.flag_array}
    if table.mode == "metric":
        values = {"SPECTRUM": table.metric_array, "WEIGHT": table.weights_array}
    array = array_of(table)
    dims = ("time", "frequency", "polarization")
    ds = xr.Dataset(
        {
            k: (dims if v.ndim == 3 else (*STORED_DIMS[:3], dims[2]), v, {"units": "1"})
            for k, v in values.items()
        },
        {
            "time": ("time", seconds_from(table.time_array), {"units": "s"}),
            "frequency": ("frequency", table.freq_array, {"units": "Hz"}),
            "polarization": np.array(labels_from(table.polarization_array), object),
        },
        array.attrs,
    )
    if table.type == "antenna":
        return ds.assign_coords(array.isel(antenna_name=places_of(table.ant_array, array)).coords)
    if table.type == "baseline":
        return _by_baseline(ds, table, array)
    return (
        ds.expand_dims(antenna_name=np.array(["all"], object), axis=1) if "SPECTRUM" in ds else ds
    )


def _by_baseline(ds: xr.Dataset, table: Any, array: xr.Dataset) -> xr.Dataset:
    """``ds``, whose ``time`` runs over rows, on a grid."""
    places = places_of(np.stack([table.ant_1_array, table.ant_2_array]), array)
    pairs, baseline = np.unique(places, axis=1, return_inverse=True)
    rows = ds.swap_dims(time="row").assign_coords(baseline_id=("row", baseline))
    grid = rows.set_index(row=["time", "baseline_id"]).unstack(fill_value={"FLAG": True})
    names = zip(PAIR, array.antenna_name.values[pairs], strict=True)
    return grid.assign_coords({k: ("baseline_id", v) for k, v in names}).transpose(
        "time", "baseline_id", ...
    )
