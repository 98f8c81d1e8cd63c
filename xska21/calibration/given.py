"""Applying gains that are known already."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.calibration.applying import Product
from xska21.calibration.arrays.tables import with_table
from xska21.calibration.intervals import Intervals
from xska21.calibration.method import METHODS
from xska21.calibration.record import (
    diode_temperature,
    has_variances,
    holds_diode,
    matched,
    stated_unit,
)
from xska21.core.backend import beside
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import Kind
from xska21.core.timing import stretches
from xska21.core.units import label
from xska21.core.waterfalls import Tile


@METHODS.register("given")
@dataclass(frozen=True)
class Given:
    """Divide by known gains, and remove a scan's diode at its stated temperature.

    Parameters
    ----------
    gains
        The scan's unit per K: a number, a DataArray along any of its dimensions, or a calibrated
        scan. They are matched by their coordinates. One that is not positive flags its samples.
        For visibilities: a table of complex gains from `~xska21.open`, calibrated visibilities,
        or a DataArray along ``antenna_name`` and any of ``time``, ``frequency`` and ``jones``.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan", "visibilities")

    gains: Any = None

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` divided by the gains; a scan is then in K, without the diode."""
        if "VISIBILITY" in data:
            return with_table(data, self.gains)
        gain, raw = self._gain(data), data.SPECTRUM
        divided = data.assign(SPECTRUM=(raw.variable / gain).astype(raw.dtype))
        divided.SPECTRUM.attrs = raw.attrs | {"units": "K"}
        if "WEIGHT" in data:
            divided["WEIGHT"] = _weight(data, gain)
        intervals = Intervals(divided, stretches(data), _diode(data))
        found = intervals.applied(intervals.by_tile(_Unity()))
        gain = gain.set_dims(found.gain.sizes).astype(raw.dtype)
        return found.assign(gain=(gain.dims, gain.data, {"units": label(stated_unit(raw) / u.K)}))

    def _gain(self, data: xr.Dataset) -> xr.Variable:
        gains = self.gains.get("gain") if isinstance(self.gains, xr.Dataset) else self.gains
        gains = xr.DataArray(gains) if isinstance(gains, Real) else gains
        if not isinstance(gains, xr.DataArray) or gains.dtype.kind not in "fiu":
            raise InputError("gains= must be a number, a real DataArray, or a calibrated scan")
        gain = matched(gains, data, "gains=").variable
        gain = gain if is_dask_collection(data) else computed(gain)
        gain = xr.Variable(gain.dims, beside(gain.data, data.SPECTRUM.data)).astype(float)
        return gain.where((gain > 0) & (gain < np.inf))


def _weight(scan: xr.Dataset, gain: xr.Variable) -> xr.Variable:
    """Inverse variances in K if the scan has any, even constant ones; else no more than a mask."""
    weight = scan.WEIGHT.variable
    if not has_variances(scan.assign(WEIGHT=weight.set_dims(scan.SPECTRUM.sizes))):
        return xr.Variable(weight.dims, weight.data)
    weight = (weight * gain**2).set_dims(scan.SPECTRUM.sizes)
    return xr.Variable(weight.dims, weight.data, {"units": label(u.K**-2)})


def _diode(scan: xr.Dataset) -> Any:
    if not holds_diode(scan):
        return 0.0
    if (stated := diode_temperature(scan)) is None:
        raise InputError("the diode cannot be removed; give the scan a diode_temperature in K")
    return stated


class _Unity:
    def terms(self, tile: Tile) -> dict[str, Product]:
        return {"gain": Product(np.ones((1, 1)), np.ones((1, 1)))}
