"""A catalogue on the voxels of a cube, and its `overdensity`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from xska21.core.catalogue import Population
from xska21.core.coordinates import require_same_grid
from xska21.core.errors import InputError
from xska21.core.model import CUBES, as_dataset, ascending, checked, in_order_of, kind_of, voxels_of
from xska21.core.threads import shares
from xska21.core.units import REST_FREQUENCY
from xska21.core.verb import verb
from xska21.geometry.frames import frame_name, rotated, to_vectors
from xska21.geometry.grid import Grid, grid_of
from xska21.geometry.line import LineOfSight, channel_at

# Randoms give the selection of each pixel in as many slices of redshift as hold this many each.
_RANDOMS_PER_CELL = 100
_LEAST_RANDOMS = 5


@dataclass(frozen=True)
class Points:
    """Objects that lie within a cube."""

    channel: np.ndarray
    pixel: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, catalogue: xr.Dataset, prefix: str, grid: Grid, frequency: np.ndarray) -> Self:
        """The galaxies, or with the ``prefix`` of their columns, the randoms."""
        ra, dec, redshift = (catalogue[prefix + name].values for name in ("ra", "dec", "redshift"))
        weight = np.asarray(catalogue.get(prefix + "weight", np.ones(len(ra))))
        channel = channel_at(REST_FREQUENCY / (1 + redshift), frequency)
        pixel = grid.locate(rotated(to_vectors(ra, dec), "icrs", frame_name(grid.frame)))
        return cls(channel, pixel, weight)[(channel >= 0) & (pixel >= 0)]

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> Self:
        """As many objects in each (channel, pixel) as ``counts`` says."""
        voxel = np.repeat(np.arange(counts.size), counts.ravel())
        return cls(*np.divmod(voxel, counts.shape[1]), np.ones(len(voxel)))

    def shuffled(self, rng: np.random.Generator) -> Self:
        """With the channels dealt out anew, in a way that does not depend on the objects' order."""
        points = self[np.lexsort((self.channel, self.pixel))]
        return replace(points, channel=rng.permutation(points.channel))

    def __getitem__(self, kept: np.ndarray) -> Self:
        return type(self)(self.channel[kept], self.pixel[kept], self.weight[kept])

    def counts(self, shape: tuple[int, int]) -> np.ndarray:
        """The summed weight in each voxel, as (channel, pixel)."""
        voxel = self.channel * shape[1] + self.pixel
        return np.bincount(voxel, self.weight, shape[0] * shape[1]).reshape(shape)


class Galaxies:
    """A catalogue, placed on the ascending ``coords`` of a cube."""

    def __init__(self, catalogue: xr.Dataset, coords: xr.Dataset) -> None:
        if not isinstance(catalogue, xr.Dataset) or kind_of(catalogue) != "catalogue":
            raise InputError("the galaxies must be a Dataset from xs.catalogue")
        if "ra" not in catalogue:
            raise InputError("the galaxies have no place on the sky; give first_galaxies like=")
        if "frequency" not in coords.dims:
            raise InputError("galaxies need a cube; a box has no positions on the sky")
        self.coords, self.grid = coords, grid_of(coords)
        self.shape = coords.sizes["frequency"], len(self.grid.pixel_area)
        self.population, catalogue = Population.of(catalogue), catalogue.compute()
        self._listed, place = catalogue.sizes["galaxy"], (self.grid, coords.frequency.values)
        self.points = Points.of(catalogue, "", *place)
        if not len(self.points.pixel):
            raise InputError(
                f"none of the {self._listed:,} galaxies lies within the cube; check that their "
                "positions are in degrees, and that the redshifts overlap the band"
            )
        self._randoms = (
            Points.of(catalogue, "random_", *place) if "random" in catalogue.dims else None
        )
        self._selection = catalogue.drop_dims(["galaxy", "random"], errors="ignore")

    def require_selection(self) -> None:
        """Refuse a catalogue that does not say where galaxies could have been seen."""
        if self._randoms is not None:
            each = len(self._randoms.pixel) / max(len(np.unique(self._randoms.pixel)), 1)
            if each < _LEAST_RANDOMS:
                raise InputError(
                    f"the randoms come to {each:.1f} in each pixel within the band, too few to "
                    f"give its selection; give {_LEAST_RANDOMS} or more, or give selection="
                )
        elif "selection" in self._selection:
            given = self._selection[["selection"]]
            if "frequency" not in given.dims:
                given = given.assign_coords(frequency=self.coords.frequency.variable)
            require_same_grid(
                self.coords.drop_vars("cosmology", errors="ignore"), given, "the selection"
            )
        elif "density" not in self._selection:
            raise InputError(
                "the catalogue does not say where galaxies could have been seen; give "
                "xs.catalogue randoms= or selection=, which is 'uniform' if they fill the cube"
            )

    @cached_property
    def volume(self) -> np.ndarray:
        """Of each voxel, in Mpc³."""
        line = LineOfSight.of(self.coords)
        return np.outer(line.distance**2 * line.width, self.grid.pixel_area)

    @cached_property
    def expected(self) -> np.ndarray:
        """The summed weight that each voxel would hold with no clustering."""
        relative = self._tabulated() if self._randoms is None else self._from_randoms(self._randoms)
        seen = self.points.weight[relative[self.points.channel, self.points.pixel] > 0].sum()
        if not seen:
            raise InputError("no galaxy lies where the selection allows one; check that they match")
        return relative * (seen / relative.sum())

    def _tabulated(self) -> np.ndarray:
        relative, tables = self.volume, self._selection
        if "density" in tables:
            redshift = REST_FREQUENCY / self.coords.frequency.values - 1
            nodes, density = tables.selection_redshift.values, tables.density.values
            relative = relative * np.interp(redshift, nodes, density, left=0, right=0)[:, None]
        if "selection" in tables:
            given = tables.selection.variable.set_dims(("frequency", *self.grid.dims)).values
            relative = relative * given.reshape(len(given), -1)
        return relative

    def _from_randoms(self, randoms: Points) -> np.ndarray:
        """Randoms are too sparse for single voxels; in each slice, it is a map times a spectrum."""
        relative = randoms.counts(self.shape)
        slices = len(randoms.pixel) // (_RANDOMS_PER_CELL * len(np.unique(randoms.pixel)))
        for run in shares(len(relative), max(slices, 1)):
            part = relative[run]
            part[:] = np.outer(part.sum(axis=1), part.sum(axis=0)) / (part.sum() or 1.0)
        return relative

    @cached_property
    def effective(self) -> np.ndarray:
        """The number of galaxies of equal weight that would have each voxel's shot noise."""
        weight = self.points.weight
        return self.expected * (weight.sum() / (weight @ weight))

    def census(self) -> dict[str, int]:
        """How many galaxies lie within the cube, and how many were dropped for lying outside."""
        used = len(self.points.pixel)
        return {"galaxies_used": used, "galaxies_outside": self._listed - used}

    def contrast(self, points: Points) -> np.ndarray:
        """δ of these ``points``; NaN where none could have been seen."""
        return self.as_maps(points.counts(self.shape) / _or_nan(self.expected) - 1)

    def as_maps(self, values: np.ndarray) -> np.ndarray:
        """(channel, pixel) in the shape of the cube."""
        return values.reshape(len(values), *self.grid.shape)

    def cube(self) -> xr.Dataset:
        """δ, with the weights of Feldman, Kaiser and Peacock and the variance of its shot noise."""
        fkp = self.effective / (1 + self.effective / self.volume * self.population.fkp)
        # The galaxies' own shot noise is right even where the selection is a little out.
        squares = replace(self.points, weight=self.points.weight**2).counts(self.shape)
        arrays = {
            "SKY": self.contrast(self.points),
            "WEIGHT": fkp,
            "expected": self.expected,
            "shot_noise": squares / _or_nan(self.expected) ** 2,
        }
        dims = ("frequency", *self.grid.dims)
        return self.coords.assign(
            {k: (dims, self.as_maps(v), {"units": "1"}) for k, v in arrays.items()}
        )


def _or_nan(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


@verb("catalogue")
def overdensity(catalogue: xr.Dataset, /, like: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """The galaxies' density contrast on the voxels of the cube ``like``. It is made at once.

    ``WEIGHT`` holds the FKP weights, ``expected`` the count with no clustering, and
    ``shot_noise`` what ``pspec(noise="shot")`` subtracts. Each galaxy goes whole into one voxel.
    """
    coords = voxels_of(checked(as_dataset(like), "like=", CUBES))
    galaxies = Galaxies(catalogue, ascending(coords))
    galaxies.require_selection()
    return in_order_of(galaxies.cube(), coords).assign_attrs(galaxies.census())
