"""What every realization of one call shares: its grid, its redshifts, and what it keeps."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.coordinates import even_step
from xska21.core.cosmology import cosmology_of
from xska21.core.epochs import redshift_coords
from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Switch, require_known
from xska21.core.units import in_units
from xska21.geometry.line import redshift_at
from xska21.simulate.boxes import cell_counts

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

#: The fields that can be kept, and their units.
FIELDS = {
    "SKY": "K",
    "density": "1",
    "neutral_fraction": "1",
    "velocity": "km / s",
    "spin_temperature": "K",
    "kinetic_temperature": "K",
}
#: The redshifts that can be simulated, and those and the magnitudes at which means are given.
LATEST, EARLIEST = 3.0, 50.0
EPOCHS, MAGNITUDES = np.arange(LATEST, 35.1, 0.25), np.arange(-24, -9.9, 0.5)

_CELL = Number("Mpc", least=0.1, most=100)
# Gas moves less than this along the line of sight, in Mpc, so no more enters a cone's ends.
_FARTHEST_SHIFT = 10.0


@dataclass(frozen=True, eq=False)
class Plan(Model):
    """A periodic box, seen at some ``redshifts`` or as a light cone between two."""

    #: The box's coordinates. Unlike astropy's object, its cosmology finds its tables on a worker.
    grid: xr.Dataset
    redshifts: np.ndarray
    is_cone: bool
    saturated: Switch
    redshift_space: Switch
    fields: tuple[str, ...]
    like: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        for side, count in zip(self.sides, self.shape, strict=True):
            _CELL(side / count, "each cell, which is size over shape,")
        require_known(self.fields, FIELDS, "field")
        if self.saturated and (warm := [name for name in self.fields if "temperature" in name]):
            raise InputError(f"saturated gas has no {warm[0]}; drop it, or give saturated=False")
        if self.is_cone:
            cell_counts((*self.shape[:2], len(self.distances)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The cells along each side of the box."""
        return tuple(self.grid.sizes[dim] for dim in "xyz")

    @cached_property
    def sides(self) -> tuple[float, ...]:
        """In Mpc, rounded so that they do not depend on where the box begins."""
        axes = {dim: self.grid.variables[dim].values for dim in "xyz"}
        return tuple(round(even_step(axis, dim) * len(axis), 9) for dim, axis in axes.items())

    @property
    def cosmology(self) -> "FLRW":
        """Astropy's."""
        return cosmology_of(self.grid)

    @property
    def margin(self) -> int:
        """The slices that a cone has beyond each end, for what moves in from them."""
        return math.ceil(_FARTHEST_SHIFT * self.shape[2] / self.sides[2])

    @cached_property
    def distances(self) -> np.ndarray:
        """To each slice of a cone, in Mpc. The first is at the lower redshift."""
        near, far = self.cosmology.comoving_distance(self.redshifts).to_value("Mpc")
        step = self.sides[2] / self.shape[2]
        return near + step * np.arange(math.ceil((far - near) / step) + 1)

    @cached_property
    def slice_redshifts(self) -> np.ndarray:
        """Of each slice of a cone."""
        return np.r_[self.redshifts[0], redshift_at(self.distances[1:], self.cosmology)]

    def coords(self) -> dict[str, xr.Variable]:
        """Those of the result."""
        coords = {str(name): values for name, values in self.grid.variables.items()} | {
            "epoch": xr.Variable("epoch", EPOCHS, {"units": "1", "long_name": "redshift"}),
            "magnitude": xr.Variable("magnitude", MAGNITUDES, {"units": "mag"}),
        }
        if self.is_cone:
            coords["z"] = xr.Variable("z", self.distances, {"units": "Mpc"})
            return coords | redshift_coords(self.slice_redshifts, len(self.distances))
        dims = ("redshift",) * self.redshifts.ndim
        return coords | {"redshift": xr.Variable(dims, self.redshifts, {"units": "1"})}

    def layout(self) -> dict[str, tuple[tuple[str, ...], str]]:
        """The dimensions and the units of each variable of a realization, in order."""
        dims = (*("redshift",) * (0 if self.is_cone else self.redshifts.ndim), "x", "y", "z")
        return {name: (dims, FIELDS[name]) for name in self.fields} | {
            "mean_neutral_fraction": (("epoch",), "1"),
            "thomson_depth": ((), "1"),
            "luminosity_function": (("epoch", "magnitude"), "1 / (mag Mpc3)"),
        }


def checked_redshifts(redshift: Any, light_cone: Any) -> np.ndarray:
    """Those of the boxes, in the order given; or the two ends of a cone, rising."""
    if redshift is not None and light_cone is not None:
        raise InputError("give either redshift= or light_cone=")
    name = "redshift" if light_cone is None else "light_cone"
    given = next((value for value in (redshift, light_cone) if value is not None), 8.0)
    values = in_units(given, "", name)
    if light_cone is not None and values.shape != (2,):
        raise InputError("light_cone must be two redshifts, those of its ends")
    if values.ndim > 1 or not values.size:
        raise InputError("redshift must be one number, or a list of them")
    for value in (values.min(), values.max()):
        Number(least=LATEST, most=EARLIEST)(value, name)
    if len(np.unique(values)) < values.size:
        raise InputError(f"{name} holds the same redshift twice; give each once")
    return values.copy() if light_cone is None else np.sort(values)
