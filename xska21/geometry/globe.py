"""The sphere as a canvas. Its transforms run on the host, in ducc0."""

from functools import cache, cached_property
from typing import Any

import ducc0
import numpy as np
import scipy.linalg

from xska21.core.backend import Array, beside, to_host
from xska21.core.errors import InputError
from xska21.core.threads import thread_count
from xska21.geometry.frames import bearing
from xska21.geometry.grid import Grid
from xska21.geometry.sphere import HealpixGrid, healpix_base

_ACCURACY = 1e-9
_HIGHEST_PROJECTED = 8192
# Ring weights integrate every multipole up to this many times nside; past it they grow wild.
_EXACT_MULTIPOLES = 3.5


class _Sphere:
    """Spherical harmonics up to ``lmax``, in healpy's order, read at any places."""

    def __init__(self, grid: Grid, lmax: int) -> None:
        self.grid, self.multipole = grid, np.arange(lmax + 1.0)
        self.wavenumber = np.sqrt(self.multipole * (self.multipole + 1))
        self.ring = np.concatenate([np.arange(m, lmax + 1) for m in range(lmax + 1)])

    def _options(self, spin: int = 0) -> dict[str, Any]:
        return {"lmax": len(self.multipole) - 1, "spin": spin, "nthreads": thread_count()}

    def places(self, directions: np.ndarray) -> np.ndarray:
        """Colatitudes and longitudes, in radians."""
        return ducc0.healpix.vec2ang(directions)

    def heading(self, directions: np.ndarray, toward: np.ndarray) -> np.ndarray:
        """The angle from south to east."""
        return np.pi - bearing(directions, toward)

    def read(self, coefficients: Array, places: np.ndarray | None = None) -> Array:
        """The fields at ``places``, or else at the grid's pixels."""
        return beside(self._maps(to_host(coefficients), 0, places)[:, 0], coefficients)

    def read_oriented(
        self, coefficients: Array, order: int, places: np.ndarray | None = None
    ) -> tuple[Array, Array]:
        """The two parts of a field of spin ``order``."""
        sign = 1.0 if order % 4 else -1.0
        parts = beside(self._maps(sign * to_host(coefficients), order, places), coefficients)
        return parts[:, 0], parts[:, 1]

    def _maps(self, coefficients: np.ndarray, spin: int, places: np.ndarray | None) -> np.ndarray:
        options = self._options(spin) | {"mode": "GRAD_ONLY" if spin else "STANDARD"}
        if places is None:
            return self._at_pixels(coefficients, options)
        return _at_places(coefficients, places, options)

    def _at_pixels(self, coefficients: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        return _at_places(coefficients, self.places(self.grid.directions), options)


def _at_places(coefficients: np.ndarray, places: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    return np.array(
        [
            ducc0.sht.synthesis_general(alm=alm[None], loc=places, epsilon=_ACCURACY, **options)
            for alm in coefficients.astype(complex, copy=False)
        ]
    )


class Globe(_Sphere):
    """The `Canvas` of HEALPix cells: the whole sphere at their resolution."""

    monopole = float(np.sqrt(4 * np.pi))

    def __init__(self, grid: HealpixGrid, highest: float = np.inf) -> None:
        super().__init__(grid, int(min(3 * grid.nside - 1, max(highest, 4))))
        self._cells = grid
        self.size, self.pixel_area = 12 * grid.nside**2, grid.spacing**2
        self.shape, self.sides = [round(np.sqrt(self.size))] * 2, np.full(2, grid.spacing)
        self.density = (2 * self.multipole + 1) / (4 * np.pi)

    @cached_property
    def _whole(self) -> dict[str, Any]:
        return healpix_base(self._cells.nside).sht_info()

    @property
    def directions(self) -> np.ndarray:
        """Unit vectors to its pixels."""
        return healpix_base(self._cells.nside).pix2vec(np.arange(self.size))

    def locate(self, directions: np.ndarray) -> np.ndarray:
        """The pixel in each direction."""
        return healpix_base(self._cells.nside).vec2pix(directions)

    def crop(self, maps: np.ndarray) -> np.ndarray:
        """The grid's part of maps of the whole sphere."""
        return maps.take(self._cells.cells, axis=1)

    def from_white(self, draws: np.ndarray) -> np.ndarray:
        """Coefficients with m = 0 are real, and the others stand for -m too."""
        zonal = len(self.multipole)
        draws[:, :zonal].imag = 0
        draws[:, zonal:] *= 2**-0.5
        return draws

    def synthesize(self, coefficients: np.ndarray) -> np.ndarray:
        """Maps of the whole sphere."""
        return ducc0.sht.synthesis(alm=coefficients[:, None], **self._whole, **self._options())[
            :, 0
        ]

    def _at_pixels(self, coefficients: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        rings = self._cells.rings
        maps = ducc0.sht.synthesis(alm=coefficients[:, None], **rings.layout, **options)
        return maps[:, :, rings.slots]

    def analyse(self, maps: np.ndarray) -> np.ndarray:
        """The coefficients of maps of the whole sphere."""
        return self._integrate(maps, self._whole, slice(None))

    def analyse_field(self, maps: Array) -> Array:
        """The coefficients of maps on the grid."""
        rings = self._cells.rings
        return beside(self._integrate(rings.spread(to_host(maps)), rings.layout, rings.span), maps)

    def _integrate(self, maps: np.ndarray, layout: dict[str, Any], span: slice) -> np.ndarray:
        areas = _ring_areas(self._cells.nside)[span].repeat(layout["nphi"].astype(int))
        weighted = (maps * areas)[:, None]
        return ducc0.sht.adjoint_synthesis(map=weighted, **layout, **self._options())[:, 0]


class ProjectedGlobe(_Sphere):
    """The sphere, seen through the pixels of a flat map at their true positions."""

    def __init__(self, grid: Grid, highest: float) -> None:
        lmax = int(min(grid.highest_multipole, max(highest, 4)))
        if lmax > _HIGHEST_PROJECTED:
            raise InputError(
                "the projection distorts this map, and the beam is too fine to apply on the "
                "sphere; reproject the cube to ZEA about its own middle"
            )
        super().__init__(grid, lmax)

    def analyse_field(self, maps: Array) -> Array:
        """The coefficients of maps on the grid."""
        options = self._options() | {"loc": self.places(self.grid.directions), "epsilon": _ACCURACY}
        weighted = to_host(maps) * self.grid.pixel_area
        rows = [ducc0.sht.adjoint_synthesis_general(map=row[None], **options) for row in weighted]
        return beside(np.concatenate(rows), maps)


@cache
def _ring_areas(nside: int) -> np.ndarray:
    """The quadrature weight of a pixel in each ring: as near its area as exactness allows.

    With these, one transform is as accurate as healpy's three iterations on equal weights.
    """
    layout = healpix_base(nside).sht_info()
    share = layout["nphi"][: 2 * nside] * np.r_[np.full(2 * nside - 1, 2), 1] / (12 * nside**2)
    top = int(_EXACT_MULTIPOLES * nside) - 1
    legendre = np.polynomial.legendre.legvander(np.cos(layout["theta"][: 2 * nside]), top)
    rows = legendre[:, ::2].T * np.sqrt(2 * np.arange(0, top + 1, 2) + 1)[:, None]
    wanting = np.eye(1, len(rows))[0] - rows @ share
    gram = (rows * share) @ rows.T + 1e-12 * np.eye(len(rows))
    north = 1 + scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), wanting) @ rows
    return np.r_[north, north[-2::-1]] * np.pi / (3 * nside**2)
