"""Cleaning time-ordered data: the spectra of one dish in one stretch are the pixels of a cube."""

import functools
import json
from collections.abc import Sequence

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.model import ascending, in_order_of
from xska21.core.timing import stretches
from xska21.core.units import label, unit_of
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.foregrounds.method import METHODS, Cleaner
from xska21.foregrounds.steps import Step, take_step

# Each mode takes one part in so many of the signal, by chance.
_FEWEST_TIMES = 32
_MOST_TIMES = 8192


def clean_scan(scan: xr.Dataset, methods: Sequence[Cleaner]) -> xr.Dataset:
    """``scan`` with the residual as ``SPECTRUM``, and with ``FOREGROUND`` and ``n_modes``."""
    ds, units = ascending(scan), {"units": label(unit_of(scan.SPECTRUM))}
    tiling = Tiling.of(ds, stretches(ds), times=_MOST_TIMES)
    if max(tiling.chunks[0]) < _FEWEST_TIMES:
        raise InputError(f"cleaning a scan needs {_FEWEST_TIMES} times in a row; select more")
    if any(np.ndim(getattr(method, "n_modes", 0)) for method in methods):
        raise InputError("a scan is cleaned with one number of modes at a time")
    kernel = functools.partial(_clean_tile, methods, units)
    outputs = dict.fromkeys(("SPECTRUM", "FOREGROUND"), ds.SPECTRUM.dtype)
    found = map_tiles(ds, tiling, kernel, outputs=outputs, summaries={"n_modes": float})
    counts = found.pop("n_modes").isel(frequency=0)
    stretch = np.repeat(np.arange(len(tiling.times)), tiling.chunks[0])
    found["n_modes"] = counts.isel(stretch=xr.Variable("time", stretch))
    new = in_order_of(xr.Dataset(found), scan).transpose(*scan.SPECTRUM.dims)
    if "FOREGROUND" in scan:
        new["FOREGROUND"] = new.FOREGROUND.variable + scan.FOREGROUND.variable
    labels = {"SPECTRUM": units, "FOREGROUND": units, "n_modes": {"units": "1"}}
    records = [*json.loads(scan.attrs.get("scan_cleaning", "[]")), *map(METHODS.describe, methods)]
    cleaned = scan.assign({k: (new[k].dims, new[k].data, attrs) for k, attrs in labels.items()})
    return cleaned.assign_attrs(scan_cleaning=json.dumps(records))


def _clean_tile(
    methods: Sequence[Cleaner], units: dict[str, str], block: Block, tile: Tile, *out: Array
) -> None:
    residual, foreground, count = out
    if int(block.good().any(axis=2).sum()) < _FEWEST_TIMES:
        for array in out:
            array[...] = np.nan
        return
    cleaned = functools.reduce(take_step, map(Step, methods), _as_cube(block, tile, units))
    residual[:, 0], foreground[:, 0] = (
        cleaned[name].variable.transpose("cell", "frequency").data for name in ("SKY", "FOREGROUND")
    )
    count[...] = sum(v.data for k, v in cleaned.items() if str(k).endswith("n_modes")) or np.nan


def _as_cube(block: Block, tile: Tile, units: dict[str, str]) -> xr.Dataset:
    def variable(array: Array) -> xr.Variable:
        return xr.Variable(("cell", "frequency"), array[:, 0]).squeeze()

    given = {"WEIGHT": block.weight, "FLAG": block.flag}
    arrays = {name: variable(array) for name, array in given.items() if array is not None}
    coords = {
        "frequency": tile.labels["frequency"].ravel(),
        "cell_ids": ("cell", np.arange(len(block.values))),
    }
    return xr.Dataset(arrays | {"SKY": (("cell", "frequency"), block.values[:, 0], units)}, coords)
