"""Kernels: telling what starts and stops abruptly from what is smooth, however bright."""

import numpy as np

from xska21.core.compiled import kernel

_STRIDES = (3, 9, 27, 81)
# In usual steps. No smooth curve departs from its running median by this share of the window.
_LEAST_HEIGHT, _HEIGHT_PER_WIDTH = 6.0, 0.6
# Nor does it rise by this many usual steps in one, and soon fall as sharply. The fall is
# sought further from a higher cliff, which noise is less likely to have made.
_CLIFF, _SOON, _LATEST = 4.0, 6, 512


@kernel
def without_plateaus(rows: np.ndarray, cliffs: bool) -> np.ndarray:
    """Each row, with a running median in place of whatever leaves it abruptly.

    A peak that rises smoothly is kept, however high it is. Looking for ``cliffs`` is slower,
    and finds lower plateaus on steep slopes.
    """
    out, work = rows.copy(), np.empty((5, rows.shape[1]), rows.dtype)
    for row in out:
        gaps = 0
        for n in range(len(row)):
            gaps += row[n] != row[n]
        if not gaps:
            _flatten(row, work[1:], cliffs)
            continue
        values, size = work[0], 0
        for value in row:
            values[size] = value
            size += value == value
        _flatten(values[:size], work[1:], cliffs)
        size = 0
        for n in range(len(row)):
            if row[n] == row[n]:
                row[n] = values[size]
                size += 1
    return out


@kernel
def _flatten(values: np.ndarray, work: np.ndarray, cliffs: bool) -> None:
    size = len(values)
    if size < 3:
        return
    level, step, spare, usual = work[0, :size], work[1, :size], work[2, :size], work[3, :size]
    ahead = values[1:]
    for n in range(size - 1):
        step[n] = abs(ahead[n] - values[n])
    step[size - 1] = step[size - 3]
    _median_of_three(step, 1, spare)
    _median_of_three(spare, 3, usual)
    _median_of_three(usual, 9, step)
    for n in range(size):
        usual[n] = max(usual[n], step[n])
    if cliffs:
        _lower_cliffs(values, usual)
    _median_of_three(values, 1, level)
    for stride in _STRIDES:
        _median_of_three(level, stride, spare)
        level, spare = spare, level
        if stride > 9:
            _median_of_three(step, stride, spare)
            step, spare = spare, step
        height = np.float32(max(_LEAST_HEIGHT, _HEIGHT_PER_WIDTH * 3 * stride))
        for n in range(size):
            usual[n] = max(usual[n], step[n])
            values[n] = level[n] if abs(values[n] - level[n]) > height * usual[n] else values[n]


@kernel
def _lower_cliffs(values: np.ndarray, usual: np.ndarray) -> None:
    """Take its height from each run that lies between a sharp rise and a sharp fall."""
    for start in range(2, len(values) - 3):
        rise = values[start] - values[start - 1]
        if rise > _CLIFF * usual[start] and _is_cliff(values, start):
            reach = min(_SOON * (rise / (_CLIFF * usual[start])) ** 4, _LATEST)
            for stop in range(start + 2, min(start + int(reach), len(values) - 1)):
                fall = values[stop - 1] - values[stop]
                if (
                    stop > start + _SOON
                    and not rise / 2 < values[stop - 1] - values[start - 1] < 2 * rise
                ):
                    break
                if rise / 2 < fall < 2 * rise and _is_cliff(values, stop):
                    for n in range(start, stop):
                        values[n] -= (rise + fall) / 2
                    break


@kernel
def _is_cliff(values: np.ndarray, n: int) -> bool:
    """Whether the step to ``n`` dwarfs those before and after it."""
    beside = abs(values[n - 1] - values[n - 2]) + abs(values[n + 1] - values[n])
    return abs(values[n] - values[n - 1]) > _CLIFF * beside / 2


@kernel
def _median_of_three(values: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Repeated at thrice the stride, this comes close to a running median."""
    size = len(values)
    stride = min(stride, size // 3)
    middle, last, inner = values[stride:], values[2 * stride :], out[stride:]
    for n in range(size - 2 * stride):
        inner[n] = max(min(values[n], middle[n]), min(max(values[n], middle[n]), last[n]))
    for n in range(stride):
        out[n], out[size - 1 - n] = inner[n], out[size - 1 - n - stride]
