"""A beam applied to a whole cube that may have gaps."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.graph import Solution
from xska21.core.model import measured
from xska21.core.slabs import map_slabs
from xska21.core.units import unit_of
from xska21.geometry.canvas import Harmonic
from xska21.geometry.grid import Grid
from xska21.instrument.convolution import View, Windows, see_field
from xska21.numerics.filling import with_bright_part

#: From some channels and the wavenumbers, to the kernel's windows.
Kernel = Callable[[slice, np.ndarray], Windows]


def maps_of(cube: xr.Dataset, grid: Grid) -> list[Array]:
    """The arrays that `see_with_gaps` takes, with frequency first."""
    parts = with_bright_part(measured(cube))
    return [parts[name].transpose("frequency", *grid.dims).data for name in parts.data_vars]


def see_with_gaps(
    surface: Harmonic, windows: Windows, view: View, closed: bool, *maps: Array
) -> Array:
    """`see_field` of values and, if it is given, their bright part.

    A mean over whichever neighbours a channel happens to have would change along the band by far
    more than the signal. So the bright part is seen whole, and only the rest with its gaps.
    """
    see = partial(see_field, surface, windows=windows, view=view, closed=closed)
    xp, values = namespace(maps[0]), maps[0]
    if len(maps) == 1:
        return see(values)
    good, covered = xp.isfinite(values), xp.isfinite(maps[1])
    if ((good == covered).all(axis=1) | ~good.any(axis=1)).all():
        return see(values)
    # A channel with too few data to be in the model has no bright part.
    bright = xp.where(covered.any(axis=1, keepdims=True), maps[1], 0.0)
    return see(bright) + see(values - bright)


def blur(
    cube: xr.Dataset, grid: Grid, surface: Harmonic, kernel: Kernel, view: Solution
) -> xr.Dataset:
    """``cube`` with ``kernel`` applied to ``SKY``, and to all other maps of the same quantity."""
    dims, unit = cube.SKY.dims, unit_of(cube.SKY)
    function = partial(_blur_slab, surface, kernel, grid.whole_sky)

    def blurred(array: xr.DataArray) -> xr.Variable:
        if further := [dim for dim in array.dims if dim not in dims]:
            steps = [blurred(step) for step in array.transpose(further[0], ...)]
            return xr.Variable.concat(steps, str(further[0])).transpose(*map(str, array.dims))
        arrays = maps_of(measured(cube).assign(SKY=array.variable), grid)
        result = map_slabs(function, arrays, view)
        return xr.Variable(("frequency", *grid.dims), result, array.attrs).transpose(
            *map(str, array.dims)
        )

    def is_sky(array: xr.DataArray) -> bool:
        is_maps = set(array.dims) >= set(dims) and array.dtype.kind == "f"
        return is_maps and array.name != "WEIGHT" and unit_of(array).is_equivalent(unit)

    return cube.assign({name: blurred(array) for name, array in cube.items() if is_sky(array)})


def _blur_slab(
    surface: Harmonic, kernel: Kernel, closed: bool, channels: slice, view: View, *maps: Array
) -> Array:
    seen = see_with_gaps(surface, kernel(channels, surface.wavenumber), view, closed, *maps)
    xp = namespace(seen)
    xp.copyto(seen, np.nan, where=xp.isnan(maps[0]))
    return seen
