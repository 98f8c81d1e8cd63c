"""From sources to a cube in K, with ascending channels in Hz."""

from collections.abc import Sequence
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.coordinates import channel_coords, grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.units import kelvin_per, label, parse_unit
from xska21.io.source import Channels, Source, lazy_variable


def stored_frequency(
    sources: Sequence[Source], given: np.ndarray | u.UnitBase | None
) -> np.ndarray:
    """The frequency of every channel of ``sources``, in their own order."""
    if isinstance(given, np.ndarray):
        return given
    known = [source.frequency for source in sources if source.frequency is not None]
    if len(known) < len(sources):
        raise InputError(
            "the file states no frequencies; give frequency= as values, a file of them or a "
            "pattern in the file names, with their unit"
        )
    stated = np.hstack(known)
    return stated if given is None else stated * given.to(u.Hz)


def sky_cube(
    sources: Sequence[Source], frequency: np.ndarray, beam_fwhm: Any, units: str | None
) -> xr.Dataset:
    """The cube that ``sources`` make together. ``beam_fwhm`` and ``units`` override theirs."""
    _require_one_grid(sources)
    beams = [source.beam_fwhm for source in sources if source.beam_fwhm is not None]
    if beam_fwhm is None and len(beams) == len(sources):
        beam_fwhm = np.hstack(beams)
    counts = [source.sizes["frequency"] for source in sources]
    channels = xr.Dataset(coords=channel_coords(frequency, sum(counts), beam_fwhm))
    scale = _scales([parse_unit(units or s.unit or "K") for s in sources], counts, channels)
    order = frequency.argsort()
    values = Channels(sources, order, scale[order], zeros_are_blank=sum(counts) > 1)
    sky = lazy_variable(values.dims, values, {"units": "K"})
    sky.encoding["preferred_chunks"] = sources[0].chunks
    coords: dict[Any, Any] = {**sources[0].coords, **channels.isel(frequency=order).variables}
    return xr.Dataset({"SKY": sky}, coords, sources[0].attrs)


def weight_variable(
    sources: Sequence[Source], frequency: np.ndarray, cube: xr.Dataset
) -> xr.Variable:
    """Weights for ``cube``: in 1/K² if they state a unit that converts, and else as they are."""
    _require_one_grid(sources)
    here = xr.Dataset(coords=sources[0].coords)
    there = cube.SKY.isel(frequency=0, drop=True).coords.to_dataset()
    if not _same_pixels(here, there):
        raise InputError("weight= is on another sky grid than the cube; regrid it to match")
    counts = [source.sizes["frequency"] for source in sources]
    if sum(counts) == 1:
        frequency = cube.frequency.values[:1]
    elif sum(counts) != len(frequency) or not _same_channels(frequency, cube):
        raise InputError(
            "weight= has other channels than the cube; give one map, or one per channel"
        )
    order = frequency.argsort()
    inverse = [_inverse_root(source.unit) for source in sources]
    scale, units = np.ones(len(order)), "1"
    if all(unit is not None for unit in inverse):
        channels = cube.coords.to_dataset().sortby("frequency").isel(frequency=order.argsort())
        scale, units = _scales(inverse, counts, channels) ** -2.0, label(u.K**-2)
    values = Channels(sources, order, scale[order], zeros_are_blank=False)
    weight = lazy_variable(values.dims, values, {"units": units})
    if sum(counts) == 1:
        return weight.isel(frequency=0)
    return (
        weight
        if cube.indexes["frequency"].is_monotonic_increasing
        else weight.isel(frequency=cube.frequency.values.argsort().argsort())
    )


def _same_channels(frequency: np.ndarray, cube: xr.Dataset) -> bool:
    ours = np.sort(cube.frequency.values)
    return len(ours) == len(frequency) and np.allclose(np.sort(frequency), ours, rtol=1e-7)


def _same_pixels(here: xr.Dataset, there: xr.Dataset) -> bool:
    if grid_fingerprint(here) != grid_fingerprint(there):
        return False
    ours, theirs = (ds.variables.get("projection") for ds in (here, there))
    names = {"x", "y", "cell_ids"} & set(here.coords)
    return (ours is None or theirs is None or ours.equals(theirs)) and all(
        np.allclose(here[name].values, there[name].values, rtol=0, atol=1e-6) for name in names
    )


def _inverse_root(text: str | None) -> u.UnitBase | None:
    """The brightness unit of which ``text`` is the inverse square, if there is one."""
    try:
        unit = parse_unit(text or "1") ** -0.5
    except InputError:
        return None
    return unit if unit.is_equivalent((u.K, u.Jy / u.beam, u.Jy / u.sr)) else None


def _scales(units: Sequence[Any], counts: Sequence[int], channels: xr.Dataset) -> np.ndarray:
    beam = channels.beam_fwhm.values if "beam_fwhm" in channels.coords else None
    each = np.repeat(np.arange(len(units)), counts)
    scale = np.empty(len(each))
    for unit in set(units):
        mine = np.array([other == unit for other in units])[each]
        scale[mine] = kelvin_per(unit, channels.frequency.values, beam)[mine]
    return scale


def _require_one_grid(sources: Sequence[Source]) -> None:
    first = sources[0]
    for number, source in enumerate(sources[1:], start=2):
        alike = source.coords.keys() == first.coords.keys() and all(
            coord.equals(first.coords[name]) for name, coord in source.coords.items()
        )
        if not alike or source.attrs.get("frame") != first.attrs.get("frame"):
            raise InputError(
                f"file {number} is on another sky grid than the first; regrid it to match"
            )
