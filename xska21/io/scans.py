"""The chunks in which scans are read, and joining those that several files hold."""

import math
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import Kind, kind_of
from xska21.core.timing import stretches
from xska21.io.fits_sources import saved_dataset
from xska21.io.formats import format_of
from xska21.io.stores import open_nodes

_FEWEST_VALUES, _CHUNK_VALUES = 2**16, 2**22
_STATE = ("units", "calibrated")


def scan_chunks(scan: xr.Dataset) -> dict[Hashable, Any]:
    """Whole spectra for a run of times within one stretch, unless stretches are short.

    Dask takes the stretches in any order, so a chunk that held several would stay in memory.
    """
    stored = scan.SPECTRUM.encoding.get("preferred_chunks", {})
    chunks = {dim: stored.get(dim, size) for dim, size in scan.SPECTRUM.sizes.items()}
    chunks |= {"time": 1, "frequency": scan.sizes["frequency"]}
    per_time = math.prod(chunks.values())
    longest = max(stored.get("time", 1), _CHUNK_VALUES // per_time)
    timed = "time" in scan.coords and scan.time.dtype.kind in "fiumM"
    edges = [0]
    for stop in [run.stop for run in stretches(scan)] if timed else [scan.sizes["time"]]:
        if (stop - edges[-1]) * per_time >= _FEWEST_VALUES or stop == scan.sizes["time"]:
            edges += [*range(edges[-1] + longest, stop, longest), stop]
    return dict.fromkeys(scan.dims, 1) | chunks | {"time": tuple(np.diff(edges).tolist())}


def stored_kinds(path: Path) -> set[Kind | None]:
    """The kinds of data that a store holds, or a FITS file that `save` wrote."""
    if format_of(path) in ("fits", None):
        return {kind_of(saved_dataset(path))} if format_of(path) else set()
    nodes = open_nodes(path)
    with nodes["/"]:
        return set(map(kind_of, nodes.values()))


def joined(scans: list[xr.Dataset], paths: list[Path]) -> xr.Dataset:
    """Lazy scans of the same dishes and channels, one after another."""
    for scan, path in zip(scans, paths, strict=True):
        if isinstance(scan, xr.DataTree) or kind_of(scan) != "scan":
            raise InputError(f"{path.name} does not hold just one scan; open it alone")
        if fault := _difference(scans[0], scan):
            raise InputError(f"{path.name} differs from {paths[0].name} in {fault}; open it alone")
    for name in ("diode_temperature", "integration_time"):
        if len({scan.attrs.get(name) for scan in scans} - {None}) > 1:
            scans = [scan.assign_coords({name: scan.attrs.pop(name, math.nan)}) for scan in scans]
    return xr.concat(scans, "time", "all", "different", "equals", join="exact")


def _difference(first: xr.Dataset, other: xr.Dataset) -> str | None:
    if names := first.variables.keys() ^ other.variables.keys():
        return f"having {min(map(str, names))}"
    if any(first.SPECTRUM.attrs.get(k) != other.SPECTRUM.attrs.get(k) for k in _STATE):
        return "its units or calibration"
    axes = [dim for dim in first.indexes if dim != "time"]
    return next((str(d) for d in axes if not first.indexes[d].equals(other.indexes.get(d))), None)
