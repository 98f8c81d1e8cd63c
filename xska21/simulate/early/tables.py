"""A table of parameters as coordinates along ``realization``, with a seed for each row."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import require_known
from xska21.core.units import in_units, label, parse_unit, whole_number
from xska21.numerics.random import scramble, stream
from xska21.sky.early.astrophysics import Astrophysics

#: The unit of each parameter.
UNITS: dict[str, str] = {
    field.name: label(parse_unit(getattr(field.type, "__metadata__")[0].unit))  # noqa: B009
    for field in fields(Astrophysics)
}

_DIM = "realization"


def parameter_coords(
    model: Astrophysics, seed: int, table: Any, fixed: Collection[str]
) -> dict[str, xr.Variable]:
    """The seed and every parameter: along ``realization`` if ``table`` gives it, or else scalar."""
    seed = whole_number(seed, "seed", least=0)
    values: dict[str, Any] = vars(model) | {"seed": seed}
    if table is not None:
        columns, labels = _columns(table)
        require_known(columns, values, "parameter")
        if both := sorted(columns.keys() & fixed):
            raise InputError(f"{both[0]} is both an option and a column of the table; give it once")
        columns = {name: _checked(model, name, column) for name, column in columns.items()}
        rows = {column.shape for column in columns.values()}
        if len(rows) != 1 or len(shape := rows.pop()) != 1 or not shape[0]:
            raise InputError("the table needs columns that each hold one value for every row")
        labels = _labels(labels, shape[0])
        values |= {_DIM: labels, "seed": _seeds(seed, labels)} | columns
    return {
        name: xr.Variable((_DIM,) * np.ndim(value), value, {"units": UNITS.get(name, "1")})
        for name, value in values.items()
    }


def _columns(table: Any) -> tuple[dict[Any, Any], pd.Index | None]:
    if isinstance(table, xr.Dataset):
        if len(table.dims) != 1:
            raise InputError("a table must have one dimension; stack a grid of parameters first")
        (dim,) = table.dims
        names = [*table.data_vars, *(name for name in table.coords if name in {*UNITS, "seed"})]
        return {name: table[name] for name in names}, table.indexes.get(dim)
    if isinstance(table, pd.DataFrame):
        if not table.columns.is_unique:
            raise InputError("two columns of the table have the same name; keep one")
        return {name: table[name].to_numpy() for name in table}, table.index
    if isinstance(table, Mapping):
        return dict(table), None
    raise InputError("table must be a Dataset, a DataFrame or a dict of columns")


def _checked(model: Astrophysics, name: str, column: Any) -> np.ndarray:
    """Each limit is an interval, so a column's least and greatest values stand for them all."""
    values = np.array(column if name == "seed" else in_units(column, UNITS[name], name))
    for value in (values.min(), values.max()) if values.size else ():
        if name == "seed":
            whole_number(value, name, least=0)
        else:
            replace(model, **{name: value})
    return values


def _labels(index: pd.Index | None, rows: int) -> np.ndarray:
    """A table's own row numbers, so that a part of it gives a part of the same result."""
    if index is None or index.dtype.kind not in "iu" or not index.is_unique:
        return np.arange(rows)
    return index.to_numpy(np.int64, copy=True)


def _seeds(seed: int, labels: np.ndarray) -> np.ndarray:
    """Two tables with other seeds share none, and a float holds each of them exactly."""
    start = stream(seed, "realizations").integers(2**62)
    return (scramble(start + labels) >> np.uint64(11)).astype(np.int64)
