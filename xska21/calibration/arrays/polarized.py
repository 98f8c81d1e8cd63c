"""Visibilities as methods see them: with ascending axes, and always a ``polarization``."""

from collections.abc import Callable

import xarray as xr

from xska21.core.model import ascending, in_order_of


def on_ascending_axes(function: Callable[[xr.Dataset], xr.Dataset], data: xr.Dataset) -> xr.Dataset:
    """``function`` of ``data``, given back with the axes that they have."""
    order, ds = data.VISIBILITY.dims, ascending(data)
    if lone := "polarization" not in order:
        labels = {key: ds[key].values[None] for key in ds.coords.keys() & {"polarization"}}
        values = ds.VISIBILITY.variable.set_dims((*order, "polarization"))
        ds = ds.drop_vars(labels).assign(VISIBILITY=values).assign_coords(labels)
    found = function(ds)
    found = in_order_of(found.squeeze("polarization") if lone else found, data)
    alike = {name: v.variable for name, v in found.items() if set(v.dims) == set(order)}
    return found.assign({name: values.transpose(*order) for name, values in alike.items()})
