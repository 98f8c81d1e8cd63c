"""How far rays go from random points of a region before they leave it.

References
----------
Mesinger & Furlanetto (2007), ApJ 669, 663.
"""

from collections.abc import Sequence

import numpy as np

from xska21.core.compiled import kernel
from xska21.core.threads import in_parallel
from xska21.numerics.random import stream

#: What a cell is to a ray.
UNKNOWN, OUTSIDE, INSIDE = 0, 1, 2

_BATCH = 2**15
# Lengths are counted in steps. On the way they are whole numbers of ticks, which add the fastest.
_STEPS_PER_CELL, _TICKS = 32, 2**16


def survival(
    cells: np.ndarray, cell: Sequence[float], longest: float, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lengths up to ``longest``, and the share of rays that go further, on a 3-torus of cells.

    A ray that runs into the unknown counts for as far as it went, by Kaplan and Meier's rule.
    """
    steps = int(_STEPS_PER_CELL * longest / min(cell)) + 1
    lengths = np.linspace(0, longest, steps + 1)
    if not (cells == OUTSIDE).any():
        return lengths, np.ones(steps + 1)
    inside = np.flatnonzero(cells == INSIDE)
    sides = np.multiply(cell, _TICKS / lengths[1], dtype=np.float32)

    def batch(first: int) -> np.ndarray:
        size = min(_BATCH, count - first)
        draws = stream(seed, "rays", first).random((6, size), np.float32)
        # Each ray has its own share of the region, which lowers the scatter and spares the cache.
        place = (np.arange(first, first + size) + draws[0]) * (len(inside) / count)
        starts = inside.take(place.astype(int), mode="clip")
        up, azimuth = 2 * draws[1] - 1, 2 * np.pi * draws[2]
        across = np.sqrt(1 - up**2)
        heading = np.array([across * np.cos(azimuth), across * np.sin(azimuth), up])
        pace = sides[:, None] / np.abs(heading).clip(1e-7)
        return _trace(cells, starts, draws[3:] * pace, pace, heading > 0, steps)

    lost, ended, _ = fates = np.sum(in_parallel(batch, range(0, count, _BATCH)), axis=0)
    at_risk = fates.sum(axis=0)[::-1].cumsum()[::-1] - lost / 2
    return lengths, np.r_[1, np.cumprod(1 - ended / at_risk.clip(1))[:-1]]


@kernel
def _trace(
    cells: np.ndarray,
    starts: np.ndarray,
    first: np.ndarray,
    pace: np.ndarray,
    ahead: np.ndarray,
    steps: int,
) -> np.ndarray:
    """(last cell, length): the number of rays. They go from face to face, so lengths are exact.

    Along each axis a ray meets a ``first`` face, and then one at every ``pace``.
    """
    fates = np.zeros((3, steps + 1), np.int64)
    (nx, ny, nz), flat, longest = cells.shape, cells.ravel(), steps * _TICKS
    x = y = row = 0

    def setting_out(ray: int, axis: int, index: int, size: int) -> tuple[int, int, int, int]:
        """Also the way that it goes, and the number of faces before it wraps round."""
        rising = int(ahead[axis, ray])
        left = index + 1 + rising * (size - 2 * index - 1)
        return int(first[axis, ray]), int(pace[axis, ray]), 2 * rising - 1, left

    for ray in range(len(starts)):
        here = starts[ray]
        if not row <= here < row + nz:
            x, y = divmod(here // nz, ny)
            row = (x * ny + y) * nz
        tx, dx, sx, left_x = setting_out(ray, 0, x, nx)
        ty, dy, sy, left_y = setting_out(ray, 1, y, ny)
        tz, dz, sz, left_z = setting_out(ray, 2, here - row, nz)
        sx, sy = sx * ny * nz, sy * nz
        while True:
            length = min(tx, ty, tz)
            # Which face comes next cannot be predicted, so masks of -1 and 0 stand for branches.
            on_x, on_y = (tx - length - 1) >> 63, (ty - length - 1) >> 63
            on_z = (tz - length - 1) >> 63
            tx, ty, tz = tx + (on_x & dx), ty + (on_y & dy), tz + (on_z & dz)
            here += (on_x & sx) + (on_y & sy) + (on_z & sz)
            left_x, left_y, left_z = left_x + on_x, left_y + on_y, left_z + on_z
            if min(left_x, left_y, left_z) == 0:
                here -= (left_x == 0) * sx * nx + (left_y == 0) * sy * ny + (left_z == 0) * sz * nz
                left_x, left_y, left_z = left_x or nx, left_y or ny, left_z or nz
            fate = flat[np.uint64(here)]
            if fate != INSIDE or length >= longest:
                break
        fates[fate, min(length // _TICKS, steps)] += 1
    return fates
