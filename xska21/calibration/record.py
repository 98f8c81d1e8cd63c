"""What a scan says of its diode, its sampling and its units."""

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.counts import raw_unit
from xska21.core.diode import diode_on
from xska21.core.errors import InputError
from xska21.core.model import LAYOUTS
from xska21.core.timing import sampling_interval, seconds_of
from xska21.core.units import in_units

DIMS = LAYOUTS["scan"][1]


def holds_diode(scan: xr.Dataset) -> bool:
    """Whether the diode fires, and is still in the data."""
    return bool(diode_on(scan).any())


def diode_temperature(scan: xr.Dataset) -> xr.Variable | None:
    """The diode's temperature in K, if the scan states it."""
    if "diode_temperature" in scan.variables:
        return on_axes_of(scan, scan.diode_temperature, "diode_temperature")
    stated = scan.attrs.get("diode_temperature")
    return None if stated is None else on_axes_of(scan, stated, "diode_temperature")


def on_axes_of(scan: xr.Dataset, temperature: object, name: str) -> xr.Variable:
    """A number, one for each channel, or a labelled array, in K; NaN where it is not positive."""
    if isinstance(temperature, xr.DataArray):
        temperature = matched(temperature, scan, name)
    kelvin = in_units(temperature, "K", name)
    if not isinstance(temperature, xr.DataArray) and kelvin.ndim:
        raise InputError(f"{name} must be one number, or a DataArray with the scan's coordinates")
    valid = np.isfinite(kelvin) & (kelvin > 0)
    if not valid.any():
        raise InputError(f"{name} must be positive")
    return xr.Variable(getattr(temperature, "dims", ()), np.where(valid, kelvin, np.nan))


def matched(array: xr.DataArray, scan: xr.Dataset, name: str) -> xr.DataArray:
    """The entries of ``array`` at the times, dishes and channels of ``scan``, in their order."""
    for dim in array.dims:
        if dim not in DIMS:
            raise InputError(f"{name} has a {dim} dimension that the scan lacks; select along it")
        if (places := _places(array, scan, str(dim))) is None:
            raise InputError(
                f"{name} does not cover the scan along {dim}; interpolate it, or average along it"
            )
        if not np.array_equal(places, np.arange(array.sizes[dim])):
            array = array.isel({dim: places})
    return array


def _places(array: xr.DataArray, scan: xr.Dataset, dim: str) -> np.ndarray | None:
    size = scan.sizes[dim]
    if dim not in array.indexes or dim not in scan.indexes:
        in_order = dim not in scan.indexes or dim == "antenna_name"
        return np.arange(size) if in_order and array.sizes[dim] == size else None
    theirs, ours = array.indexes[dim], scan.indexes[dim]
    if not theirs.is_unique:
        order = theirs.values.argsort(kind="stable")
        return order if theirs[order].equals(ours) else None
    places = theirs.get_indexer(ours)
    return places if (places >= 0).all() else None


def exposure(scan: xr.Dataset) -> xr.Variable:
    """The seconds for which each sample was integrated; the usual ones where that is unknown."""
    if "integration_time" in scan.variables:
        seconds = in_units(scan.integration_time, "s", "integration_time")
        if (known := np.isfinite(seconds) & (seconds > 0)).any():
            seconds = np.where(known, seconds, np.median(seconds[known]))
            return xr.Variable(scan.integration_time.dims, seconds)
    usual = scan.attrs.get("integration_time") or sampling_interval(seconds_of(scan)) or 1.0
    return xr.Variable((), in_units(usual, "s", "integration_time"))


def stated_unit(array: xr.DataArray) -> u.UnitBase:
    """The unit of raw values or weights: K unless they say otherwise."""
    return raw_unit(str(array.attrs.get("units", "K")))


def has_variances(scan: xr.Dataset) -> bool:
    """Whether ``WEIGHT`` is the inverse variance of each sample, by its units and dimensions.

    Raw weights seldom know of the diode, which can double the noise.
    """
    if "WEIGHT" not in scan or "time" not in scan.WEIGHT.dims or "units" not in scan.WEIGHT.attrs:
        return False
    return stated_unit(scan.WEIGHT) == stated_unit(scan.SPECTRUM) ** -2 and not holds_diode(scan)
