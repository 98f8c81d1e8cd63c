"""Units at the boundary: inside, bare numbers are Hz, seconds, degrees and Mpc."""

import math
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.errors import InputError

#: Rest frequency of the 21-cm line, in Hz.
REST_FREQUENCY = 1420.405752e6

#: FWHM of a Gaussian over its standard deviation.
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

_LOWEST_FREQUENCY = 1e6

# In this field "MK" is never megakelvin, nor "mhz" millihertz.
_NAMES = [
    *("Hz", "kHz", "MHz", "GHz", "m/s", "km/s", "m s-1", "km s-1", "m", "cm", "mm"),
    *("deg", "rad", "arcmin", "arcsec", "K", "mK", "uK", "K-2", "mK-2", "uK-2"),
    *("Jy/beam", "mJy/beam", "uJy/beam", "Jy beam-1", "mJy beam-1", "Jy/sr", "MJy/sr"),
]
_SPELLINGS = {name.casefold(): name for name in _NAMES} | {
    **dict.fromkeys(("kelvin", "k_rj", "k (tb)"), "K"),
    **dict.fromkeys(("millikelvin", "mk_rj"), "mK"),
    **dict.fromkeys(("degree", "degrees"), "deg"),
}


def parse_unit(text: str | u.UnitBase) -> u.UnitBase:
    """The unit that ``text`` names, in any letter case."""
    if not isinstance(text, str):
        return u.Unit(text)
    name = text.strip()
    try:
        if "littleh" in name:
            with u.add_enabled_units([little_h()]):
                return u.Unit(name)
        return u.Unit(_SPELLINGS.get(name.casefold(), name))
    except ValueError:
        raise InputError(
            f"the unit {text!r} is not known; use one such as K, mK, Jy/beam or MHz"
        ) from None


def little_h() -> u.UnitBase:
    """H₀ in units of 100 km/s/Mpc, as astropy's unit."""
    from astropy.cosmology.units import littleh

    return littleh


def unit_of(array: xr.DataArray) -> u.UnitBase:
    """The unit of a measured array: K unless it says otherwise."""
    return parse_unit(array.attrs.get("units", "K"))


def label(unit: u.UnitBase) -> str:
    """``unit`` as a ``units`` attribute."""
    return unit.to_string() or "1"


def in_units(value: Any, unit: str | u.UnitBase, name: str) -> np.ndarray:
    """``value`` as float64 in ``unit``, which bare numbers are taken to be in already."""
    if isinstance(value, xr.DataArray):
        value = value.values * parse_unit(value.attrs.get("units", unit))
    try:
        return np.asarray(u.Quantity(value, unit, dtype=float).value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers in {unit}, or a quantity that converts") from None


def whole_number(value: Any, name: str, *, least: int) -> int:
    """``value`` as an int, once it is seen to be one and at least ``least``."""
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iu" or array < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {array.tolist()!r}")
    return int(array)


def checked_frequency(frequency: Any) -> np.ndarray:
    """Channel centres in Hz, once they are seen to be distinct radio frequencies."""
    hertz = np.atleast_1d(in_units(frequency, "Hz", "frequency"))
    if hertz.ndim != 1 or not (np.isfinite(hertz) & (hertz > 0)).all():
        raise InputError("frequency must hold one positive, finite value for each channel")
    if hertz.min() < _LOWEST_FREQUENCY:
        guess = "GHz" if hertz.max() < 10 else "MHz"
        raise InputError(
            f"frequencies from {hertz.min():g} to {hertz.max():g} cannot be in Hz; give their "
            f"unit, as in values * astropy.units.{guess} or frequency='... {guess}'"
        )
    values, counts = np.unique(hertz, return_counts=True)
    if (counts > 1).any():
        repeated = values[counts.argmax()] / 1e6
        raise InputError(f"two channels are both at {repeated:g} MHz; drop or average one of them")
    return hertz


def kelvin_per(unit: u.UnitBase, frequency: np.ndarray, beam_fwhm: np.ndarray | None) -> np.ndarray:
    """Rayleigh-Jeans brightness temperature of one ``unit``, in each channel."""
    if unit.is_equivalent(u.K):
        return np.full(len(frequency), unit.to(u.K))
    brightness = np.ones(len(frequency)) * unit
    if unit.is_equivalent(u.Jy / u.beam):
        if beam_fwhm is None:
            raise InputError(
                f"{unit} cannot be converted to K without the beam; give beam_fwhm= in degrees"
            )
        solid_angle = 2 * np.pi * (np.radians(beam_fwhm) / FWHM_PER_SIGMA) ** 2
        brightness = brightness * u.beam / (solid_angle * u.sr)
    if not brightness.unit.is_equivalent(u.Jy / u.sr):
        raise InputError(
            f"{label(unit)} is not a sky brightness; give units= as K, mK, Jy/beam or Jy/sr"
        )
    return brightness.to_value(u.K, u.brightness_temperature(frequency * u.Hz))


def variance_per_weight(cube: xr.Dataset) -> float | None:
    """The factor from 1 / ``WEIGHT`` to the variance of ``SKY``, if its units allow one."""
    if "WEIGHT" not in cube:
        return None
    unit, wanted = parse_unit(cube.WEIGHT.attrs.get("units", "1")), unit_of(cube.SKY) ** -2
    return 1 / unit.to(wanted) if unit.is_equivalent(wanted) else None
