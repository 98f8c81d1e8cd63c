"""Corner and trace plots, and band powers with their intervals."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from xska21.core.errors import InputError
from xska21.core.parameters import flattened
from xska21.plotting.style import mark_wavenumbers, plain, with_unit

_MOST_PARAMETERS, _BINS = 16, 24
_LEVELS = (0.95, 0.68)


def corner_plot(posterior: xr.Dataset) -> Figure:
    """Each parameter's histogram, and each pair's 68% and 95% contours."""
    draws, names = _shown(posterior)
    columns, count = draws.reshape(-1, len(names)).T, len(names)
    size = max(4.0, min(1.7 * count, 16.0))
    figure, axes = plt.subplots(count, count, figsize=(size, size), sharex="col", squeeze=False)
    for (row, column), ax in np.ndenumerate(axes):
        if column > row:
            ax.remove()
            continue
        if row == column:
            ax.hist(columns[row], _BINS, histtype="stepfilled", color="C0", alpha=0.6)
            ax.set_yticks([])
        else:
            _contours(ax, columns[column], columns[row])
            ax.set_ylabel("" if column else names[row], fontsize="small")
        ax.locator_params(nbins=3, axis="x" if row == column else "both")
        ax.tick_params(labelsize="x-small", labelleft=not column)
        ax.tick_params("x", labelrotation=45)
        ax.set_xlabel(names[column] if row == count - 1 else "", fontsize="small")
    figure.subplots_adjust(wspace=0.06, hspace=0.06, left=0.14, bottom=0.14, right=0.98, top=0.94)
    return figure


def _contours(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    counts, *edges = np.histogram2d(x, y, _BINS)
    density = gaussian_filter(counts, 1.0, mode="constant")
    falling = np.sort(density, None)[::-1]
    levels = falling[np.searchsorted(falling.cumsum() / falling.sum(), _LEVELS)]
    centres = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    levels = np.unique([*levels, 2 * falling[0]])
    ax.contourf(*centres, density.T, levels, colors=["#b7d1e8", "C0"][-len(levels) + 1 :])


def trace_plot(posterior: xr.Dataset) -> Figure:
    """Each parameter along each chain."""
    draws, names = _shown(posterior)
    across = 1 + (len(names) > 6)
    down = -(-len(names) // across)
    figure = plt.figure(figsize=(6.4 * across, 1 + 1.3 * down), layout="constrained")
    axes = figure.subplots(down, across, sharex=True, squeeze=False)
    for number, ax in enumerate(axes.T.flat):
        if number >= len(names):
            ax.set_visible(False)
            continue
        ax.plot(posterior.draw, draws[..., number].T, lw=0.6, alpha=0.8)
        ax.set_ylabel(names[number], fontsize="small")
    figure.supxlabel("draw", fontsize="medium")
    return figure


def draw_band_powers(ax: Axes, posterior: xr.Dataset) -> None:
    """The median of each band's power, with its 68% and 95% intervals."""
    power, k = posterior.power, posterior.k.values
    for level, width in zip(_LEVELS, (1.0, 3.5), strict=True):
        low, high = power.quantile([0.5 - level / 2, 0.5 + level / 2], ["chain", "draw"])
        ax.vlines(k, low, high, "C0", lw=width, label=f"{level:.0%}")
    ax.plot(k, power.median(["chain", "draw"]), "o", c="k", ms=3, label="median")
    ax.set(xscale="log", yscale="log", xlabel=with_unit("$k$", posterior.k.attrs["units"]))
    ax.set_ylabel(with_unit("$P$", power.attrs["units"]))
    mark_wavenumbers(ax.xaxis, *ax.get_xlim())
    ax.legend(frameon=False)


def _shown(posterior: xr.Dataset) -> tuple[np.ndarray, list[str]]:
    draws = flattened(posterior).dropna("parameter", how="all")
    if draws.sizes["parameter"] > _MOST_PARAMETERS:
        raise InputError(
            f"{draws.sizes['parameter']} parameters are over the limit of {_MOST_PARAMETERS}; "
            "select some, as in xs.plot(tree.posterior.to_dataset()[names])"
        )
    # A power of ten goes in the label, where the next panel cannot hide it.
    tens = np.floor(np.log10(abs(draws).max(["chain", "draw"]).values.clip(1e-300))).astype(int)
    tens[(abs(tens) < 3) | (tens < -99)] = 0
    names = [
        with_unit(plain(name) + f" / $10^{{{ten}}}$" * bool(ten), unit).replace(" [", "\n[")
        for name, unit, ten in zip(draws.parameter.values, draws.unit.values, tens, strict=True)
    ]
    return draws.values / 10.0**tens, names
