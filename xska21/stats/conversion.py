"""The `convert` verb: a spectrum in the forms that papers use."""

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import beside
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.units import label, little_h, parse_unit, unit_of
from xska21.core.verb import verb

_POWERS: tuple[str, ...] = (
    "power",
    "error",
    "noise",
    "model",
    "drift",
    "foreground",
    "foreground_error",
)
_POWERS += ("noise_error", "upper_limit")
_COVARIANCES = ("covariance", "faint_covariance")


@verb("spectrum")
def convert(
    spectrum: xr.Dataset, /, units: str | None = None, *, h: bool = False, delta2: bool = False
) -> xr.Dataset:
    """A spectrum, a model or a fit, for comparing with papers. Convert last: no verb takes it back.

    Parameters
    ----------
    spectrum
        Its powers, errors and covariances are converted, with its wavenumbers.
    units
        The unit of temperature, such as ``"mK"`` for mK².
    h
        Give wavenumbers in h/Mpc and lengths in Mpc/h, with the h of its cosmology.
    delta2
        Give the variance in each e-fold: k³P / 2π², kP / π if it is radial, or ℓ(ℓ + 1)C / 2π.
    """
    if "converted" in spectrum.attrs:
        raise InputError("this spectrum is converted already; convert the original, in one call")
    kelvin = None if units is None else parse_unit(units)
    if kelvin is not None and not kelvin.is_equivalent(u.K):
        raise InputError(f"units={units!r} is not a temperature; give one such as 'mK'")
    length = float(cosmology_of(spectrum).h) if h else None
    scale, measure = _per_fold(spectrum) if delta2 else (xr.Variable((), 1.0), u.one)
    result = spectrum.copy()
    other = xr.Variable([f"{d}_2" if f"{d}_2" in spectrum.dims else d for d in scale.dims], scale)
    for name in (name for name in (*_POWERS, *_COVARIANCES) if name in spectrum):
        own, order = (scale, 1) if name in _POWERS else (scale * other, 2)
        factor, unit = _rescaled(unit_of(spectrum[name]) * measure**order, kelvin, length)
        values = spectrum[name].variable
        values = values * own.copy(data=beside(np.asarray(own.data * factor), values.data))
        result[name] = (values.dims, values.data, spectrum[name].attrs | {"units": label(unit)})
    for axis, coord in spectrum.coords.items():
        if coord.attrs.get("units") == "1 / Mpc":
            factor, unit = _rescaled(unit_of(coord), None, length)
            result.coords[axis] = (coord.dims, coord.values * factor, {"units": label(unit)})
    if "nyquist" in result.attrs and "ell" not in result.dims:
        result.attrs["nyquist"] = spectrum.attrs["nyquist"] / (length or 1.0)
    return result.assign_attrs(converted="delta2" if delta2 else "power")


def _per_fold(spectrum: xr.Dataset) -> tuple[xr.Variable, u.UnitBase]:
    if "ell" in spectrum.dims:
        return spectrum.ell.variable * (spectrum.ell.variable + 1) / (2 * np.pi), 1 / u.sr
    if spectrum.attrs.get("kind") == "radial":
        return spectrum.k.variable.to_base_variable() / np.pi, u.Mpc**-1
    axes = [spectrum[dim].variable for dim in ("k", "k_perp", "k_par") if dim in spectrum.coords]
    return sum((k**2 for k in axes[1:]), axes[0] ** 2) ** 1.5 / (2 * np.pi**2), u.Mpc**-3


def _rescaled(
    unit: u.UnitBase, kelvin: u.UnitBase | None, h: float | None
) -> tuple[float, u.UnitBase]:
    """The factor on a value in ``unit``, and the unit that it then has."""
    factor, result = 1.0, u.one
    for base, power in zip(u.Unit(unit).bases, u.Unit(unit).powers, strict=True):
        if kelvin is not None and base.is_equivalent(u.K):
            factor, base = factor * base.to(kelvin) ** power, kelvin
        elif h is not None and base == u.Mpc:
            factor, base = factor * h**power, u.Mpc / little_h()
        result *= base**power
    return factor, result
