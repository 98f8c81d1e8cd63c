"""Flagging scans and visibilities one dish or baseline at a time, in fixed tiles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, to_host
from xska21.core.block import Block
from xska21.core.compiled import kernel
from xska21.core.diode import diode_on
from xska21.core.errors import InputError
from xska21.core.timing import sampling_interval, stretches
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.rfi.fitting import Detector
from xska21.rfi.fringes import score_fringes
from xska21.rfi.powers import score_powers
from xska21.rfi.robust import median, transposed

_TIMES, _HALO, _CHANNELS = 1024, 64, 1024
_LARGEST, _WIDEST_GAP = 1e30, 32
# Channels, to tell a line from the band; and equal values, to call a channel stuck.
_FEWEST = 8


@dataclass(frozen=True)
class Waterfall:
    """One dish or baseline on even axes of (frequency, time), in single precision on the host."""

    #: NaN where missing.
    values: np.ndarray
    #: Whether the noise diode fires at each time.
    firing: np.ndarray
    #: The root of each weight over its channel's usual one, if weights change with time.
    precision: np.ndarray | None

    def scored(self, detect: Detector) -> tuple[np.ndarray, np.ndarray]:
        """Each value's height over the background in units of the noise, and what that flags."""
        is_complex = self.values.dtype.kind == "c"
        found = score_fringes(self.values, self.precision, detect) if is_complex else None
        return found or score_powers(self.values, self.firing, self.precision, detect)


def over_waterfalls(
    ds: xr.Dataset, find: Callable[[Waterfall], tuple[np.ndarray, ...]], **others: DTypeLike
) -> dict[str, xr.Variable]:
    """The ``FLAG`` and the ``others`` that ``find`` gives each tile. Missing values are flagged."""
    if ds.sizes["frequency"] < _FEWEST:
        raise InputError(
            f"{ds.sizes['frequency']} channel(s) are too few to tell the sky from interference; "
            f"flag needs {_FEWEST}, so flag before selecting them"
        )
    tiling = Tiling.of(ds, stretches(ds), times=_TIMES, channels=_CHANNELS, halo=_HALO)
    ds, outputs = ds.assign_coords(firing=diode_on(ds)), {"FLAG": bool, **others}
    return map_tiles(ds, tiling, partial(_on_host, find), outputs=outputs, labels=["firing"])


def _on_host(
    find: Callable[[Waterfall], tuple[np.ndarray, ...]], block: Block, tile: Tile, *outputs: Array
) -> None:
    times, channels = (_slots(tile.labels[name].ravel()) for name in ("time", "frequency"))
    # NaN and infinity stand for missing and for wild values throughout the kernels.
    with np.errstate(all="ignore"):
        waterfall = _waterfall(block, tile.labels, times, channels)
        missing = np.isnan(waterfall.values.real)
        flags, *others = find(waterfall)
    for output, found in zip(outputs, [flags | missing, *others], strict=True):
        if found.size > len(times) * len(channels):
            found = found[np.ix_(channels, times)]
        output[:, 0] = beside(transposed(found)[tile.own], output)


def _slots(coordinate: np.ndarray) -> np.ndarray:
    """Where each sample lies on an even axis, so that fringes stay smooth past lost ones."""
    steps = np.rint(np.diff(coordinate) / (sampling_interval(coordinate) or 1.0))
    return np.r_[0, steps.clip(1, _WIDEST_GAP).cumsum()].astype(int)


def _waterfall(
    block: Block, labels: Mapping[str, np.ndarray], times: np.ndarray, channels: np.ndarray
) -> Waterfall:
    def arranged(array: np.ndarray) -> np.ndarray:
        if array.size == (times[-1] + 1) * (channels[-1] + 1):
            return transposed(array)
        even = np.zeros((channels[-1] + 1, times[-1] + 1), array.dtype)
        even[np.ix_(channels, times)] = array.T
        return even

    values, good = to_host(block.values)[:, 0], to_host(block.good())[:, 0]
    single = np.complex64 if values.dtype.kind == "c" else np.float32
    values = arranged(values.astype(single, copy=False))
    _blank(values, arranged(good))
    firing, precision = np.zeros(times[-1] + 1, bool), None
    firing[times] = labels["firing"].ravel()
    if block.weight is not None and len(block.weight) > 1:
        weight = arranged(to_host(block.weights())[:, 0])
        weight[weight == 0] = np.nan
        precision = np.sqrt(weight / median(weight)[:, None]).astype(np.float32)
    return Waterfall(values, firing, precision)


@kernel
def _blank(values: np.ndarray, good: np.ndarray) -> None:
    """Exact zeros are what a correlator writes when it has no data; huge values would overflow."""
    for n in range(len(values)):
        for k in range(values.shape[1]):
            size = abs(values[n, k].real) + abs(values[n, k].imag)
            if not (good[n, k] and 0 < size < _LARGEST):
                values[n, k] = np.nan
        if _is_stuck(values[n]):
            values[n] = np.nan


@kernel
def _is_stuck(channel: np.ndarray) -> bool:
    count, last = 0, channel[0]
    for value in channel:
        if value == value:
            if count and value != last:
                return False
            count, last = count + 1, value
    return count >= _FEWEST
