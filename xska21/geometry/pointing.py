"""Where the dishes of a scan point."""

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.units import parse_unit
from xska21.geometry.frames import to_vectors


def directions_of(scan: xr.Dataset) -> np.ndarray:
    """Unit vectors as (time, dish, 3), with one dish if all point alike; NaN where not known."""
    dims = ("time", "antenna_name")
    if any(k not in scan.variables or not set(scan[k].dims) <= set(dims) for k in ("ra", "dec")):
        raise InputError("the scan needs ra and dec, for each time or for each time and dish")
    ra, dec = (_degrees(scan[name], scan.sizes["time"]) for name in ("ra", "dec"))
    if (np.abs(dec) > 90).any():
        raise InputError("dec must lie between -90 and 90 degrees, or be NaN where it is not known")
    directions = to_vectors(ra, dec)
    directions[np.isnan(ra + dec)] = np.nan
    if np.isnan(directions).all():
        raise InputError("no sample has a finite ra and dec; check the scan's pointing")
    return directions


def _degrees(angle: xr.DataArray, times: int) -> np.ndarray:
    values = angle.variable.set_dims(("time", "antenna_name")).values
    values = values * parse_unit(angle.attrs.get("units", "deg")).to("deg")
    return np.where(np.isfinite(values), values, np.nan) * np.ones((times, 1))
