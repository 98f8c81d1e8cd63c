"""Measurement Sets, through xarray-ms, without the baselines that it pads them with."""

import atexit
import shutil
import tarfile
import tempfile
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.msv4 import dataset_of
from xska21.core.threads import shares
from xska21.core.visibilities import PAIR, PHASE_CENTRE
from xska21.io.radio.extra import library
from xska21.io.radio.rows import Rows, Window

_CELLS_AT_ONCE = 2**20
_COLUMNS = {"DATA": "VISIBILITY", "CORRECTED_DATA": "VISIBILITY_CORRECTED"}
_COLUMNS |= {"MODEL_DATA": "VISIBILITY_MODEL"}


def ms_rows(path: Path, column: str) -> list[Rows]:
    """The rows of each partition; those that differ only in their channels are put together."""
    library("xarray_ms")
    # The table of pointings is not needed, and xarray-ms refuses those that pyuvdata writes.
    no_pointing = patch("xarray_ms.backend.msv2.entrypoint.PointingFactory", create=True)
    with warnings.catch_warnings(action="ignore"), no_pointing as factory:
        factory().get_dataset.return_value = None
        tree = xr.open_datatree(
            _unpacked(path), engine="xarray-ms:msv2", auto_corrs=True, cache=False
        )
        partitions = [_partition(path, node, column) for node in tree.children.values()]
    alike = defaultdict(list)
    for rows in partitions:
        labels = rows.seconds, rows.pair, rows.centre, np.array(rows.windows[0].polarization)
        alike[tuple(each.tobytes() for each in labels)].append(rows)
    return [_side_by_side(parts) for parts in alike.values()]


def _unpacked(path: Path) -> Path:
    """An archive stays unpacked until the program ends."""
    if path.is_dir():
        return path
    folder = Path(tempfile.mkdtemp(prefix="xska21-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    if len(found := list(folder.glob("**/ANTENNA"))) != 1:
        raise InputError(f"{path.name} does not hold just one Measurement Set; unpack it")
    return found[0].parent


@dataclass(frozen=True)
class _Padded:
    """Lazy grids of consecutive windows, and the (2, row) time and baseline of each row."""

    windows: list[xr.Variable]
    cells: np.ndarray
    dtype: np.dtype

    def read(self, rows: np.ndarray, channels: slice) -> np.ndarray:
        times, time = np.unique(self.cells[0, rows], return_inverse=True)
        baselines, baseline = np.unique(self.cells[1, rows], return_inverse=True)
        parts, start = [], 0
        for window in self.windows:
            own = slice(
                *np.clip([channels.start - start, channels.stop - start], 0, window.shape[2])
            )
            if own.stop > own.start:
                parts.append(window[times, baselines, own].values[time, baseline])
            start += window.shape[2]
        return np.concatenate(parts, axis=1).astype(self.dtype, copy=False)


def _present(ds: xr.Dataset) -> tuple[np.ndarray, ...]:
    """The cells that have a row, their ``UVW`` and their integration time."""
    lengths, found = ds.EFFECTIVE_INTEGRATION_TIME.variable, []
    for run in shares(len(lengths), 1 + lengths.size // _CELLS_AT_ONCE):
        time, baseline = np.nonzero(~np.isnan(duration := lengths[run].values))
        cells = np.column_stack([time + run.start, baseline])
        found.append((cells, ds.UVW.variable[run].values[time, baseline], duration[time, baseline]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _partition(path: Path, node: xr.DataTree, column: str) -> Rows:
    ds = dataset_of(node)
    if (main := next((k for k in (_COLUMNS.get(column), column) if k in ds), None)) is None:
        raise InputError(f"{path.name} has no column {column}; check variable=")
    cells, uvw, duration = _present(ds)
    time, baseline = cells.T
    kept = [k for k, v in ds.coords.items() if set(v.dims) <= {"antenna_name"}]
    name = node["antenna_xds"].attrs["overall_telescope_name"]
    array = xr.Dataset(coords={k: ds[k].variable for k in kept}, attrs={"telescope_name": name})
    names = {"VISIBILITY": main, "FLAG": "FLAG", "WEIGHT": "WEIGHT"}
    return Rows(
        path,
        ds.time.values[time],
        np.array([ds.indexes["antenna_name"].get_indexer(ds[k].values) for k in PAIR])[:, baseline],
        uvw,
        duration,
        np.column_stack([ds[key].values[time] for key in PHASE_CENTRE]),
        ds.frequency.values,
        np.full(ds.sizes["frequency"], ds.frequency.attrs["channel_width"]["data"]),
        [Window(np.arange(ds.sizes["frequency"]), tuple(ds.polarization.values.tolist()))],
        {
            k: _Padded([ds[v].variable], cells.T, np.dtype(bool) if k == "FLAG" else ds[v].dtype)
            for k, v in names.items()
        },
        {"VISIBILITY": ds.VISIBILITY.attrs["units"]},
        array,
        ds.scan_number.values[time],
    )


def _side_by_side(parts: list[Rows]) -> Rows:
    starts = np.cumsum([0, *(len(rows.frequency) for rows in parts)])
    columns: list[dict[str, _Padded]] = [rows.columns for rows in parts]  # type: ignore[misc]
    return replace(
        parts[0],
        frequency=np.concatenate([rows.frequency for rows in parts]),
        channel_width=np.concatenate([rows.channel_width for rows in parts]),
        windows=[
            rows.windows[0]._replace(channels=rows.windows[0].channels + start)
            for rows, start in zip(parts, starts, strict=False)
        ],
        columns={
            name: replace(first, windows=[each[name].windows[0] for each in columns])
            for name, first in columns[0].items()
        },
    )
