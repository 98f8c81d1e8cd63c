"""Attributes that a format cannot hold as they are, such as the nested ones of MSv4."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

#: The attribute that lists those which were written as JSON.
_ENCODED = "xska21_json"


def _text(value: Any) -> str:
    return json.dumps(value, default=lambda item: np.asarray(item).tolist())


def for_zarr(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """With lists in place of any arrays inside mappings."""
    return {k: json.loads(_text(v)) if isinstance(v, Mapping) else v for k, v in attrs.items()}


def for_netcdf(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """With JSON in place of all but text, numbers and arrays."""
    unfit = Mapping | list | tuple | bool | np.bool_ | None
    encoded = {key: _text(value) for key, value in attrs.items() if isinstance(value, unfit)}
    return {**attrs, **encoded, _ENCODED: _text(list(encoded))} if encoded else dict(attrs)


def restored(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Undoes `for_netcdf`."""
    encoded = json.loads(attrs.get(_ENCODED, "[]"))
    return {k: json.loads(v) if k in encoded else v for k, v in attrs.items() if k != _ENCODED}


def with_attributes(ds: xr.Dataset, change: Any) -> xr.Dataset:
    """``ds`` with ``change`` made to its own attributes, and to those of each variable."""
    ds = ds.copy()
    ds.attrs = change(ds.attrs)
    for variable in ds.variables.values():
        variable.attrs = change(variable.attrs)
    return ds
