"""The spectrum of the noise in a scan, and its fit."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.units import unit_of
from xska21.plotting.style import first_plane, with_unit

_DELAYS_DRAWN = 4


def draw_noise(axes: Axes, ds: xr.Dataset) -> None:
    """One channel's density with its errors, that of a few delays, and any fit."""
    note, ds = first_plane(ds, [dim for dim in ds.noise_density.dims if dim != "f"])
    for index in np.unique(np.linspace(0, ds.sizes["delay"] - 1, _DELAYS_DRAWN).astype(int)):
        name = f"delay {ds.delay.values[index] * 1e9:.0f} ns"
        axes.plot(ds.f, ds.delay_density.isel(delay=index), linewidth=0.8, alpha=0.6, label=name)
    axes.errorbar(ds.f, ds.noise_density, ds.noise_density_error, fmt="k.", label="one channel")
    if "model" in ds:
        axes.plot(ds.f, ds.model, "k--", linewidth=1, label=_summary(ds))
    axes.set_yscale("log", nonpositive="mask")
    axes.set(xscale="log", xlabel="$f$ [Hz]", title=f"Noise, sky {ds.attrs.get('sky', '')}{note}")
    axes.set_ylabel(with_unit("density", unit_of(ds.noise_density)))
    axes.legend(fontsize="small")


def _summary(fit: xr.Dataset) -> str:
    def value(name: str) -> str:
        return f"{float(fit[name]):.3g} ± {float(fit[f'{name}_error']):.1g}"

    doubt = "" if fit.converged else "\n(not converged)"
    return f"knee {value('knee')} Hz\nα {value('alpha')}, β {value('beta')}{doubt}"
