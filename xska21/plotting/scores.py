"""A scoreboard: each method's residual spectra, and its radar chart."""

import math
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from xska21.core.errors import InputError
from xska21.core.model import standings
from xska21.plotting.style import axis_label, mark_wavenumbers, plain, with_unit

_LINEAR_WITHIN = 0.1
_PER_ROW = 5
_WORST_RADIUS = 0.12
_LONGEST_LABEL = 28
# Each spoke's name, and the value below which methods are not told apart.
_SPOKES = {
    "radial_error": ("radial error", 1e-3),
    "angular_error": ("angular error", 1e-3),
    "leakage": ("leakage", 1e-3),
    "run_time": ("run time", 1e-3),
    "loss": ("signal loss", 1e-3),
    "worst_radial_error": ("worst radial mode", 1e-3),
}


def ranked(board: xr.Dataset) -> xr.Dataset:
    """The methods that have a place, best first."""
    board = standings(board)
    if not board.ranking.count():
        raise InputError("no method could clean the survey, so nothing can be drawn; see reason")
    return board.isel(method=board.ranking.notnull().values)


def radar_height(board: xr.Dataset) -> float:
    """The inches that `draw_radars` needs."""
    return max(4.6, 1.65 * math.ceil(board.sizes["method"] / _PER_ROW))


def draw_residuals(left: Axes, right: Axes, board: xr.Dataset) -> None:
    """How far each method's radial and angular spectra lie from those of signal plus noise."""
    curves = {left: board.radial_residual, right: board.angular_residual}
    for ax, residual in curves.items():
        along = residual["k" if ax is left else "ell"]
        for number, curve in enumerate(residual.transpose("method", ...).values):
            ax.plot(along, curve, label=_name(board, number), **_style(number))
        ax.axhline(0, c="0.6", lw=0.8, zorder=0)
        ax.set_xscale("log")
        _scale_residuals(ax, residual.values)
        mark_wavenumbers(ax.xaxis, *ax.get_xlim())
    unjudged = board.k.values[board.mode.values < board.attrs["first_mode"]]
    if unjudged.size:
        limits, edge = left.get_xlim(), float(board.k_upper[unjudged.size - 1])
        left.axvspan(limits[0], edge, color="0.93", zorder=-1)
        left.text(0.02, 0.98, "not judged", transform=left.transAxes, va="top", c="0.4")
        left.set_xlim(limits)
    left.set(xlabel=with_unit(r"$k_\parallel$", board.k.attrs["units"]))
    left.set(ylabel=r"$(P_\mathrm{clean} - P_\mathrm{true})\,/\,P_\mathrm{true}$")
    right.set(xlabel=axis_label(board, "ell"))
    left.set_title("Radial spectrum, against signal plus noise", fontsize="medium")
    right.set_title("Angular spectrum, mean over channels", fontsize="medium")
    columns = math.ceil(board.sizes["method"] / 18)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": columns}
    right.legend(frameon=False, fontsize="small", handlelength=3, **place)


def _scale_residuals(ax: Axes, values: np.ndarray) -> None:
    """Linear near zero, where good methods differ, and logarithmic where bad ones go."""
    low, high = min(np.nanmin(values), -0.04), max(np.nanmax(values), 0.04)
    ax.set_yscale("symlog", linthresh=_LINEAR_WITHIN, linscale=1.5)
    decades = 10.0 ** np.arange(0, 16, 1 + int(math.log10(max(high, 1)) / 5))
    ax.set_yticks([-1, -0.3, -0.1, -0.05, 0, 0.05, 0.1, *([0.3] if high < 100 else []), *decades])
    ax.yaxis.set_major_formatter(lambda y, _: _percent(y).replace("-", "−"))
    ax.set_ylim(1.2 * low, 1.3 * high)
    ax.grid(axis="y", c="0.9", lw=0.6)
    ax.set_axisbelow(True)


def draw_radars(figure: FigureBase, board: xr.Dataset) -> None:
    """All the methods on one chart, and each on its own. Outward is better."""
    radii, names = zip(*(_spoke(board, name) for name in _SPOKES), strict=True)
    shapes, count = np.array([*radii, radii[0]]).T, board.sizes["method"]
    angles = np.linspace(0, 2 * np.pi, len(_SPOKES) + 1)
    rows = max(2, math.ceil(count / _PER_ROW))
    columns = math.ceil(count / rows)
    widths = (4, min(columns + 2, 6))
    key, panels = figure.subfigures(1, 2, squeeze=False, width_ratios=widths)[0]
    whole, grid = _radar(key.add_subplot(polar=True), angles), panels.add_gridspec(rows, columns)
    whole.set_xticklabels(names, fontsize="small")
    whole.tick_params(pad=22)
    key.suptitle("Outward is better: worst to best, logarithmically", fontsize="medium")
    for number, shape in enumerate(shapes):
        style = _style(number)
        whole.plot(angles, shape, **style)
        own = _radar(panels.add_subplot(grid[divmod(number, columns)], polar=True), angles)
        own.plot(angles, shape, ".", **style | {"ls": "-"})
        own.fill(angles, np.nan_to_num(shape), color=style["color"], alpha=0.3)
        own.set_title(_name(board, number), fontsize="small", pad=3)


def _radar(ax: Any, angles: np.ndarray) -> Any:
    ax.set(theta_offset=np.pi / 2, theta_direction=-1, ylim=(0, 1.05))
    ax.set_xticks(angles[:-1], [])
    ax.set_yticks([_WORST_RADIUS, 1], [])
    ax.grid(c="0.85")
    ax.set_axisbelow(True)
    ax.spines["polar"].set_visible(False)
    return ax


def _spoke(board: xr.Dataset, name: str) -> tuple[np.ndarray, str]:
    """Each method's radius, and the spoke's label."""
    title, least = _SPOKES[name]
    values = np.maximum(np.abs(board[name].values), least)
    if np.isnan(values).all():
        return values, title
    best = np.nanmin(values)
    # Where all are alike, a small difference should not look like a large one.
    worst = max(np.nanmax(values), 3 * best)
    show = "{:.2g} s".format if name == "run_time" else _percent
    radius = 1 - (1 - _WORST_RADIUS) * np.log(values / best) / np.log(worst / best)
    return radius, f"{title}\n{show(worst)} to {show(best)}"


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%" if share < 9.95 else f"{float(f'{share:.2g}'):g}×"


def _style(number: int) -> dict[str, Any]:
    """The better a method, the nearer the front."""
    return {
        "color": mpl.colormaps["tab10"](number % 10),
        "ls": ("-", "--", ":", "-.")[number // 10 % 4],
        "lw": 1.3,
        "zorder": 3 - number / 1000,
    }


def _name(board: xr.Dataset, number: int) -> str:
    label, modes = str(board.method.values[number]), float(board.n_modes[number])
    if np.isfinite(modes) and "n_modes" not in label:
        label += f" ({modes:.2g})"
    if len(label) > _LONGEST_LABEL:
        label = f"{label[: _LONGEST_LABEL // 2]}…{label[-_LONGEST_LABEL // 2 :]}"
    return plain(f"{float(board.ranking[number]):.0f}. {label}")
