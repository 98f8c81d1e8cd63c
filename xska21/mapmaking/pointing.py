"""Where a scan points, and the grid that suits it."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.diode import diode_on
from xska21.core.errors import InputError
from xska21.core.model import CUBES, as_dataset, checked, voxels_of
from xska21.core.options import Number
from xska21.core.units import whole_number
from xska21.geometry.footprint import cells_under, map_around, middle_of
from xska21.geometry.frames import frame_name, rotated
from xska21.geometry.grid import grid_of
from xska21.geometry.pointing import directions_of
from xska21.geometry.slopes import Centres

_PIXELS_PER_BEAM = 4
_STEPS_PER_PIXEL = 2
# A field of a greater radius, in degrees, is mapped on the sphere.
_WIDEST_FLAT = 25.0
_FINEST = 2**20


def pixels_for(scan: xr.Dataset, like: Any, pixel_size: Any, nside: int | None) -> xr.Dataset:
    """The coordinates of the grid that the options ask for."""
    if sum(option is not None for option in (like, pixel_size, nside)) > 1:
        raise InputError("give only one of like=, pixel_size= and nside=")
    if like is not None:
        cube = checked(as_dataset(like), "like=", CUBES)
        if len({ds.cosmology.item() for ds in (scan, cube) if "cosmology" in ds.coords}) > 1:
            raise InputError("like= has another cosmology than the data; use the same for both")
        return voxels_of(cube).drop_vars("frequency")
    directions = directions_of(scan)
    known = directions[np.isfinite(directions[..., 0])]
    if pixel_size is not None:
        return map_around(known, Number("deg", above=0)(pixel_size, "pixel_size"))
    if nside is None:
        step = _pixel_size(scan, directions)
        if middle_of(known)[1] <= _WIDEST_FLAT:
            return map_around(known, step)
        nside = 2 ** max(0, round(np.log2(np.degrees(np.sqrt(np.pi / 3)) / step)))
    if whole_number(nside, "nside", least=1) > _FINEST:
        raise InputError(f"nside must be at most {_FINEST}")
    return cells_under(known, int(nside))


def _pixel_size(scan: xr.Dataset, directions: np.ndarray) -> float:
    """In degrees, to two digits."""
    if "beam_fwhm" in scan.coords:
        return float(f"{scan.beam_fwhm.values.min() / _PIXELS_PER_BEAM:.2g}")
    steps = np.degrees(np.linalg.norm(np.diff(directions, axis=0), axis=-1))
    if not (steps > 0).any():
        raise InputError("the scan states no beam and does not move; give pixel_size= or like=")
    return float(f"{_STEPS_PER_PIXEL * np.median(steps[steps > 0]):.2g}")


def with_pixels(scan: xr.Dataset, pixels: xr.Dataset) -> tuple[xr.Dataset, np.ndarray, Centres]:
    """``scan`` with each sample's ``pixel`` and offsets; the pixels in use, and their centres.

    ``pixel`` counts those in use. It is -1 off the grid, and where the diode is in the data.
    """
    grid, directions = grid_of(pixels), directions_of(scan)
    used = np.isfinite(directions[..., 0])
    directions = rotated(directions[used], "icrs", frame_name(grid.frame))
    found = grid.locate(directions)
    if (found < 0).all():
        raise InputError("the scan never points at the grid of like=; check its place and frame")
    used[used] = inside = found >= 0
    places, number = np.unique(found[inside], return_inverse=True)
    centres = Centres(grid.directions[places], grid.spacing)
    pixel, offsets = np.full(used.shape, -1, np.int32), np.zeros((2, *used.shape), np.float32)
    pixel[used], offsets[:, used] = number, centres.offsets(number, directions[inside])
    index, u, v = (_along_scan(array) for array in (pixel, *offsets))
    index = (index + 1) * ~diode_on(scan) - 1
    return scan.assign_coords(pixel=index, offset_u=u, offset_v=v), places, centres


def in_every_split(scan: xr.Dataset) -> np.ndarray:
    """Which of the pixels in use all the splits point at, once `with_pixels` has found them."""
    pixel, number = (each.values for each in xr.broadcast(scan.pixel, scan.split_number))
    seen = np.zeros((number.max() + 2, pixel.max() + 2), bool)
    seen[number, pixel] = True
    return np.asarray(seen[:-1, :-1].all(axis=0))


def _along_scan(array: np.ndarray) -> xr.Variable:
    found = xr.Variable(("time", "antenna_name"), array)
    return found.squeeze("antenna_name") if array.shape[1] == 1 else found
