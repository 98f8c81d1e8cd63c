"""The `calibrate` verb."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from xska21.calibration.diode import Diode
from xska21.calibration.given import Given
from xska21.calibration.method import METHODS, Calibrator
from xska21.calibration.record import diode_temperature, holds_diode
from xska21.calibration.sky import Sky
from xska21.calibration.source import Source
from xska21.core.errors import InputError
from xska21.core.model import ascending, in_order_of, layout_of
from xska21.core.verb import verb

# The option that tells which method is meant, when none is named.
_TELLING = {"sky": "sky", "flux": "source"}


@verb("scan")
def calibrate(
    data: xr.Dataset,
    /,
    method: str | Calibrator | Sequence[str | Calibrator] | None = None,
    *,
    gains: xr.Dataset | xr.DataArray | float | None = None,
    **options: Any,
) -> xr.Dataset:
    """Solve for the gains of a scan, and divide by them.

    Parameters
    ----------
    data
        A scan in any unit. Flag it first.
    method
        A method's name, any `~xska21.calibration.Calibrator`, or a list of those to apply in
        turn. By default ``"diode"``; or ``"sky"`` if ``sky=`` is given, and ``"source"`` if
        ``flux=`` is. Those two start with ``"diode"`` if one fires.
    gains
        Gains to apply in place of solving, as for `~xska21.calibration.Given`.
    **options
        Options of the named method, such as ``temperature``.

    Returns
    -------
    xarray.Dataset
        ``SPECTRUM`` in K without the diode; only ``"sky"`` also takes away the receiver and
        the ground. ``WEIGHT`` is the inverse variance, and ``FLAG`` gains the samples that have
        no solution. ``gain`` is all that the data were divided by, and ``system_temperature``
        is the median over the band with the diode off.
    """
    if gains is None:
        told = next((name for option, name in _TELLING.items() if option in options), "diode")
        first, *rest = METHODS.chain(told if method is None else method, options, data)
        return functools.reduce(_calibrated, [*_after_diode(data, first), *rest], data)
    if options or method not in (None, "given"):
        raise InputError("gains= are applied as they are; give either them or a method")
    return _calibrated(data, Given(gains))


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
