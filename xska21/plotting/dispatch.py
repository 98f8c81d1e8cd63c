"""The `plot` verb."""

from collections.abc import Callable
from typing import Any, cast

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.model import CUBES, WATERFALLS, Kind, as_dataset, checked, extra_dims, kind_of
from xska21.core.msv4 import only_dataset
from xska21.core.options import require_known
from xska21.plotting import shapes
from xska21.plotting.checks import draw_covariance, draw_null, draw_stack
from xska21.plotting.coverage import draw_coverage
from xska21.plotting.cubes import draw_cube, draw_eigenvalues, draw_flags, draw_modes, draw_slices
from xska21.plotting.gains import draw_gains
from xska21.plotting.galaxies import draw_catalogue, draw_history
from xska21.plotting.monopole import draw_global, draw_signal_fit
from xska21.plotting.noise import draw_noise
from xska21.plotting.posterior_maps import draw_posterior_maps
from xska21.plotting.posteriors import corner_plot, draw_band_powers, trace_plot
from xska21.plotting.scores import draw_radars, draw_residuals, radar_height, ranked
from xska21.plotting.spectra import draw_spectrum, draw_transfer
from xska21.plotting.style import first_plane
from xska21.plotting.waterfalls import draw_occupancy, draw_waterfall, draw_waterfall_flags

#: For each kind of data, what draws each view of its first plane in two axes.
_VIEWS: dict[Kind | None, dict[str | None, Callable[[Axes, Axes, xr.Dataset, str], None]]] = {
    **{k: {None: draw_cube, "flags": draw_flags, "eigenvalues": draw_modes} for k in CUBES},
    "box": {None: draw_slices, "history": draw_history},
    "scan": {None: draw_waterfall, "flags": draw_waterfall_flags},
    "visibilities": {
        None: draw_waterfall,
        "flags": draw_waterfall_flags,
        "uv": draw_coverage,
        "gains": draw_gains,
    },
    "gains": {None: draw_gains, "gains": draw_gains},
}


def _eigenvalues(ax: Axes, ds: xr.Dataset) -> None:
    note, ds = first_plane(ds, [dim for dim in ds.eigenvalues.dims if dim != "eigenmode"])
    draw_eigenvalues(ax, ds.eigenvalues, int(ds.get("n_modes", 0)), note)


def _occupancy(left: Axes, middle: Axes, right: Axes, ds: xr.Dataset) -> None:
    note, ds = first_plane(ds, list(ds.occupancy.dims))
    draw_occupancy(left, middle, right, ds, note)


#: The number of axes, and what draws in them: by a result's kind, or else by a variable of it.
_RESULTS: dict[Any, tuple[int, Callable[..., None]]] = {
    "spectrum": (1, draw_spectrum),
    "transfer": (1, draw_transfer),
    "covariance": (1, draw_covariance),
    "null": (1, draw_null),
    "stack": (2, draw_stack),
    "catalogue": (2, draw_catalogue),
    "eigenvalues": (1, _eigenvalues),
    "global": (1, draw_global),
    "foreground_residual": (2, draw_signal_fit),
    "noise_density": (1, draw_noise),
    "occupancy": (3, _occupancy),
    "bispectrum": (1, shapes.draw_bispectrum),
    "betti": (1, shapes.draw_betti),
    "euler": (4, shapes.draw_minkowski),
    "mean_radius": (1, shapes.draw_bubbles),
    "first_order": (2, shapes.draw_scattering),
    "skewness": (4, shapes.draw_moments),
}


def plot(
    data: xr.Dataset | xr.DataArray | xr.DataTree,
    /,
    view: str | None = None,
    *,
    truth: xr.Dataset | None = None,
    ax: Any = None,
) -> Figure:
    """Draw a cube, a box, a scan, visibilities, or what a verb measured, computing it first.

    Parameters
    ----------
    data
        What to draw. A tree must be a posterior, or have just one node that holds data.
    view
        For a cube, ``"flags"`` or ``"eigenvalues"`` in place of its maps. For a scan or
        visibilities, ``"flags"`` in place of a waterfall; for visibilities also ``"uv"``, their
        coverage, and ``"gains"`` once they are calibrated. For a scoreboard, ``"residuals"`` or
        ``"radar"`` in place of both. For a simulation of reionization, ``"history"``. For a
        posterior, ``"corner"``, ``"trace"``, a cube's ``"spectrum"`` or a scan's ``"maps"``.
    truth
        For a spectrum, another to draw as a line behind it.
    ax
        The axes to draw in: four for moments and Minkowski functionals; three for occupancy and a
        scan's maps; two for a cube, a box, a scan, visibilities, gains, a stack, scattering
        coefficients or residuals; and otherwise one.
    """
    if isinstance(data, xr.DataTree) and "posterior" in data.children:
        return _plot_posterior(data, view, ax)
    if {"chain", "draw"} <= set(getattr(data, "dims", ())):
        draws = data.to_dataset() if isinstance(data, xr.DataTree | xr.DataArray) else data
        return _plot_posterior(xr.DataTree.from_dict({"posterior": draws}), view, ax)
    ds = dataset_to_host(
        only_dataset(data, "plot") if isinstance(data, xr.DataTree) else as_dataset(data)
    )
    kind = kind_of(ds)
    if kind == "scoreboard":
        return _plot_scores(ranked(ds.compute()), view, ax)
    if view is not None and view not in _VIEWS.get(kind, ()):
        views = ", ".join(repr(name) for name in _VIEWS.get(kind, ()) if name)
        raise InputError(f"there is no {view!r} view of these data; use {views or 'none'}")
    if result := next((_RESULTS[k] for k in ([kind] if kind else ds) if k in _RESULTS), None):
        (count, draw), arguments = result, [ds.compute()]
        if kind == "spectrum" and truth is not None:
            arguments.append(dataset_to_host(truth).compute())
        axes = _axes(ax, count)
        draw(*axes, *arguments)
    else:
        ds = checked(ds, "plot", (*CUBES, "box", *WATERFALLS, "gains"))
        note, ds = first_plane(ds, [] if view == "gains" else list(extra_dims(ds)))
        axes = _axes(ax, 2)
        segmented = view is None and "ionized" in ds
        (shapes.draw_segments if segmented else _VIEWS[kind][view])(axes[0], axes[1], ds, note)
    return cast("Figure", axes[0].figure)


def _plot_posterior(tree: xr.DataTree, view: str | None, ax: Any) -> Figure:
    draws, whole = tree["posterior"].to_dataset(), {"corner": corner_plot, "trace": trace_plot}
    has_maps = "maps" in tree.children and "sky_mean" in tree["maps"]
    views = ["spectrum"] * ("power" in draws and "k" in draws.dims) + ["maps"] * has_maps + [*whole]
    require_known([view := view or views[0]], views, "view of this posterior,")
    if view in whole:
        if ax is not None:
            raise InputError(f"a {view} plot makes its own axes; omit ax=")
        figure = whole[view](draws.compute())
    else:
        axes = _axes(ax, 3 if view == "maps" else 1)
        if view == "maps":
            draw_posterior_maps(axes, dataset_to_host(tree["maps"].to_dataset()).compute())
        else:
            draw_band_powers(axes[0], draws.compute())
        figure = cast("Figure", axes[0].figure)
    if "converged" in tree and not tree["converged"]:
        figure.suptitle("not converged", color="C3")
    return figure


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
