"""The design of a survey: its telescope, channels, field, schedule and sky."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
import xarray as xr

from xska21.core import coordinates
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.errors import InputError
from xska21.core.model import CUBES, as_dataset, checked, extra_dims, voxels_of
from xska21.core.options import (
    Band,
    Model,
    Number,
    Seconds,
    Whole,
    field_names,
    options_for,
    require_known,
)
from xska21.geometry.flat import FlatGrid
from xska21.geometry.frames import to_vectors
from xska21.geometry.grid import Grid
from xska21.geometry.sphere import healpix_base
from xska21.instrument.coverage import Schedule, field_of
from xska21.instrument.presets import load_telescope
from xska21.instrument.strategy import STRATEGIES, Field, Raster, as_strategy
from xska21.instrument.telescope import Telescope
from xska21.sky.foregrounds import CMB, ExtragalacticFreeFree, GalacticFreeFree, Synchrotron
from xska21.sky.hi import HI
from xska21.sky.leakage import Leakage
from xska21.sky.scene import Component
from xska21.sky.sources import PointSources

#: The options that are parts of the sky.
SKY_PARTS = ("hi", "synchrotron", "free_free", "point_sources", "leakage", "cmb")
#: The options that say which voxels there are.
GRID_OPTIONS = ("band", "channels", "ra", "dec", "pixel_size", "nside", "cosmology")

_MOVES = {name: None for cls in STRATEGIES.values() for name in field_names(cls)}
_MOST_PIXELS = 12 * 4096**2
_MOST_CHANNELS = 2**20


def _models(value: Any, name: str) -> tuple[Component, ...]:
    models = () if value is None or value is False else value
    models = tuple(models) if isinstance(models, tuple | list) else (models,)
    if not all(isinstance(model, Component) for model in models):
        raise InputError(f"{name} must be a model from xs.sky, a list of them, or None")
    return models


Models: TypeAlias = Annotated[tuple[Component, ...], _models]


@dataclass(frozen=True)
class Survey(Model):
    """Everything about a simulated survey but its seed.

    Parameters
    ----------
    telescope
        A `~xska21.instrument.Telescope`, a preset's name, or a TOML file.
    band, channels
        The outer edges of the band, and the number of equal channels in it.
    ra, dec
        The limits of the field in degrees; ``ra=(350, 10)`` crosses zero.
    pixel_size, nside
        One of them: degrees for a flat equal-area map around the field, or the resolution of
        the HEALPix cells within it.
    hours
        That each dish observes, counting the time that the strategy spends outside the field.
    strategy
        ``"raster"``, ``"random"``, ``"uniform"``, or an instance of one.
    interval
        Seconds in each sample.
    hi, synchrotron, free_free, point_sources, leakage, cmb
        Each is a model from `xska21.sky`, several to be added together, or None.
    cosmology
        An astropy cosmology, or the name of a built-in one.
    """

    telescope: Annotated[Telescope, lambda value, _: load_telescope(value)]
    band: Band
    channels: Annotated[int, Whole(2)]
    ra: Annotated[tuple[float, float], Number("deg", pair=True)]
    dec: Annotated[tuple[float, float], Number("deg", least=-90, most=90, pair=True)]
    pixel_size: Annotated[float | None, Number("deg", above=0)] = None
    nside: Annotated[int | None, Whole(1)] = None
    hours: Annotated[float, Number("h", above=0)] = 100.0
    strategy: Annotated[Any, as_strategy] = Raster()
    interval: Seconds = 2.0
    hi: Models = (HI(),)
    synchrotron: Models = (Synchrotron(),)
    free_free: Models = (GalacticFreeFree(), ExtragalacticFreeFree())
    point_sources: Models = (PointSources(),)
    leakage: Models = (Leakage(),)
    cmb: Models = (CMB(),)
    cosmology: Any = DEFAULT

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.pixel_size is None) == (self.nside is None):
            raise InputError("give either pixel_size= for a flat map or nside= for HEALPix")
        if self.dec[0] >= self.dec[1] or not 0 < abs(self.ra[1] - self.ra[0]) <= 360:
            raise InputError("dec must rise, and ra must span more than 0 and at most 360 degrees")
        if self.channels > _MOST_CHANNELS:
            raise InputError(f"{self.channels:,} channels are over the limit of {_MOST_CHANNELS:,}")

    @staticmethod
    def options() -> list[str]:
        """Everything that `but` can change."""
        return [*field_names(Survey), *_MOVES, *Telescope.options()]

    def but(self, **changes: Any) -> Self:
        """A copy with any options changed: its own, its strategy's, or its telescope's."""
        require_known(changes, self.options(), "option")
        grid: dict[str, Any] = dict.fromkeys(
            ("pixel_size", "nside") if {"pixel_size", "nside"} & {*changes} else ()
        )
        changed = replace(self, **grid | options_for(self, changes))
        telescope = changed.telescope.but(
            **{k: changes[k] for k in Telescope.options() if k in changes}
        )
        strategy = changed.strategy
        if moving := {name: changes[name] for name in _MOVES if name in changes}:
            require_known(moving, field_names(strategy), f"option of {type(strategy).__name__}")
            strategy = replace(strategy, **moving)
        return replace(changed, telescope=telescope, strategy=strategy)

    @property
    def field(self) -> Field:
        """Its part of the sky."""
        return Field((self.ra[0], self.ra[1] + 360 * (self.ra[1] < self.ra[0])), self.dec)

    def schedule(self, grid: Grid | None = None) -> Schedule:
        """How it observes its own field, or else the one that holds ``grid``."""
        field = self.field if grid is None else field_of(grid)
        return Schedule(self.telescope, self.strategy, field, self.hours, self.interval)

    def coords(self) -> xr.Dataset:
        """The coordinates of its cube."""
        edges = np.linspace(*self.band, self.channels + 1)
        coords = coordinates.channel_coords((edges[1:] + edges[:-1]) / 2, self.channels)
        coords |= cosmology_coords(self.cosmology)
        if self.nside is not None:
            cells = coordinates.healpix_coords(self.nside, _cells_in(self.field, self.nside))
            return xr.Dataset(coords=coords | cells, attrs={"frame": "icrs"})
        assert self.pixel_size is not None
        return xr.Dataset(coords=coords | _map_around(self.field, self.pixel_size))


def coords_of(cube: xr.Dataset | xr.DataArray, caller: str) -> xr.Dataset:
    """The coordinates that say which voxels ``cube`` has."""
    ds = checked(as_dataset(cube), caller, CUBES)
    ds = ds.isel(dict.fromkeys(extra_dims(ds), 0), drop=True)
    coords = voxels_of(ds)
    return coords if "cosmology" in coords else coords.assign_coords(cosmology_coords(DEFAULT))


def _require_few(pixels: float) -> None:
    if pixels > _MOST_PIXELS:
        raise InputError(
            f"a map of {pixels:,.0f} pixels is over the limit of {_MOST_PIXELS:,}; use larger ones"
        )


def _cells_in(field: Field, nside: int) -> np.ndarray:
    _require_few(12 * nside**2)
    rings = healpix_base(nside).sht_info()
    dec = 90 - np.degrees(rings["theta"])
    cells = [np.arange(0)]
    for ring in np.flatnonzero((dec >= field.dec[0]) & (dec <= field.dec[1])):
        count = int(rings["nphi"][ring])
        ra = np.degrees(rings["phi0"][ring]) + np.arange(count) * 360 / count
        inside = (ra - field.ra[0]) % 360 <= field.width
        cells.append(int(rings["ringstart"][ring]) + np.flatnonzero(inside))
    if len(found := np.concatenate(cells)) < 2:
        raise InputError(f"the field holds {len(found)} cells at nside {nside}; raise nside")
    return found


def _map_around(field: Field, step: float) -> dict[str, xr.Variable]:
    projection = coordinates.equal_area_projection(sum(field.ra) / 2 % 360, sum(field.dec) / 2)
    unit = FlatGrid(
        xr.Dataset(coords=coordinates.flat_coords(np.arange(2), np.arange(2), projection))
    )
    outline = to_vectors(np.linspace(*field.ra, 65), np.linspace(*field.dec, 65)[:, None])
    places = unit.indices_at(outline.reshape(-1, 3))
    counts = np.maximum(np.ceil(np.ptp(places, axis=0) / step - 1e-6), 2)
    _require_few(counts.prod())
    middle = (places.min(axis=0) + places.max(axis=0)) / 2
    y, x = (
        mid + (np.arange(n) - (n - 1) / 2) * step for mid, n in zip(middle, counts, strict=True)
    )
    return coordinates.flat_coords(x, y, projection)
