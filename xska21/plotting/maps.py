"""One map, on true sky coordinates."""

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from xska21.geometry.grid import Grid
from xska21.geometry.sphere import HealpixGrid

_ROWS = 512
_ANGLE_NAMES = {
    "ra": "right ascension",
    "dec": "declination",
    "glon": "Galactic longitude",
    "glat": "Galactic latitude",
    "elon": "ecliptic longitude",
    "elat": "ecliptic latitude",
    "lon": "longitude",
    "lat": "latitude",
}


def draw_map(ax: Axes, grid: Grid, values: np.ndarray, label: str, scale: dict[str, Any]) -> None:
    """Draw ``values`` with longitude rising to the left; a map around a pole, by its pixels."""
    longitude, latitude = grid.sky_angles()
    middle = np.degrees(np.angle(np.nanmean(np.exp(1j * np.radians(longitude))))) * (
        not grid.whole_sky
    )
    longitude = (longitude - middle + 180) % 360 - 180 + middle
    names = [f"{_ANGLE_NAMES[name]} [deg]" for name in grid.frame]
    if isinstance(grid, HealpixGrid):
        margin = np.degrees(grid.spacing) / 2
        east = np.linspace(longitude.min() - margin, longitude.max() + margin, 2 * _ROWS)
        north = np.linspace(
            max(latitude.min() - margin, -90), min(latitude.max() + margin, 90), _ROWS
        )
        values = grid.sample(values, *np.meshgrid(east, north))
    elif np.isfinite(longitude).all() and np.ptp(longitude) < 180:
        east, north = longitude.reshape(grid.shape), latitude.reshape(grid.shape)
    else:
        north, east = np.indices(grid.shape)
        names = ["column", "row"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The input coordinates to pcolormesh")
        mesh = ax.pcolormesh(east, north, values, rasterized=True, **scale)
    ax.set(xlabel=names[0], ylabel=names[1], facecolor="0.75")
    if names[0] != "column":
        ax.invert_xaxis()
        ax.xaxis.set_major_formatter(FuncFormatter(lambda angle, _: f"{angle % 360:g}"))
    ax.figure.colorbar(mesh, ax=ax, label=label)
