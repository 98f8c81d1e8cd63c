"""Scans and visibilities against time and frequency, and the share of them that is flagged."""

import math

import dask
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.diode import diode_on
from xska21.core.model import ascending, good_values, layout_of
from xska21.core.timing import seconds_of
from xska21.core.units import unit_of
from xska21.plotting.style import colour_limits, plain, with_unit

# Longer axes are averaged down to this many cells.
_CELLS = {"time": 1000, "frequency": 1000}
_MISSING, _MOST_TICKS = "missing or flagged [%]", 12


def draw_waterfall(left: Axes, right: Axes, ds: xr.Dataset, note: str) -> None:
    """The first dish or baseline: as it is, and without its flagged values and channel levels."""
    main, (_, row, _) = layout_of(ds)
    ds = ascending(ds).isel({row: [0]})
    name = plain(ds[row].values[0]) if row == "antenna_name" else f"baseline {ds[row].values[0]}"
    values = (abs(ds[main]) if row == "baseline_id" else ds[main]).where(np.isfinite)
    kept, label = values.where(good_values(ds)), "amplitude" if row == "baseline_id" else "power"
    if (on := diode_on(ds)).any() and not on.all():
        values, kept = (array.where(xr.DataArray(~on)) for array in (values, kept))
        note += ", diode off"
    whole, rest = dask.compute(_cells(values.squeeze(row)), _cells(kept.squeeze(row)))
    label = with_unit(label, unit_of(ds[main]))
    _draw_cells(left, ds, whole, label, colour_limits(whole.values))
    rest = rest - rest.mean("time")
    _draw_cells(right, ds, rest, label, colour_limits(rest.values))
    left.set_title(f"All values of {name}{note}", fontsize="medium")
    right.set_title("Unflagged, less each channel's mean", fontsize="medium")


def draw_waterfall_flags(left: Axes, right: Axes, ds: xr.Dataset, note: str) -> None:
    """The share of all dishes or baselines that is missing, and its mean in each channel."""
    ds = ascending(ds)
    missing = 100 * (~good_values(ds)).mean(layout_of(ds)[1][1])
    cells, by_channel = dask.compute(_cells(missing), missing.mean("time"))
    _draw_cells(left, ds, cells, _MISSING, {"vmin": 0, "vmax": 100, "cmap": "viridis"})
    left.set_title(f"By time and channel{note}", fontsize="medium")
    _draw_channels(right, by_channel)


def draw_occupancy(left: Axes, middle: Axes, right: Axes, shares: xr.Dataset, note: str) -> None:
    """By channel, by time, and by dish or baseline."""
    shares = (100 * shares).sortby("time")
    _draw_channels(left, shares.by_frequency.sortby("frequency"))
    middle.plot(shares.by_time.values, lw=0.8)
    _mark_times(middle, shares, "x")
    middle.set_title(f"By time; {float(shares.occupancy):.2f}% in all{note}", fontsize="medium")
    row = str(shares.by_row.dims[0])
    names = [plain(name) for name in shares[row].values]
    right.bar(range(len(names)), shares.by_row.values)
    ticks = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
    right.set_xticks(ticks, [names[tick] for tick in ticks], rotation=90)
    right.set_title("By dish" if row == "antenna_name" else "By baseline", fontsize="medium")
    for ax in (middle, right):
        ax.set(ylabel=_MISSING, ylim=(0, None))


def _draw_channels(ax: Axes, percent: xr.DataArray) -> None:
    ax.step(percent.frequency / 1e6, percent, where="mid", lw=0.8)
    ax.set(xlabel="frequency [MHz]", ylabel=_MISSING, ylim=(0, None))
    ax.set_title("By channel", fontsize="medium")


def _cells(values: xr.DataArray) -> xr.DataArray:
    """Means over blocks, with each time numbered in order."""
    coords = {"time": np.arange(values.sizes["time"]), "frequency": values.frequency.values}
    plane = xr.DataArray(values.transpose(*_CELLS).data, coords, tuple(_CELLS))
    blocks = {dim: math.ceil(plane.sizes[dim] / most) for dim, most in _CELLS.items()}
    coarse = [a.coarsen(blocks, boundary="pad").sum() for a in (plane, plane.notnull() * 1.0)]
    return coarse[0] / coarse[1].where(coarse[1] > 0)


def _draw_cells(ax: Axes, ds: xr.Dataset, cells: xr.DataArray, label: str, scale: dict) -> None:
    mesh = ax.pcolormesh(cells.frequency / 1e6, cells.time, cells, rasterized=True, **scale)
    ax.set(xlabel="frequency [MHz]", facecolor="0.5")
    _mark_times(ax, ds, "y")
    ax.figure.colorbar(mesh, ax=ax, label=label)


def _mark_times(ax: Axes, ds: xr.Dataset, along: str) -> None:
    """The axis counts samples, so that pauses take no room; its labels are true times."""
    seconds = seconds_of(ds) - seconds_of(ds)[0]
    unit, size = ("min", 60) if seconds[-1] > 600 else ("s", 1)
    axis = ax.xaxis if along == "x" else ax.yaxis
    axis.set_major_formatter(
        lambda n, _: f"{np.interp(n, range(len(seconds)), seconds) / size:.0f}"
    )
    axis.set_label_text(f"time since the start [{unit}]")
