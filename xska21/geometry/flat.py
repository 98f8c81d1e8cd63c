"""Maps on a projection plane."""

from functools import cached_property

import ducc0
import numpy as np
import xarray as xr

from xska21.core.backend import Array, irfftn, namespace, rfftn
from xska21.core.coordinates import equal_area_projection, even_step, read_record
from xska21.core.errors import InputError
from xska21.geometry.modes import Lattice, pairs

# Zeros around the map keep its opposite edges from being neighbours.
_PADDING = 1.25
_MOST_STRETCH = 1.6
_FRAMES = {"RA": ("ra", "dec"), "GLON": ("glon", "glat"), "ELON": ("elon", "elat")}


def z_order(shape: tuple[int, ...]) -> np.ndarray:
    """The cells of a 2-D array, along a curve on which any run of them is compact."""
    rows, columns = np.indices(shape).reshape(2, -1)
    bits = range(max(shape).bit_length())
    return np.argsort(sum(((rows >> b & 1) * 2 + (columns >> b & 1)) << 2 * b for b in bits))


class FlatGrid:
    """A `Grid` whose ``x`` and ``y`` are degrees in the plane of a FITS projection."""

    dims: tuple[str, ...] = ("y", "x")
    whole_sky = False

    def __init__(self, cube: xr.Dataset) -> None:
        self._x, self._y = cube.x.values, cube.y.values
        self._cards = read_record(cube, "projection", equal_area_projection())
        self.shape: tuple[int, ...] = (len(self._y), len(self._x))
        self.frame = _FRAMES.get(self._cards["CTYPE1"][:4].strip("-"), ("lon", "lat"))

    def sky_angles(self) -> tuple[np.ndarray, np.ndarray]:
        """Longitude and latitude of each pixel in degrees; NaN where it is off the sky."""
        from astropy.wcs import WCS

        wcs = WCS({**self._cards, "CRPIX1": 0.0, "CRPIX2": 0.0}, fix=False)
        longitude, latitude = wcs.wcs_pix2world(*np.meshgrid(self._x, self._y), 1)
        return longitude.ravel() % 360, latitude.ravel()

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors to the pixel centres, (pixel, 3)."""
        longitude, latitude = np.radians(self.sky_angles())
        if not np.isfinite(latitude).all():
            raise InputError("the map runs off the edge of its projection; select a smaller field")
        ring = np.cos(latitude)
        return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], -1)

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        """The step on the sphere from each pixel to the next along y, and along x."""
        for name, values in (("y", self._y), ("x", self._x)):
            even_step(values, name)
        field = self.directions.reshape(*self.shape, 3)
        return [step.reshape(-1, 3) for step in np.gradient(field, axis=(0, 1))]

    @cached_property
    def pixel_area(self) -> np.ndarray:
        """Solid angle of each pixel."""
        up, across = self._edges
        return np.abs(np.sum(np.cross(up, across) * self.directions, axis=-1))

    @cached_property
    def _sides(self) -> np.ndarray:
        """The mean pixel's sides on the sky, which may be far from their lengths in the plane."""
        sides = np.array([np.linalg.norm(edge, axis=-1).mean() for edge in self._edges])
        return sides * np.sqrt(self.pixel_area.mean() / sides.prod())

    @property
    def spacing(self) -> float:
        """Angle between neighbouring pixels, in radians, along the coarser axis."""
        return float(self._sides.max())

    @property
    def highest_multipole(self) -> float:
        """The Nyquist multipole."""
        return np.pi / self.spacing

    @cached_property
    def modes(self) -> Lattice:
        """The Fourier modes of the padded map."""
        lengths = np.linalg.norm(self._edges, axis=-1)
        if (lengths.max(axis=1) > _MOST_STRETCH * lengths.min(axis=1)).any():
            raise InputError(
                "the field is too wide for its projection to pass as flat; "
                "select a smaller one, or reproject the cube to HEALPix"
            )
        shape = [ducc0.fft.good_size(int(size * _PADDING), True) for size in self.shape]
        return Lattice([*shape, 1], [*(shape * self._sides), 1.0])

    def across(self) -> np.ndarray:
        """The direction along the rows."""
        return self._edges[1].mean(axis=0)

    def neighbourly_order(self) -> np.ndarray:
        """The pixels in Z order."""
        return z_order(self.shape)

    def spectra(self, *maps: Array) -> list[np.ndarray]:
        """Tables of power for each stack of maps, and of the cross power of two."""

        def transform(stack: Array) -> Array:
            padded = namespace(stack).zeros((len(stack), *self.modes.shape[:2]), stack.dtype)
            padded[:, : self.shape[0], : self.shape[1]] = stack.reshape(-1, *self.shape)
            return rfftn(padded, stack=True)[..., None]

        return [self.modes.average(*pair) for pair in pairs([*map(transform, maps)])]

    def coefficient_multipoles(self) -> np.ndarray:
        """The multipole of each coefficient of a real-input FFT."""
        (ny, nx, _), (dy, dx) = self.modes.shape, self._sides
        return (
            2 * np.pi * np.hypot(np.fft.fftfreq(ny, dy)[:, None], np.fft.rfftfreq(nx, dx)).ravel()
        )

    def synthesize(self, coefficients: np.ndarray) -> np.ndarray:
        """Maps from coefficients, which are overwritten."""
        ny, nx, _ = self.modes.shape
        coefficients = coefficients.reshape(len(coefficients), ny, -1)
        # In the columns that are their own mirror image, only the symmetric half survives.
        coefficients[:, :, [0] if nx % 2 else [0, -1]] *= 2**0.5
        maps = irfftn(coefficients, (ny, nx))[:, : self.shape[0], : self.shape[1]]
        return (maps * float(2 * self.modes.volume) ** -0.5).reshape(len(maps), -1)
