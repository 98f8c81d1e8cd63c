"""Maps on a projection plane."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import ducc0
import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace, rfftn
from xska21.core.coordinates import equal_area_projection, even_step, read_record
from xska21.core.errors import InputError
from xska21.geometry.frames import to_angles, to_vectors
from xska21.geometry.modes import Lattice, pairs

# Zeros around the map keep its opposite edges from being neighbours.
_PADDING = 1.25
_MOST_STRETCH = 1.6
# How far a circle on the map may be from one on the sky: in its mean width, and along any axis.
_MOST_SWELLING, _MOST_SQUEEZE = 0.01, 0.025
# How far the side of any pixel may be from the mean.
_MOST_UNEVEN = 0.1
_FRAMES = {"RA": ("ra", "dec"), "GLON": ("glon", "glat"), "ELON": ("elon", "elat")}


def z_order(shape: tuple[int, ...]) -> np.ndarray:
    """The cells of a 2-D array, along a curve on which any run of them is compact."""
    rows, columns = np.indices(shape).reshape(2, -1)
    bits = range(max(shape).bit_length())
    return np.argsort(sum(((rows >> b & 1) * 2 + (columns >> b & 1)) << 2 * b for b in bits))


def nearest_cell(indices: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The cell of a 2-D array at each fractional (row, column); -1 outside it."""
    rows, columns = np.floor(indices + 0.5).T
    inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    return np.where(inside, rows * shape[1] + columns, -1).astype(np.int64)


class FlatGrid:
    """A `Grid` whose ``x`` and ``y`` are degrees in the plane of a FITS projection."""

    dims: tuple[str, ...] = ("y", "x")
    whole_sky = False

    def __init__(self, cube: xr.Dataset) -> None:
        self._x, self._y = cube.x.values, cube.y.values
        self._cards = read_record(cube, "projection", equal_area_projection())
        self.shape: tuple[int, ...] = (len(self._y), len(self._x))
        self.frame = _FRAMES.get(self._cards["CTYPE1"][:4].strip("-"), ("lon", "lat"))

    def _wcs(self) -> Any:
        from astropy.wcs import WCS

        return WCS({**self._cards, "CRPIX1": 0.0, "CRPIX2": 0.0}, fix=False)

    def sky_angles(self) -> tuple[np.ndarray, np.ndarray]:
        """Longitude and latitude of each pixel in degrees; NaN where it is off the sky."""
        longitude, latitude = self._wcs().wcs_pix2world(*np.meshgrid(self._x, self._y), 1)
        return longitude.ravel() % 360, latitude.ravel()

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors to the pixel centres, (pixel, 3)."""
        directions = to_vectors(*self.sky_angles())
        if not np.isfinite(directions).all():
            raise InputError("the map runs off the edge of its projection; select a smaller field")
        return directions

    def directions_at(self, indices: np.ndarray) -> np.ndarray:
        """Unit vectors to any (row, column), which may be fractions or lie outside the map."""
        y, x = (indices * self._steps() + [self._y[0], self._x[0]]).T
        return to_vectors(*self._wcs().wcs_pix2world(x, y, 1))

    def indices_at(self, directions: np.ndarray) -> np.ndarray:
        """The inverse of `directions_at`; NaN where the projection does not reach."""
        x, y = self._wcs().wcs_world2pix(*to_angles(directions), 1)
        return np.column_stack([y - self._y[0], x - self._x[0]]) / self._steps()

    def locate(self, directions: np.ndarray) -> np.ndarray:
        """The pixel in each direction; -1 where there is none."""
        return nearest_cell(self.indices_at(directions), self.shape)

    def _steps(self) -> np.ndarray:
        return np.array([even_step(self._y, "y"), even_step(self._x, "x")])

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        """The step on the sphere from each pixel to the next along y, and along x."""
        self._steps()  # refuses uneven axes
        field = self.directions.reshape(*self.shape, 3)
        return [step.reshape(-1, 3) for step in np.gradient(field, axis=(0, 1))]

    @cached_property
    def pixel_area(self) -> np.ndarray:
        """Solid angle of each pixel."""
        up, across = self._edges
        return np.abs(np.sum(np.cross(up, across) * self.directions, axis=-1))

    @cached_property
    def sides(self) -> np.ndarray:
        """The mean pixel's sides on the sky, which may be far from their lengths in the plane."""
        sides = np.array([np.linalg.norm(edge, axis=-1).mean() for edge in self._edges])
        return sides * np.sqrt(self.pixel_area.mean() / sides.prod())

    @property
    def spacing(self) -> float:
        """Angle between neighbouring pixels, in radians, along the coarser axis."""
        return float(self.sides.max())

    @property
    def highest_multipole(self) -> float:
        """The Nyquist multipole."""
        return np.pi / self.spacing

    @cached_property
    def modes(self) -> Lattice:
        """The Fourier modes of the padded map."""
        shape = self.padded_shape()
        return Lattice([*shape, 1], [*(shape * self.sides), 1.0])

    @cached_property
    def is_distorted(self) -> bool:
        """Whether a beam would have the wrong width somewhere, if the map were taken as flat."""
        up, across = (edge / side for edge, side in zip(self._edges, self.sides, strict=True))
        a, b, c = (np.sum(p * q, axis=-1) for p, q in ((up, up), (across, across), (up, across)))
        axes = np.sqrt((a + b) / 2 + np.outer([1, -1], np.hypot((a - b) / 2, c)))
        swelling = np.abs(np.sqrt(axes.prod(axis=0)) - 1).max()
        return bool(swelling > _MOST_SWELLING or np.abs(axes - 1).max() > _MOST_SQUEEZE)

    def require_even(self) -> None:
        """Refuse a map on which no grid of like cells can stand for the pixels."""
        lengths = np.linalg.norm(self._edges, axis=-1) / self.sides[:, None]
        if np.abs(lengths - 1).max() > _MOST_UNEVEN:
            raise InputError("the field is too wide to be taken as flat; select a smaller one")

    def padded_shape(self, margin: int = 0) -> list[int]:
        """A shape for transforms, with at least ``margin`` pixels between opposite edges."""
        lengths = np.linalg.norm(self._edges, axis=-1)
        if (lengths.max(axis=1) > _MOST_STRETCH * lengths.min(axis=1)).any():
            raise InputError(
                "the field is too wide for its projection to pass as flat; "
                "select a smaller one, or reproject the cube to HEALPix"
            )
        return [ducc0.fft.good_size(max(int(n * _PADDING), n + margin), True) for n in self.shape]

    def up(self) -> np.ndarray:
        """The direction along the columns."""
        return self._edges[0].mean(axis=0)

    def across(self) -> np.ndarray:
        """The direction along the rows."""
        return self._edges[1].mean(axis=0)

    def neighbourly_order(self) -> np.ndarray:
        """The pixels in Z order."""
        return z_order(self.shape)

    def spectra(self, *maps: Array) -> list[np.ndarray]:
        """Tables of power for each stack of maps, and of the cross power of two."""
        transforms = [self._transform(stack)[..., None] for stack in maps]
        return [self.modes.average(*pair) for pair in pairs(transforms)]

    def coefficients(self, maps: Array) -> Array:
        """Σ map × mode, as (map, coefficient)."""
        return self._transform(maps).reshape(len(maps), -1)

    @cached_property
    def coefficient_rings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's place in a table, and the factor on its square there."""
        return self.modes.rings(self.modes.shape[1] // 2 + 1)

    def _transform(self, stack: Array) -> Array:
        padded = namespace(stack).zeros((len(stack), *self.modes.shape[:2]), stack.dtype)
        padded[:, : self.shape[0], : self.shape[1]] = stack.reshape(-1, *self.shape)
        return rfftn(padded, stack=True)
