"""Where visibilities sample the uv plane."""

import math

import dask
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from scipy.constants import speed_of_light

from xska21.core.errors import InputError
from xska21.core.model import good_values
from xska21.core.visibilities import with_uvw

# Larger observations are thinned to about this many samples.
_MOST_SAMPLES, _MOST_CHANNELS, _CELLS = 2_000_000, 16, 301


def draw_coverage(left: Axes, right: Axes, ds: xr.Dataset, note: str) -> None:
    """The unflagged samples in the uv plane, and their density against baseline length."""
    u, v, share = _samples(with_uvw(ds))
    length = np.hypot(u, v)
    edges = 1.02 * length.max() * np.linspace(-1, 1, _CELLS + 1)
    counts = np.histogram2d(v, u, [edges, edges])[0] / share
    counts = np.ma.masked_equal(counts + counts[::-1, ::-1], 0)
    mesh = left.pcolormesh(edges, edges, counts, norm=LogNorm(), rasterized=True)
    left.figure.colorbar(mesh, ax=left, label="samples in a cell")
    left.set(xlabel=r"$u$ [$\lambda$]", ylabel=r"$v$ [$\lambda$]", aspect="equal")
    left.set_title(f"uv coverage{note}", fontsize="medium")
    rings = np.geomspace(0.9 * length.min(), 1.1 * length.max(), 41)
    density = 2 * np.histogram(length, rings)[0] / share / (np.pi * np.diff(rings**2))
    right.stairs(density, rings)
    right.set(xscale="log", yscale="log", xlabel=r"$|u|$ [$\lambda$]")
    right.set_ylabel(r"samples per $\lambda^2$")
    right.set_title("By baseline length", fontsize="medium")


def _samples(ds: xr.Dataset) -> tuple[np.ndarray, np.ndarray, float]:
    """The u and v in wavelengths of some good samples, and the share of all that they are."""
    whole = ds.VISIBILITY.size
    ds = ds.isel(frequency=slice(None, None, math.ceil(ds.sizes["frequency"] / _MOST_CHANNELS)))
    ds = ds.isel(time=slice(None, None, math.ceil(ds.VISIBILITY.size / _MOST_SAMPLES)))
    rows = "time", "baseline_id"
    uvw = ds.UVW.variable.set_dims((*rows, "uvw_label")).data
    good, uvw = dask.compute(good_values(ds).transpose(*rows, "frequency").data, uvw)
    u, v = (uvw[..., axis, None] * ds.frequency.values / speed_of_light for axis in (0, 1))
    u, v, good = np.broadcast_arrays(u, v, good & (np.hypot(u, v) > 0))
    if not good.any():
        raise InputError("there are no unflagged cross-correlations to draw; check the selection")
    return u[good], v[good], ds.VISIBILITY.size / whole
