"""A user's whole-sky HEALPix map, and its values on a canvas."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from xska21.core.coordinates import nside_of
from xska21.core.errors import InputError
from xska21.core.model import as_dataset, good_values
from xska21.core.options import by_name
from xska21.core.units import in_units
from xska21.geometry.frames import FRAMES, rotated, to_angles
from xska21.geometry.grid import grid_of
from xska21.geometry.sphere import HealpixGrid
from xska21.sky.scene import Scene

_UNSEEN = -1e30


@dataclass(frozen=True, eq=False, repr=False)
class SkyMap:
    """``values`` in RING order."""

    values: np.ndarray
    frame: str

    @classmethod
    def of(cls, given: Any, unit: str, name: str, frame: str | None = None) -> Self:
        """From an array, a quantity, or a cube of one channel. Of I, Q and U, I is taken."""
        if isinstance(given, cls):
            return given
        if isinstance(given, xr.Dataset | xr.DataArray):
            frame, given = frame or given.attrs.get("frame"), _in_ring_order(given, unit, name)
        values = in_units(np.ma.filled(given, np.nan), unit, name)
        values = values[0] if values.ndim == 2 and len(values) in (1, 3) else values
        if values.ndim != 1 or nside_of(len(values)) is None:
            raise InputError(f"{name} has shape {values.shape}; give one whole-sky HEALPix map")
        if not (np.isfinite(values) & (values > _UNSEEN)).all():
            raise InputError(f"{name} has blank pixels; fill them, since beams reach into them")
        return cls(values, by_name(frame or "galactic", {name: name for name in FRAMES}, "frame"))

    def __repr__(self) -> str:
        return f"<{self.frame} map at nside {nside_of(len(self.values))}>"

    def on(self, scene: Scene) -> np.ndarray:
        """Its values on the canvas: averaged down if it is finer, and then interpolated."""
        import healpy

        nside, values = healpy.get_nside(self.values), self.values
        wanted = np.sqrt(np.pi / 3 / scene.canvas.pixel_area)
        coarser = 2 ** int(np.ceil(np.log2(max(wanted, 1)) - 1e-6))
        if coarser < nside and nside.bit_count() == 1:
            values = healpy.ud_grade(values, coarser)
        angles = to_angles(rotated(scene.canvas.directions, scene.frame, self.frame))
        return healpy.get_interp_val(values, *angles, lonlat=True)


def _in_ring_order(data: xr.Dataset | xr.DataArray, unit: str, name: str) -> np.ndarray:
    ds = as_dataset(data)
    ds = ds if "SKY" in ds or len(ds) != 1 else ds.rename({next(iter(ds)): "SKY"})
    ds = ds.squeeze()
    if "SKY" not in ds or ds.SKY.dims != ("cell",) or "cell_ids" not in ds.coords:
        raise InputError(f"{name} must be a HEALPix cube of one channel; select one")
    grid = grid_of(ds)
    assert isinstance(grid, HealpixGrid)
    values = np.full(12 * grid.nside**2, np.nan)
    values[grid.cells] = np.where(good_values(ds), in_units(ds.SKY, unit, name), np.nan)
    return values
