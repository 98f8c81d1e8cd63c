"""When a box is: at one redshift, or along a light cone."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.units import in_units


def redshift_coords(redshift: Any, slices: int) -> dict[str, xr.Variable]:
    """The coordinate of a box that has one redshift, or one for each of its ``slices``."""
    values = in_units(redshift, "", "redshift")
    if values.shape not in ((), (slices,)) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"redshift must be positive: one number, or one for each of {slices} in z")
    steps = np.diff(values.ravel())
    if not ((steps > 0).all() or (steps < 0).all()):
        raise InputError("the redshifts of a light cone must rise or fall along z; sort its slices")
    return {"redshift": xr.Variable(("z",) * values.ndim, values, {"units": "1"})}


def is_light_cone(box: xr.Dataset) -> bool:
    """Whether ``box`` evolves along ``z``, and so does not wrap round along it."""
    return "redshift" in box.coords and box.variables["redshift"].dims == ("z",)


def periodic_axes(box: xr.Dataset) -> tuple[bool, ...]:
    """Whether ``box`` wraps round along x, y and z. One that was cut from a cube does not."""
    across = tuple(box[dim].attrs.get("periodic") != "no" for dim in "xy")
    return (*across, not is_light_cone(box))
