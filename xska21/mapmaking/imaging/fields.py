"""The pixels that suit some visibilities, and those pixels as the gridder sees them."""

import math
from typing import Any

import ducc0
import numpy as np
import xarray as xr
from scipy.constants import speed_of_light

from xska21.core.coordinates import even_step, flat_coords, read_record
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.errors import InputError
from xska21.core.options import Number
from xska21.core.units import whole_number
from xska21.core.visibilities import phase_centre
from xska21.geometry.flat import FlatGrid
from xska21.geometry.frames import frame_name, rotated, to_angles
from xska21.geometry.gridding import Field
from xska21.instrument.aperture import cross_lengths, middle_pointing, primary_fwhm
from xska21.instrument.beam import dish_fwhm
from xska21.instrument.rotation import Aim
from xska21.mapmaking.pointing import pixels_for

_PIXELS_PER_FRINGE, _BEAMS_ACROSS = 3, 2
# Pixels along a side: by default, by default for a given pixel size, and at all.
_FEWEST, _USUAL_MOST, _CHOSEN_MOST, _MOST = 32, 512, 2048, 2**14
# In direction cosines. A wider field does not pass as flat.
_WIDEST = 1.0


def field_for(
    ds: xr.Dataset, like: Any, pixel_size: Any, size: Any, uv_range: tuple[float, float] | None
) -> xr.Dataset:
    """The coordinates of the grid that the options ask for."""
    if like is not None:
        if pixel_size is not None or size is not None:
            raise InputError("like= gives the pixels; leave out pixel_size= and size=")
        if "cell" in (pixels := pixels_for(ds, like, None, None)).dims:
            raise InputError("visibilities give only flat maps; give like= a flat cube")
        return pixels.sortby(["y", "x"])
    if size is not None and whole_number(size, "size", least=2) > _MOST:
        raise InputError(f"size must be at most {_MOST} pixels")
    if pixel_size is None:
        step = _finest_step(ds, uv_range)
        step = step if size else max(step, _width(ds) / _USUAL_MOST)
        degrees = float(f"{math.degrees(min(step, _WIDEST / (size or _FEWEST))):.3g}")
    else:
        degrees = Number("deg", above=0)(pixel_size, "pixel_size")
    if size is None:
        most = _USUAL_MOST if pixel_size is None else _CHOSEN_MOST
        across = np.clip(math.degrees(_width(ds)) / degrees, _FEWEST, most)
        size = 2 * ducc0.fft.good_size(math.ceil(across / 2), True)
    ra, dec = phase_centre(ds) or map(float, to_angles(middle_pointing(Aim.of(ds).field)))
    axis = degrees * (np.arange(size) - size // 2)
    cards = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CRVAL1": ra, "CRVAL2": dec}
    # At the north pole, FITS would otherwise turn the map by half a circle.
    coords = flat_coords(axis, axis, cards | {"LONPOLE": 180.0})
    return xr.Dataset(
        coords=coords | ({} if "cosmology" in ds.coords else cosmology_coords(DEFAULT))
    )


def _finest_step(ds: xr.Dataset, uv_range: tuple[float, float] | None) -> float:
    longest = cross_lengths(ds).max() * ds.frequency.values.max() / speed_of_light
    return 1 / (_PIXELS_PER_FRINGE * min(longest, uv_range[1] if uv_range else np.inf))


def _width(ds: xr.Dataset) -> float:
    """Of the field. An antenna of unknown size is no wider than the shortest baseline."""
    if (fwhm := primary_fwhm(ds)) is None:
        fwhm = dish_fwhm(ds.frequency.values, cross_lengths(ds).min())
    return min(_BEAMS_ACROSS * math.radians(fwhm.max()), _WIDEST)


def steps_of(cube: xr.Dataset) -> tuple[float, float]:
    """Radians from pixel to pixel in the plane of an ascending cube, along y and x."""
    y, x = (math.radians(even_step(cube[dim].values, dim)) for dim in "yx")
    return y, x


def seen_by_gridder(pixels: xr.Dataset) -> tuple[Field, np.ndarray]:
    """The field, and the ICRS directions of its l, m and n as rows."""
    grid, step = FlatGrid(pixels), steps_of(pixels)
    shape = grid.shape[0], grid.shape[1]
    cards = read_record(pixels, "projection", {})
    is_sine = cards.get("CTYPE1", "").endswith("SIN")
    is_sine &= not any(value for key, value in cards.items() if key.startswith("PV2"))
    start, middle = np.radians([pixels.y.values[0], pixels.x.values[0]]), np.array(shape) // 2
    origin = -start / step if is_sine else middle
    near = origin + np.array([[0, 0.5], [0, -0.5], [0.5, 0], [-0.5, 0], [0, 0]])
    right, left, top, bottom, centre = _icrs(grid, grid.directions_at(near))
    across, up = right - left, top - bottom
    sides = float(np.linalg.norm(up)), float(np.linalg.norm(across))
    turn, factor = np.linalg.qr(np.transpose([centre, across, up]))
    axes = np.roll((turn * np.sign(factor.diagonal())).T, -1, axis=0)
    if not is_sine:
        points = _icrs(grid, grid.directions) @ axes.T - [0, 0, 1]
        return Field(shape, sides, points=points), axes
    y, x = (middle - origin) * step
    field = Field(shape, step, (round(y, 14), round(x, 14)))
    if sum(np.square(cosines).max() for cosines in field.cosines()) >= 1:
        raise InputError("the map runs over the horizon; give a smaller pixel_size= or size=")
    return field, axes


def _icrs(grid: FlatGrid, directions: np.ndarray) -> np.ndarray:
    return rotated(directions, frame_name(grid.frame), "icrs")
