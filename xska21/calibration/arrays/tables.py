"""Gains that are known already, matched to the antennas, times and channels of the data."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

from xska21.calibration.arrays.dividing import divided
from xska21.calibration.arrays.schedule import spread
from xska21.calibration.arrays.solutions import gain_type
from xska21.core.backend import Array, to_host
from xska21.core.errors import InputError
from xska21.core.gains import GAIN_DIMS, gains_in
from xska21.core.graph import computed, later
from xska21.core.timing import seconds_of
from xska21.core.visibilities import pairs_of
from xska21.core.waterfalls import Tiling
from xska21.instrument.feeds import diagonal_of, has_leakage, matrix_of, polarizations_of
from xska21.instrument.prediction import tile_sizes

# In seconds, and as a share of the frequency: what files lose in rounding.
_SAME_TIME, _SAME_FREQUENCY = 0.01, 1e-7
_MOST_NAMED = 6


def with_table(ds: xr.Dataset, table: Any) -> xr.Dataset:
    """``ds`` divided by the gains in ``table``."""
    gain, attrs = gains_in(table), table.attrs
    if extra := [dim for dim in gain.dims if dim not in GAIN_DIMS]:
        raise InputError(
            f"the gains have a {extra[0]} dimension that the data lack; select along it"
        )
    facing = {
        str(each["x_orientation"]).lower() for each in (attrs, ds.attrs) if "x_orientation" in each
    }
    if len(facing) > 1:
        raise InputError("the gains and the data differ in x_orientation; are X and Y swapped?")
    for dim in {"time", "frequency", "jones"} - set(gain.dims):
        gain = gain.expand_dims(dim)
    jones, entries = _entries(gain, polarizations_of(ds))
    places = _antennas(gain, ds), _samples(gain, ds, "frequency"), entries
    times, values = _samples(gain, ds, "time"), gain.variable.transpose(*GAIN_DIMS).data
    select = partial(_selected, places, gain_type(ds))
    whole = later(select, values) if is_dask_collection(ds) else select(computed(values))
    tiling = Tiling.of(ds, [slice(0, ds.sizes["time"])], **tile_sizes(ds))
    shapes = {"gain": (dict(zip(GAIN_DIMS[1:], map(len, places), strict=True)), gain_type(ds), "1")}
    found = spread([(whole, times[run]) for run in tiling.times], shapes, ds.VISIBILITY.data)
    return divided(ds, found, jones, tiling, units=attrs.get("gain_scale"))


def _selected(places: tuple[np.ndarray, ...], dtype: np.dtype, gains: Array) -> list[np.ndarray]:
    return [to_host(gains)[:, *np.ix_(*places)].astype(dtype, copy=False)]


def _listed(names: Any) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(str, names[:_MOST_NAMED])) + more


def _index(gain: xr.DataArray, dim: str) -> pd.Index:
    index = gain.indexes[dim].astype(str)
    if not index.is_unique:
        raise InputError(f"the gains have {index[index.duplicated()][0]} twice; drop one")
    return index


def _antennas(gain: xr.DataArray, ds: xr.Dataset) -> np.ndarray:
    names, theirs = pairs_of(ds).names, _index(gain, "antenna_name")
    if ((places := theirs.get_indexer(names)) < 0).any():
        raise InputError(
            f"the gains have no antenna {_listed(names[places < 0])}: theirs are "
            f"{_listed(theirs)}. Drop those baselines, or, if only the names differ, rename with "
            "gains.assign_coords(antenna_name=...)"
        )
    return places


def _entries(gain: xr.DataArray, held: list[str]) -> tuple[list[str], np.ndarray]:
    jones = diagonal_of(held)
    if "jones" not in gain.indexes:
        if gain.sizes["jones"] > 1:
            raise InputError("the gains have no labels along jones; give them some, such as XX, YY")
        return jones, np.zeros(len(jones), int)
    theirs = _index(gain, "jones")
    if has_leakage(list(theirs)):
        jones = matrix_of(held)
        if set(held) != set(jones):
            raise InputError(
                f"the gains mix the feeds, which needs all of {', '.join(jones)} in the data; "
                "or select their diagonal along jones"
            )
    if ((places := theirs.get_indexer(jones)) < 0).any():
        raise InputError(
            f"the gains are for {_listed(theirs)}, and the data need {_listed(jones)}; "
            "calibrate the polarisations that were solved for"
        )
    return jones, places


def _samples(gain: xr.DataArray, ds: xr.Dataset, dim: str) -> np.ndarray:
    """Which entry of the gains covers each time, or each channel."""
    ours = seconds_of(ds) if dim == "time" else ds.frequency.values
    slack = _SAME_TIME if dim == "time" else _SAME_FREQUENCY * ours.max()
    bounds = [gain[key] for key in (f"{dim}_lower", f"{dim}_upper") if key in gain.coords]
    if len(bounds) < 2:
        if gain.sizes[dim] == 1:
            return np.zeros(len(ours), int)
        if dim not in gain.coords:
            raise InputError(f"the gains have no {dim} coordinate; give them that of the data")
        bounds = [gain[dim]] * 2
    lower, upper = (seconds_of(xr.Dataset(coords={"time": np.ravel(each)})) for each in bounds)
    order = lower.argsort(kind="stable")
    places = order[(np.searchsorted(lower[order], ours + slack, "right") - 1).clip(0)]
    if (lacking := (ours < lower[places] - slack) | (ours > upper[places] + slack)).any():
        show = _date if dim == "time" else lambda hertz: f"{hertz / 1e6:.9g} MHz"
        raise InputError(
            f"the gains have no {dim} at {show(ours[lacking][0])}, nor at {lacking.sum() - 1} more "
            f"of the data's: their {len(lower)} run from {show(lower.min())} to "
            f"{show(upper.max())}. Interpolate them, or keep one to serve for all"
        )
    return places


def _date(seconds: float) -> str:
    return str(np.datetime64(round(seconds * 1e3), "ms"))
