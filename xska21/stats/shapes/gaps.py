"""Bridges over thin gaps, so that a flagged voxel is no cavity and a flagged channel no wall."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xska21.core.backend import Array, beside, to_host
from xska21.core.compiled import kernel

#: A bridge reaches at most this many cells to each side.
_REACH = 4


def bridged(values: Array, cell: Sequence[float], periodic: Sequence[bool]) -> Array:
    """``values``, with each NaN interpolated along the axes that have numbers on both sides."""
    source = np.ascontiguousarray(to_host(values))
    return beside(_bridge(source, np.array(cell), np.array(periodic)), values)


@kernel
def _bridge(values: np.ndarray, cell: np.ndarray, periodic: np.ndarray) -> np.ndarray:
    flat, filled = values.ravel(), values.copy().ravel()
    strides = (values.shape[1] * values.shape[2], values.shape[2], 1)

    def beyond(voxel: Any, axis: int, here: Any, steps: int) -> float:
        there, size = here + steps, values.shape[axis]
        if 0 <= there < size:
            return flat[voxel + steps * strides[axis]]
        return flat[voxel + (there % size - here) * strides[axis]] if periodic[axis] else np.nan

    for voxel in np.flatnonzero(np.isnan(flat)):
        total = weight = 0.0
        for axis in range(3):
            here, back, on = voxel // strides[axis] % values.shape[axis], 1, 1
            while back < _REACH and np.isnan(beyond(voxel, axis, here, -back)):
                back += 1
            while on < _REACH and np.isnan(beyond(voxel, axis, here, on)):
                on += 1
            before, after = beyond(voxel, axis, here, -back), beyond(voxel, axis, here, on)
            value = before + (after - before) * back / (back + on)
            # A line would blunt peaks, so a gap of one takes a cubic, unless it is in a plateau.
            if back == on == 1 and before != after:
                outer = (beyond(voxel, axis, here, -2) + beyond(voxel, axis, here, 2)) / 2
                value += 0 if np.isnan(outer) else (value - outer) / 3
            if not np.isnan(value):
                nearness = 1 / ((back + on) * cell[axis]) ** 2
                total, weight = total + nearness * value, weight + nearness
        filled[voxel] = total / weight
    return filled.reshape(values.shape)
