"""The draws of a posterior, one column for each number."""

import numpy as np
import xarray as xr


def flattened(posterior: xr.Dataset) -> xr.DataArray:
    """As (chain, draw, parameter), with names such as ``power[3]``, and each one's ``unit``."""
    columns, names, units = [], [], []
    for name, variable in posterior.items():
        values = variable.transpose("chain", "draw", ...).values
        columns.append(values.reshape(*values.shape[:2], -1))
        places = [[*index] or "" for index in np.ndindex(values.shape[2:])]
        names += [f"{name}{place}" for place in places]
        units += [variable.attrs.get("units", "1")] * len(places)
    coords = {"parameter": np.array(names, object), "unit": ("parameter", np.array(units, object))}
    return xr.DataArray(np.concatenate(columns, axis=2), coords, ("chain", "draw", "parameter"))
