"""One file of an interferometer, in whichever format."""

from pathlib import Path

import h5py
import xarray as xr

from xska21.core.errors import InputError
from xska21.io.radio.extra import blaming
from xska21.io.radio.measurement_set import ms_rows
from xska21.io.radio.products import read_flags, read_gains
from xska21.io.radio.recognition import radio_format
from xska21.io.radio.rows import datasets
from xska21.io.radio.uvdata import uvfits_rows, uvh5_rows


def read_radio(path: Path, variable: str | None) -> dict[str, xr.Dataset]:
    """The file's Datasets by name. ``variable`` names one, or a column of a Measurement Set."""
    is_column = variable is not None and variable.isupper() and radio_format(path) == "ms"
    with blaming(path, "is truncated, or is not in the format that its name implies"):
        nodes = _nodes(path, str(variable) if is_column else "DATA")
    if variable is None or is_column:
        return nodes
    if variable not in nodes:
        raise InputError(f"{path.name} has no {variable!r}; use one of {list(nodes)}")
    return {variable: nodes[variable]}


def _nodes(path: Path, column: str) -> dict[str, xr.Dataset]:
    match radio_format(path):
        case "ms":
            tables = ms_rows(path, column)
            return {
                (f"partition_{number}_" if tables[1:] else "") + name: ds
                for number, rows in enumerate(tables)
                for name, ds in datasets(rows).items()
            }
        case "uvfits":
            return datasets(uvfits_rows(path))
        case "calfits":
            return {"gains": read_gains(path, "calfits")}
    with h5py.File(path) as file:
        held = set(file["Data"])
    if "visdata" in held:
        return datasets(uvh5_rows(path))
    if held & {"gains", "delays"}:
        return {"gains": read_gains(path, "calh5")}
    return {"flags": read_flags(path)}
