"""A sky model as plain arrays: the directions and fluxes of its sources and of its pixels."""

from dataclasses import dataclass
from typing import Any, Self

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.celestial import local_axes
from xska21.core.coordinates import read_record
from xska21.core.errors import InputError
from xska21.core.model import CUBES, as_dataset, ascending, extra_dims, good_values, kind_of
from xska21.core.units import in_units, kelvin_per, unit_of
from xska21.geometry.frames import frame_name, rotated, to_vectors
from xska21.geometry.grid import grid_of
from xska21.geometry.gridding import Field
from xska21.instrument.feeds import has_leakage, polarizations_of
from xska21.instrument.measurement import power_law

_FLUXES = ("flux", "flux_q", "flux_u", "flux_v")
# Errors of a transform are rough along the band, so those of foregrounds must be tiny.
_ACCURACY = 1e-8
# In Hz and radians.
_SAME_CHANNEL, _SAME_PLACE = 1.0, 1e-9


@dataclass(frozen=True)
class Points:
    """Point sources. ``flux`` is (stokes, source), for those of I, Q, U, V that are ``lit``."""

    directions: np.ndarray
    flux: np.ndarray
    lit: list[int]
    index: np.ndarray
    reference: np.ndarray

    @classmethod
    def of(cls, sources: xr.Dataset) -> Self:
        """From what `xska21.sky.point_sources` makes."""

        def column(name: str, unit: str, default: float = 0.0) -> np.ndarray:
            values = in_units(sources.get(name, default), unit, name)
            if values.ndim > 1 or not np.isfinite(values).all():
                raise InputError(f"the sky model's {name} must be one finite value for each source")
            return values * np.ones(sources.flux.size)

        flux = np.array([column(name, "Jy") for name in _FLUXES])
        lit = [stokes for stokes in range(4) if not stokes or flux[stokes].any()]
        directions = to_vectors(column("ra", "deg"), column("dec", "deg"))
        spectra = column("spectral_index", ""), column("reference_frequency", "Hz", 150e6)
        return cls(directions, flux[lit], lit, *spectra)

    def brightness(self, frequency: np.ndarray, which: slice) -> np.ndarray:
        """(frequency, stokes, source) in Jy."""
        ratio = frequency[:, None, None] / self.reference[which]
        return power_law(self.flux[:, which], self.index[which], ratio)


@dataclass(frozen=True)
class Pixels:
    """One ``polarization`` of a cube. ``values`` times ``scale`` and ``area`` are in Jy.

    Past ``finest`` wavelengths it has no structure. If its pixels are even in direction cosines,
    ``field`` places them about ``axes``. An ``apparent`` cube has the primary beam in it.
    """

    directions: np.ndarray
    values: np.ndarray
    scale: np.ndarray
    area: np.ndarray
    finest: float
    axes: np.ndarray
    field: Field | None
    apparent: bool
    polarization: str
    #: Of its visibilities, relative to their rms.
    accuracy: float

    @classmethod
    def of(cls, cube: xr.Dataset) -> Self:
        """From one of `parts_of`."""
        cube = dataset_to_host(cube)
        grid, unit = grid_of(cube), unit_of(cube.SKY)
        directions = rotated(grid.directions, frame_name(grid.frame), "icrs")
        values = cube.SKY.where(good_values(cube), 0).transpose("frequency", *grid.dims).values
        frequency = cube.frequency.values
        if (flux := _flux_per_pixel(unit)) is None:
            scale = kelvin_per(unit, frequency, None) / kelvin_per(u.Jy / u.sr, frequency, None)
            area, finest = grid.pixel_area, grid.highest_multipole / (2 * np.pi)
        else:
            scale, area, finest = np.full(len(frequency), flux), np.ones(1), np.inf
        axes, field = _plane(cube, directions)
        values, apparent = values.reshape(len(values), -1), bool(cube.attrs.get("apparent"))
        label = cube.attrs.get("polarization", "I")
        accuracy = float(cube.attrs.get("accuracy", _ACCURACY))
        return cls(directions, values, scale, area, finest, axes, field, apparent, label, accuracy)


def parts_of(sky: Any, frequency: np.ndarray) -> list[xr.Dataset]:
    """The source lists and cubes in a sky model, once they are seen to cover these channels."""
    if isinstance(sky, list | tuple) and sky:
        return [part for each in sky for part in parts_of(each, frequency)]
    ds = as_dataset(sky) if isinstance(sky, xr.Dataset | xr.DataArray) else xr.Dataset()
    if {"ra", "dec", "flux"} <= ds.variables.keys():
        return [ds]
    if kind_of(ds) not in CUBES:
        raise InputError(
            "sky= must be sources from xs.sky.point_sources, a cube, or a list of those"
        )
    if "MODEL" in ds:
        ds = ds[["MODEL"]].rename(MODEL="SKY").assign_attrs(apparent=1)
    if dims := [dim for dim in extra_dims(ds) if dim != "polarization"]:
        raise InputError(f"the sky model has a further dimension; select along {dims[0]}")
    if _flux_per_pixel(unit := unit_of(ds.SKY)) is None:
        if unit.is_equivalent(u.Jy / u.beam):
            raise InputError("an image in Jy/beam is no model of the sky; deconvolve it first")
        kelvin_per(unit, frequency, None)
    ds = ascending(ds[[name for name in ("SKY", "WEIGHT", "FLAG") if name in ds]])
    channels = ds.indexes["frequency"].get_indexer(frequency, "nearest", tolerance=_SAME_CHANNEL)
    if (channels < 0).any():
        raise InputError(
            f"the sky cube has no channel at {frequency[channels.argmin()] / 1e6:.9g} MHz; "
            "interpolate it to the channels of the visibilities"
        )
    ds = ds.isel(frequency=channels)
    if "polarization" not in ds.dims:
        return [ds.assign_attrs(polarization="I")]
    # A real image holds only half of a cross-hand.
    labels = [name for name in polarizations_of(ds) if not has_leakage([name])]
    return [ds.sel(polarization=name).assign_attrs(polarization=name) for name in labels]


def is_polarised(parts: list[xr.Dataset]) -> bool:
    """Whether any part has Q, U or V."""
    if any(part.attrs.get("polarization", "I") != "I" for part in parts):
        return True
    return any(name in part and part[name].values.any() for part in parts for name in _FLUXES[1:])


def _flux_per_pixel(unit: u.UnitBase) -> float | None:
    return next((unit.to(per) for per in (u.Jy, u.Jy / u.pix) if unit.is_equivalent(per)), None)


def _plane(cube: xr.Dataset, directions: np.ndarray) -> tuple[np.ndarray, Field | None]:
    cards = read_record(cube, "projection", {}) if "x" in cube.dims else {}
    axes = local_axes(cards.get("CRVAL1", 0.0), cards.get("CRVAL2", 0.0))
    if cards.get("CTYPE1") != "RA---SIN":
        return axes, None
    y, x = np.radians(cube.y.values), np.radians(cube.x.values)
    steps = np.ptp(y) / (len(y) - 1), np.ptp(x) / (len(x) - 1)
    field = Field((len(y), len(x)), steps, (y[len(y) // 2], x[len(x) // 2]))
    found = (directions @ axes[1::-1].T).T.reshape(2, *field.shape)
    even = all(
        np.abs(a - b).max() < _SAME_PLACE for a, b in zip(found, field.cosines(), strict=True)
    )
    return axes, field if even else None
