"""The posterior's map beside a true one, or any other."""

from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.calibration.record import matched
from xska21.core.backend import to_host
from xska21.core.errors import InputError
from xska21.core.model import CUBES, as_dataset, checked, extra_dims, good_values
from xska21.core.units import unit_of
from xska21.geometry.frames import frame_name, rotated
from xska21.geometry.grid import grid_of

# Of a pixel.
_SAME_PLACE = 1e-3


def reference_maps(reference: Any, pixels: xr.Dataset, scan: xr.Dataset) -> np.ndarray:
    """In K, in the channels of ``scan`` and on the grid of ``pixels``; NaN where it has none."""
    cube = checked(as_dataset(reference), "reference=", CUBES)
    if extra_dims(cube) or not unit_of(cube.SKY).is_equivalent(u.K):
        raise InputError("reference= must be one cube, in K; select or convert it")
    theirs, ours = grid_of(cube), grid_of(pixels)
    directions = rotated(ours.directions, frame_name(ours.frame), frame_name(theirs.frame))
    place = theirs.locate(directions)
    apart = np.linalg.norm(theirs.directions[place] - directions, axis=1)[place >= 0]
    if not apart.size or apart.max() > _SAME_PLACE * ours.spacing:
        raise InputError("reference= has other pixels than the map; give it as like= too")
    channels = xr.DataArray(np.arange(cube.sizes["frequency"]), [cube.frequency])
    cube = cube.isel(frequency=matched(channels, scan, "reference=").values)
    sky = cube.SKY.where(good_values(cube)).transpose("frequency", *theirs.dims).compute()
    maps = to_host(sky.data).reshape(len(sky), -1)[:, place] * unit_of(cube.SKY).to(u.K)
    return np.where(place >= 0, maps, np.nan).reshape(-1, *ours.shape)


def compared(maps: xr.Dataset, reference: np.ndarray) -> xr.Dataset:
    """With the ``residual``, less its mean in each channel, and its ``z_score``."""
    residual = maps.sky_mean - reference
    residual = residual - residual.mean(residual.dims[1:])
    return maps.assign(
        residual=residual.assign_attrs(units="K"),
        z_score=(residual / maps.sky_std).assign_attrs(units="1"),
    )
