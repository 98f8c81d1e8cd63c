"""The time axis of scans and visibilities."""

from itertools import pairwise

import numpy as np
import xarray as xr

# A pause of this many samples ends a stretch.
_GAP = 10


def seconds_of(ds: xr.Dataset) -> np.ndarray:
    """The times as float64 seconds; dates count from the start of 1970."""
    time = ds.time.values
    if time.dtype.kind in "mM":
        return (time - np.zeros((), time.dtype)) / np.timedelta64(1, "s")
    return time.astype(float, copy=False)


def sampling_interval(seconds: np.ndarray) -> float:
    """The usual step of ascending times; zero if there is only one."""
    steps = np.diff(seconds)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def stretches(ds: xr.Dataset) -> list[slice]:
    """Runs of ascending times that no gap interrupts, nor any change of ``scan_number``."""
    seconds = seconds_of(ds)
    ends = np.diff(seconds) > _GAP * sampling_interval(seconds)
    if "scan_number" in ds.variables and ds.scan_number.dims == ("time",):
        numbers = ds.scan_number.values
        ends |= numbers[1:] != numbers[:-1]
    edges = [0, *(np.flatnonzero(ends) + 1).tolist(), len(seconds)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
