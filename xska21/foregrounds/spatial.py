"""What the methods share that mix neighbouring pixels."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.graph import made_once
from xska21.core.model import CUBES, Kind, ascending, in_order_of, measured
from xska21.numerics.filling import filled


class Spatial(ABC):
    """A method that works on whole maps. It fits as it separates, which halves its transforms."""

    kinds: ClassVar[tuple[Kind, ...]] = CUBES

    @abstractmethod
    def _residual(
        self, whole: xr.Dataset, good: xr.DataArray, fit: xr.Dataset | None
    ) -> tuple[xr.Variable, xr.Dataset]:
        """The residual of an ascending, `filled` cube; and ``fit``, or a new one if it is None."""

    def run(self, cube: xr.Dataset, fit: xr.Dataset | None) -> tuple[xr.Dataset, xr.Dataset]:
        """The separated cube, and the fit that separated it."""
        ds = ascending(measured(cube))
        whole, good = filled(ds)
        if is_dask_collection(whole):
            # Their maps are held whole anyway, so the many passes need not fill them again.
            sky, good = (v.copy(data=made_once(v.data)) for v in (whole.SKY, good))
            whole = whole.assign(SKY=sky)
        residual, found = self._residual(whole, good, None if fit is None else ascending(fit))
        residual = residual.where(good.variable, np.nan)
        parts = {"SKY": residual, "FOREGROUND": whole.SKY.variable - residual}
        parts = {
            k: v.astype(ds.SKY.dtype, copy=False).transpose(*ds.SKY.dims) for k, v in parts.items()
        }
        found = found.assign_coords({k: ds[k].variable for k in found.coords if k in ds.coords})
        return in_order_of(ds.assign(parts), cube), in_order_of(found, cube)

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """What the method learns from ``cube``."""
        return self.run(cube, None)[1]

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the residual as ``SKY``, and ``FOREGROUND``."""
        return self.run(cube, fit)[0]
