"""The `segment` verb, and its classical methods."""

from dataclasses import dataclass
from typing import Annotated, Any, Protocol, runtime_checkable

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, in_row_order, namespace, to_host
from xska21.core.coordinates import even_step
from xska21.core.errors import InputError
from xska21.core.graph import array_of, solve
from xska21.core.model import as_block, ascending, good_values, in_order_of, kind_of, measured
from xska21.core.options import Model, Number, Positive
from xska21.core.registry import Registry
from xska21.core.units import unit_of
from xska21.core.verb import verb
from xska21.geometry.line import LineOfSight
from xska21.stats.shapes.phases import Stack, ionized_cells
from xska21.stats.shapes.stages import Patches
from xska21.stats.shapes.volume import epoch_coords, epoch_dim


@runtime_checkable
class Segmenter(Protocol):
    """A way to find ionised regions.

    Its data are a box, a light cone or a flat cube, with no extra dimension and with coordinates
    that ascend. They may be lazy.
    """

    def segment(self, data: xr.Dataset) -> xr.DataArray:
        """On the grid of ``SKY``: 1 where ionised, 0 where neutral, or a probability."""


#: The methods that `segment` knows by name.
SEGMENTERS: Registry[Segmenter] = Registry("segment", Segmenter)


@SEGMENTERS.register("threshold")
@dataclass(frozen=True)
class Threshold(Model):
    """Cells at or below a ``level`` in K are ionised."""

    level: Annotated[float, Number("K")] = 0.0

    def segment(self, data: xr.Dataset) -> xr.DataArray:
        """Compare each cell with the level."""
        unit = unit_of(data.SKY)
        return self.level * (u.K.to(unit) if unit.is_equivalent(u.K) else 1) >= data.SKY


@SEGMENTERS.register("histogram")
@dataclass(frozen=True)
class Histogram(Model):
    """A threshold at each redshift, from the histogram of the data once their noise is filtered.

    Parameters
    ----------
    window
        The standard deviation in redshift of the slices that are pooled.
    pivot
        The neutral fraction at which images have no skewness. It is about 0.38 in excursion-set
        simulations, and 0.5 where bubbles and islands are alike.
    """

    window: Positive = 0.15
    pivot: Annotated[float, Number(least=0.1, most=0.9)] = 0.38

    def segment(self, data: xr.Dataset) -> xr.DataArray:
        """Gather the data into one task, and work on the host."""
        along, unit = epoch_dim(data) or "z", unit_of(data.SKY)
        # In order of rising redshift.
        epochs = epoch_coords(data).get("redshift", data.variables.get("redshift", 0.0))
        redshift = np.broadcast_to(epochs, data.sizes[along])
        order = slice(None, None, -1 if redshift[0] > redshift[-1] else 1)
        window = self.window * len(redshift) / np.ptp(redshift) if np.ptp(redshift) else np.inf
        kelvin = unit.to(u.K) if unit.is_equivalent(u.K) else np.nan
        window = window if window < len(redshift) else np.inf
        stack = Stack(_cell_of(data), redshift[order], window, kelvin)
        dims, like = (along, "y", "x"), data.SKY.data
        found = solve(self._on_host, measured(data), dims, order, stack)
        return xr.DataArray(array_of(found, like.shape, like, np.float32), dims=data.SKY.dims)

    def cells(self, maps: np.ndarray, stack: Stack, patches: Patches) -> np.ndarray:
        """The same, of plain maps in order of rising redshift."""
        return ionized_cells(maps, stack, patches)

    def _on_host(
        self, data: xr.Dataset, dims: tuple[str, ...], order: slice, stack: Stack
    ) -> Array:
        block, axes = as_block(data, dims), [dims.index(str(dim)) for dim in data.SKY.dims]
        maps = to_host(namespace(block.values).where(block.good(), block.values, np.nan))
        patches = Patches.of(self.pivot, cleaned=bool(data.attrs.keys() & {"cleaning", "avoided"}))
        found = self.cells(np.ascontiguousarray(in_row_order(maps)[order]), stack, patches)
        return beside(in_row_order(found[order].transpose(axes)), block.values)


def _cell_of(data: xr.Dataset) -> tuple[float, ...]:
    """The usual sides of a cell in Mpc, the line of sight first."""
    across = [even_step(data[dim].values, dim) for dim in "yx"]
    if kind_of(data) == "box":
        return even_step(data.z.values, "z"), *across
    line = LineOfSight.of(data)
    return float(line.width.mean()), *(np.radians(across) * line.distance.mean()).tolist()


@verb("box", "flat", adds=True)
def segment(
    data: xr.Dataset, /, method: str | Segmenter = "histogram", **options: Any
) -> xr.Dataset:
    """Tell ionised cells from neutral ones, by the brightness alone.

    Parameters
    ----------
    data
        A box, a light cone or a flat cube: true, or noisy and with no mean.
    method
        ``"histogram"``, ``"threshold"``, or any `~xska21.stats.Segmenter`.
    **options
        Options of the named method.

    Returns
    -------
    xarray.Dataset
        ``SKY`` with its flags and weights; ``ionized``, which is 1 or 0, and NaN where the data
        are missing or cannot tell; and the ``neutral_fraction`` that this gives, of a box or at
        each ``redshift``.
    """
    data = measured(data)
    ds = ascending(data)
    cells = SEGMENTERS.resolve(method, options).segment(ds)
    if not isinstance(cells, xr.DataArray) or dict(cells.sizes) != dict(ds.SKY.sizes):
        raise InputError("a method of segment must return a DataArray on the grid of SKY")
    values = cells.variable.astype(np.float32, copy=False).transpose(*ds.SKY.dims).data
    values = np.where(good_values(ds).data, values, np.float32(np.nan))
    ionized = xr.Variable(ds.SKY.dims, values, {"units": "1"})
    across = [dim for dim in ionized.dims if dim != epoch_dim(ds)]
    count = ionized.count(across)
    neutral = 1 - ionized.fillna(0).sum(across, skipna=False, dtype=float) / count.where(count > 0)
    neutral.attrs = {"units": "1"}
    found = ds.assign(ionized=ionized, neutral_fraction=neutral).assign_coords(epoch_coords(ds))
    return in_order_of(found, data)
