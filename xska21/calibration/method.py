"""What a calibration method must provide."""

from typing import ClassVar, Protocol, runtime_checkable

import xarray as xr

from xska21.core.model import Kind
from xska21.core.registry import Registry


@runtime_checkable
class Calibrator(Protocol):
    """A calibration method. Its data have ascending axes, and may be lazy.

    They have no extra dimension, except that visibilities always have ``polarization``.
    """

    #: The kinds of data that it calibrates.
    kinds: ClassVar[tuple[Kind, ...]]

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """The new variables: the data, ``WEIGHT``, ``FLAG``, ``gain`` and any other solutions.

        For visibilities it is the whole Dataset, with ``gain`` times any that it had.
        """


#: The methods that `calibrate` knows by name.
METHODS: Registry[Calibrator] = Registry("calibrate", Calibrator)
