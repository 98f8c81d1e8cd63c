"""Moving what cells hold, without losing any: by numba on the host, by array code on a device."""

import math
from itertools import product

import numpy as np

from xska21.core.backend import Array, namespace, on_host
from xska21.core.compiled import kernel
from xska21.core.threads import over_runs

# In cells. What is squeezed thinner is spread this far, so that nothing is divided by zero.
_THINNEST = 1e-3


def deposited(x: Array, y: Array, z: Array) -> Array:
    """The mass in each cell, once a unit has moved from each by so many cells along each axis.

    Each unit is a triangular cloud. A cube that moves whole leaves that, if cells weigh it as
    cloud-in-cell does; a point would leave the pattern of its lattice.
    """
    if on_host(x):
        return _deposited(x, y, z)
    xp, clouds = namespace(x), []
    for axis, (shift, size) in enumerate(zip((x, y, z), x.shape, strict=True)):
        whole = xp.rint(shift)
        centre = whole.astype(np.int64) + xp.arange(size).reshape(-1, *(1,) * (2 - axis))
        stride, shares = math.prod(x.shape[axis + 1 :]), _shares.py_func(shift - whole)
        clouds.append([((centre + n - 1) % size * stride, shares[n]) for n in range(3)])
    total = xp.zeros(x.size)
    for (i, a), (j, b), (k, c) in product(*clouds):
        total += xp.bincount((i + j + k).ravel(), (a * b * c).ravel(), x.size)
    return total.reshape(x.shape).astype(np.float32)


@kernel
def _shares(offset: Array) -> tuple[Array, Array, Array]:
    half = np.float32(0.5)
    below, above = (
        half * (half - offset) * (half - offset),
        half * (half + offset) * (half + offset),
    )
    return below, np.float32(1) - below - above, above


@kernel
def _neighbours(index: int, size: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    if 0 < index < size - 1:
        return np.uint64(index - 1), np.uint64(index), np.uint64(index + 1)
    return np.uint64((index - 1) % size), np.uint64(index % size), np.uint64((index + 1) % size)


@kernel
def _deposited(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    nx, ny, nz = x.shape
    total = np.zeros((nx, ny, nz), np.float32)
    for i in range(nx):
        for j in range(ny):
            for k in range(nz):
                dx, dy, dz = np.rint(x[i, j, k]), np.rint(y[i, j, k]), np.rint(z[i, j, k])
                planes, across = _neighbours(i + int(dx), nx), _shares(x[i, j, k] - dx)
                rows, up = _neighbours(j + int(dy), ny), _shares(y[i, j, k] - dy)
                cells, along = _neighbours(k + int(dz), nz), _shares(z[i, j, k] - dz)
                for a in range(3):
                    for b in range(3):
                        share = across[a] * up[b]
                        total[planes[a], rows[b], cells[0]] += share * along[0]
                        total[planes[a], rows[b], cells[1]] += share * along[1]
                        total[planes[a], rows[b], cells[2]] += share * along[2]
    return total


def stretched(values: Array, shift: Array) -> Array:
    """``values`` regridded, once the near face of each cell has moved by ``shift`` cells along z.

    Each cell stays even between its two faces (Mao et al. 2012, MNRAS 422, 926).
    """
    xp = namespace(values)
    out = xp.zeros_like(values)
    if on_host(values):
        over_runs(lambda run: _stretch(values[run], shift[run], out[run]), len(out), out[0].size)
        return out
    far = xp.roll(shift, -1, 2) + 1
    low = xp.minimum(shift, far)
    width = xp.maximum(abs(far - shift), _THINNEST)
    for offset in range(math.floor(float(low.min())), math.ceil(float((low + width).max()))):
        share = ((offset + 1 - low) / width).clip(0, 1) - ((offset - low) / width).clip(0, 1)
        out += xp.roll(values * share, offset, 2)
    return out


@kernel
def _stretch(values: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    nx, ny, nz = values.shape
    for i in range(nx):
        for j in range(ny):
            for k in range(nz):
                near, far = shift[i, j, k] + 0.0, shift[i, j, k + 1 if k + 1 < nz else 0] + 1.0
                low, width = min(near, far), max(abs(far - near), _THINNEST)
                high, level = low + width, values[i, j, k] / width
                for offset in range(math.floor(low), math.ceil(high)):
                    cell = k + offset if 0 <= k + offset < nz else (k + offset) % nz
                    out[i, j, cell] += level * (min(high, offset + 1) - max(low, offset))
