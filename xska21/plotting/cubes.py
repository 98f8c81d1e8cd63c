"""Maps, slices, flags and eigenvalues."""

import dask
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.epochs import is_light_cone
from xska21.core.errors import InputError
from xska21.core.model import good_values, pixel_dims
from xska21.core.units import unit_of
from xska21.geometry.grid import grid_of
from xska21.plotting.maps import draw_map
from xska21.plotting.style import colour_limits, in_millikelvin, with_unit

_LINE_CELLS = 256


def draw_cube(left: Axes, right: Axes, cube: xr.Dataset, note: str) -> None:
    """A map near the middle of the band, and the spectra along a line across the sky."""
    grid, cleaned = grid_of(cube), "cleaning" in cube.attrs
    factor, unit = in_millikelvin(cube.SKY) if cleaned else (1.0, unit_of(cube.SKY))
    name = with_unit("residual" if cleaned else "brightness", unit)
    sky = (factor * cube.SKY.where(good_values(cube))).transpose("frequency", *grid.dims)
    # Any one channel may be flagged, so several are read and the first full one is shown.
    picks = (cube.sizes["frequency"] * np.array([0.5, 0.4, 0.6, 0.3, 0.7])).astype(int)
    maps, line, converged = dask.compute(
        sky.isel(frequency=picks),
        _middle_line(sky).sortby("frequency"),
        cube.get("converged", True),
    )
    note += "" if np.all(converged) else ", not converged"
    counts = maps.count(grid.dims).values
    shown = maps[np.argmax(counts > 0.9 * counts.max())]
    draw_map(left, grid, shown.values, name, colour_limits(shown.values))
    left.set_title(f"{float(shown.frequency) / 1e6:.1f} MHz{note}", fontsize="medium")
    across, axis = (line.x, "x [deg]") if "x" in line.dims else (line.cell, "pixel")
    scale = colour_limits(line.values)
    mesh = right.pcolormesh(line.frequency / 1e6, across, line.T, rasterized=True, **scale)
    right.set(xlabel="frequency [MHz]", ylabel=axis, facecolor="0.75")
    right.set_title("Spectra across the middle of the map", fontsize="medium")
    right.figure.colorbar(mesh, ax=right, label=name)


def _middle_line(sky: xr.DataArray) -> xr.DataArray:
    if "y" in sky.dims:
        return sky.isel(y=sky.sizes["y"] // 2)
    start = max(0, (sky.sizes["cell"] - _LINE_CELLS) // 2)
    return sky.isel(cell=slice(start, start + _LINE_CELLS))


def draw_flags(left: Axes, right: Axes, cube: xr.Dataset, note: str) -> None:
    """The share of voxels that are missing, by pixel and by channel."""
    missing, grid = ~good_values(cube), grid_of(cube)
    shares = xr.Dataset(
        {"pixel": missing.mean("frequency"), "channel": missing.mean(pixel_dims(missing))}
    )
    shares = (100 * shares).compute().sortby("frequency")
    scale = {"vmin": 0, "vmax": 100, "cmap": "viridis"}
    draw_map(left, grid, shares.pixel.transpose(*grid.dims).values, "missing or flagged [%]", scale)
    left.set_title(f"By pixel{note}", fontsize="medium")
    right.step(shares.frequency / 1e6, shares.channel, where="mid")
    right.set(xlabel="frequency [MHz]", ylabel="missing or flagged [%]", ylim=(0, 103))
    right.set_title("By channel", fontsize="medium")


def draw_eigenvalues(ax: Axes, eigenvalues: xr.DataArray, removed: int, note: str) -> None:
    """The eigenvalues, of which the first ``removed`` were taken for foregrounds."""
    values = eigenvalues.values
    # The last ones stand for flagged channels, and are only rounding.
    values = values[: max(removed + 1, int(0.9 * np.count_nonzero(values > 1e-20 * values[0])))]
    number = np.arange(1, len(values) + 1)
    ax.plot(number[removed:], values[removed:], ".", c="C0", ms=4, label="kept")
    if removed:
        ax.plot(number[:removed], values[:removed], "o", c="C3", label=f"removed ({removed})")
        ax.legend(frameon=False)
    ylabel = with_unit("eigenvalue", eigenvalues.attrs["units"])
    ax.set(xscale="log", yscale="log", xlabel="mode", ylabel=ylabel)
    ax.set_title(f"Eigenvalues{note}", fontsize="medium")


def draw_modes(left: Axes, right: Axes, cleaned: xr.Dataset, note: str) -> None:
    """The eigenvalues, and the spectra of the modes that were removed."""
    if not {"eigenvalues", "mixing_matrix", "n_modes"} <= cleaned.variables.keys():
        raise InputError("the data have no eigenvalues; clean them with PCA first")
    fit = cleaned[["eigenvalues", "mixing_matrix", "n_modes"]].compute().sortby("frequency")
    count = int(fit.n_modes)
    draw_eigenvalues(left, fit.eigenvalues, count, note)
    shapes = fit.mixing_matrix.transpose("mode", "frequency").values[: min(count, 6)]
    for mode, shape in enumerate(np.where(shapes == 0, np.nan, shapes), start=1):
        right.plot(fit.frequency / 1e6, shape, lw=1.2, label=str(mode))
    right.set(xlabel="frequency [MHz]", ylabel="mixing matrix")
    right.set_title("The first modes removed", fontsize="medium")
    if count:
        right.legend(frameon=False, fontsize="small", ncols=3)


def draw_slices(left: Axes, right: Axes, box: xr.Dataset, note: str) -> None:
    """A slice of a box across the line of sight, and one along it."""
    factor, unit = in_millikelvin(box.SKY) if "redshift" in box.coords else (1.0, unit_of(box.SKY))
    sky = factor * box.SKY.where(good_values(box))
    planes = dask.compute(*(sky.isel({cut: box.sizes[cut] // 2}) for cut in "zx"))
    for ax, plane, along in zip((left, right), planes, "xz", strict=True):
        values, evolves = plane.transpose("y", along).values, along == "z" and is_light_cone(box)
        places = plane["redshift" if evolves else along]
        mesh = ax.pcolormesh(places, plane.y, values, rasterized=True, **colour_limits(values))
        ax.set(xlabel="redshift" if evolves else f"{along} [Mpc]", ylabel="y [Mpc]")
        ax.set(aspect="auto" if evolves else "equal", facecolor="0.75")
        title = f"{'Along' if along == 'z' else 'Across'} the line of sight"
        if "redshift" in box.coords and along == "x":
            title += f", at redshift {float(plane.redshift):.2f}"
        ax.set_title(title + note, fontsize="medium")
        ax.figure.colorbar(mesh, ax=ax, label=with_unit("brightness", unit))
