"""The `sky_positions` of a cube's pixels."""

import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import as_dataset
from xska21.geometry.grid import grid_of


def sky_positions(cube: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Where each pixel lies on the sky, in degrees.

    The variables are ``ra`` and ``dec``, ``glon`` and ``glat``, or ``elon`` and ``elat``; they
    are ``lon`` and ``lat`` where a HEALPix file did not name its frame.
    """
    ds = as_dataset(cube)
    if "cell" not in ds.dims and not ({"x", "y"} <= set(ds.dims) and "z" not in ds.dims):
        raise InputError("sky_positions needs a flat or HEALPix cube, or a map from one")
    grid = grid_of(ds)
    angles = {
        name: (grid.dims, values.reshape(grid.shape), {"units": "deg"})
        for name, values in zip(grid.frame, grid.sky_angles(), strict=True)
    }
    coords = {k: v.variable for k, v in ds.coords.items() if v.ndim and set(v.dims) <= {*grid.dims}}
    return xr.Dataset(angles, coords)
