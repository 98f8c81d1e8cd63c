"""What a map-making method must provide."""

from typing import ClassVar, Protocol, runtime_checkable

import xarray as xr

from xska21.core.model import Kind
from xska21.core.registry import Registry


@runtime_checkable
class Mapper(Protocol):
    """A way to make maps of some ``kinds`` of data."""

    kinds: ClassVar[tuple[Kind, ...]]

    def make(self, data: xr.Dataset, pixels: xr.Dataset) -> xr.Dataset:
        """``SKY``, ``WEIGHT`` and any diagnostics, each with a ``split`` dimension.

        ``pixels`` has the coordinates of the grid. ``data`` may be lazy; its axes ascend, and its
        coordinate ``split_number`` counts from zero, or is -1 for samples that are in no split.
        """


#: The methods that `make_map` knows by name.
METHODS: Registry[Mapper] = Registry("make_map", Mapper)
