"""What a flagging or an inpainting method must provide."""

from typing import Annotated, Protocol, TypeAlias, runtime_checkable

import xarray as xr

from xska21.core.options import Number
from xska21.core.registry import Registry

#: In standard deviations.
Threshold: TypeAlias = Annotated[float, Number(above=1)]


@runtime_checkable
class Flagger(Protocol):
    """A flagging method. Its data have no extra dimensions, and may be lazy.

    The times and frequencies of scans and visibilities ascend. If the class lists the ``kinds`` of
    data that it takes, others are refused.
    """

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` that is True where a value is bad, or was missing already."""


@runtime_checkable
class Inpainter(Protocol):
    """An inpainting method. Its data are as for a `Flagger`, and their frequencies ascend."""

    def inpaint(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with new values, of positive weight, where a new ``INPAINTED`` is True."""


#: The methods that `flag` knows by name.
METHODS: Registry[Flagger] = Registry("flag", Flagger)
#: Those that `inpaint` does.
INPAINTERS: Registry[Inpainter] = Registry("inpaint", Inpainter)
