"""Calibration on a noise diode."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xska21.calibration.firings import joined, measure_firings
from xska21.calibration.intervals import Intervals, Steps
from xska21.calibration.method import METHODS
from xska21.calibration.record import diode_temperature, holds_diode, on_axes_of
from xska21.calibration.tracking import track
from xska21.core.diode import CALIBRATED
from xska21.core.errors import InputError, InputWarning
from xska21.core.model import Kind, labels_of
from xska21.core.timing import seconds_of, stretches

# So that a firing at the edge of a tile has neighbours.
_HALO = 4


@METHODS.register("diode")
@dataclass(frozen=True)
class Diode:
    """Gains from the steps that a noise diode makes where ``noise_diode`` is True.

    Each dish in each stretch of time has a bandpass, a drift, and any changes of the bandpass
    with time or elevation that stand clear of the noise. All are as smooth as the steps allow.
    Only the steps are used, so no sky is absorbed. The receiver and the ground stay in the data.

    Parameters
    ----------
    temperature
        Of the diode: a number in K, or a DataArray along any of the scan's dimensions. By
        default the scan's ``diode_temperature``, as a coordinate or an attribute.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan",)

    temperature: Any = None

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` in K, without the diode."""
        _require_diode(data)
        runs, seconds = stretches(data), seconds_of(data)
        firing = data.noise_diode.any([dim for dim in data.noise_diode.dims if dim != "time"])
        pauses = [_longest_pause(seconds[run], firing.values[run]) for run in runs]
        intervals = Intervals(data, runs, self._temperature(data))
        found = intervals.solved(Steps(measure_firings, joined, track), options=pauses, halo=_HALO)
        return intervals.applied(found)

    def _temperature(self, data: xr.Dataset) -> xr.Variable:
        if self.temperature is not None:
            return on_axes_of(data, self.temperature, "temperature")
        if (stated := diode_temperature(data)) is None:
            raise InputError("the scan has no diode_temperature; give temperature= in K")
        return stated


def _require_diode(scan: xr.Dataset) -> None:
    if CALIBRATED in scan.SPECTRUM.attrs:
        raise InputError("the scan is calibrated already, and its diode is gone; use the raw one")
    if "noise_diode" not in scan.variables or "time" not in scan.noise_diode.dims:
        raise InputError(
            "the scan does not say when a noise diode fires; give it a noise_diode coordinate "
            "along time, or calibrate with sky=, gains= or the method 'source'"
        )
    if not holds_diode(scan):
        where = labels_of(scan) or "the scan"
        warnings.warn(f"the diode never fires in {where}, so all is flagged", InputWarning, 2)


def _longest_pause(seconds: np.ndarray, firing: np.ndarray) -> float:
    return max(np.diff(np.r_[seconds[0], seconds[firing], seconds[-1]]).max(), 1.0)
