"""From the rows of a file, one for each time and baseline, to grids that are read on demand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.visibilities import PAIR, PHASE_CENTRE, uvw_sign
from xska21.io.radio.extra import blaming
from xska21.io.source import lazy_variable

DIMS = ("time", "baseline_id", "frequency", "polarization")

_ABSENT = {"VISIBILITY": np.nan, "FLAG": True, "WEIGHT": 0, "UVW": np.nan}
# Rows that fill less of their grid than this are sorted by their times, if into few enough sets.
_SPARSE, _MOST_SETS = 0.25, 64


class Column(Protocol):
    """Values with axes (row, frequency, polarization)."""

    @property
    def dtype(self) -> np.dtype:
        """The type of what is read."""

    def read(self, rows: np.ndarray, channels: slice) -> np.ndarray:
        """Some rows, which ascend, in a run of channels."""


class Window(NamedTuple):
    """A spectral window: its channels among those of the rows, and its polarisations."""

    channels: np.ndarray
    polarization: tuple[str, ...]


@dataclass(frozen=True)
class Rows:
    """What a file says of each row, and the columns that hold its values."""

    path: Path
    seconds: np.ndarray
    #: (2, row) places along ``antenna_name`` in ``array``.
    pair: np.ndarray
    uvw: np.ndarray
    duration: np.ndarray
    #: (row, 2) ICRS degrees; NaN in a drift scan.
    centre: np.ndarray
    frequency: np.ndarray
    channel_width: np.ndarray
    windows: list[Window]
    columns: Mapping[str, Column]
    #: Those of the columns that have one.
    units: Mapping[str, str]
    #: The coordinates of the antennas and the site, and the attributes.
    array: xr.Dataset
    scan_number: np.ndarray | None = None


def datasets(rows: Rows) -> dict[str, xr.Dataset]:
    """One Dataset for each frequency axis, and for each set of rows that share their times."""
    windows, groups = _merged(rows), list(_groups(rows))
    return {
        f"window_{number}" + (f"_part_{part}" if groups[1:] else ""): _dataset(rows, grid, window)
        for part, grid in enumerate(_Grid(rows, members) for members in groups)
        for number, window in enumerate(windows)
    }


def _merged(rows: Rows) -> list[Window]:
    """One window in place of several, if their channels are distinct points of one even grid."""
    ordered, width = np.sort(rows.frequency), abs(rows.channel_width)
    steps = np.diff(ordered) / width[0]
    even = np.allclose(width, width[0]) and np.allclose(steps, steps.round().clip(1), 0, 1e-3)
    dense = steps.sum() < len(ordered) / _SPARSE
    if even and dense and len({window.polarization for window in rows.windows}) == 1:
        return [Window(np.arange(len(ordered)), rows.windows[0].polarization)]
    return rows.windows


def _codes(rows: Rows) -> np.ndarray:
    return rows.pair[0] * rows.array.sizes["antenna_name"] + rows.pair[1]


def _split(members: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    order = labels.argsort(kind="stable")
    return np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _groups(rows: Rows) -> Iterator[np.ndarray]:
    """Rows apart by their phase centre where they must be, then by their averaging in time."""
    time = np.unique(rows.seconds, return_inverse=True)[1]
    baseline = np.unique(_codes(rows), return_inverse=True)[1]
    field = np.unique(np.nan_to_num(rows.centre, nan=-1e3) @ [1, 1j], return_inverse=True)[1]
    drifting = np.isnan(rows.centre[:, 0])
    one_at_a_time = len(np.unique(time * (field.max() + 1) + field)) == time.max() + 1
    longest = np.zeros(baseline.max() + 1)
    np.maximum.at(longest, baseline, rows.duration)
    # Stated lengths jitter, and baseline-dependent averaging multiplies them by whole numbers.
    averaging = np.round(longest / (longest[longest > 0].min(initial=np.inf)))
    for phased in _split(np.arange(len(time)), drifting * 1 if one_at_a_time else field):
        for members in _split(phased, averaging[baseline[phased]]):
            yield from _by_times(members, time[members], baseline[members])


def _by_times(members: np.ndarray, time: np.ndarray, baseline: np.ndarray) -> list[np.ndarray]:
    if len(members) >= _SPARSE * len(np.unique(time)) * len(np.unique(baseline)):
        return [members]
    signature = np.bincount(baseline, np.sqrt(time + np.pi)).round(6)
    sets = _split(members, signature[baseline])
    return sets if len(sets) <= _MOST_SETS else [members]


class _Grid:
    """Which row lies at each time and baseline. Its size follows the rows, however sparse."""

    def __init__(self, rows: Rows, members: np.ndarray) -> None:
        _, by_time, time = np.unique(rows.seconds[members], True, True)
        _, by_baseline, baseline = np.unique(_codes(rows)[members], True, True)
        #: A row of each time, and of each baseline.
        self.times, self.baselines = members[by_time], members[by_baseline]
        self.shape = len(by_time), len(by_baseline)
        self.cells, order = np.unique(time * self.shape[1] + baseline, return_index=True)
        if len(order) < len(members):
            raise InputError(
                f"{rows.path.name} holds a baseline twice at one time; split it by subarray"
            )
        self.rows = members[order]

    def find(self, times: slice, baselines: slice) -> np.ndarray:
        """(time, baseline) rows; −1 where there is none."""
        time, baseline = np.arange(self.shape[0])[times], np.arange(self.shape[1])[baselines]
        wanted = time[:, None] * self.shape[1] + baseline
        places = np.searchsorted(self.cells, wanted).clip(max=len(self.cells) - 1)
        return np.where(self.cells[places] == wanted, self.rows[places], -1)


@dataclass(frozen=True)
class _Gridded:
    """A column as a `Stored` array, with blanks for the rows that the file lacks."""

    path: Path
    column: Column
    grid: _Grid
    window: Window
    absent: Any
    conjugate: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.grid.shape, len(self.window.channels), len(self.window.polarization)

    @property
    def dtype(self) -> np.dtype:
        return self.column.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        found, channels = self.grid.find(*key[:2]), self.window.channels[key[2]]
        shape = *found.shape, len(channels), len(self.window.polarization[key[3]])
        rows = np.sort(found[found >= 0])
        if not len(rows):
            return np.full(shape, self.absent, self.dtype)
        with blaming(self.path):
            values = self.column.read(rows, slice(channels[0], channels[-1] + 1))[..., key[3]]
        if values.shape[1] > len(channels):
            values = values[:, channels - channels[0]]
        if not np.array_equal(rows, found.ravel()):
            values = values[np.searchsorted(rows, found)]
            values[found < 0] = self.absent
        return (values.conj() if self.conjugate else values).reshape(shape)


@dataclass(frozen=True)
class _PerRow:
    """Values that were read with the header, as a `Stored` array with NaN for absent rows."""

    values: np.ndarray
    grid: _Grid
    dtype: np.dtype = np.dtype(float)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.grid.shape, *self.values.shape[1:]

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        found = self.grid.find(*key[:2])
        values = self.values[found].astype(self.dtype)
        values[found < 0] = np.nan
        return values[:, :, *key[2:]]


def _dataset(rows: Rows, grid: _Grid, window: Window) -> xr.Dataset:
    ds = _labels(rows, grid, window)

    def baselines(uvw: np.ndarray) -> xr.Variable:
        return lazy_variable((*DIMS[:2], "uvw_label"), _PerRow(uvw, grid), {"units": "m"})

    backwards = uvw_sign(ds.assign(UVW=baselines(rows.uvw))) < 0
    for name, column in rows.columns.items():
        is_main = name == "VISIBILITY"
        stored = _Gridded(rows.path, column, grid, window, _ABSENT[name], backwards and is_main)
        ds[name] = lazy_variable(DIMS, stored, {"units": rows.units.get(name, "1")})
    ds["UVW"] = baselines(-rows.uvw if backwards else rows.uvw)
    durations = rows.duration[grid.rows]
    if not np.allclose(durations, durations[0], rtol=1e-3):
        stored_durations = _PerRow(rows.duration, grid)
        ds["EFFECTIVE_INTEGRATION_TIME"] = lazy_variable(DIMS[:2], stored_durations, {"units": "s"})
    return ds.assign_attrs(
        integration_time=float(np.median(durations)),
        channel_width=float(np.median(abs(rows.channel_width[window.channels]))),
    )


def _labels(rows: Rows, grid: _Grid, window: Window) -> xr.Dataset:
    pair = rows.pair[:, grid.baselines]
    names = rows.array.antenna_name.values[pair]
    coords: dict[str, Any] = {
        "time": ("time", rows.seconds[grid.times], {"units": "s"}),
        "baseline_id": np.arange(grid.shape[1]),
        "frequency": ("frequency", rows.frequency[window.channels], {"units": "Hz"}),
        "polarization": np.array(window.polarization, object),
        "uvw_label": np.array(list("uvw"), object),
        **{key: ("baseline_id", name) for key, name in zip(PAIR, names, strict=True)},
    }
    if np.isfinite(centre := rows.centre[grid.times]).all():
        dims, values = ((), centre[0]) if (centre == centre[0]).all() else (("time",), centre.T)
        coords |= {k: (dims, values[i], {"units": "deg"}) for i, k in enumerate(PHASE_CENTRE)}
    if rows.scan_number is not None:
        coords["scan_number"] = ("time", rows.scan_number[grid.times], {"units": "1"})
    return rows.array.isel(antenna_name=np.unique(pair)).assign_coords(coords)
