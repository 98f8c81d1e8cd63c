"""What ``cross=`` asks for: which fields a spectrum multiplies together."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import xarray as xr

from xska21.core.backend import beside
from xska21.core.coordinates import require_same_grid
from xska21.core.errors import InputError
from xska21.core.model import (
    CUBES,
    as_dataset,
    ascending,
    checked,
    extra_dims,
    kind_of,
    measured,
    voxels_of,
)
from xska21.stats.galaxies import Galaxies


def crossed_dims(options: Mapping[str, Any]) -> list[str]:
    """The dimension that a verb must see whole, because ``cross=`` names it."""
    return [options["cross"]] if isinstance(options.get("cross"), str) else []


@dataclass(frozen=True)
class Pairing:
    """A field with itself; its steps along ``dim`` with each other; or it with another."""

    dim: str | None = None
    galaxies: Galaxies | None = None
    has_partner: bool = False

    @classmethod
    def of(cls, ds: xr.Dataset, cross: Any) -> tuple[Self, list[xr.Dataset]]:
        """The pairing for ascending ``ds``; and the other cube, in a list, if there is one."""
        if isinstance(cross, str):
            if cross not in extra_dims(ds) or ds.sizes[cross] < 2:
                raise InputError(
                    f"cross={cross!r} needs two or more steps along such a dimension; "
                    "join the cubes with xs.join_splits"
                )
            return cls(dim=cross), []
        if cross is None:
            return cls(), []
        if kind_of(other := as_dataset(cross)) != "catalogue":
            return cls(has_partner=True), [_partner(other, ds)]
        galaxies = Galaxies(other, voxels_of(ds))
        galaxies.require_selection()
        return cls(galaxies=galaxies), []

    @property
    def name(self) -> str | None:
        """For the record. Another cube takes the transfer function of an auto spectrum."""
        return "galaxies" if self.galaxies else "splits" if self.dim else None

    @property
    def is_auto(self) -> bool:
        """Whether the spectrum holds the field's own noise."""
        return not (self.name or self.has_partner)

    def steps(self, ds: xr.Dataset) -> list[xr.Dataset]:
        """Each split of ``ds``, or else itself."""
        return [ds.isel({self.dim: n}) for n in range(ds.sizes[self.dim])] if self.dim else [ds]

    def fields(self, ds: xr.Dataset, *partner: xr.Dataset) -> list[xr.Dataset]:
        """All that `pairs` counts, from data in memory."""
        others = [_beside(measured(self.galaxies.cube()), ds)] if self.galaxies else partner
        return [*self.steps(ds), *others]

    def pairs(self, fields: int) -> list[tuple[int, ...]]:
        """The fields of each spectrum that is averaged."""
        return [(0,)] if self.is_auto else list(combinations(range(fields), 2))


def _partner(cross: xr.Dataset, ds: xr.Dataset) -> xr.Dataset:
    other = checked(cross, "cross=", (*CUBES, "box"))
    if extra := extra_dims(other):
        raise InputError(f"cross= has a {extra[0]} dimension that the data lack; select along it")
    require_same_grid(ds, other, "cross=")
    return _beside(ascending(other), ds)


def _beside(other: xr.Dataset, ds: xr.Dataset) -> xr.Dataset:
    return other.copy(data={k: beside(v.data, ds.SKY.data) for k, v in other.data_vars.items()})
