"""Flagging scans and visibilities one dish or baseline at a time, in fixed tiles."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, to_host
from xska21.core.block import Block
from xska21.core.timing import stretches
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.rfi.robust import median, transposed
from xska21.rfi.scoring import Waterfall

_TIMES, _HALO, _CHANNELS = 1024, 64, 2048


def over_waterfalls(
    ds: xr.Dataset, find: Callable[[Waterfall], tuple[np.ndarray, ...]], **others: DTypeLike
) -> dict[str, xr.Variable]:
    """The ``FLAG`` and the ``others`` that ``find`` gives each tile. Missing values are flagged."""
    tiling = Tiling.of(ds, stretches(ds), times=_TIMES, channels=_CHANNELS, halo=_HALO)
    ds = ds.set_coords([name for name in ["noise_diode"] if name in ds.data_vars])
    labels = [name for name in ["noise_diode"] if name in ds.coords]
    outputs = {"FLAG": bool, **others}
    return map_tiles(ds, tiling, partial(_on_host, find), outputs=outputs, labels=labels)


def _on_host(
    find: Callable[[Waterfall], tuple[np.ndarray, ...]], block: Block, tile: Tile, *outputs: Array
) -> None:
    # NaN and infinity stand for missing and for wild values throughout the kernels.
    with np.errstate(all="ignore"):
        waterfall = _waterfall(block, tile.labels)
        missing = np.isnan(waterfall.values)
        flags, *others = find(waterfall)
    for output, found in zip(outputs, [flags | missing, *others], strict=True):
        output[:, 0] = beside(transposed(found)[tile.own], output)


def _waterfall(block: Block, labels: Mapping[str, np.ndarray]) -> Waterfall:
    """Exact zeros are what a correlator writes when it has no data."""
    values, good = to_host(block.values)[:, 0], to_host(block.good())[:, 0]
    values = values.astype(np.complex64 if values.dtype.kind == "c" else np.float32, order="C")
    values[~good | (values == 0)] = np.nan
    firing = np.broadcast_to(labels.get("noise_diode", np.zeros((1, 1, 1)))[:, 0, 0], len(values))
    precision = None
    if block.weight is not None and len(block.weight) > 1:
        weight = transposed(np.where(good, to_host(block.weight)[:, 0], np.nan).astype(np.float32))
        precision = np.sqrt(weight / median(weight)[:, None])
    return Waterfall(transposed(values), firing != 0, labels["time"].ravel(), precision)
