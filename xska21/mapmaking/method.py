"""What a map-making method must provide, and the labels that its cube is given."""

from typing import ClassVar, Protocol, runtime_checkable

import xarray as xr

from xska21.core.model import Kind, ascending, in_order_of, kind_of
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


def mapped(cube: xr.Dataset, pixels: xr.Dataset, data: xr.Dataset) -> xr.Dataset:
    """The ascending ``cube`` that was made of ``data``, with its coordinates and their order."""
    is_scan, channels = kind_of(data) == "scan", data.sizes["frequency"]
    coords = ascending(data).coords
    kept = [name for name in ("cosmology", "beam_shape") if name in coords]
    if is_whole := cube.sizes["frequency"] == channels:
        kept += [str(name) for name in coords if coords[name].dims == ("frequency",)]
    # An interferometer's beam is its primary one, which does not smooth the map.
    kept = [name for name in kept if is_scan or not name.startswith("beam_")]
    cube = cube.assign_coords(pixels.coords.variables)
    cube = cube.assign_coords({name: coords[name].variable for name in kept})
    # A cleaning before the map is one that no transfer function can repeat.
    record = data.attrs.get("scan_cleaning" if is_scan else "cleaning")
    told = {} if record is None else {"scan_cleaning": record}
    told |= {"pixels": "averaged"} if is_scan else {}
    return (in_order_of(cube, data) if is_whole else cube).assign_attrs(pixels.attrs | told)
