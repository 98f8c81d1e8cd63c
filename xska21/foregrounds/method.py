"""What a cleaning method must provide."""

from typing import Protocol, runtime_checkable

import xarray as xr

from xska21.core.registry import Registry


@runtime_checkable
class Cleaner(Protocol):
    """A foreground-cleaning method. Its cube has no extra dimensions, and may be lazy."""

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """What the method learns from ``cube``.

        An option left as None may be chosen from the data, and returned as a scalar variable of
        the same name. The transfer function then holds it at that value.
        """

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the residual as ``SKY``, and ``FOREGROUND``; both NaN where missing."""


@runtime_checkable
class Adaptable(Protocol):
    """A method whose fit has a part that belongs to one cube, such as its mean."""

    def adapt(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``fit``, made on another cube, ready to be applied to this one."""


#: The methods that `clean` knows by name.
METHODS: Registry[Cleaner] = Registry("clean", Cleaner)
