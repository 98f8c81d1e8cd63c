"""What these statistics share: one field in a box, its geometry, and the labels of a result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.coordinates import even_step
from xska21.core.epochs import is_light_cone, periodic_axes
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of
from xska21.core.model import as_block, ascending, kind_of, measured, storage_dtype
from xska21.core.options import require_known
from xska21.core.units import REST_FREQUENCY, label
from xska21.geometry.comoving import to_box
from xska21.stats.shapes.gaps import bridged

AXES = ("x", "y", "z")


@dataclass(frozen=True)
class Volume:
    """The geometry of a box whose coordinates ascend."""

    shape: tuple[int, ...]
    #: The sides of a cell, in Mpc.
    cell: tuple[float, ...]
    periodic: tuple[bool, ...]
    #: Whether each slice along z has a mean of its own.
    evolves: bool

    @property
    def sides(self) -> np.ndarray:
        """The sides of the box, in Mpc."""
        return np.multiply(self.shape, self.cell)

    @property
    def cell_volume(self) -> float:
        """In Mpc³."""
        return math.prod(self.cell)

    def record(self) -> dict[str, str]:
        """The attribute that says which axes wrap round."""
        return {"periodic": "".join(np.compress(self.periodic, AXES)) or "none"}

    def values(self, box: xr.Dataset) -> tuple[Array, Array | None]:
        """The field with its thin gaps bridged, and where it is known: None if everywhere."""
        block = as_block(box, AXES)
        good = block.good()
        if good.all():
            return block.values, None
        if not good.any():
            raise InputError(
                "every voxel is missing; check FLAG and WEIGHT, and what segment could tell"
            )
        xp = namespace(good)
        values = bridged(xp.where(good, block.values, np.nan), self.cell, self.periodic)
        known = xp.isfinite(values)
        return (values, None) if known.all() else (xp.where(known, values, 0), known)

    def fluctuations(self, box: xr.Dataset) -> tuple[Array, Array | None]:
        """`values`, less the mean of the box or of each slice; zero where unknown."""
        values, known = self.values(box)
        axes = (0, 1) if self.evolves else (0, 1, 2)
        count = math.prod(self.shape[: len(axes)]) if known is None else known.sum(axes).clip(1)
        values = values - (values.sum(axes, dtype=np.float64) / count).astype(values.dtype)
        return values if known is None else values * known, known

    def closed(self, cells: np.ndarray) -> np.ndarray:
        """``cells`` on a 3-torus: a plane of zeros parts the ends of each axis that is open."""
        planes = [(0, int(not wraps)) for wraps in self.periodic]
        return cells if all(self.periodic) else np.pad(cells, planes)


def field_of(data: xr.Dataset, field: str | None) -> xr.Dataset:
    """``data`` with nothing but ``field``, as its ``SKY``. Flags and weights are those of SKY."""
    if field in (None, "SKY"):
        return measured(data)
    own = data.variables
    require_known([field], [str(k) for k in data if own[k].sizes == own["SKY"].sizes], "field")
    values = own[field].astype(storage_dtype(own[field].dtype), copy=False)
    return data[["SKY"]].assign(SKY=(values.dims, values.data, {"units": "1", **values.attrs}))


def boxed(data: xr.Dataset, periodic: bool | str | None = None) -> tuple[xr.Dataset, Volume]:
    """A box or a flat cube as a box whose coordinates ascend, and its geometry."""
    box = to_box(data) if kind_of(data) == "flat" else ascending(data)
    shape = tuple(box.sizes[dim] for dim in AXES)
    cell = tuple(even_step(box.variables[dim].values, dim) for dim in AXES)
    return box, Volume(shape, cell, _wrapping(periodic, box), is_light_cone(box))


def _wrapping(periodic: Any, box: xr.Dataset) -> tuple[bool, ...]:
    if periodic is None:
        return periodic_axes(box)
    if isinstance(periodic, bool | np.bool_):
        return bool(periodic), bool(periodic), bool(periodic) and not is_light_cone(box)
    if not isinstance(periodic, str) or set(periodic) - set(AXES):
        raise InputError(f"periodic must be True, False or axes such as 'xy', not {periodic!r}")
    return tuple(dim in periodic for dim in AXES)


def epoch_dim(data: xr.Dataset) -> str | None:
    """The dimension along which the redshift changes, if any does."""
    if kind_of(data) != "box":
        return "frequency"
    return "z" if is_light_cone(data) else None


def epoch_coords(data: xr.Dataset) -> dict[str, xr.Variable]:
    """The coordinate along `epoch_dim`, and the redshift of each step."""
    if kind_of(data) == "box":
        return {name: data[name].variable for name in ("z", "redshift") if is_light_cone(data)}
    redshift = xr.Variable("frequency", REST_FREQUENCY / data.frequency.values - 1, {"units": "1"})
    return {"frequency": data.frequency.variable, "redshift": redshift}


def labelled(
    solution: Solution,
    source: xr.Dataset,
    variables: Mapping[str, tuple[tuple[str, ...], u.UnitBase | str, type]],
    coords: Mapping[str, xr.Variable],
) -> xr.Dataset:
    """The parts of ``solution``, each with its dimensions, unit and type, where ``source`` is."""
    own, sizes = source.variables, {k: v for c in coords.values() for k, v in c.sizes.items()}
    kept = {k: own[k] for k in source.coords if not own[k].ndim and k != "projection"}
    parts = {
        name: (
            dims,
            part_of(solution, name, [sizes[dim] for dim in dims], own["SKY"].data, dtype),
            {"units": unit if isinstance(unit, str) else label(unit)},
        )
        for name, (dims, unit, dtype) in variables.items()
    }
    return xr.Dataset(parts, {**kept, **coords})
