"""What a flagging method must provide."""

from typing import Protocol, runtime_checkable

import xarray as xr

from xska21.core.registry import Registry


@runtime_checkable
class Flagger(Protocol):
    """A flagging method. Its data have no extra dimensions, and may be lazy."""

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` that is True where a value is bad, or was missing already."""


#: The methods that `flag` knows by name.
METHODS: Registry[Flagger] = Registry("flag", Flagger)
