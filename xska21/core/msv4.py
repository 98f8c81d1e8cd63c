"""The SKA's MSv4 datasets, given the coordinates that verbs look for.

The schema keeps pointing and the diode's temperature in the children of a tree's node. It has no
place for the times at which the diode fires.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.celestial import of_date_to_icrs, to_icrs
from xska21.core.errors import InputError
from xska21.core.model import WATERFALLS, kind_of
from xska21.core.timing import sampling_interval, seconds_of
from xska21.core.units import in_units
from xska21.core.visibilities import PHASE_CENTRE, antenna_coords

_FIXED_FRAMES = ("icrs", "fk5", "fk4", "fk4noterms", "galactic")
_MJD_AT_1970 = 40587 * 86400.0
# Pointing is not interpolated across a pause of more than this many of its steps.
_GAP = 10


def with_labels(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with what its own MSv4 labels say of ``scan_number`` and the integration time."""
    if "scan_name" not in ds.coords or kind_of(ds) not in WATERFALLS:
        return ds
    if "scan_number" not in ds.variables:
        numbers = np.unique(ds.scan_name.values, return_inverse=True)[1]
        ds = ds.assign_coords(scan_number=(ds.scan_name.dims, numbers, {"units": "1"}))
    stated = ds.time.attrs.get("integration_time")
    if isinstance(stated, Mapping) and "integration_time" not in ds.attrs:
        ds = ds.assign_attrs(integration_time=float(stated["data"]))
    return ds


def is_child(node: xr.DataTree) -> bool:
    """Whether ``node`` is one of the datasets that describe its parent's samples."""
    return str(node.name).endswith("_xds")


def still_describes(child: xr.Dataset, before: xr.Dataset, after: xr.Dataset) -> bool:
    """Whether a verb that took ``before`` to ``after`` left the axes of ``child`` as they were."""
    return kind_of(after) in WATERFALLS and all(
        dim in after.dims and before[dim].variable.equals(after[dim].variable)
        for dim in set(child.dims) & set(before.dims)
    )


def dataset_of(node: xr.DataTree) -> xr.Dataset:
    """The node's Dataset, with what its children say that verbs need.

    A scan gains its pointing and diode temperature; visibilities their antennas and phase centre.
    """
    ds = node.to_dataset()
    if kind_of(ds) == "visibilities":
        found = _antennas(node) | _field_centres(node, ds, "PHASE", PHASE_CENTRE)
        return with_labels(_completed(ds, found))
    if kind_of(ds) != "scan" or "time" not in ds.coords:
        return ds
    found = {}
    if not {"ra", "dec"} <= ds.variables.keys():
        found |= _pointing(node, ds) or _field_centres(node, ds, "REFERENCE", ("ra", "dec"))
    if "diode_temperature" not in {*ds.variables, *ds.attrs}:
        found |= _diode_temperature(node, ds)
    return with_labels(_completed(ds, found))


def only_dataset(tree: xr.DataTree, taker: str) -> xr.Dataset:
    """`dataset_of` the one node that holds data."""
    held = {path: node for path, node in tree.subtree_with_keys if kind_of(node.dataset)}
    held = held or {path: node for path, node in tree.subtree_with_keys if node.data_vars}
    if len(held) != 1:
        raise InputError(f"{taker} takes one node of a tree; select one of {list(held)}")
    return dataset_of(held.popitem()[1])


def _completed(ds: xr.Dataset, found: dict[str, xr.Variable]) -> xr.Dataset:
    return ds.assign_coords({k: v for k, v in found.items() if k not in ds.variables})


def _child(node: xr.DataTree, prefix: str, name: str) -> xr.DataArray | None:
    holders = [c for key, c in node.children.items() if key.startswith(prefix) and name in c]
    return holders[0].to_dataset()[name].compute() if holders else None


def _unix(time: xr.DataArray) -> np.ndarray:
    seconds = seconds_of(xr.Dataset(coords={"time": time.values}))
    return seconds - (_MJD_AT_1970 if time.attrs.get("format") == "mjd" else 0)


def _degrees(angles: xr.DataArray) -> np.ndarray:
    return u.Quantity(angles.values, angles.attrs.get("units", "rad")).to_value(u.deg)


def _named(values: np.ndarray, dims: tuple[str, ...], *names: str) -> dict[str, xr.Variable]:
    return {k: xr.Variable(dims, v, {"units": "deg"}) for k, v in zip(names, values, strict=True)}


def _pointing(node: xr.DataTree, ds: xr.Dataset) -> dict[str, xr.Variable]:
    if (beam := _child(node, "pointing", "POINTING_BEAM")) is None:
        return {}
    if beam.sizes.get("n_polynomial", 1) > 1:
        raise InputError("POINTING_BEAM holds polynomials; give the scan ra and dec, in degrees")
    along = "time_pointing" if "time_pointing" in beam.dims else "time"
    beam = beam.isel(n_polynomial=0, missing_dims="ignore").transpose("antenna_name", ..., along)
    seconds, dims = _unix(ds.time), ("time", "antenna_name")
    angles = np.stack([_resampled(a, _unix(beam[along]), seconds) for a in _degrees(beam)], -1)
    if (frame := str(beam.attrs.get("frame", "icrs")).lower()) != "altaz":
        return _named(_from_fixed(angles, frame), dims, "ra", "dec")
    scale, site = ds.time.attrs.get("scale", "utc"), _sites(node)
    equatorial = of_date_to_icrs(angles[0], angles[1], frame, seconds[:, None], site, scale)
    return _named(equatorial, dims, "ra", "dec") | _named(angles, dims, "azimuth", "elevation")


def _resampled(angles: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(2, time) degrees at other times, along the sphere; NaN far from any that are known."""
    good = np.flatnonzero(np.isfinite(angles).all(axis=0))
    if not len(good):
        return np.full((2, len(wanted)), np.nan)
    good = good[known[good].argsort()]
    (longitude, latitude), known = np.radians(angles[:, good]), known[good]
    ring = np.interp(wanted, known, np.cos(latitude) * np.exp(1j * longitude))
    height = np.interp(wanted, known, np.sin(latitude))
    found = np.degrees([np.angle(ring) % (2 * np.pi), np.arctan2(height, np.abs(ring))])
    after, step = np.searchsorted(known, wanted), sampling_interval(known) or np.inf
    later, earlier = known[after.clip(max=len(known) - 1)], known[(after - 1).clip(0)]
    near = np.minimum(np.abs(later - wanted), np.abs(wanted - earlier)) <= step / 2
    bridged = (later > earlier) & (later - earlier <= _GAP * step)
    return np.where(near | bridged, found, np.nan)


def _sites(node: xr.DataTree) -> Any:
    from astropy.coordinates import EarthLocation

    if (position := _child(node, "antenna", "ANTENNA_POSITION")) is None:
        raise InputError("the pointing is azimuth and elevation, and needs the tree's antenna_xds")
    metres = in_units(position.transpose(..., "antenna_name"), "m", "ANTENNA_POSITION")
    return EarthLocation.from_geocentric(*metres, unit="m")


def _from_fixed(angles: np.ndarray, frame: str) -> np.ndarray:
    if frame not in _FIXED_FRAMES:
        raise InputError(f"pointing in the frame {frame!r} is not read; give the scan ra and dec")
    return to_icrs(angles[0], angles[1], frame.replace("noterms", "noeterms"))


def _field_centres(
    node: xr.DataTree, ds: xr.Dataset, role: str, names: tuple[str, str]
) -> dict[str, xr.Variable]:
    """The phase centre of each time, or where the dishes were meant to point."""
    centres = _child(node, "field_and_source", f"FIELD_{role}_CENTER_DIRECTION")
    if centres is not None and "field_name" in centres.dims and "field_name" in ds.coords:
        fields = np.broadcast_to(ds.field_name.values, ds.sizes["time"])
        centres = centres.reindex(field_name=fields).rename(field_name="time")
    if centres is None or "time" not in centres.dims:
        return {}
    angles, frame = _degrees(centres.transpose(..., "time")), centres.attrs.get("frame", "icrs")
    return _named(_from_fixed(angles, frame), ("time",), *names)


def _antennas(node: xr.DataTree) -> dict[str, xr.Variable]:
    """The schema has no site, so it is the mean position of the antennas."""
    from astropy.coordinates import EarthLocation

    if (position := _child(node, "antenna", "ANTENNA_POSITION")) is None:
        return {}
    metres = in_units(position.transpose("antenna_name", ...), "m", "ANTENNA_POSITION")
    # The unused rows of a table of antennas hold zeros.
    centre = metres[metres.any(axis=1)].mean(axis=0)
    site = EarthLocation.from_geocentric(*centre, unit="m")
    found = antenna_coords(position.antenna_name.values, metres - centre, site)
    if (diameter := _child(node, "antenna", "ANTENNA_DISH_DIAMETER")) is not None:
        found["antenna_diameter"] = xr.Variable("antenna_name", diameter.values, {"units": "m"})
    return found


def _diode_temperature(node: xr.DataTree, ds: xr.Dataset) -> dict[str, xr.Variable]:
    """The median over time of ``TCAL``, for each polarisation that is one receptor's own."""
    stated = _child(node, "system_calibration", "TCAL")
    if stated is None or "polarization" not in ds.dims:
        return {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        stated = stated.where(stated > 0).median({"time", "time_system_cal"} & set(stated.dims))
    if "frequency_system_cal" in stated.dims:
        stated = _in_channels(stated, ds.frequency)
    receptor = ds.polarization.str[0].where(ds.polarization.str[0] == ds.polarization.str[-1], "")
    found = stated.where(stated.polarization_type == receptor).max("receptor_label")
    variable = xr.Variable(found.dims, found.values, {"units": "K"})
    return {"diode_temperature": variable} if found.notnull().any() else {}


def _in_channels(stated: xr.DataArray, frequency: xr.DataArray) -> xr.DataArray:
    """The schema leaves open whether ``frequency_system_cal`` is in Hz, or only counts."""
    stated = stated.drop_vars("frequency", errors="ignore")
    if stated.sizes["frequency_system_cal"] == len(frequency):
        return stated.drop_vars("frequency_system_cal", errors="ignore").rename(
            frequency_system_cal="frequency"
        )
    own = stated.frequency_system_cal.values
    if len(own) == 1 or own.max() < frequency.values.min() / 2:
        return stated.mean("frequency_system_cal")
    return stated.interp(frequency_system_cal=frequency.clip(own.min(), own.max()).variable)
