"""The numbers of a report, as rows of text under their headings."""

from itertools import product

import numpy as np
import xarray as xr

from xska21.core.model import standings
from xska21.stats.conversion import convert

Table = list[list[str]]

_SCORE_HEADINGS = {
    "error": "error",
    "radial_error": "radial",
    "worst_radial_error": "worst",
    "angular_error": "angular",
    "leakage": "leakage",
    "loss": "loss",
    "kept": "kept",
    "n_modes": "modes",
    "run_time": "seconds",
}


def _number(value: float) -> str:
    return f"{value:.4g}" if np.isfinite(value) else "–"


def _rows(columns: dict[str, xr.DataArray]) -> Table:
    """A row for each step along the dimensions of the columns."""
    ds = xr.Dataset(
        {
            name: column.reset_coords(drop=True).drop_vars("k", errors="ignore")
            for name, column in columns.items()
        }
    )
    dims = [dim for dim in ds.dims if dim != "k"]
    rows = [[*map(str, dims), *columns]]
    for index in product(*(range(ds.sizes[dim]) for dim in [*dims, *{"k"} & {*ds.dims}])):
        row = ds.isel(dict(zip([*dims, "k"], index, strict=False)))
        rows.append(
            [
                *(str(ds[dim].values[n]) for dim, n in zip(dims, index, strict=False)),
                *(_number(row[name].item()) for name in columns),
            ]
        )
    return rows


def spectrum_table(spectrum: xr.Dataset, loss: xr.Dataset) -> Table | None:
    """A spectrum on k, also in the forms that papers use."""
    if "k" not in spectrum.dims:
        return None
    with_h, per_fold = convert(spectrum, "mK", h=True), convert(spectrum, "mK", delta2=True)
    columns = [("k", spectrum.k), ("power", spectrum.power), ("error", spectrum.error)]
    columns += [("k", with_h.k), ("power", with_h.power), ("Δ²", per_fold.power)]
    named = {f"{name} [{c.attrs['units'].replace('littleh', 'h')}]": c for name, c in columns}
    return _rows(
        named
        | {
            "transfer": loss.transfer,
            "beam window": spectrum.beam_window,
            "modes": spectrum.mode_count,
        }
    )


def limit_table(spectrum: xr.Dataset) -> Table:
    """A spectrum on k with its upper limits."""
    per_fold = convert(spectrum, "mK", delta2=True)
    columns = [("k", spectrum.k), ("power", spectrum.power), ("error", spectrum.error)]
    columns += [("Δ²", per_fold.power), ("upper limit of Δ²", per_fold.upper_limit)]
    named = {f"{name} [{column.attrs['units']}]": column for name, column in columns}
    return _rows(named | {"modes": spectrum.mode_count})


def fit_table(fit: xr.Dataset) -> Table | None:
    """The amplitude, its significance and the goodness of the fit."""
    if "amplitude" not in fit:
        return None
    product_name = "Ω_HI b r" if "galaxies_used" in fit.attrs else "Ω_HI b"
    names = {"amplitude": "amplitude", "amplitude_error": "its error", "omega_b": product_name}
    names |= {
        "omega_b_error": "± error",
        "significance": "significance [σ]",
        "chi2": "χ²",
        "dof": "dof",
        "pte": "PTE",
    }
    return _rows({heading: fit[name] for name, heading in names.items() if name in fit})


def null_table(null: xr.Dataset) -> Table:
    """How far from empty a null test is."""
    return _rows({"χ²": null.chi2, "dof": null.dof, "probability to exceed": null.pte})


def score_table(board: xr.Dataset) -> Table:
    """The `standings`, to be read."""

    def shown(name: str, value: float) -> str:
        if not np.isfinite(value):
            return "–"
        if name in ("n_modes", "ranking"):
            return f"{value:.3g}"
        if name == "run_time":
            return f"{value:.2f}"
        return f"{value:.2%}" if abs(value) < 10 else f"{value:.2g}×"

    board = standings(board)
    columns = {
        name: [shown(name, v) for v in board[name].values] for name in ("ranking", *_SCORE_HEADINGS)
    }
    rows = zip(
        columns.pop("ranking"), map(str, board.method.values), *columns.values(), strict=True
    )
    return [["rank", "method", *_SCORE_HEADINGS.values()], *map(list, rows)]


def score_records(board: xr.Dataset) -> Table:
    """The `standings` as plain numbers, under the names of their variables."""
    board, numbers = standings(board), ("ranking", *_SCORE_HEADINGS)
    columns = {"method": board.method.values}
    for name in numbers:
        columns[name] = np.array([f"{v:.6g}" if np.isfinite(v) else "" for v in board[name].values])
    columns |= {name: board[name].values for name in ("reason", "options")}
    return [list(columns), *([*map(str, row)] for row in zip(*columns.values(), strict=True))]
