"""Delay spectra: the foreground wedge with its horizon, or a few baselines against delay."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from xska21.core.visibilities import PAIR
from xska21.plotting.style import (
    axis_label,
    first_plane,
    in_millikelvin,
    mark_wavenumbers,
    plain,
    with_unit,
)

_MOST_CURVES = 6


def draw_delays(ax: Axes, spectrum: xr.Dataset) -> None:
    """The size of the power, since that of noise is as often negative as positive."""
    across = "baseline_id" if "baseline_id" in spectrum.coords else "k_perp"
    others = [dim for dim in spectrum.power.dims if dim not in (across, "k_par")]
    note, plane = first_plane(spectrum, others)
    plane = plane if across in plane.dims else plane.expand_dims(across)
    factor, unit = in_millikelvin(plane.power)
    size = abs(plane.power.where(plane.power != 0)).transpose("k_par", across) * factor
    label = with_unit(
        r"$|\Delta^2|$" if plane.attrs.get("converted") == "delta2" else "$|P|$", unit
    )
    if across == "k_perp" and plane.sizes[across] > 1:
        _draw_wedge(ax, plane, size, label)
    else:
        _draw_curves(ax, plane, size, label, factor)
    ax.set_title(f"Delay spectrum{note}\n{plane.attrs.get('contents', '')}", fontsize="medium")
    if ax.get_legend_handles_labels()[1]:
        ax.legend(fontsize="small", loc="upper left")


def _draw_wedge(ax: Axes, plane: xr.Dataset, size: xr.DataArray, label: str) -> None:
    across, along = (
        np.r_[plane[f"{dim}_lower"], plane[f"{dim}_upper"][-1]] for dim in ("k_perp", "k_par")
    )
    mesh = ax.pcolormesh(across, along, size, norm=LogNorm() if size.count() else None)
    line = np.linspace(across[0], across[-1], 400)
    ax.plot(line, line * plane.horizon_slope, c="r", ls="--", lw=1.5, label="horizon")
    if across[-1] > 10 * across[0] > 0:
        ax.set_xscale("log")
        ax.set_yscale("symlog", linthresh=along[min(2, len(along) - 1)], linscale=0.3)
        mark_wavenumbers(ax.xaxis, across[0], across[-1])
        mark_wavenumbers(ax.yaxis, along[1], along[-1])
    ax.set(xlabel=axis_label(plane, "k_perp"), ylabel=axis_label(plane, "k_par"), facecolor="0.85")
    ax.set(xlim=across[[0, -1]], ylim=along[[0, -1]])
    ax.figure.colorbar(mesh, ax=ax, label=label)


def _draw_curves(
    ax: Axes, plane: xr.Dataset, size: xr.DataArray, label: str, factor: float
) -> None:
    filled = np.flatnonzero(size.count("k_par"))
    for number in filled[:: -(-len(filled) // _MOST_CURVES) or 1]:
        curve = plane.isel({size.dims[1]: number})
        name = "–".join(str(curve[key].item()) for key in PAIR if key in curve.coords)
        (line,) = ax.plot(
            curve.k_par, size[:, number], ".-", ms=2, lw=1, label=plain(name or "measured")
        )
        style: dict[str, Any] = {"c": line.get_color(), "lw": 0.8}
        is_first = number == filled[0]
        ax.plot(
            curve.k_par,
            curve.noise_error * factor,
            ":",
            label="noise" if is_first else None,
            **style,
        )
        horizon = curve.k_perp.item() * plane.horizon_slope
        ax.axvline(horizon, ls="--", label="horizon" if is_first else None, **style)
        if curve.k_par.min() < 0:
            ax.axvline(-horizon, ls="--", **style)
    ax.set(
        xlabel=axis_label(plane, "k_par"), ylabel=label, yscale="log" if len(filled) else "linear"
    )
