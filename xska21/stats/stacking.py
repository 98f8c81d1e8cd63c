"""The `stack` verb."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from xska21.core.backend import to_host
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.model import CUBES, as_block, ascending, measured, voxels_of
from xska21.core.options import Number
from xska21.core.units import label, unit_of, whole_number
from xska21.core.verb import verb
from xska21.geometry.frames import frame_name, rotated
from xska21.geometry.grid import Grid
from xska21.geometry.line import channel_spacing, lattice_index
from xska21.stats.galaxies import Galaxies, Points

_LEAST_SHIFTS = 16
_WIDEST = 32
#: In a cube that the default stack fits.
FEWEST_CHANNELS = 25


@dataclass(frozen=True)
class Stencil:
    """What is cut out around each galaxy: ``side`` pixels and ``depth`` channels each way."""

    side: int
    depth: int
    #: In degrees: the side of a pixel, and the radius within which the spectrum is averaged.
    step: float
    aperture: float

    @classmethod
    def of(cls, cube: xr.Dataset, grid: Grid, radius: Any, aperture: Any, channels: Any) -> Self:
        """From the options of `stack`, with the defaults that suit the cube."""
        step, count = float(np.degrees(grid.spacing)), cube.sizes["frequency"]
        beam = float(cube.beam_fwhm.mean()) if "beam_fwhm" in cube.coords else 0.0
        aperture = beam / 2 if aperture is None else Number("deg", least=0)(aperture, "aperture")
        radius = (
            max(4 * aperture, 3 * step)
            if radius is None
            else Number("deg", least=0)(radius, "radius")
        )
        depth = (
            min(10, count // 6) if channels is None else whole_number(channels, "channels", least=0)
        )
        if count < 2 * depth + 1 + _LEAST_SHIFTS:
            raise InputError(
                f"a stack of {2 * depth + 1} channels needs {_LEAST_SHIFTS} more for its errors, "
                f"and the cube has {count}; lower channels=, or select a wider band"
            )
        if (side := int(max(radius, aperture) / step + 0.5)) > _WIDEST:
            raise InputError(f"a radius of {side} pixels is over the limit of {_WIDEST}; lower it")
        return cls(side, depth, step, aperture)

    @property
    def angles(self) -> np.ndarray:
        """Along each side of a cut-out, in degrees."""
        return np.arange(-self.side, self.side + 1) * self.step

    def neighbours(self, grid: Grid, pixels: np.ndarray, reach: float = np.inf) -> np.ndarray:
        """(offset, pixel): the pixel at each offset north and east within ``reach``, or -1."""
        middle, pole = (
            grid.directions[pixels],
            rotated(np.eye(3)[2], "icrs", frame_name(grid.frame)),
        )
        east = np.cross(pole + 1e-12, middle)
        east /= np.linalg.norm(east, axis=1, keepdims=True)
        north, found = np.cross(middle, east), []
        for up, across in np.stack(np.meshgrid(*[self.angles] * 2, indexing="ij"), -1).reshape(
            -1, 2
        ):
            if np.hypot(up, across) <= reach * (1 + 1e-9):
                found.append(
                    grid.locate(middle + np.radians(up) * north + np.radians(across) * east)
                )
        return np.array(found)

    def offsets(self, frequency: np.ndarray) -> xr.Variable:
        """The frequency of each channel of a cut-out, less the galaxy's."""
        steps = np.arange(-self.depth, self.depth + 1)
        return xr.Variable("offset", steps * channel_spacing(frequency).mean(), {"units": "Hz"})


class Stacker:
    """Weighted means of an in-memory cube around any points."""

    def __init__(self, cube: xr.Dataset, grid: Grid, stencil: Stencil, weighted: bool) -> None:
        self._grid, self._stencil = grid, stencil
        block = as_block(cube, ("frequency", *grid.dims))
        weight = to_host(block.weights() if weighted else 1.0 * block.good())
        if not weight.any():
            raise InputError(
                "every voxel is flagged, blank or of zero weight; check FLAG and WEIGHT"
            )
        values = np.where(weight > 0, to_host(block.values), 0.0)
        # Dropped channels get their places back, and the last pixel stands for all outside.
        self._place = lattice_index(cube.frequency.values).astype(int)
        self._sums = np.zeros((2, len(grid.pixel_area) + 1, self._place[-1] + 1))
        self._sums[:, :-1, self._place] = np.reshape(
            [weight * values, weight], (2, len(weight), -1)
        ).mT
        near = stencil.neighbours(grid, np.arange(len(grid.pixel_area)), stencil.aperture)
        rows, columns = np.nonzero(near >= 0)[1], near[near >= 0]
        gather = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (self._sums.shape[1],) * 2)
        self._apertures = np.array([gather @ part for part in self._sums])

    def _mean(
        self, sums: np.ndarray, pixel: np.ndarray, points: Points, steps: np.ndarray, wrap: bool
    ) -> np.ndarray:
        channel, count = self._place[points.channel, None] + steps, sums.shape[2]
        inside = wrap | ((channel >= 0) & (channel < count))
        total, weight = (
            points.weight @ (part[pixel[:, None], channel % count] * inside) for part in sums
        )
        return total / np.where(weight > 0, weight, np.nan)

    def spectrum(self, points: Points) -> np.ndarray:
        """The mean within the aperture, at each offset in frequency."""
        steps = np.arange(-self._stencil.depth, self._stencil.depth + 1)
        return self._mean(self._apertures, points.pixel, points, steps, wrap=False)

    def scatter(self, points: Points) -> float:
        """Of that mean, when all the points are moved far along the band, which wraps around."""
        shifts = np.arange(self._stencil.depth + 1, self._sums.shape[2] - self._stencil.depth)
        runs = np.array_split(shifts, 1 + len(shifts) // _LEAST_SHIFTS)
        means = [self._mean(self._apertures, points.pixel, points, run, wrap=True) for run in runs]
        return float(np.nanstd(np.concatenate(means), ddof=1))

    def cutout(self, points: Points) -> np.ndarray:
        """The mean at each offset in frequency, north and east."""
        steps = np.arange(-self._stencil.depth, self._stencil.depth + 1)
        pixels, which = np.unique(points.pixel, return_inverse=True)
        near = self._stencil.neighbours(self._grid, pixels)
        return np.array(
            [self._mean(self._sums, row[which], points, steps, wrap=False) for row in near]
        ).T


@verb(*CUBES)
def stack(
    cube: xr.Dataset,
    /,
    catalogue: xr.Dataset,
    *,
    radius: Any = None,
    aperture: Any = None,
    channels: int | None = None,
    weighted: bool = True,
) -> xr.Dataset:
    """The weighted mean of a cube around the 21-cm line of each galaxy.

    Emission that lies near several galaxies counts for each, and loss to cleaning is not corrected.

    Parameters
    ----------
    cube
        A flat or HEALPix cube. It is gathered into one task's memory.
    catalogue
        From `catalogue`. Galaxies outside the cube are counted in ``galaxies_outside``.
    radius, channels
        The reach of the cut-out each way, in degrees and in channels. By default two beams, and
        10 channels or a sixth of the band.
    aperture
        Degrees within which the spectrum is averaged; by default half the beam's FWHM.
    weighted
        Whether to weight voxels by ``WEIGHT``.

    Returns
    -------
    xarray.Dataset
        ``cutout`` on ``offset`` (Hz), ``north`` and ``east``; the ``spectrum`` within the aperture;
        and its ``error``, from moving the whole catalogue along the band, which keeps its
        clustering.
    """
    ds = ascending(cube)
    galaxies = Galaxies(catalogue, voxels_of(ds))
    stencil = Stencil.of(ds, galaxies.grid, radius, aperture, channels)
    solution = solve(_stack, galaxies, stencil, bool(weighted), measured(ds))
    coords = {dim: xr.Variable(dim, stencil.angles, {"units": "deg"}) for dim in ("north", "east")}
    result = xr.Dataset(coords={"offset": stencil.offsets(ds.frequency.values), **coords})
    for name, dims in {
        "cutout": ("offset", "north", "east"),
        "spectrum": ("offset",),
        "error": ("offset",),
    }.items():
        array = part_of(solution, name, [result.sizes[dim] for dim in dims], ds.SKY.data)
        result[name] = (dims, array, {"units": label(unit_of(ds.SKY))})
    return result.assign_attrs(galaxies.census() | {"aperture": stencil.aperture})


@dataclass(frozen=True)
class _Stack:
    cutout: np.ndarray
    spectrum: np.ndarray
    error: np.ndarray


def _stack(galaxies: Galaxies, stencil: Stencil, weighted: bool, cube: xr.Dataset) -> _Stack:
    stacker, points = Stacker(cube, galaxies.grid, stencil, weighted), galaxies.points
    if np.isnan(spectrum := stacker.spectrum(points)).all():
        raise InputError("every galaxy lies where the cube has no data; check the flags")
    return _Stack(stacker.cutout(points), spectrum, 0 * spectrum + stacker.scatter(points))
