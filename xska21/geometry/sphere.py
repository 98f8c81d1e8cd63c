"""HEALPix maps. Spherical harmonics run on the host, in ducc0."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ducc0
import numpy as np
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.errors import InputError
from xska21.core.threads import thread_count
from xska21.geometry.frames import FRAMES, to_vectors
from xska21.geometry.modes import Harmonics, pairs


def healpix_base(nside: int) -> Any:
    """The RING pixels of a sphere."""
    return ducc0.healpix.Healpix_Base(nside, "RING")


def nest_to_ring(nside: int, pixels: np.ndarray) -> np.ndarray:
    """RING numbers of NESTED pixels."""
    return ducc0.healpix.Healpix_Base(nside, "NEST").nest2ring(pixels.astype(np.int64))


@dataclass(frozen=True)
class Rings:
    """The ``span`` of a sphere's rings that some cells touch, and each cell's slot in them."""

    layout: dict[str, Any]
    span: slice
    slots: np.ndarray | slice

    def spread(self, maps: np.ndarray) -> np.ndarray:
        """Maps of the cells as maps of the rings, zero elsewhere."""
        if isinstance(self.slots, slice):
            return maps
        rings = np.zeros((len(maps), int(self.layout["nphi"].sum())), maps.dtype)
        rings[:, self.slots] = maps
        return rings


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
        self.frame = FRAMES.get(cube.attrs.get("frame", ""), ("lon", "lat"))
        self.whole_sky = len(self.cells) == 12 * self.nside**2
        self.spacing = float(np.sqrt(np.pi / 3) / self.nside)
        self.highest_multipole = 2.0 * self.nside + 1
        self.modes = Harmonics(3 * self.nside - 1)

    @property
    def _base(self) -> Any:
        return healpix_base(self.nside)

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
        found = self.locate(to_vectors(longitude, latitude))
        return np.where(found >= 0, values[found], np.nan)

    def locate(self, directions: np.ndarray) -> np.ndarray:
        """The pixel in each direction; -1 where there is none."""
        wanted, order = self._base.vec2pix(directions), self._order
        found = order[np.searchsorted(self.cells, wanted, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.cells[found] == wanted, found, -1)

    @cached_property
    def _order(self) -> np.ndarray:
        return self.cells.argsort()

    def across(self) -> None:
        """The sphere has no rows."""

    def neighbourly_order(self) -> np.ndarray:
        """The pixels in the NESTED order of a finer grid."""
        finer = ducc0.healpix.Healpix_Base(2 ** self.nside.bit_length(), "NEST")
        return finer.vec2pix(self.directions).argsort()

    def spectra(self, *maps: Array) -> list[np.ndarray]:
        """Tables of power for each stack of maps, and of the cross power of two."""
        multipole, share = self.coefficient_rings

        def average(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            products = (first * second.conj()).real * share
            return np.array([np.bincount(multipole, row) for row in products])

        return [average(*pair) for pair in pairs([*map(self.coefficients, maps)])]

    @cached_property
    def coefficient_rings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's place in a table, and the factor on its square there."""
        multipole = np.triu_indices(len(self.modes.count))[1]
        twins = np.where(np.arange(len(multipole)) < len(self.modes.count), 1.0, 2.0)
        return multipole, 4 * np.pi * twins / self.modes.count[multipole]

    def coefficients(self, maps: Array) -> np.ndarray:
        """Σ map × mode, as (map, coefficient), on the host."""
        options = {"lmax": len(self.modes.count) - 1, "spin": 0, "nthreads": thread_count()}
        rings = self.rings.spread(to_host(maps))[:, None]
        return ducc0.sht.adjoint_synthesis(map=rings, **self.rings.layout, **options)[:, 0]

    @cached_property
    def rings(self) -> Rings:
        """The rings in use, which are all that a transform need visit."""
        info = self._base.sht_info()
        starts = info["ringstart"].astype(np.int64)
        first, last = np.searchsorted(starts, [self.cells.min(), self.cells.max()], "right") - 1
        span, slots = slice(first, last + 1), self.cells - starts[first]
        layout = {key: values[span] for key, values in info.items()}
        layout["ringstart"] = layout["ringstart"] - layout["ringstart"][0]
        in_order = np.array_equal(slots, np.arange(layout["nphi"].sum()))
        return Rings(layout, span, slice(None) if in_order else slots)
