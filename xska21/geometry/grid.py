"""The pixels of a cube, flat or HEALPix, behind one interface."""

from typing import Protocol

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.geometry.flat import FlatGrid
from xska21.geometry.modes import Modes
from xska21.geometry.sphere import HealpixGrid


class Grid(Protocol):
    """Maps are arrays of shape (map, pixel), with the pixels of ``dims`` in C order."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    #: Names of the longitude and the latitude.
    frame: tuple[str, str]
    #: Whether the pixels cover the whole sphere.
    whole_sky: bool

    @property
    def directions(self) -> np.ndarray:
        """Unit vectors to the pixel centres, (pixel, 3)."""

    @property
    def pixel_area(self) -> np.ndarray:
        """Solid angle of each pixel."""

    @property
    def spacing(self) -> float:
        """Angle between neighbouring pixels, in radians, along the coarser axis."""

    @property
    def modes(self) -> Modes:
        """The angular modes; their ``k_perp`` is the multipole."""

    @property
    def highest_multipole(self) -> float:
        """The multipole up to which spectra can be trusted."""

    def sky_angles(self) -> tuple[np.ndarray, np.ndarray]:
        """Longitude and latitude of each pixel, in degrees."""

    def across(self) -> np.ndarray | None:
        """A direction along the rows of the map, if it has rows."""

    def neighbourly_order(self) -> np.ndarray:
        """The pixels, ordered so that any run of them is a compact patch."""

    def spectra(self, *maps: Array) -> list[np.ndarray]:
        """Tables of (Σ map × mode)² for each stack of maps, and of the cross power of two."""

    def coefficients(self, maps: Array) -> Array:
        """Σ map × mode, as (map, coefficient)."""

    @property
    def coefficient_rings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's place in a table, and the factor on its square there."""

    def locate(self, directions: np.ndarray) -> np.ndarray:
        """The pixel in each direction; -1 where there is none."""


def grid_of(cube: xr.Dataset) -> Grid:
    """The grid that the coordinates of ``cube`` describe."""
    return HealpixGrid(cube) if "cell" in cube.dims else FlatGrid(cube)


def local_axes(grid: Grid) -> np.ndarray:
    """Rows: two directions across the middle of the field, and the direction to it."""
    middle = grid.pixel_area @ grid.directions / grid.pixel_area.sum()
    if np.linalg.norm(middle) < 0.05:
        return np.eye(3)
    middle /= np.linalg.norm(middle)
    across = grid.across()
    if across is None:
        across = np.cross([0, 0, 1], middle) if abs(middle[2]) < 0.999 else np.array([1.0, 0, 0])
    across = across - middle * (across @ middle)
    across /= np.linalg.norm(across)
    return np.array([across, np.cross(middle, across), middle])


def field_radius(grid: Grid) -> float:
    """Angle from the middle of the field to its farthest pixel, in radians."""
    return float(np.arccos((grid.directions @ local_axes(grid)[2]).min().clip(-1, 1)))
