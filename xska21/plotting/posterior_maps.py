"""The posterior of a scan's sky: its residual, uncertainty and z-score."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.backend import dataset_to_host
from xska21.geometry.grid import grid_of
from xska21.plotting.maps import draw_map
from xska21.plotting.style import colour_limits, in_millikelvin, with_unit

_WIDEST_SCORE = 3.0


def draw_posterior_maps(axes: Sequence[Axes], maps: xr.Dataset) -> None:
    """On three ``axes``, in the channel with data that is nearest the middle of the band.

    Without a reference they show the mean, its uncertainty, and the one over the other.
    """
    if "frequency" in maps.dims:
        counts = dataset_to_host(maps[["sky_std"]]).sky_std.count(grid_of(maps).dims).values
        away = np.abs(np.arange(len(counts)) - len(counts) // 2)
        maps = maps.isel(frequency=np.lexsort([away, counts == 0])[0])
    grid, maps = grid_of(maps), dataset_to_host(maps.compute())
    name, title = ("residual", "Residual") if "residual" in maps else ("sky_mean", "Mean")
    factor, unit = in_millikelvin(maps.sky_std)
    values, spread = (factor * maps[key].transpose(*grid.dims).values for key in (name, "sky_std"))
    score = values / spread
    scale = {"vmin": -_WIDEST_SCORE, "vmax": _WIDEST_SCORE, "cmap": "RdBu_r"}
    last = f"Z-score, rms {np.sqrt(np.nanmean(score**2)):.2f}", score, "z", scale
    if name == "sky_mean":
        last = "Significance", score, "mean / uncertainty", colour_limits(score)
    title += f", {float(maps.frequency) / 1e6:.1f} MHz"
    panels = [
        (title, values, with_unit("brightness", unit), colour_limits(values)),
        ("Uncertainty", spread, with_unit("standard deviation", unit), colour_limits(spread)),
        last,
    ]
    for ax, (heading, *shown) in zip(axes, panels, strict=True):
        draw_map(ax, grid, *shown)  # type: ignore[arg-type]
        ax.set_title(heading, fontsize="medium")
