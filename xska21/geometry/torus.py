"""A flat map, padded on every side and closed on itself."""

from functools import cached_property

import ducc0
import numpy as np

from xska21.core.backend import Array, beside, irfftn, namespace, rfftn, to_host
from xska21.core.errors import InputError
from xska21.geometry.flat import FlatGrid, nearest_cell
from xska21.geometry.grid import Grid, local_axes
from xska21.geometry.modes import mirror_counts

_ACCURACY = 1e-9


class Torus:
    """The `Canvas` of a flat map. Its pixels all have the mean pixel's sides."""

    monopole = 1.0

    def __init__(self, grid: FlatGrid, margin: int = 0) -> None:
        self.grid: Grid = grid
        self._flat, self.shape = grid, grid.padded_shape(margin)
        self.sides = grid.sides
        self.size, self.pixel_area = int(np.prod(self.shape)), float(grid.sides.prod())
        self._corner = (np.array(self.shape) - grid.shape) // 2
        rows, columns = (slice(a, a + n) for a, n in zip(self._corner, grid.shape, strict=True))
        self._field = (slice(None), rows, columns)
        (ny, nx), (dy, dx) = self.shape, grid.sides
        self._k = 2 * np.pi * np.fft.fftfreq(ny, dy)[:, None], 2 * np.pi * np.fft.rfftfreq(nx, dx)
        self.wavenumber, self.ring = np.unique(np.hypot(*self._k).ravel(), return_inverse=True)
        self.multipole, self._twins = self.wavenumber, np.tile(mirror_counts(nx), ny)
        self.density = np.bincount(self.ring, self._twins) / (self.size * self.pixel_area)

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors to its pixels."""
        directions = self._flat.directions_at(
            np.indices(self.shape).reshape(2, -1).T - self._corner
        )
        if not np.isfinite(directions).all():
            raise InputError("the map comes too near the edge of its projection; use HEALPix")
        return directions

    def from_white(self, draws: np.ndarray) -> np.ndarray:
        """In the columns that are their own mirror image, only the symmetric half survives."""
        draws *= ((self._twins * self.size * self.pixel_area) ** -0.5).astype(draws.real.dtype)
        return draws

    def analyse(self, maps: Array) -> Array:
        """The coefficients of maps of the whole torus."""
        coefficients = rfftn(maps.reshape(-1, *self.shape), stack=True).reshape(len(maps), -1)
        coefficients *= 1 / self.size
        return coefficients

    def analyse_field(self, maps: Array) -> Array:
        """The coefficients of maps on the grid."""
        padded = namespace(maps).zeros((len(maps), *self.shape), maps.dtype)
        padded[self._field] = maps.reshape(-1, *self.grid.shape)
        return self.analyse(padded)

    def synthesize(self, coefficients: Array) -> Array:
        """Maps of the whole torus."""
        planes = coefficients.reshape(len(coefficients), self.shape[0], -1)
        return irfftn(planes, self.shape).reshape(len(planes), -1)

    def crop(self, maps: Array) -> Array:
        """The grid's part of maps of the whole torus."""
        return maps.reshape(-1, *self.shape)[self._field].reshape(len(maps), -1)

    def places(self, directions: np.ndarray) -> np.ndarray:
        """The row and the column in each direction, as fractions."""
        return self._flat.indices_at(directions) + self._corner

    def locate(self, directions: np.ndarray) -> np.ndarray:
        """The pixel in each direction; -1 past the padding."""
        return nearest_cell(self.places(directions), self.shape)

    def read(self, coefficients: Array, places: np.ndarray | None = None) -> Array:
        """The fields at ``places``, or else at the grid's pixels."""
        if places is None:
            return self.crop(self.synthesize(coefficients))
        planes = (to_host(coefficients) * self._twins).reshape(len(coefficients), self.shape[0], -1)
        phases = 2 * np.pi * np.nan_to_num(places) / self.shape
        # The transform takes each axis to be centred on zero, but the halved one starts there.
        values = ducc0.nufft.plan(
            nu2u=False, coord=phases, grid_shape=planes.shape[1:], epsilon=_ACCURACY, nthreads=1
        ).u2nu(forward=False, grid=np.fft.fftshift(planes, axes=1))
        return beside(
            (values * np.exp(1j * (planes.shape[2] // 2) * phases[:, 1])).real, coefficients
        )

    def read_oriented(
        self, coefficients: Array, order: int, places: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        """`read`, with each wave times cos and then sin of ``order`` times its heading."""
        angle = order * np.arctan2(self._k[1], self._k[0]).ravel()
        cos, sin = (beside(part, coefficients) for part in (np.cos(angle), np.sin(angle)))
        return self.read(coefficients * cos, places), self.read(coefficients * sin, places)

    def heading(self, directions: np.ndarray, toward: np.ndarray) -> np.ndarray:
        """The angle from the rising rows to the rising columns."""
        across, up, middle = self._axes
        # The axes at the middle of the map, carried along great circles to each direction.
        lean = np.sum(toward * (directions + middle), axis=-1) / (1 + directions @ middle)
        return np.arctan2(*(toward @ axis - lean * (directions @ axis) for axis in (across, up)))

    @cached_property
    def _axes(self) -> np.ndarray:
        axes = local_axes(self.grid)
        axes[1] *= np.sign(axes[1] @ self._flat.up())
        return axes
