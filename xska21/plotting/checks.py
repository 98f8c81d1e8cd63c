"""Covariances, null tests and stacks."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.model import BIN_DIMS
from xska21.plotting.style import axis_label, first_plane, in_millikelvin, with_unit

_TITLES = {
    "difference": "Difference of splits, less mocks",
    "shuffled": "Shuffled redshifts",
    "random_positions": "Stack at random positions",
}


def _first(ds: xr.Dataset, name: str) -> tuple[str, xr.Dataset]:
    return first_plane(ds, [dim for dim in ds[name].dims if dim not in (*BIN_DIMS, "offset")])


def draw_covariance(ax: Axes, covariance: xr.Dataset) -> None:
    """The correlation between bins."""
    note, ds = _first(covariance, "error")
    error = np.where(ds.error > 0, ds.error, np.nan).ravel()
    matrix = ds.covariance.values.reshape(len(error), -1) / np.outer(error, error)
    edges = np.arange(len(error) + 1) + 0.5
    mesh = ax.pcolormesh(edges, edges, matrix, vmin=-1, vmax=1, cmap="RdBu_r")
    ax.set(xlabel="bin", ylabel="bin", aspect="equal", facecolor="0.85")
    ax.locator_params(integer=True)
    samples = "mocks" if ds.attrs["method"] == "mocks" else "jackknife patches"
    ax.set_title(f"Correlation of bins{note}\n{ds.attrs['n_samples']} {samples}", fontsize="medium")
    ax.figure.colorbar(mesh, ax=ax)


def draw_null(ax: Axes, null: xr.Dataset) -> None:
    """What should be zero, in units of its error."""
    note, ds = _first(null, "null")
    sigmas = (ds.null / ds.error.where(ds.error > 0)).values.ravel()
    if ds.null.dims == ("offset",):
        place, name = ds.offset.values / 1e6, "frequency offset [MHz]"
    elif ds.null.dims == ("k",):
        place, name = ds.k.values, axis_label(ds, "k")
    else:
        place, name = np.arange(1, math.prod(ds.null.shape) + 1), "bin"
    ax.axhspan(-2, 2, color="0.92", zorder=0)
    ax.axhline(0, c="0.6", lw=0.8, zorder=0)
    ax.errorbar(place, sigmas, 1, fmt="o", ms=4, capsize=2)
    ax.set(xlabel=name, ylabel="value over its error")
    verdict = f"χ² = {float(ds.chi2):.1f} for {int(ds.dof)} bins, PTE {float(ds.pte):.2g}"
    ax.set_title(f"{_TITLES[ds.attrs['test']]}{note}\n{verdict}", fontsize="medium")


def draw_stack(left: Axes, right: Axes, stack: xr.Dataset) -> None:
    """The cut-out at the galaxies' own frequency, and the spectrum within the aperture."""
    note, ds = _first(stack, "spectrum")
    factor, unit = in_millikelvin(ds.spectrum)
    image = factor * ds.cutout.sel(offset=0).transpose("north", "east").values
    limit = np.nanmax(np.abs(image))
    mesh = left.pcolormesh(ds.east, ds.north, image, vmin=-limit, vmax=limit, cmap="RdBu_r")
    left.set(xlabel="east [deg]", ylabel="north [deg]", aspect="equal")
    left.xaxis.set_inverted(True)
    left.set_title(f"Stack of {ds.attrs['galaxies_used']:,} galaxies{note}", fontsize="medium")
    left.figure.colorbar(mesh, ax=left, label=with_unit("brightness", unit))
    right.axhline(0, c="0.7", lw=0.8)
    right.errorbar(
        ds.offset / 1e6, factor * ds.spectrum, factor * ds.error, fmt="o-", ms=4, capsize=2
    )
    right.set(xlabel="frequency offset [MHz]", ylabel=with_unit("brightness", unit))
    right.set_title(f"Within {ds.attrs['aperture']:.2g}°", fontsize="medium")
