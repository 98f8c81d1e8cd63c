"""The chunks in which visibilities are read, and joining those that several files hold."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import kind_of
from xska21.core.visibilities import PAIR, PHASE_CENTRE, tile_shape

_LENGTH = "EFFECTIVE_INTEGRATION_TIME"


def visibility_chunks(ds: xr.Dataset) -> dict[Hashable, int]:
    """Tiles of whole spectra, in multiples of any stored chunks."""
    stored = ds.VISIBILITY.encoding.get("preferred_chunks", {})
    chunks: dict[Hashable, int] = dict(zip(("time", "baseline_id"), tile_shape(ds), strict=True))
    chunks = {k: stored.get(k, 1) * max(1, n // stored.get(k, 1)) for k, n in chunks.items()}
    return dict.fromkeys(ds.dims, -1) | chunks


def joined(parts: list[Any], paths: list[Path]) -> xr.Dataset | xr.DataTree:
    """Visibilities or gains, in order of time. A baseline that a file lacks is flagged there."""
    if isinstance(parts[0], xr.DataTree):
        for part, path in zip(parts, paths, strict=True):
            if set(getattr(part, "children", ())) != set(parts[0].children):
                raise InputError(_unlike(path, paths[0], "its spectral windows or averaging"))
        nodes = {name: [part[name].to_dataset() for part in parts] for name in parts[0].children}
        return xr.DataTree.from_dict({name: joined(each, paths) for name, each in nodes.items()})
    for part, path in zip(parts, paths, strict=True):
        if fault := _difference(parts[0], part):
            raise InputError(_unlike(path, paths[0], fault))
    parts = sorted(parts, key=lambda part: part.time.values.min())
    if kind_of(parts[0]) == "visibilities":
        parts = _with_like_variables(_on_one_array(parts))
    whole = xr.concat(parts, "time", "minimal", "minimal", "override", join="exact")
    if not whole.indexes["time"].is_unique:
        raise InputError("two of the files hold the same time; open those apart")
    return whole if whole.indexes["time"].is_monotonic_increasing else whole.sortby("time")


def _unlike(path: Path, first: Path, fault: str) -> str:
    return f"{path.name} differs from {first.name} in {fault}; open it alone"


def _difference(first: xr.Dataset, other: Any) -> str | None:
    if isinstance(other, xr.DataTree) or kind_of(first) != kind_of(other):
        return "the kind of data that it holds"
    optional = {_LENGTH, "scan_number", "antenna_diameter"}
    if names := (first.variables.keys() ^ other.variables.keys()) - optional:
        return f"having {min(map(str, names))}"
    if any(
        first[k].attrs.get("units") != other[k].attrs.get("units") for k in first.keys() - optional
    ):
        return "its units"
    free = {"time", "baseline_id", "antenna_name"} if "VISIBILITY" in first else {"time"}
    axes = [dim for dim in first.indexes if dim not in free]
    return next((str(d) for d in axes if not first.indexes[d].equals(other.indexes[d])), None)


def _on_one_array(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """Every part with the antennas and baselines of all."""
    arrays = [part.drop_dims(set(part.dims) - {"antenna_name"}) for part in parts]
    arrays = [array[["antenna_name"]] for array in arrays]
    antennas = xr.concat(arrays, "antenna_name", coords="minimal", compat="override")
    antennas = antennas.drop_duplicates("antenna_name").drop_vars(PHASE_CENTRE, errors="ignore")
    pairs = [pd.MultiIndex.from_arrays([part[key].values for key in PAIR]) for part in parts]
    every = pairs[0].append(pairs[1:]).unique()
    names = {
        k: ("baseline_id", np.array(every.get_level_values(i), object)) for i, k in enumerate(PAIR)
    }
    return [
        part.drop_dims("antenna_name")
        .drop_vars(PAIR)
        .assign_coords(baseline_id=every.get_indexer(own))
        .reindex(
            baseline_id=np.arange(len(every)), fill_value={"FLAG": True, "WEIGHT": 0}, copy=False
        )
        .assign_coords(names)
        .assign_coords(antennas.coords)
        for part, own in zip(parts, pairs, strict=True)
    ]


def _with_like_variables(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """What differs from file to file runs along time."""
    if PHASE_CENTRE[0] in parts[0].coords:
        centres = np.hstack([[part[k].values.ravel() for k in PHASE_CENTRE] for part in parts])
        if np.ptp(centres, axis=1).any() or any(part.phase_ra.ndim for part in parts):
            parts = [
                part.assign_coords(
                    {k: part[k].variable.set_dims(part.time.sizes) for k in PHASE_CENTRE}
                )
                for part in parts
            ]
    lengths = [part.attrs.get("integration_time", 0.0) for part in parts]
    if any(_LENGTH in part for part in parts) or not np.allclose(lengths, lengths[0], rtol=1e-3):
        parts = [
            part if _LENGTH in part else part.assign({_LENGTH: _filled(part, length)})
            for part, length in zip(parts, lengths, strict=True)
        ]
    if all("scan_number" in part.coords for part in parts):
        return parts
    return [part.drop_vars("scan_number", errors="ignore") for part in parts]


def _filled(part: xr.Dataset, length: float) -> xr.Variable:
    values = xr.full_like(part.UVW.isel(uvw_label=0), length)
    return values.assign_attrs(units="s").variable
