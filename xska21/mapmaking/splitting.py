"""Which samples of a scan, or of visibilities, go into which split."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import kind_of, layout_of
from xska21.core.timing import stretches
from xska21.core.units import whole_number

_MOST_SPLITS = 1024


def with_labels(scan: xr.Dataset, splits: Any) -> xr.Dataset:
    """``scan`` with any labels that ``splits`` gives as the coordinate ``split_label``."""
    dims = layout_of(scan)[1][:2]
    named = ("dish", "time") if kind_of(scan) == "scan" else ("time",)
    if splits is None or (isinstance(splits, str) and splits in named):
        return scan
    if isinstance(splits, str) and splits in scan.variables:
        splits = scan[splits]
    if not isinstance(splits, xr.DataArray):
        along = [dim for dim in dims if np.shape(splits) == (scan.sizes[dim],)]
        splits = xr.DataArray(splits, dims=along) if len(along) == 1 else None
    if splits is None or not splits.ndim or not set(splits.dims) <= set(dims):
        raise InputError(
            f"splits= must be {', '.join(map(repr, named))}, or labels along {' or '.join(dims)}: "
            "the name of a coordinate, a DataArray, or one label for each step along either"
        )
    try:
        xr.align(scan, splits, join="exact", copy=False)
    except ValueError:
        raise InputError("splits= has other times or dishes than the scan; match them") from None
    return scan.assign_coords(split_label=splits.variable.compute())


def split_numbers(
    scan: xr.Dataset, splits: Any, count: int | None
) -> tuple[xr.Variable, np.ndarray]:
    """The split of each sample of an ascending scan, and the name of each split."""
    if splits is None or "split_label" in scan.coords:
        if count is not None:
            raise InputError("n_splits= goes with splits='dish' or splits='time'")
        return (xr.Variable((), 0), np.arange(1)) if splits is None else _labelled(scan.split_label)
    count = whole_number(2 if count is None else count, "n_splits", least=2)
    if kind_of(scan) == "visibilities":
        if (times := scan.sizes["time"]) < count:
            raise InputError(f"{count} splits need as many times, and the data have {times}")
        # Interleaved, so that they sample the same parts of the uv plane.
        return xr.Variable("time", np.arange(times) % count), np.arange(count)
    runs = stretches(scan)
    parts, noun = (
        (scan.sizes["antenna_name"], "dishes") if splits == "dish" else (len(runs), "stretches")
    )
    if parts < count:
        raise InputError(f"{count} splits need as many {noun}, and the scan has {parts}")
    if splits == "dish":
        return dish_ranks(scan) % count, np.arange(count)
    # Neighbouring stretches stay together, because they are the ones that cross each other.
    number = np.repeat(np.arange(parts) * count // parts, [run.stop - run.start for run in runs])
    return xr.Variable("time", number), np.arange(count)


def dish_ranks(scan: xr.Dataset) -> xr.Variable:
    """The place of each dish among the sorted names, which their order does not change."""
    return xr.Variable("antenna_name", scan.antenna_name.values.argsort().argsort())


def _labelled(labels: xr.DataArray) -> tuple[xr.Variable, np.ndarray]:
    number, names = pd.factorize(labels.values.ravel(), sort=True)
    if not 2 <= len(names) <= _MOST_SPLITS:
        raise InputError(f"splits= has {len(names)} labels; give from 2 to {_MOST_SPLITS}")
    names = names.astype(object) if names.dtype.kind == "U" else names
    return xr.Variable(labels.dims, number.reshape(labels.shape)), names
