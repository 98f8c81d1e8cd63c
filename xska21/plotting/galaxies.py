"""Pictures of catalogues, and of a simulation's ionisation history and luminosity function."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.errors import InputError
from xska21.plotting.style import with_unit

_MOST_POINTS = 20_000
_LUMINOSITY_EPOCHS = (6, 8, 10, 13)
_MAGNITUDE = r"$M_\mathrm{UV}$"


def draw_catalogue(left: Axes, right: Axes, catalogue: xr.Dataset) -> None:
    """Where the galaxies lie, and how many have each magnitude, or else each redshift."""
    across, up = ("ra", "dec") if "ra" in catalogue else ("z", "y")
    total = catalogue.sizes["galaxy"]
    shown = catalogue.isel(galaxy=slice(None, None, total // _MOST_POINTS + 1))
    left.scatter(shown[across], shown[up], s=1.5, linewidths=0, rasterized=True)
    labels = [with_unit(name, catalogue[name].attrs["units"]) for name in (across, up)]
    left.set(xlabel=labels[0], ylabel=labels[1])
    left.set_title(f"{shown.sizes['galaxy']:,} of {total:,} galaxies", fontsize="medium")
    is_lit = "magnitude" in catalogue
    right.hist(catalogue["magnitude" if is_lit else "redshift"], 30, log=is_lit and total > 0)
    right.set(xlabel=_MAGNITUDE if is_lit else "redshift", ylabel="galaxies")


def draw_history(left: Axes, right: Axes, box: xr.Dataset, note: str) -> None:
    """The mean neutral fraction by redshift, and the UV luminosity function at a few."""
    if "mean_neutral_fraction" not in box or "luminosity_function" not in box:
        raise InputError("the view 'history' needs a whole result of simulate.reionization")
    left.plot(box.epoch, box.mean_neutral_fraction)
    left.set(xlabel="redshift", ylabel="mean neutral fraction", xlim=(3, 20), ylim=(-0.02, 1.02))
    left.set_title(f"Thomson depth {float(box.thomson_depth):.3f}{note}", fontsize="medium")
    for redshift in np.intersect1d(_LUMINOSITY_EPOCHS, box.epoch):
        counts = box.luminosity_function.sel(epoch=redshift)
        right.plot(box.magnitude, counts, label=f"$z$ = {redshift:g}")
    unit = box.luminosity_function.attrs["units"]
    right.set(xlabel=_MAGNITUDE, ylabel=with_unit("galaxies", unit), ylim=(1e-8, 10), yscale="log")
    right.legend()
