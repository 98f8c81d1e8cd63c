"""The `to_box` verb."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.cosmology import cosmology_of
from xska21.core.epochs import redshift_coords
from xska21.core.errors import InputError
from xska21.core.graph import array_of, solve
from xska21.core.model import LAYOUTS, ascending, good_values
from xska21.core.units import REST_FREQUENCY
from xska21.core.verb import verb
from xska21.geometry.flat import FlatGrid
from xska21.geometry.line import LineOfSight, channel_at, redshift_at

_CUBE, _BOX = LAYOUTS["flat"][1], LAYOUTS["box"][1]
_MOST_CELLS = 2**31


@verb("flat")
def to_box(cube: xr.Dataset, /, *, crop: bool = True) -> xr.Dataset:
    """A flat cube as a light cone on a comoving grid, for statistics that need one.

    Each cell takes the value of the voxel that holds its centre, so nothing is smoothed. Cells are
    as small as the smallest voxel, and lines of sight are taken as parallel. `pspec` needs no box.

    Parameters
    ----------
    cube
        A flat cube, which is gathered into one task's memory.
    crop
        Keep the field of the nearest channel, which every channel fills. Otherwise keep that of
        the farthest, and flag the cells that lie outside the cube.

    Returns
    -------
    xarray.Dataset
        Every variable that has a value for each voxel, with ``WEIGHT`` and ``FLAG``. ``z`` is the
        distance from us, and no axis is periodic.
    """
    ds = ascending(cube)
    cells = _Cells.of(ds, crop)
    fields = {k: v.variable for k, v in ds.items() if set(v.dims) == set(_CUBE)}
    good = good_values(ds).variable
    fields["SKY"] = ds.SKY.variable.copy(data=ds.SKY.variable.where(good).data)
    fields["FLAG"] = xr.Variable(good.dims, ~good.data, {"units": "1"})
    if "WEIGHT" in ds:
        fields["WEIGHT"] = ds.WEIGHT.variable.set_dims(dict(ds.SKY.sizes))
    taken = {}
    for name, field in fields.items():
        values = field.transpose(*_CUBE).data
        found = solve(cells.take, values)
        taken[name] = (_BOX, array_of(found, cells.shape, values), field.attrs)
    scalars = {k: v.variable for k, v in ds.coords.items() if not v.ndim and k != "projection"}
    return xr.Dataset(taken, scalars | cells.coords, ds.attrs)


@dataclass(frozen=True)
class _Cells:
    """Each slice's channel, and each cell's pixel along x and y; -1 where it has none."""

    channel: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    coords: dict[str, xr.Variable]

    @classmethod
    def of(cls, cube: xr.Dataset, crop: bool) -> "_Cells":
        grid = FlatGrid(cube)
        grid.require_even()
        line = LineOfSight.of(cube)
        near = line.distance[-1] - line.width[-1] / 2
        count = round(line.depth / line.width.min())
        distance = near + (np.arange(count) + 0.5) * line.depth / count
        redshift = redshift_at(distance, cosmology_of(cube))
        coords = {"z": xr.Variable("z", distance, {"units": "Mpc"})}
        pixels = []
        for dim, size, angle in zip("xy", grid.shape[::-1], grid.sides[::-1], strict=True):
            cells = size if crop else round(size * distance[-1] / distance[0])
            if cells**2 * count > _MOST_CELLS:
                raise InputError(f"the box needs over {_MOST_CELLS:,} cells; select a smaller band")
            offset = np.arange(cells) + 0.5 - cells / 2
            pixel = np.floor(np.outer(offset, distance[0] / distance) + size / 2).astype(int)
            pixels.append(np.where(pixel < size, pixel, -1).clip(-1))
            attrs = {"units": "Mpc", "periodic": "no"}
            coords[dim] = xr.Variable(dim, (offset + cells / 2) * angle * distance[0], attrs)
        channel = channel_at(REST_FREQUENCY / (1 + redshift), cube.frequency.values)
        return cls(channel, pixels[0], pixels[1], coords | redshift_coords(redshift, count))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.columns), len(self.rows), len(self.channel)

    def take(self, values: Array) -> Array:
        """The box of a (frequency, y, x) array. A cell with no voxel is NaN, True or zero."""
        channel, rows, columns = (
            beside(index, values) for index in (self.channel, self.rows, self.columns[:, None])
        )
        blank = {"f": np.nan, "b": True}.get(values.dtype.kind, 0)
        outside = (channel < 0) | (rows < 0) | (columns < 0)
        return namespace(values).where(outside, blank, values[channel, rows, columns])
