"""The `catalogue` function: galaxies from arrays, tables, FITS or CSV."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xska21.core.catalogue import Population, rows_of, selection_of
from xska21.core.errors import InputError
from xska21.core.provenance import with_history
from xska21.io.tables import is_csv, read_csv

_NAMES = {
    "ra": ("ra", "raj2000", "ra_j2000", "ra_deg", "radeg", "alpha_j2000", "right_ascension"),
    "dec": (
        "dec",
        "dej2000",
        "decj2000",
        "dec_j2000",
        "dec_deg",
        "dedeg",
        "delta_j2000",
        "declination",
    ),
    "redshift": ("z", "redshift", "z_spec", "zspec", "specz"),
}


def catalogue(
    table: Any = None,
    /,
    *,
    ra: Any = None,
    dec: Any = None,
    redshift: Any = None,
    weight: Any = None,
    where: Callable[[Any], Any] | None = None,
    randoms: Any = None,
    selection: Any = None,
    bias: float | None = None,
    correlation: float = 1.0,
    dispersion: Any = 0.0,
    fkp: Any = 1e4,
) -> xr.Dataset:
    """A galaxy catalogue, for ``cross=`` and `stack`. It is read at once.

    Rows with no usable position, redshift (such as -9999 or 99) or weight are dropped, and
    counted in the attributes ``dropped_position``, ``dropped_redshift`` and ``dropped_weight``.

    Parameters
    ----------
    table
        A FITS, CSV or ECSV file; or an astropy table, a DataFrame, a Dataset or a mapping.
    ra, dec, redshift, weight
        Arrays, or the names of columns, in any letter case. The first three are found by their
        usual names; a weight, such as for completeness, is used only if you give it. Angles are
        ICRS degrees, unless they carry a unit.
    where
        A function of the table that is True for the rows to keep, as ``lambda t: t["NQ"] > 2``.
        The others are counted in ``dropped_where``.
    randoms
        A table of random points with the survey's selection, whose columns have the usual names;
        or another catalogue.
    selection
        In place of randoms, the relative comoving density that would be seen with no clustering:
        ``"uniform"`` over the whole cube; a function of redshift; a map or cube on the data's
        grid; or a map and a function.
    bias, correlation, dispersion
        For models and mocks: the linear bias, the correlation coefficient with HI, and the
        velocity dispersion in km/s.
    fkp
        P₀ in Mpc³, for the weights n̄ / (1 + n̄ P₀).
    """
    population = Population(bias, correlation, dispersion, fkp)
    given = {"ra": ra, "dec": dec, "redshift": redshift, "weight": weight}
    columns = _columns(loaded := _loaded(table), given)
    wanted = np.ones(np.shape(columns["ra"]), bool) if where is None else np.asarray(where(loaded))
    if wanted.dtype != bool or wanted.shape != np.shape(columns["ra"]):
        raise InputError("where must give True or False for each row")
    ds = rows_of({k: v if where is None else v[wanted] for k, v in columns.items()}, "galaxy")
    if not ds.sizes["galaxy"]:
        raise InputError(f"no galaxy is left: {ds.attrs}; check the columns, and their units")
    ds.attrs |= {"dropped_where": int((~wanted).sum())} | population.attrs()
    if randoms is not None and selection is not None:
        raise InputError("give either randoms= or selection=")
    if randoms is not None:
        own = isinstance(randoms, xr.Dataset) and "galaxy" in randoms.dims and "weight" in randoms
        names = dict.fromkeys(_NAMES) | {"weight": "weight" if own else None}
        extra = rows_of(_columns(_loaded(randoms), names), "random", "random_")
    else:
        extra = xr.Dataset() if selection is None else selection_of(selection, ds.redshift.values)
    ds = xr.merge([ds, extra], combine_attrs="no_conflicts")
    shown = [Path(table).name] if isinstance(table, str | os.PathLike) else []
    return with_history(ds, xr.Dataset(), "catalogue", shown, {})


def _loaded(table: Any) -> Any:
    if not isinstance(table, str | os.PathLike):
        return table
    from astropy.io.registry import IORegistryError
    from astropy.table import Table

    path = Path(table).expanduser()
    if is_csv(path):
        return read_csv(path)
    try:
        return Table.read(path)
    except (OSError, ValueError, IORegistryError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{path} is not a FITS table, or CSV or ECSV in UTF-8: {cause}") from None


def _columns(table: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in given.items():
        if value is not None and not isinstance(value, str):
            found[name] = value if hasattr(value, "shape") else np.asarray(value)
        elif value is not None or name in _NAMES:
            if table is None:
                raise InputError(f"give a table, or {name}= as an array")
            found[name] = _column(table, name, value)
    return found


def _column(table: Any, name: str, label: str | None) -> Any:
    labels = list(getattr(getattr(table, "dtype", None), "names", None) or table.keys())
    wanted = _NAMES[name] if label is None else (label.strip().lower(),)
    matches = (
        [label] if label in labels else [k for k in labels if str(k).strip().lower() in wanted]
    )
    if len(matches) != 1:
        fault = f"{' and '.join(map(str, matches))} could each be" if matches else "no column is"
        raise InputError(
            f"{fault} the {label or name}, among {', '.join(map(repr, labels[:40]))}; give "
            f"{name}= as its name, and put the headings of a CSV file in its first row"
        )
    column = table[matches[0]]
    column = column.to_numpy() if isinstance(column, pd.Series) else column
    if np.asarray(column).dtype.kind in "fiu":
        return column if hasattr(column, "shape") else np.asarray(column)
    try:
        return np.asarray(column).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{matches[0]} must hold decimal numbers: {error}") from None
