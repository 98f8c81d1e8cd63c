"""The smallest grid that holds some directions."""

import numpy as np
import xarray as xr

from xska21.core import coordinates
from xska21.core.errors import InputError
from xska21.geometry.flat import FlatGrid
from xska21.geometry.frames import to_angles
from xska21.geometry.sphere import healpix_base

_MOST_PIXELS = 2**26


def middle_of(directions: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean of some unit vectors, and the angle to the farthest of them in degrees."""
    total = directions.sum(axis=0)
    middle = total / (np.linalg.norm(total) or 1.0)
    return middle, float(np.degrees(np.arccos((directions @ middle).min().clip(-1, 1))))


def map_around(directions: np.ndarray, step: float) -> xr.Dataset:
    """The coordinates of an equal-area map, with pixels of ``step`` degrees."""
    centre = np.round(to_angles(middle_of(directions)[0]), 2).tolist()
    projection = coordinates.equal_area_projection(*centre)
    unit = coordinates.flat_coords(np.arange(2), np.arange(2), projection)
    places = FlatGrid(xr.Dataset(coords=unit)).indices_at(directions) / step
    first, last = np.floor(np.array([places.min(axis=0), places.max(axis=0)]) + 0.5)
    counts = np.maximum(last - first + 1, 2)
    if not counts.prod() <= _MOST_PIXELS:
        raise InputError(
            f"a map of {counts.prod():,.0f} pixels is over the limit of {_MOST_PIXELS:,}; "
            "use larger ones, or give nside="
        )
    y, x = ((start + np.arange(count)) * step for start, count in zip(first, counts, strict=True))
    return xr.Dataset(coords=coordinates.flat_coords(x, y, projection))


def cells_under(directions: np.ndarray, nside: int) -> xr.Dataset:
    """The coordinates of the HEALPix cells in equatorial ``directions``."""
    cells = np.unique(healpix_base(nside).vec2pix(directions))
    return xr.Dataset(coords=coordinates.healpix_coords(nside, cells), attrs={"frame": "icrs"})
