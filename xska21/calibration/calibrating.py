"""The `calibrate` verb."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from xska21.calibration.arrays.polarized import on_ascending_axes
from xska21.calibration.arrays.redundant import Redundant
from xska21.calibration.diode import Diode
from xska21.calibration.given import Given
from xska21.calibration.method import METHODS, Calibrator
from xska21.calibration.record import diode_temperature, holds_diode
from xska21.calibration.sky import Sky
from xska21.calibration.source import Source
from xska21.core.errors import InputError
from xska21.core.model import ascending, in_order_of, kind_of, layout_of
from xska21.core.options import options_for
from xska21.core.verb import verb

# The option that tells which method is meant, when none is named.
_TELLING = {"sky": "sky", "flux": "source"}


@verb("scan", "visibilities", whole=lambda _: ["polarization"])
def calibrate(
    data: xr.Dataset,
    /,
    method: str | Calibrator | Sequence[str | Calibrator] | None = None,
    *,
    gains: xr.Dataset | xr.DataArray | float | None = None,
    **options: Any,
) -> xr.Dataset:
    """Solve for the gains of a scan or of visibilities, and divide by them.

    Parameters
    ----------
    data
        A scan or visibilities, in any unit. Flag them first.
    method
        A method's name, any `~xska21.calibration.Calibrator`, or a list of those to apply in
        turn. For a scan, by default ``"diode"``; or ``"sky"`` if ``sky=`` is given, and
        ``"source"`` if ``flux=`` is. Those two start with ``"diode"`` if one fires. For
        visibilities, by default ``"stefcal"`` if ``sky=`` is given, and otherwise
        ``"redundant"`` if the array is; there is also ``"reflections"``.
    gains
        Gains to apply in place of solving, as for `~xska21.calibration.Given`.
    **options
        Options of the named method, such as ``temperature`` or ``interval``.

    Returns
    -------
    xarray.Dataset
        The calibrated data. ``gain`` is all that they were divided by, and ``FLAG`` gains the
        samples that have no solution.

        A scan's ``SPECTRUM`` is in K without the diode; only ``"sky"`` also takes away the
        receiver and the ground. ``WEIGHT`` is the inverse variance, and ``system_temperature`` is
        the median over the band with the diode off.

        For visibilities, ``gain`` is complex, and NaN where it failed. ``converged`` and
        ``chi_squared``, for each degree of freedom, are those of each channel's own solution. A
        ``WEIGHT`` that is an inverse variance stays one, and any other is left as it is.
    """
    if gains is not None and (options or method not in (None, "given")):
        raise InputError("gains= are applied as they are; give either them or a method")
    if kind_of(data) == "scan":
        return _calibrate_scan(data, method, gains=gains, **options)
    if gains is not None:
        method = Given(gains)
    elif method is None or (isinstance(method, str) and method == "sky"):
        method = "stefcal" if method or "sky" in options else _without_model(data, options)
    for each in METHODS.chain(method, options, data):
        data = on_ascending_axes(each.calibrate, data)
    return data


def _without_model(data: xr.Dataset, options: dict[str, Any]) -> str:
    if not Redundant(**options_for(Redundant, options)).suits(data):
        raise InputError(
            "the data show no redundant array, so calibration needs more: give a model as sky=, "
            "such as from xs.sky.point_sources, or gains= from xs.open"
        )
    return "redundant"


@verb("scan")
def _calibrate_scan(data: xr.Dataset, /, method: Any, *, gains: Any, **options: Any) -> xr.Dataset:
    """A verb of its own, since each polarisation of a scan is calibrated alone."""
    if gains is not None:
        return _calibrated(data, Given(gains))
    told = next((name for option, name in _TELLING.items() if option in options), "diode")
    first, *rest = METHODS.chain(told if method is None else method, options, data)
    return functools.reduce(_calibrated, [*_after_diode(data, first), *rest], data)


def _after_diode(data: xr.Dataset, method: Calibrator) -> list[Calibrator]:
    """The diode's own step takes it out exactly, even if the sky must then set the scale."""
    if not (isinstance(method, Sky | Source) and holds_diode(data)):
        return [method]
    if diode_temperature(data) is not None:
        return [Diode(), method]
    return [Diode(1.0), replace(method, bandpass=True) if isinstance(method, Sky) else method]


def _calibrated(data: xr.Dataset, method: Calibrator) -> xr.Dataset:
    order = data[layout_of(data)[0]].dims
    found = in_order_of(method.calibrate(ascending(data)), data)
    found = found.transpose(*order, ..., missing_dims="ignore")
    new = {name: values.variable for name, values in found.data_vars.items()}
    if "gain" in data:
        new["gain"] = (new["gain"] * data.gain.variable).transpose(*order)
        new["gain"].attrs = dict(data.gain.attrs)
    return data.assign(new)
