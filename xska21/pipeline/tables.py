"""The numbers of a report, as rows of text under their headings."""

from itertools import product

import numpy as np
import xarray as xr

from xska21.stats.conversion import convert

Table = list[list[str]]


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
