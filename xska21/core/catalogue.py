"""Catalogues: galaxies along ``galaxy``, and what is known of where they could have been."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import as_dataset, ascending
from xska21.core.options import Fraction, Model, Number, options_for
from xska21.core.units import in_units

#: Each column, and its unit.
COLUMNS = {"ra": "deg", "dec": "deg", "redshift": "", "weight": ""}

# No galaxy is this far; larger redshifts, such as 99, mark ones that were not measured.
_HIGHEST_REDSHIFT = 20.0
_DENSITY_NODES = 1024


@dataclass(frozen=True)
class Population(Model):
    """What is assumed of the galaxies. A catalogue keeps it in its attributes."""

    bias: Annotated[float | None, Number(least=0)] = None
    correlation: Fraction = 1.0
    dispersion: Annotated[float, Number("km / s", least=0)] = 0.0
    fkp: Annotated[float, Number("Mpc3", least=0)] = 1e4

    @classmethod
    def of(cls, catalogue: xr.Dataset) -> Self:
        """That of ``catalogue``."""
        return cls(**options_for(cls, catalogue.attrs))

    def attrs(self) -> dict[str, float]:
        """What `of` reads."""
        return {name: value for name, value in vars(self).items() if value is not None}


def rows_of(columns: Mapping[str, Any], dim: str, prefix: str = "") -> xr.Dataset:
    """The usable rows, along ``dim``; attributes count those that were dropped."""
    values = {name: _numbers(column, name) for name, column in columns.items()}
    if len({column.shape for column in values.values()}) > 1 or values["ra"].ndim != 1:
        raise InputError(f"{', '.join(values)} must each hold one value for every {dim}")
    placed = (np.abs(values["ra"]) <= 360) & (np.abs(values["dec"]) <= 90)
    if (np.abs(values["dec"]) > 90)[np.abs(values["dec"]) <= 360].sum() > placed.size / 2:
        raise InputError("most declinations lie outside ±90 degrees; are ra and dec swapped?")
    weight = values.get("weight", np.ones(placed.shape))
    checks = {
        "position": placed,
        "redshift": (values["redshift"] > 0) & (values["redshift"] < _HIGHEST_REDSHIFT),
        "weight": (weight > 0) & np.isfinite(weight),
    }
    kept, counts = np.ones(placed.shape, bool), {}
    for name, passes in checks.items():
        counts[f"{prefix}dropped_{name}"], kept = int((kept & ~passes).sum()), kept & passes
    values["ra"] = values["ra"] % 360 if placed.all() else np.where(placed, values["ra"], 0) % 360
    variables = {
        prefix + name: (dim, column[kept], {"units": COLUMNS[name] or "1"})
        for name, column in values.items()
    }
    return xr.Dataset(variables, attrs=counts)


def _numbers(column: Any, name: str) -> np.ndarray:
    unit = getattr(column, "unit", None)
    if isinstance(column, np.ma.MaskedArray):
        column = np.ma.filled(column.astype(float), np.nan)
        column = np.asarray(column) if unit is None else np.asarray(column) * unit
    return np.atleast_1d(in_units(column, COLUMNS[name], name))


def selection_of(selection: Any, redshift: np.ndarray) -> xr.Dataset:
    """A selection function as arrays: ``density`` by redshift, and a map or cube ``selection``."""
    parts = selection if isinstance(selection, tuple | list) else [selection]
    found = xr.Dataset()
    for part in parts:
        if isinstance(part, xr.Dataset | xr.DataArray) and "selection" not in found:
            found = found.merge(_gridded(part))
        elif callable(part) and "density" not in found:
            found = found.merge(density_table(part, redshift.min(), redshift.max()))
        elif isinstance(part, str) and part.lower() == "uniform" and len(parts) == 1:
            found = density_table(np.ones_like, 0.0, _HIGHEST_REDSHIFT)
        else:
            raise InputError(
                "selection must be 'uniform', a function of redshift, a map or cube on the grid "
                "of the data, or a map and a function"
            )
    return found


def density_table(function: Any, nearest: float, farthest: float) -> xr.Dataset:
    """The comoving density that ``function`` gives, in any unit, between two redshifts."""
    nodes = np.linspace(nearest, farthest, _DENSITY_NODES)
    density = np.asarray(function(nodes), float) * np.ones(len(nodes))
    _require_density(density)
    dim, plain = "selection_redshift", {"units": "1"}
    return xr.Dataset({"density": (dim, density, plain)}, {dim: (dim, nodes, plain)})


def _gridded(part: xr.Dataset | xr.DataArray) -> xr.Dataset:
    array = ascending(
        as_dataset(part.rename("SKY") if isinstance(part, xr.DataArray) else part)
    ).SKY
    if set(array.dims) - {"frequency"} not in ({"x", "y"}, {"cell"}):
        raise InputError("a selection must be a map or a cube, with the coordinates of the data")
    array = array.astype(float).fillna(0).compute()
    _require_density(array.values)
    kept = {*array.dims, "cell_ids", "projection"}
    array = array.drop_vars([name for name in array.coords if name not in kept])
    return array.drop_attrs(deep=False).assign_attrs(units="1").to_dataset(name="selection")


def _require_density(values: np.ndarray) -> None:
    if not ((np.isfinite(values) & (values >= 0)).all() and values.any()):
        raise InputError("a selection must be finite, never negative, and somewhere positive")
