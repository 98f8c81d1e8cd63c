"""A global spectrum, and its fit."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.model import checked, extra_dims, good_values
from xska21.core.units import REST_FREQUENCY, unit_of
from xska21.plotting.style import first_plane, plain, with_unit

_MOST_CURVES = 100
_REDSHIFTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 25, 30, 50, 100, 300)
# Spectra fainter than this, in K, have no foregrounds.
_FAINT = 10.0


def draw_global(axes: Axes, ds: xr.Dataset) -> None:
    """Each spectrum: in mK if it is the signal alone, and otherwise on a logarithmic scale."""
    ds = checked(ds, "plot", ("global",)).sortby("frequency")
    kelvin = ds.SPECTRUM.where(good_values(ds)) * unit_of(ds.SPECTRUM).to("K")
    curves = kelvin.transpose(*extra_dims(ds), "frequency").data.reshape(-1, ds.sizes["frequency"])
    shown = np.asarray(curves[:_MOST_CURVES])
    is_faint = not (np.abs(shown) > _FAINT).any()
    axes.plot(ds.frequency / 1e6, shown.T * (1e3 if is_faint else 1), lw=1.5 / len(shown) ** 0.25)
    if not is_faint and not (shown <= 0).any():
        axes.set_yscale("log")
    note = f", first {len(shown)} of {len(curves)}" if len(shown) < len(curves) else ""
    axes.set_title(f"Global {'signal' if is_faint else 'spectrum'}{note}")
    _label(axes, "$T$", "mK" if is_faint else "K")


def draw_signal_fit(left: Axes, right: Axes, fit: xr.Dataset) -> None:
    """The signal with the data that it fits; and the residuals with and without it."""
    note, fit = first_plane(fit.sortby("frequency"), list(fit.converged.dims))
    megahertz = fit.frequency / 1e6
    left.plot(megahertz, 1e3 * (fit.signal + fit.residual), "C0.", ms=3, label="data − foreground")
    left.plot(megahertz, 1e3 * fit.signal, "k", lw=1, label=_summary(fit))
    left.set_title(f"Signal{note}" + ("" if fit.converged else " (not converged)"))
    for name, words in (("foreground_residual", "without"), ("residual", "with")):
        rms = 1e3 * float(fit[f"{name}_rms"])
        right.plot(megahertz, 1e3 * fit[name], lw=1, label=f"{words} a signal: {rms:.3g} mK rms")
    right.set_title("Residuals" + (f", PTE {float(fit.pte):.2g}" if fit.pte.notnull() else ""))
    for axes in (left, right):
        _label(axes, "$T$", "mK")
        axes.legend(fontsize="x-small")


def _summary(fit: xr.Dataset) -> str:
    lines = []
    for name, is_constrained in zip(fit.parameter.values, fit.constrained.values, strict=True):
        unit = fit[name].attrs["units"]
        scale, unit = {"Hz": (1e-6, "MHz"), "1": (1, "")}.get(unit, (1, unit))
        value, error = (scale * float(fit[key]) for key in (name, f"{name}_error"))
        digits = int(np.clip(1 - np.floor(np.log10(error)), 0, 6)) if 0 < error < np.inf else 3
        found = f"{value:.{digits}f} ± {error:.{digits}f} {unit}"
        lines.append(f"{name.replace('_', ' ')} {found if is_constrained else 'unconstrained'}")
    return plain("\n".join(lines) or "signal")


def _label(axes: Axes, name: str, unit: str) -> None:
    """Frequency below, and redshift above."""
    axes.set(xlabel="frequency [MHz]", ylabel=with_unit(name, unit))
    low, high = axes.get_xlim()
    ticks: dict[float, str] = {}
    for redshift in _REDSHIFTS:
        place = REST_FREQUENCY / 1e6 / (1 + redshift)
        if low < place < min(high, min(ticks, default=np.inf) - (high - low) / 14):
            ticks[place] = str(redshift)
    top = axes.secondary_xaxis("top")
    top.set_xticks([*ticks], [*ticks.values()])
    top.set_xlabel("redshift")
