"""The `plot` verb."""

from collections.abc import Callable
from typing import Any, Literal, cast

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.model import CUBES, WATERFALLS, Kind, as_dataset, checked, extra_dims, kind_of
from xska21.plotting.checks import draw_covariance, draw_null, draw_stack
from xska21.plotting.cubes import draw_cube, draw_eigenvalues, draw_flags, draw_modes, draw_slices
from xska21.plotting.noise import draw_noise
from xska21.plotting.scores import draw_radars, draw_residuals, radar_height, ranked
from xska21.plotting.spectra import draw_spectrum, draw_transfer
from xska21.plotting.style import first_plane
from xska21.plotting.waterfalls import draw_occupancy, draw_waterfall, draw_waterfall_flags

_VIEWS = {None: draw_cube, "flags": draw_flags, "eigenvalues": draw_modes}
_WATERFALL_VIEWS = {None: draw_waterfall, "flags": draw_waterfall_flags}
_IN_ONE: dict[Kind, Callable[[Axes, xr.Dataset], None]] = {
    "transfer": draw_transfer,
    "covariance": draw_covariance,
    "null": draw_null,
}


def plot(
    data: xr.Dataset | xr.DataArray,
    /,
    view: Literal["flags", "eigenvalues", "residuals", "radar"] | None = None,
    *,
    truth: xr.Dataset | None = None,
    ax: Any = None,
) -> Figure:
    """Draw a cube, a box, a scan, visibilities, or what a verb measured, computing it first.

    Parameters
    ----------
    data
        What to draw.
    view
        For a cube, ``"flags"`` or ``"eigenvalues"`` in place of its maps. For a scan or
        visibilities, ``"flags"`` in place of a waterfall. For a scoreboard, ``"residuals"`` or
        ``"radar"`` in place of both.
    truth
        For a spectrum, another to draw as a line behind it.
    ax
        The axes to draw in: three for occupancy; two for a cube, a box, a scan, visibilities, a
        stack or residuals; and otherwise one.
    """
    ds = dataset_to_host(as_dataset(data))
    kind = kind_of(ds)
    if kind == "scoreboard":
        return _plot_scores(ranked(ds.compute()), view, ax)
    views: dict[Any, Any] = (
        _VIEWS if kind in CUBES else _WATERFALL_VIEWS if kind in WATERFALLS else {None: draw_slices}
    )
    if view not in views:
        raise InputError(
            f"there is no {view!r} view of these data; a cube has 'flags' and 'eigenvalues', "
            "and scans and visibilities have 'flags'"
        )
    if kind == "spectrum":
        ds, truth = ds.compute(), None if truth is None else dataset_to_host(truth).compute()
        axes = _axes(ax, 1)
        draw_spectrum(axes[0], ds if "error" in ds else ds.assign(error=0 * ds.power), truth)
    elif kind in _IN_ONE:
        ds, axes = ds.compute(), _axes(ax, 1)
        _IN_ONE[kind](axes[0], ds)
    elif kind == "stack":
        ds, axes = ds.compute(), _axes(ax, 2)
        draw_stack(axes[0], axes[1], ds)
    elif kind is None and "eigenvalues" in ds:
        note, ds = first_plane(ds.compute(), [d for d in ds.eigenvalues.dims if d != "eigenmode"])
        axes = _axes(ax, 1)
        draw_eigenvalues(axes[0], ds.eigenvalues, int(ds.get("n_modes", 0)), note)
    elif kind is None and "noise_density" in ds:
        ds, axes = ds.compute(), _axes(ax, 1)
        draw_noise(axes[0], ds)
    elif kind is None and "occupancy" in ds:
        note, ds = first_plane(ds.compute(), list(ds.occupancy.dims))
        axes = _axes(ax, 3)
        draw_occupancy(axes[0], axes[1], axes[2], ds, note)
    else:
        ds = checked(ds, "plot", (*CUBES, "box", *WATERFALLS))
        note, ds = first_plane(ds, list(extra_dims(ds)))
        axes = _axes(ax, 2)
        views[view](axes[0], axes[1], ds, note)
    return cast("Figure", axes[0].figure)


def _plot_scores(board: xr.Dataset, view: str | None, ax: Any) -> Figure:
    heights = {"residuals": 4.6, "radar": radar_height(board)}
    if view not in (None, *heights):
        raise InputError(f"there is no {view!r} view of a scoreboard; use 'residuals' or 'radar'")
    if ax is not None:
        if view != "residuals":
            raise InputError("radar charts make their own axes; give ax= with the view 'residuals'")
        left, right = _axes(ax, 2)
        draw_residuals(left, right, board)
        return cast("Figure", left.figure)
    heights = {name: height for name, height in heights.items() if view in (None, name)}
    figure = plt.figure(figsize=(13, sum(heights.values())), layout="constrained")
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=[*heights.values()])
    for name, part in zip(heights, parts[:, 0], strict=True):
        if name == "radar":
            draw_radars(part, board)
        else:
            left, right = part.subplots(1, 2)
            draw_residuals(left, right, board)
    return figure


def _axes(given: Any, count: int) -> list[Axes]:
    if given is None:
        size = (6.4, 4.6) if count == 1 else (11.5, 4.0)
        return list(plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])
    axes = [given] if isinstance(given, Axes) else list(given)
    if len(axes) != count:
        raise InputError(f"this plot needs {count} axes, not {len(axes)}; give ax= that many")
    return axes
