"""The closed surface around a grid, on which fields are drawn and beams are applied.

Around a flat map it is a torus, a little larger than the map. Around HEALPix cells, and around a
map whose projection distorts it too much, it is the sphere.
"""

from typing import Any, Protocol

import numpy as np

from xska21.core.backend import Array
from xska21.geometry.flat import FlatGrid
from xska21.geometry.globe import Globe, ProjectedGlobe
from xska21.geometry.grid import Grid
from xska21.geometry.sphere import HealpixGrid
from xska21.geometry.torus import Torus


class Harmonic(Protocol):
    """Transforms between a grid's maps, (map, pixel), and coefficients, (map, coefficient)."""

    #: The distinct angular wavenumbers, rising from zero, and the one that each coefficient has.
    wavenumber: np.ndarray
    ring: np.ndarray

    def analyse_field(self, maps: Array) -> Array:
        """The coefficients of maps on the grid, taken as zero outside it."""

    def places(self, directions: np.ndarray) -> Any:
        """Unit vectors in the form that `read` takes."""

    def read(self, coefficients: Array, places: Any = None) -> Array:
        """The fields at ``places``, or else at the grid's pixels. Coefficients are overwritten."""

    def read_oriented(
        self, coefficients: Array, order: int, places: Any = None
    ) -> tuple[Array, Array]:
        """`read`, with each wave times cos and then sin of ``order`` times its `heading`."""

    def heading(self, directions: np.ndarray, toward: np.ndarray) -> np.ndarray:
        """The angle on this surface of the way from each direction toward another."""


class Canvas(Harmonic, Protocol):
    """A `Harmonic` surface that has pixels of its own, the grid's among them."""

    grid: Grid
    #: Its number of pixels, and the solid angle of each.
    size: int
    pixel_area: float
    #: The rows and columns, and the sides of a pixel, of a flat lattice that is much like it.
    shape: list[int]
    sides: np.ndarray
    #: For each wavenumber, the multipole, and the variance of a map with unit power there.
    multipole: np.ndarray
    density: np.ndarray
    #: The first coefficient of a map of ones.
    monopole: float

    @property
    def directions(self) -> np.ndarray:
        """Unit vectors to its pixels."""

    def from_white(self, draws: np.ndarray) -> np.ndarray:
        """Coefficients from complex ``draws`` whose two parts each have variance C_ℓ, in place."""

    def analyse(self, maps: np.ndarray) -> np.ndarray:
        """The coefficients of maps of the whole canvas."""

    def synthesize(self, coefficients: np.ndarray) -> np.ndarray:
        """Maps of the whole canvas. Coefficients are overwritten."""

    def crop(self, maps: np.ndarray) -> np.ndarray:
        """The grid's part of maps of the whole canvas."""

    def locate(self, directions: np.ndarray) -> np.ndarray:
        """The pixel of the canvas in each direction; -1 where it has none."""


def canvas_of(grid: Grid, margin: int = 0) -> Canvas:
    """The canvas of ``grid``; a torus has at least ``margin`` pixels between opposite edges."""
    if isinstance(grid, FlatGrid):
        return Torus(grid, margin)
    assert isinstance(grid, HealpixGrid)
    return Globe(grid)


def surface_for(grid: Grid, reach: float, highest: float) -> Harmonic:
    """A surface for a kernel that spans ``reach`` radians, and has no waves past ``highest``."""
    if isinstance(grid, HealpixGrid):
        return Globe(grid, highest)
    assert isinstance(grid, FlatGrid)
    if grid.is_distorted:
        return ProjectedGlobe(grid, highest)
    return Torus(grid, min(int(reach / grid.sides.min()) + 1, 2 * max(grid.shape)))
