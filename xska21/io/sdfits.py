"""SDFITS files as scans: one for each set-up of the spectrometer."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import pandas as pd
import xarray as xr

from xska21.core.coordinates import channel_coords
from xska21.core.counts import raw_unit
from xska21.core.units import label
from xska21.io.sdfits_index import index_of
from xska21.io.sdfits_table import Table
from xska21.io.source import lazy_variable

_DIMS = ("time", "antenna_name", "frequency", "polarization")
_CELL = ("time", "antenna_name", "polarization")
_UNITS = {
    **dict.fromkeys(("ra", "dec", "azimuth", "elevation"), "deg"),
    **{"integration_time": "s", "diode_temperature": "K", "frequency_offset": "Hz"},
}
_ALONG_TIME = ("time", "noise_diode", "scan_number", "field_name")
# Bands that start this share of their width apart were tuned apart, not shifted to track a source.
_RETUNED = 0.02
_TEMPERATURES = ("TA", "TA*", "TA'", "TMB", "TR*")


def read_scans(paths: Sequence[Path]) -> dict[str, xr.Dataset]:
    """The scans of the files together, read on demand, in the order in which they start."""
    index, tables = index_of(paths)
    setups = sorted(_setups(index), key=lambda lines: (lines.time.min(), lines.index[0]))
    return {f"setup{number}": _scan(lines, tables) for number, lines in enumerate(setups)}


def _setups(index: pd.DataFrame) -> Iterator[pd.DataFrame]:
    shared = [index[key] for key in ("telescope", "window", "signal", "channels", "unit")]
    for _, lines in index.groupby([*shared, np.sign(index.step)]):
        # Channels that drift apart by a tenth of one, across the band, are of different widths.
        width = lines.step.abs()
        for alike in _clusters(lines, width, 0.1 * width.min() / lines.channels.iloc[0]):
            band = width[alike.index[0]] * alike.channels.iloc[0]
            yield from _clusters(alike, alike["first"], max(_RETUNED * band, width.min()))


def _clusters(lines: pd.DataFrame, values: pd.Series, apart: float) -> list[pd.DataFrame]:
    number = (values.sort_values().diff() > apart).cumsum()
    return [part for _, part in lines.groupby(number)]


def _scan(lines: pd.DataFrame, tables: list[Table]) -> xr.Dataset:
    lines, frequency = _on_one_axis(_in_cells(lines))
    names = {"antenna_name": "feed", "polarization": "polarization"}
    axes = {dim: np.unique(lines[key].to_numpy()) for dim, key in names.items()}
    places = [lines["sample"], *(axes[dim].searchsorted(lines[key]) for dim, key in names.items())]
    cells = np.full([place.max() + 1 for place in places], -1)
    cells[tuple(places)] = np.arange(len(lines))
    axes["antenna_name"] = np.array([f"feed{number}" for number in axes["antenna_name"]], object)
    used = [tables[number] for number in lines.table.unique()]
    kinds = {"SPECTRUM": (np.result_type(*(t.dtype for t in used)), _unit(lines.unit.iloc[0]))}
    kinds |= {"FLAG": (np.dtype(bool), "1")} if any(t.columns["FLAG"] for t in used) else {}
    variables = {
        name: lazy_variable(
            _DIMS, _Spectra(name, dtype, lines, cells, len(frequency), tables), {"units": units}
        )
        for name, (dtype, units) in kinds.items()
    }
    coords = axes | channel_coords(frequency, len(frequency)) | _coords(lines, cells)
    ds = xr.Dataset(variables, coords, {"telescope": lines.telescope.iloc[0]})
    return ds.squeeze("polarization") if ds.sizes["polarization"] == 1 else ds


def _unit(text: str) -> str:
    return label(u.K if text.upper() in _TEMPERATURES else raw_unit(text or "count"))


def _in_cells(lines: pd.DataFrame) -> pd.DataFrame:
    """Each line's ``sample`` along time. The two states of a diode often share one time."""
    key = ["time", "scan_number", "noise_diode"]
    lines = lines.assign(repeat=lines.groupby([*key, "feed", "polarization"]).cumcount())
    return lines.assign(sample=lines.groupby(["time", "scan_number", "repeat", key[2]]).ngroup())


def _on_one_axis(lines: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The ascending channels that hold every row, and the one of them where each row starts.

    Rows move by whole channels, so no value is interpolated; and those of one scan move
    together while they can, so that its bandpass stays in place.
    """
    step, count = abs(lines.step.iloc[0]), lines.channels.iloc[0]
    lowest = lines["first"] + np.minimum(lines.step, 0) * (count - 1)
    origin = lowest[lines.time.idxmin()]
    shift = (lowest - origin) / step
    usual = shift.groupby([lines.table, lines.scan_number]).transform("median").round()
    start = usual.where((shift - usual).abs() < 1, shift.round()).astype(int)
    frequency = origin + step * np.arange(start.min(), start.max() + count)
    return lines.assign(
        start=start - start.min(), frequency_offset=(shift - start) * step
    ), frequency


def _coords(lines: pd.DataFrame, cells: np.ndarray) -> dict[str, xr.Variable]:
    first = lines.iloc[cells.max(axis=(1, 2))]
    coords = {name: xr.Variable("time", first[name].to_numpy()) for name in _ALONG_TIME}
    coords["time"].attrs["units"] = "s"
    for name, units in _UNITS.items():
        values = np.r_[lines[name], np.nan][cells]
        if np.isfinite(values).any() and (name != "frequency_offset" or np.nanmax(abs(values))):
            coords[name] = _narrowed(xr.Variable(_CELL, values, {"units": units}))
    return coords


def _narrowed(variable: xr.Variable) -> xr.Variable:
    """Without the dishes and the polarisations, where it does not vary along them."""
    for dim in _CELL[:0:-1]:
        low, high = (variable.reduce(f.reduce, dim, keep_attrs=True) for f in (np.fmin, np.fmax))
        variable = low if low.equals(high) else variable
    return variable


class _Spectra:
    """The rows in their cells, as a `Stored` array. A cell with no row is NaN, or flagged."""

    def __init__(
        self,
        name: str,
        dtype: np.dtype,
        lines: pd.DataFrame,
        cells: np.ndarray,
        channels: int,
        tables: list[Table],
    ) -> None:
        self._name, self._cells, self._tables = name, cells, tables
        self._lines = lines[["table", "tdim", "row", "product", "start"]]
        self._step = 1 if lines.step.iloc[0] > 0 else -1
        self.dtype, self.shape = dtype, (*cells.shape[:2], channels, cells.shape[2])

    def __getitem__(self, key: tuple[slice, ...]) -> Any:
        cells = self._cells[key[0], key[1], key[3]]
        slots = np.flatnonzero(cells >= 0)
        values = np.full((cells.size, self.shape[2]), np.nan, self.dtype)
        lines = self._lines.iloc[cells.ravel()[slots]].assign(slot=slots)
        for (table, tdim, start), some in lines.groupby(["table", "tdim", "start"]):
            rows, again = np.unique(some.row, return_inverse=True)
            stored = self._tables[table].read(self._name, rows, tdim)[..., :: self._step]
            in_order = stored.shape[1] == 1 and some.row.is_monotonic_increasing
            spectra = stored[:, 0] if in_order else stored[again, some["product"]]
            values[some.slot, start : start + stored.shape[-1]] = spectra
        return values.reshape(*cells.shape, -1)[..., key[2]].swapaxes(2, 3)
