"""Maps, slices, flags and eigenvalues."""

import warnings

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from xska21.core.errors import InputError
from xska21.core.model import good_values, pixel_dims
from xska21.geometry.grid import Grid, grid_of
from xska21.geometry.sphere import HealpixGrid
from xska21.plotting.style import colour_limits, in_millikelvin, with_unit

_ANGLE_NAMES = {"ra": "right ascension", "dec": "declination", "glon": "Galactic longitude"}
_ANGLE_NAMES |= {"glat": "Galactic latitude", "elon": "ecliptic longitude"}
_ANGLE_NAMES |= {"elat": "ecliptic latitude", "lon": "longitude", "lat": "latitude"}
_CANDIDATES = 5
_MOST_PIXELS = 512


def draw_cube(left: Axes, right: Axes, cube: xr.Dataset, note: str) -> None:
    """A map near the middle of the band, and the spectra along a line across the sky."""
    sky, grid = cube.SKY.where(good_values(cube)), grid_of(cube)
    channels = cube.sizes["frequency"]
    # Any one channel may be flagged, so several are read and the fullest is shown.
    picks = np.unique((channels * np.linspace(0.3, 0.7, _CANDIDATES)).astype(int))
    picks = picks[np.abs(picks - channels // 2).argsort(kind="stable")]
    size = cube.sizes[grid.dims[0]]
    line = (
        {"y": size // 2}
        if len(grid.dims) > 1
        else {"cell": slice(max(0, size // 2 - _MOST_PIXELS // 2), size // 2 + _MOST_PIXELS // 2)}
    )
    parts = xr.Dataset(
        {"maps": sky.isel(frequency=picks).variable.set_dims(("frequency", *grid.dims))}
    ).rename(frequency="pick", **{dim: f"map_{dim}" for dim in grid.dims})
    parts = parts.assign(line=sky.isel(line).transpose("frequency", ...).variable).compute()
    counts = parts.maps.count(parts.maps.dims[1:]).values
    best = int(np.argmax(counts > 0.9 * counts.max()))
    cleaned = "cleaning" in cube.attrs
    factor, unit = in_millikelvin(cube.SKY) if cleaned else (1.0, cube.SKY.attrs.get("units", "K"))
    name = with_unit("residual" if cleaned else "brightness", unit)
    image = parts.maps.values[best] * factor
    _draw_map(left, grid, image, name, colour_limits(image))
    left.set_title(f"{cube.frequency.values[picks[best]] / 1e6:.1f} MHz{note}", fontsize="medium")
    order, spectra = cube.frequency.values.argsort(), parts.line.values * factor
    across = cube.x.values if len(grid.dims) > 1 else np.arange(spectra.shape[1])
    megahertz = cube.frequency.values[order] / 1e6
    mesh = right.pcolormesh(
        megahertz, across, spectra[order].T, rasterized=True, **colour_limits(spectra)
    )  # type: ignore[arg-type]
    right.set(
        xlabel="frequency [MHz]",
        ylabel="x [deg]" if len(grid.dims) > 1 else "pixel",
        facecolor="0.75",
    )
    right.set_title("Spectra across the middle of the map", fontsize="medium")
    right.figure.colorbar(mesh, ax=right, label=name)


def draw_flags(left: Axes, right: Axes, cube: xr.Dataset, note: str) -> None:
    """The share of voxels that are missing, by pixel and by channel."""
    missing, grid = ~good_values(cube), grid_of(cube)
    shares = xr.Dataset(
        {"pixel": missing.mean("frequency"), "channel": missing.mean(pixel_dims(missing))}
    )
    shares = (100 * shares).compute().sortby("frequency")
    scale = {"vmin": 0, "vmax": 100, "cmap": "viridis"}
    _draw_map(
        left, grid, shares.pixel.transpose(*grid.dims).values, "missing or flagged [%]", scale
    )
    left.set_title(f"By pixel{note}", fontsize="medium")
    right.step(shares.frequency / 1e6, shares.channel, where="mid")
    right.set(xlabel="frequency [MHz]", ylabel="missing or flagged [%]", ylim=(0, 103))
    right.set_title("By channel", fontsize="medium")


def draw_modes(left: Axes, right: Axes, cleaned: xr.Dataset, note: str) -> None:
    """The eigenvalues, and the spectra of the modes that were removed."""
    if not {"eigenvalues", "mixing_matrix", "n_modes"} <= cleaned.keys():
        raise InputError("the data have no eigenvalues; clean them with PCA first")
    fit = cleaned[["eigenvalues", "mixing_matrix", "n_modes"]].compute().sortby("frequency")
    count, values = int(fit.n_modes), fit.eigenvalues.values
    # The last eigenvalues stand for flagged channels and removed modes, and are only rounding.
    values = values[: max(count + 1, int(0.9 * np.count_nonzero(values > 1e-20 * values[0])))]
    number = np.arange(1, len(values) + 1)
    left.plot(number[:count], values[:count], "o", c="C3", ms=5, label=f"removed ({count})")
    left.plot(number[count:], values[count:], ".", c="C0", ms=4, label="kept")
    left.set(xscale="log", yscale="log", xlabel="mode")
    left.set_ylabel(with_unit("eigenvalue", fit.eigenvalues.attrs["units"]))
    left.set_title(f"Eigenvalues{note}", fontsize="medium")
    left.legend(frameon=False)
    shapes = fit.mixing_matrix.transpose("mode", "frequency").values[: min(count, 6)]
    for mode, shape in enumerate(np.where(shapes == 0, np.nan, shapes), start=1):
        right.plot(fit.frequency / 1e6, shape, lw=1.2, label=str(mode))
    right.set(xlabel="frequency [MHz]", ylabel="mixing matrix")
    right.set_title("The first modes removed", fontsize="medium")
    if count:
        right.legend(frameon=False, fontsize="small", ncols=3)


def draw_slices(left: Axes, right: Axes, box: xr.Dataset, note: str) -> None:
    """A slice of a box across the line of sight, and one along it."""
    sky = box.SKY.where(good_values(box))
    for ax, (cut, up, along) in ((left, "zyx"), (right, "xyz")):
        plane = sky.isel({cut: box.sizes[cut] // 2}).transpose(up, along).values
        mesh = ax.pcolormesh(box[along], box[up], plane, rasterized=True, **colour_limits(plane))  # type: ignore[arg-type]
        ax.set(xlabel=f"{along} [Mpc]", ylabel=f"{up} [Mpc]", aspect="equal", facecolor="0.75")
        ax.set_title(f"Middle of {cut}{note}", fontsize="medium")
        ax.figure.colorbar(
            mesh, ax=ax, label=with_unit("brightness", box.SKY.attrs.get("units", "K"))
        )


def _draw_map(
    ax: Axes, grid: Grid, values: np.ndarray, label: str, scale: dict[str, object]
) -> None:
    """A map on true sky coordinates, with longitude rising to the left."""
    longitude, latitude = grid.sky_angles()
    middle = np.degrees(np.angle(np.nanmean(np.exp(1j * np.radians(longitude))))) * (
        not grid.whole_sky
    )
    longitude = (longitude - middle + 180) % 360 - 180 + middle
    names = [f"{_ANGLE_NAMES[name]} [deg]" for name in grid.frame]
    if isinstance(grid, HealpixGrid):
        margin = np.degrees(grid.spacing) / 2
        east = np.linspace(longitude.min() - margin, longitude.max() + margin, 2 * _MOST_PIXELS)
        north = np.linspace(
            max(latitude.min() - margin, -90), min(latitude.max() + margin, 90), _MOST_PIXELS
        )
        values = grid.sample(values, *np.meshgrid(east, north))
    elif np.isfinite(longitude).all() and np.ptp(longitude) < 180:
        east, north = longitude.reshape(grid.shape), latitude.reshape(grid.shape)
    else:
        north, east = np.indices(grid.shape)
        names = ["column", "row"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The input coordinates to pcolormesh")
        mesh = ax.pcolormesh(east, north, values, rasterized=True, **scale)  # type: ignore[arg-type]
    ax.set(xlabel=names[0], ylabel=names[1], facecolor="0.75")
    if names[0] != "column":
        ax.invert_xaxis()
        ax.xaxis.set_major_formatter(FuncFormatter(lambda angle, _: f"{angle % 360:g}"))
    ax.figure.colorbar(mesh, ax=ax, label=label)
