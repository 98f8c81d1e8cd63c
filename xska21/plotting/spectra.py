"""Power spectra and transfer functions."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from xska21.core.errors import InputError
from xska21.core.units import unit_of
from xska21.plotting.delays import draw_delays
from xska21.plotting.style import (
    axis_label,
    each_curve,
    first_plane,
    in_millikelvin,
    mark_wavenumbers,
    with_unit,
)

_MOST_CURVES = 6
_NAMES = {"angular": r"$C_\ell$", "radial": r"$P_\parallel$", "multipoles": r"$k\,P_\ell$"}


def draw_spectrum(ax: Axes, spectrum: xr.Dataset, truth: xr.Dataset | None = None) -> None:
    """Power with its errors, under a title that says what is still in it."""
    spectrum = spectrum if "error" in spectrum else spectrum.assign(error=0 * spectrum.power)
    kind = spectrum.attrs.get("kind", "spherical")
    factor, unit = in_millikelvin(spectrum.power)
    title = spectrum.attrs.get("contents", "")
    if kind == "maps":
        _draw_lags(ax, spectrum, truth)
        return
    if "horizon_slope" in spectrum.attrs and "k_par" in spectrum.dims:
        draw_delays(ax, spectrum)
        return
    if kind == "cylindrical":
        note, plane = first_plane(
            spectrum, [d for d in spectrum.power.dims if d not in ("k_perp", "k_par")]
        )
        positive = plane.power.where(plane.power > 0) * factor
        _draw_plane(
            ax,
            plane,
            positive,
            with_unit(
                r"$\Delta^2$" if spectrum.attrs.get("converted") == "delta2" else "$P$", unit
            ),
            norm=LogNorm() if positive.count() else None,
        )
        ax.set_title(f"Cylindrical spectrum{note}\n{title}", fontsize="medium")
        return
    dim = "ell" if kind == "angular" else "k"
    for label, curve in each_curve(_channel_mean(spectrum), dim):
        _draw_points(ax, curve, dim, factor, label, logarithmic=kind != "multipoles")
    if truth is not None:
        for number, (_, curve) in enumerate(each_curve(_channel_mean(truth), dim)):
            scale = in_millikelvin(truth.power)[0] * (curve[dim] if kind == "multipoles" else 1)
            ax.plot(
                curve[dim],
                curve.power * scale,
                "k-",
                lw=1.2,
                label=None if number else "true signal",
            )
    name = _NAMES.get(kind, "$P$")
    if spectrum.attrs.get("converted") == "delta2":
        name = r"$k\,\Delta^2_\ell$" if kind == "multipoles" else r"$\Delta^2$"
    if kind == "multipoles":
        unit = unit * unit_of(spectrum.k)
    noun = "" if kind == "multipoles" else " spectrum"
    averaged = ", mean over channels" if "frequency" in spectrum.dims else ""
    ax.set_title(f"{kind.capitalize()}{noun}{averaged}\n{title}", fontsize="medium")
    ax.set(
        xscale="log",
        xlabel=axis_label(spectrum, dim),
        ylabel=with_unit(name, unit),
    )
    mark_wavenumbers(ax.xaxis, *ax.get_xlim())
    if len(ax.get_legend_handles_labels()[1]) > 1:
        ax.legend(frameon=False, fontsize="small")


def _draw_lags(ax: Axes, spectrum: xr.Dataset, truth: xr.Dataset | None) -> None:
    """C_ℓ(Δν) of a few bins, with a mark where the fit to each one's foregrounds begins."""
    others = [dim for dim in spectrum.power.dims if dim not in ("ell", "lag")]
    note, shown = first_plane(spectrum, others)
    shown = shown if "ell" in shown.dims else shown.expand_dims("ell")
    if "lag" not in shown.dims:
        raise InputError("a maps spectrum is drawn against lag; select a range of that")
    # Longer lags have so few pairs that their errors would set the scale.
    longest = (shown.attrs["highest_frequency"] - shown.attrs["lowest_frequency"]) * 0.51
    shown = shown.isel(lag=shown.lag <= max(longest, shown.lag.min()))
    (factor, unit), megahertz = in_millikelvin(shown.power), shown.lag / 1e6
    filled = np.flatnonzero(shown.power.count("lag"))
    for number in filled[:: -(-len(filled) // _MOST_CURVES) or 1]:
        curve = shown.isel(ell=number)
        power, error = curve.power * factor, curve.error * factor
        (line,) = ax.plot(megahertz, power, ".-", lw=1, label=rf"$\ell$ = {curve.ell.item():.0f}")
        ax.fill_between(megahertz, power - error, power + error, color=line.get_color(), alpha=0.2)
        if "beyond" in curve.coords:
            ax.axvline(curve.beyond.item() / 1e6, c=line.get_color(), ls=":", lw=0.8)
        if truth is not None:
            true = truth.power.sel(ell=curve.ell, method="nearest").interp(lag=curve.lag)
            ax.plot(megahertz, true * in_millikelvin(truth.power)[0], "k-", lw=0.8)
    peaks = np.abs(shown.power.isel(ell=filled)).max("lag").values * factor
    if peaks.any():
        # Curves that fall toward zero then scatter about it, which needs a linear scale.
        falls = (
            np.abs(shown.power.isel(ell=filled[peaks.argmax()])).min() * factor < peaks.max() / 3
        )
        ax.set_yscale("symlog", linthresh=peaks.max() / 10 if falls else peaks[peaks > 0].min() / 3)
        ax.legend(frameon=False, fontsize="small")
    name = (
        r"$\ell(\ell+1)\,C_\ell/2\pi$" if shown.attrs.get("converted") == "delta2" else r"$C_\ell$"
    )
    ax.set(xlabel=r"$\Delta\nu$ [MHz]", ylabel=with_unit(name, unit))
    ax.set_title(f"Angular spectrum by lag{note}\n{shown.attrs['contents']}", fontsize="medium")


def _draw_points(
    ax: Axes, curve: xr.Dataset, dim: str, factor: float, label: str, *, logarithmic: bool
) -> None:
    k = curve[dim].values
    scale = factor * (1 if logarithmic else k)
    power, error = curve.power.values * scale, curve.error.values * scale
    negative = (power <= 0) & logarithmic
    style: dict[str, Any] = {"fmt": "o", "ms": 4, "capsize": 2}
    bars = ax.errorbar(
        k[~negative], power[~negative], error[~negative], label=label or "measured", **style
    )
    if "model" in curve:
        ax.plot(
            k,
            curve.model * scale,
            "--",
            c=bars[0].get_color(),
            lw=1.2,
            label=None if label else "fitted model",
        )
    if "upper_limit" in curve:
        name = None if label else "upper limit, 2σ"
        ax.plot(
            k, curve.upper_limit * scale, "v", c=bars[0].get_color(), ms=4, alpha=0.5, label=name
        )
    if negative.any():
        colour = bars[0].get_color()
        ax.errorbar(
            k[negative],
            -power[negative],
            error[negative],
            c=colour,
            mfc="w",
            label=None if "negative" in ax.get_legend_handles_labels()[1] else "negative",
            **style,
        )
    if not logarithmic:
        ax.axhline(0, c="0.7", lw=0.8, zorder=0)
    elif (np.abs(power) > 0).any():
        ax.set_yscale("log")
        if "noise" in curve and not label:
            ax.plot(k, curve.noise * scale, c="0.5", ls=":", label="noise, subtracted")


def draw_transfer(ax: Axes, transfer: xr.Dataset) -> None:
    """The share of power that survives, with its scatter from mock to mock."""
    counts = ", ".join(map(str, np.unique(transfer.get("n_modes", []))))
    modes = f", {counts} modes removed" if counts else ""
    title = f"Transfer function{modes}\n{transfer.attrs.get('n_mocks', '?')} mocks"
    if transfer.attrs.get("kind") == "cylindrical":
        note, plane = first_plane(
            transfer, [d for d in transfer.transfer.dims if d not in ("k_perp", "k_par")]
        )
        _draw_plane(ax, plane, plane.transfer, "$T$", vmin=0, vmax=1)
        ax.set_title(title + note, fontsize="medium")
        return
    dim = "ell" if "ell" in transfer.dims else "k"
    shown = transfer.isel(multipole=0, missing_dims="ignore")
    shown = shown.mean("frequency", keep_attrs=True) if "frequency" in shown.dims else shown
    for label, curve in each_curve(shown, dim):
        (line,) = ax.plot(curve[dim], curve.transfer, "o-", ms=3, label=label or "signal")
        low, high = curve.transfer - curve.scatter, curve.transfer + curve.scatter
        ax.fill_between(curve[dim], low, high, color=line.get_color(), alpha=0.25, lw=0)
        ax.plot(
            curve[dim], curve.noise_transfer, ":", c="0.4", label=None if label else "white noise"
        )
    ax.axhline(1, c="0.7", lw=0.8, zorder=0)
    ax.set(
        xscale="log",
        ylim=(0, 1.1),
        xlabel=axis_label(transfer, dim),
        ylabel="share of power that survives",
    )
    mark_wavenumbers(ax.xaxis, *ax.get_xlim())
    ax.set_title(title, fontsize="medium")
    ax.legend(frameon=False, fontsize="small", loc="lower right")


def _channel_mean(spectrum: xr.Dataset) -> xr.Dataset:
    """The mean over channels. Its error takes them as independent, which the signal's are not."""
    if "frequency" not in spectrum.dims:
        return spectrum
    mean = spectrum.mean("frequency", keep_attrs=True)
    count = spectrum.power.count("frequency")
    return mean.assign(error=np.sqrt((spectrum.error**2).sum("frequency")) / count.where(count > 0))


def _draw_plane(ax: Axes, ds: xr.Dataset, values: xr.DataArray, label: str, **scale: Any) -> None:
    across, along = (
        np.r_[ds[f"{dim}_lower"], ds[f"{dim}_upper"][-1]] for dim in ("k_perp", "k_par")
    )
    mesh = ax.pcolormesh(across, along, values.transpose("k_par", "k_perp"), **scale)
    ax.set_xscale("symlog", linthresh=across[1], linscale=0.3)
    ax.set_yscale("symlog", linthresh=along[1], linscale=0.3)
    for axis, edges in ((ax.xaxis, across), (ax.yaxis, along)):
        mark_wavenumbers(axis, edges[1], edges[-1])
    ax.set(xlabel=axis_label(ds, "k_perp"), ylabel=axis_label(ds, "k_par"), facecolor="0.85")
    ax.figure.colorbar(mesh, ax=ax, label=label)
