"""HEALPix maps. Spherical harmonics run on the host, in ducc0."""

from functools import cached_property
from typing import Any

import ducc0
import numpy as np
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.errors import InputError
from xska21.core.threads import thread_count
from xska21.geometry.modes import Harmonics, pairs

_FRAMES = {"galactic": ("glon", "glat"), "icrs": ("ra", "dec"), "ecliptic": ("elon", "elat")}


def nest_to_ring(nside: int, pixels: np.ndarray) -> np.ndarray:
    """RING numbers of NESTED pixels."""
    return ducc0.healpix.Healpix_Base(nside, "NEST").nest2ring(pixels.astype(np.int64))


class HealpixGrid:
    """A `Grid` on all or part of a HEALPix sphere."""

    dims: tuple[str, ...] = ("cell",)

    def __init__(self, cube: xr.Dataset) -> None:
        attrs = cube.cell_ids.attrs
        if not attrs.keys() & {"level", "nside"}:
            raise InputError("cell_ids has no HEALPix level attribute; build the cube with xs.cube")
        self.nside = int(attrs.get("nside") or 2 ** attrs["level"])
        self.cells = cube.cell_ids.values.astype(np.int64)
        if attrs.get("indexing_scheme") == "nested":
            self.cells = nest_to_ring(self.nside, self.cells)
        self.shape: tuple[int, ...] = (len(self.cells),)
        self.frame = _FRAMES.get(cube.attrs.get("frame", ""), ("lon", "lat"))
        self.whole_sky = len(self.cells) == 12 * self.nside**2
        self.spacing = float(np.sqrt(np.pi / 3) / self.nside)
        self.highest_multipole = 2.0 * self.nside + 1
        self.modes = Harmonics(3 * self.nside - 1)

    @property
    def _base(self) -> Any:
        return ducc0.healpix.Healpix_Base(self.nside, "RING")

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors to the pixel centres, (pixel, 3)."""
        return self._base.pix2vec(self.cells)

    def sky_angles(self) -> tuple[np.ndarray, np.ndarray]:
        """Longitude and latitude of each pixel, in degrees."""
        colatitude, longitude = np.degrees(self._base.pix2ang(self.cells)).T
        return longitude, 90 - colatitude

    @property
    def pixel_area(self) -> np.ndarray:
        """Solid angle of each pixel."""
        return np.full(self.shape, self.spacing**2)

    def sample(self, values: np.ndarray, longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
        """One map's value at each position in degrees; NaN where it has no cell."""
        wanted = self._base.ang2pix(np.radians(np.stack([90 - latitude, longitude % 360], axis=-1)))
        order = self.cells.argsort()
        found = order[np.searchsorted(self.cells, wanted, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.cells[found] == wanted, values[found], np.nan)

    def across(self) -> None:
        """The sphere has no rows."""

    def neighbourly_order(self) -> np.ndarray:
        """The pixels in the NESTED order of a finer grid."""
        finer = ducc0.healpix.Healpix_Base(2 ** self.nside.bit_length(), "NEST")
        return finer.vec2pix(self.directions).argsort()

    def spectra(self, *maps: Array) -> list[np.ndarray]:
        """Tables of power for each stack of maps, and of the cross power of two."""
        multipole = self.coefficient_multipoles().astype(int)
        twins = np.where(np.arange(len(multipole)) < len(self.modes.count), 1.0, 2.0)

        def average(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            sums = [np.bincount(multipole, row) for row in (first * second.conj()).real * twins]
            return 4 * np.pi * np.array(sums) / self.modes.count

        return [average(*pair) for pair in pairs([*map(self._analyse, maps)])]

    def _analyse(self, stack: Array) -> np.ndarray:
        rings, slots, size = self._rings
        sphere = np.zeros((len(stack), 1, size), stack.dtype)
        sphere[:, 0, slots] = to_host(stack)
        return ducc0.sht.adjoint_synthesis(map=sphere, nthreads=thread_count(), **rings)[:, 0]

    def coefficient_multipoles(self) -> np.ndarray:
        """The multipole of each a_ℓm with m ≥ 0, in healpy's order."""
        return np.triu_indices(len(self.modes.count))[1].astype(np.float64)

    def synthesize(self, coefficients: np.ndarray) -> np.ndarray:
        """Maps from coefficients, which are overwritten."""
        rings, slots, _ = self._rings
        zonal = len(self.modes.count)
        coefficients[:, :zonal].imag = 0
        coefficients[:, zonal:] *= 2**-0.5
        maps = ducc0.sht.synthesis(alm=coefficients[:, None], nthreads=thread_count(), **rings)
        return maps[:, 0, slots]

    @cached_property
    def _rings(self) -> tuple[dict[str, Any], np.ndarray, int]:
        """The transform's arguments for just the rings in use, each cell's slot, and their size."""
        info = self._base.sht_info()
        starts = info["ringstart"].astype(np.int64)
        first, last = np.searchsorted(starts, [self.cells.min(), self.cells.max()], "right") - 1
        rings = {key: values[first : last + 1] for key, values in info.items()}
        rings["ringstart"] = rings["ringstart"] - rings["ringstart"][0]
        options = {"lmax": len(self.modes.count) - 1, "spin": 0}
        return rings | options, self.cells - starts[first], int(rings["nphi"].sum())
