"""Bispectra, topology, bubble sizes, scattering coefficients, moments and segmentations."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import dask
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm

from xska21.core.errors import InputError
from xska21.core.model import good_values
from xska21.core.units import unit_of
from xska21.plotting.style import (
    colour_limits,
    each_curve,
    first_plane,
    in_millikelvin,
    mark_wavenumbers,
    plain,
    with_unit,
)

_MOST_CURVES = 10
_PARTS = ("parts", "tunnels", "cavities")
_FUNCTIONALS = {
    "volume": "volume fraction",
    "surface": "surface area",
    "curvature": "mean curvature",
    "euler": "Euler characteristic",
}
_MOMENTS = {
    "mean_value": "mean",
    "variance": "variance",
    "skewness": "skewness",
    "kurtosis": "excess kurtosis",
}


def _shown(values: xr.DataArray, name: str) -> tuple[xr.DataArray, str]:
    """Values in mK rather than K, and their axis label."""
    if "units" not in values.attrs:
        return values, plain(name)
    factor, unit = in_millikelvin(values)
    return values * factor, with_unit(name, unit)


def _require(ds: xr.Dataset, *names: str) -> None:
    if lacking := [name for name in names if name not in ds]:
        raise InputError(f"this plot needs {lacking[0]} too; plot the whole result")


def _curves(ds: xr.Dataset, name: str, along: Any) -> Iterator[tuple[str, xr.Dataset]]:
    return islice(each_curve(ds, along, name), _MOST_CURVES)


def _finish(ax: Axes, title: str = "", **settings: Any) -> None:
    ax.set(**settings)
    ax.set_title(title, fontsize="medium")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")


def _signed_scale(values: np.ndarray) -> float:
    """Where a symmetric logarithmic scale turns linear: below most of ``values``."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return 10 ** np.ceil(np.log10(np.percentile(sizes, 10))) if sizes.size else 1.0


def draw_bispectrum(ax: Axes, ds: xr.Dataset) -> None:
    """A curve with errors for one shape; the normalised form over a plane for several."""
    _require(ds, "error", "dimensionless", "normalized")
    if "k3" in ds.dims and {"k", "k2"} & set(ds.dims):
        _draw_triangles(ax, ds)
        return
    along = next((dim for dim in ("angle", "k", "k3", "k2", "k1") if dim in ds.dims), None)
    if along is None:
        ds, along = ds.expand_dims("k3"), "k3"
    scale = (ds.k1 * ds.k2 * ds.k3 / (2 * np.pi**2)) ** 2
    factor, unit = in_millikelvin(ds.dimensionless)
    for label, curve in _curves(ds.assign(error=ds.error * scale), "bispectrum", along):
        y, error = factor * curve.dimensionless, factor * curve.error
        ax.errorbar(curve[along], y, error, fmt="o-", ms=4, lw=1, label=label or None)
    ax.axhline(0, c="0.6", lw=0.8)
    title = f"{str(ds.attrs.get('triangles', 'all')).capitalize()} triangles"
    xlabel = with_unit("$k$" if along == "k" else f"$k_{along[1]}$", ds.k1.attrs["units"])
    if along == "angle":
        title = rf"$k_1$ = {float(ds.k1):.3g}, $k_2$ = {float(ds.k2):.3g} Mpc$^{{-1}}$"
        xlabel = r"angle between $\mathbf{k}_1$ and $\mathbf{k}_2$ [deg]"
    _finish(ax, title, xlabel=xlabel, ylabel=with_unit(r"$(k_1 k_2 k_3)^2 B / (2\pi^2)^2$", unit))


def _draw_triangles(ax: Axes, ds: xr.Dataset) -> None:
    others = [dim for dim in ds.bispectrum.dims if dim not in ("k", "k1", "k2", "k3")]
    note, ds = first_plane(ds, others)
    if "k1" in ds.dims:
        ds = ds.isel(k1=(2 * ds.sizes["k1"]) // 3)
    along = "k" if "k" in ds.dims else "k2"
    values = ds.normalized.transpose("k3", along).values
    most = max(np.abs(np.nan_to_num(values)).max(), 1e-30)
    x, y = (np.r_[ds[f"{k}_lower"], ds[f"{k}_upper"][-1]] for k in ("k2", "k3"))
    norm = SymLogNorm(min(_signed_scale(values), most), vmin=-most, vmax=most)
    mesh = ax.pcolormesh(x, y, values, norm=norm, cmap="RdBu_r")
    ax.figure.colorbar(mesh, ax=ax, label=r"$B\,\sqrt{k_1 k_2 k_3 / P_1 P_2 P_3}$")
    names = ("$k_1 = k_2$" if along == "k" else "$k_2$", "$k_3$")
    xlabel, ylabel = (with_unit(name, ds.k3.attrs["units"]) for name in names)
    title = "Isosceles triangles"
    if along == "k2":
        title = rf"Triangles with $k_1$ = {float(ds.k1):.3g} Mpc$^{{-1}}$"
    _finish(ax, title + note, xlabel=xlabel, ylabel=ylabel, facecolor="0.85")


def _abscissa(values: xr.DataArray) -> tuple[Any, xr.DataArray | None, str]:
    """The dimension to draw along, if there is any; its values; and their label."""
    dims = [dim for dim in values.dims if dim != "order"]
    usual = [dim for dim in ("sigma", "threshold", "z", "frequency", "redshift") if dim in dims]
    if not dims:
        return None, None, ""
    along = (usual or dims)[0]
    name = "redshift" if along in ("z", "frequency") else str(along)
    return along, *_shown(values[name], r"threshold [$\sigma$]" if name == "sigma" else name)


def _draw_quantity(ax: Axes, values: xr.DataArray, name: str, **style: Any) -> None:
    """Curves against threshold or redshift, or a bar for one number."""
    along, x, xlabel = _abscissa(values)
    values, ylabel = _shown(values, name)
    if x is None:
        ax.bar_label(ax.bar([name], [float(values)], 0.5), fmt="%.4g")
        ax.set(xlim=(-0.75, 0.75), xticks=[])
    else:
        both = xr.Dataset({"y": values, "abscissa": x.variable})
        for number, (label, curve) in enumerate(_curves(both, "y", along)):
            curve = curve.sortby("abscissa")
            marker = "o" if x.size < 30 else ""
            named: dict[str, Any] = {"label": label or None, **style}
            named |= {"label": None} if number and style else {}
            ax.plot(curve.abscissa, curve.y, marker=marker, ms=3, lw=1.2, **named)
    ax.set(xlabel=xlabel, ylabel=ylabel)


def _region(ds: xr.Dataset) -> str:
    region = plain(ds.attrs.get("region", ""))
    for name, unit in (("threshold", ""), ("sigma", r"$\sigma$")):
        if name in ds.coords and not ds[name].ndim:
            unit = unit or unit_of(ds[name]).to_string("latex_inline").replace(r"$\mathrm{}$", "")
            region = region.replace(name, f"{float(ds[name]):g} {unit}")
    return region.replace("sigma", "threshold")


def draw_betti(ax: Axes, ds: xr.Dataset) -> None:
    """Each order against threshold or redshift, or as a bar."""
    betti = ds.betti if "order" in ds.dims else ds.betti.expand_dims("order")
    names = [rf"$\beta_{order}$, {_PARTS[order]}" for order in betti.order.values]
    if betti.ndim == 1:
        ax.bar_label(ax.bar(names, betti, color=[f"C{order}" for order in betti.order.values]))
    else:
        for order, name in zip(betti.order.values, names, strict=True):
            _draw_quantity(ax, betti.sel(order=order), "", color=f"C{order}", label=name)
    _finish(ax, f"Betti numbers: {_region(ds)}", ylabel="number")


def _draw_panels(axes: list[Axes], ds: xr.Dataset, names: dict[str, str], title: str) -> None:
    _require(ds, *names)
    for ax, (name, words) in zip(axes, names.items(), strict=True):
        _draw_quantity(ax, ds[name], words)
    _finish(axes[0], title)


def draw_minkowski(a: Axes, b: Axes, c: Axes, d: Axes, ds: xr.Dataset) -> None:
    """The four functionals."""
    _draw_panels([a, b, c, d], ds, _FUNCTIONALS, _region(ds))


def draw_moments(a: Axes, b: Axes, c: Axes, d: Axes, ds: xr.Dataset) -> None:
    """The four moments."""
    _draw_panels([a, b, c, d], ds, _MOMENTS, "")
    for ax, name in ((c, "skewness"), (d, "kurtosis")):
        if (abs(ds[name]) > 20).any():
            ax.set_yscale("symlog")


def draw_bubbles(ax: Axes, ds: xr.Dataset) -> None:
    """The distribution of sizes."""
    _require(ds, "distribution", "filling_fraction")
    edges = np.r_[ds.radius_lower, ds.radius_upper[-1]]
    for label, curve in _curves(ds, "distribution", "radius"):
        mean = f"mean {float(curve.mean_radius):.3g} Mpc" if curve.filling_fraction else "none"
        ax.stairs(curve.distribution, edges, lw=1.5, label=f"{label}: {mean}" if label else mean)
    method = "Friends-of-friends" if "bubble_count" in ds else "Mean free path"
    labels = {"xlabel": "$R$ [Mpc]", "ylabel": r"$R\ \mathrm{d}P / \mathrm{d}R$"}
    # One bubble soon holds most of the volume, and would hide the others.
    labels["yscale"] = "log" if "bubble_count" in ds and ds.distribution.any() else "linear"
    _finish(ax, f"{method}: {_region(ds)}", xscale="log", **labels)
    mark_wavenumbers(ax.xaxis, *ax.get_xlim())


def draw_scattering(left: Axes, right: Axes, ds: xr.Dataset) -> None:
    """The first order against scale, and the second over the first for each pair of scales."""
    _require(ds, "ratio")
    note, ds = first_plane(ds, [dim for dim in ds.first_order.dims if dim not in ("ell", "scale")])
    ds = ds if "ell" in ds.dims else ds.expand_dims("ell")
    first, ylabel = _shown(ds.first_order, "$S_1$")
    pairs = np.triu_indices(ds.sizes["scale"], 1)
    for ell in ds.ell.values:
        left.plot(ds.scale, first.sel(ell=ell), "o-", ms=4, lw=1.2, label=rf"$\ell$ = {ell}")
        ratios = ds.ratio.sel(ell=ell).transpose("scale", "scale2").values[pairs]
        for narrow in np.unique(pairs[0]):
            places = np.flatnonzero(pairs[0] == narrow)
            right.plot(places, ratios[places], "o-", ms=4, lw=1.2, c=left.lines[-1].get_color())
    scale = "log" if (first > 0).all() else "linear"
    settings = {"xscale": "log", "yscale": scale, "xlabel": "scale [Mpc]", "ylabel": ylabel}
    _finish(left, f"First order{note}", **settings)
    mark_wavenumbers(left.xaxis, *left.get_xlim())
    names = [f"{a:.3g}\n{b:.3g}" for a, b in ds.scale.values[np.transpose(pairs)]]
    right.set_xticks(range(len(names)), names, fontsize="small")
    _finish(
        right, "Second order", yscale=scale, xlabel="pair of scales [Mpc]", ylabel="$S_2 / S_1$"
    )


def draw_segments(left: Axes, right: Axes, ds: xr.Dataset, note: str) -> None:
    """The outline of the ionised cells on a slice; and the neutral fraction, or those cells."""
    along = "frequency" if "frequency" in ds.dims else "z"
    history = ds.get("neutral_fraction")
    evolves = history is not None and history.dims == (along,)
    fields = xr.Dataset({"sky": ds.SKY.where(good_values(ds)), "ionized": ds.ionized})
    cut = {"x": ds.sizes["x"] // 2} if evolves else {along: ds.sizes[along] // 2}
    plane, history = dask.compute(fields.isel(cut).transpose("y", ...), history)
    x, xlabel = _shown(plane.redshift, "redshift") if evolves else _shown(plane.x, "x")
    sky, name = _shown(plane.sky, "brightness")
    mesh = left.pcolormesh(x, plane.y, sky, rasterized=True, **colour_limits(sky.values))
    left.figure.colorbar(mesh, ax=left, label=name)
    if 0 < (plane.ionized > 0.5).sum() < plane.ionized.count():
        colour = "k" if mesh.cmap.name == "RdBu_r" else "c"
        left.contour(x, plane.y, plane.ionized, [0.5], colors=colour, linewidths=0.8)
    labels = {"xlabel": xlabel, "ylabel": _shown(plane.y, "y")[1], "facecolor": "0.75"}
    _finish(left, f"Outline of ionised regions{note}", **labels)
    if evolves:
        _draw_quantity(right, history, "neutral fraction")
        _finish(right, "History", ylim=(-0.03, 1.03))
        return
    right.pcolormesh(x, plane.y, plane.ionized, vmin=0, vmax=1, cmap="gray", rasterized=True)
    known = history is not None and not history.ndim
    _finish(
        right, "Ionised in white" + (f"; {float(history):.0%} neutral" if known else ""), **labels
    )
    for ax in (left, right):
        ax.set_aspect("equal")
