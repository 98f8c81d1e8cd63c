"""Where spectra lie across the sky: in narrow cells of baseline length, and against the wedge."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xska21.core.backend import to_host
from xska21.core.visibilities import (
    PAIR,
    PHASE_CENTRE,
    POSITION,
    baseline_vectors,
    rough_axes,
    spread_times,
)
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.wedge import WedgeEdge
from xska21.stats.delay.band import Band

_FEWEST_TIMES, _MOST_TIMES, _MOST_SAMPLES = 4, 64, 2**20


def sampled_uvw(ds: xr.Dataset) -> np.ndarray:
    """(time, baseline, 3) metres at some times, from the coordinates if they allow."""
    count = np.clip(_MOST_SAMPLES // ds.sizes["baseline_id"], _FEWEST_TIMES, _MOST_TIMES)
    part = ds.isel(time=spread_times(ds, count if PHASE_CENTRE[0] in ds.variables else 1))
    if {*PAIR, *POSITION} <= ds.variables.keys() or ds.UVW.chunks:
        return baseline_vectors(ds) @ rough_axes(part).swapaxes(1, 2)
    part = ds.UVW.isel(time=spread_times(ds, count), missing_dims="ignore").variable
    return np.nan_to_num(to_host(part.set_dims(("time", "baseline_id", "uvw_label")).data))


def length_of(uvw: np.ndarray) -> np.ndarray:
    """The projected length, in metres."""
    return np.hypot(uvw[..., 0], uvw[..., 1])


def horizon_of(uvw: np.ndarray) -> np.ndarray:
    """The longest delay of any source, in seconds. Phasing away from the zenith adds to it."""
    return (np.linalg.norm(uvw, axis=-1) + abs(uvw[..., 2])) / SPEED_OF_LIGHT


@dataclass(frozen=True)
class Cells:
    """Cells between ``edges`` in metres or, with none, one for each baseline."""

    band: Band
    edges: np.ndarray | None
    wedge: WedgeEdge | None

    def index(self, uvw: np.ndarray, rows: slice) -> np.ndarray:
        """The cell of each (time, row): −1 for an autocorrelation, or outside the edges."""
        length = length_of(uvw)
        if self.edges is None:
            return np.where(length > 0, np.arange(rows.start, rows.stop), -1)
        index = np.searchsorted(self.edges, length, "right") - 1
        return np.where((length > 0) & (length < self.edges[-1]), index, -1)

    def first_kept(self, uvw: np.ndarray) -> np.ndarray:
        """The least |delay|, in steps, whose taper's main lobe is clear of the wedge."""
        if self.wedge is None:
            return np.zeros(uvw.shape[:-1], int)
        angle = np.radians(self.wedge.angle)
        path = length_of(uvw) * np.sin(angle) + abs(uvw[..., 2]) * (1 - np.cos(angle))
        delay = horizon_of(uvw) if self.wedge.angle == 90 else path / SPEED_OF_LIGHT
        steps = (delay + self.wedge.buffer / self.band.k_per_second) / self.band.resolution
        return np.ceil(steps + self.band.main_lobe).clip(max=self.band.size).astype(int)
