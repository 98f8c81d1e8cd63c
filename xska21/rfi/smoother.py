"""Kernels: a smooth curve through each spectrum, across its gaps.

References
----------
Eilers (2003), Analytical Chemistry 75, 3631.
"""

import numpy as np

from xska21.core.compiled import kernel

#: What `best_cutoff` tries, in radians per channel.
CUTOFFS = np.geomspace(0.03, 0.96, 6)
_LANES = 64
_THIRD_DIFFERENCE = np.array([-1.0, 3.0, -3.0, 1.0])
# Keeps a spectrum with under three values solvable.
_RIDGE = 1e-13


def smoothed(values: np.ndarray, weight: np.ndarray, cutoff: float | np.ndarray) -> np.ndarray:
    """Each column, less its waves of over ``cutoff`` radians a step: a Whittaker smoother.

    The arrays are single precision. A value of no weight is ignored, and may be NaN.
    """
    fit, bands = np.empty_like(values), np.zeros((len(values) + 3, 4))
    pull = np.broadcast_to(cutoff, values.shape[1]) ** 6.0
    for lag in range(4):
        for first, product in enumerate(_THIRD_DIFFERENCE[lag:] * _THIRD_DIFFERENCE[: 4 - lag]):
            bands[first + lag : first + lag + max(len(values) - 3, 0), lag] += product
    if values.dtype.kind == "c":
        weight, pull = np.stack([weight, weight], -1).reshape(len(weight), -1), pull.repeat(2)
    _solve(values.view(np.float32), weight, pull, bands, fit.view(np.float32))
    return fit


def best_cutoff(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """By cross-validation on some columns, the cutoff that fits best; and the misfit there."""
    values, weight = np.tile(values, len(CUTOFFS)), np.tile(weight, len(CUTOFFS))
    fit = smoothed(values, weight, CUTOFFS.repeat(values.shape[1] // len(CUTOFFS)))
    sizes = np.abs(values - fit).reshape(len(values), len(CUTOFFS), -1).swapaxes(0, 1)
    sizes = np.sort(sizes[:, weight[:, : sizes.shape[2]] == 1])
    if not sizes.size:
        return CUTOFFS[0], 0.0
    # The largest are interference, and a third of the cutoff is each value's pull on its own fit.
    misfit = sizes[:, : 1 + 9 * sizes.shape[1] // 10].mean(axis=1, dtype=float) / (1 - CUTOFFS / 3)
    return CUTOFFS[misfit.argmin()], misfit.min()


@kernel
def _solve(
    values: np.ndarray, weight: np.ndarray, pull: np.ndarray, bands: np.ndarray, fit: np.ndarray
) -> None:
    """A banded LDLᵀ solution for many columns at a time, so that each step is a vector's."""
    size, count = values.shape
    # At each step: three entries of L, the inverse of D, and the solution.
    work = np.empty((size + 6, 5, _LANES))
    work[:3] = 0.0
    for start in range(0, count, _LANES):
        lanes = slice(start, min(start + _LANES, count))
        for n in range(size):
            _eliminate(work[n:].ravel(), values[n, lanes], weight[n, lanes], pull[lanes], bands[n])
        work[size + 3 :] = 0.0
        for n in range(size - 1, -1, -1):
            _substitute(work[n + 3 :].ravel(), fit[n, lanes])


@kernel
def _at(step: int, entry: int, lane: int) -> int:
    return (5 * step + entry) * _LANES + lane


@kernel
def _eliminate(
    work: np.ndarray, values: np.ndarray, weight: np.ndarray, pull: np.ndarray, band: np.ndarray
) -> None:
    """Step 3 of ``work``, from the three before it."""
    a0, a1, a2, a3 = band[0], band[1], band[2], band[3]
    for k in range(min(len(values), _LANES)):
        own, value = weight[k] * pull[k], values[k]
        u2 = a2 - a3 * work[_at(1, 0, k)]
        u1 = a1 - a3 * work[_at(2, 1, k)] - u2 * work[_at(2, 0, k)]
        l1, l2, l3 = u1 * work[_at(2, 3, k)], u2 * work[_at(1, 3, k)], a3 * work[_at(0, 3, k)]
        earlier = l1 * work[_at(2, 4, k)] + l2 * work[_at(1, 4, k)] + l3 * work[_at(0, 4, k)]
        work[_at(3, 0, k)], work[_at(3, 1, k)], work[_at(3, 2, k)] = l1, l2, l3
        work[_at(3, 3, k)] = 1 / max(a0 + own + _RIDGE - u1 * l1 - u2 * l2 - a3 * l3, _RIDGE)
        work[_at(3, 4, k)] = (own * value if own > 0 else 0.0) - earlier


@kernel
def _substitute(work: np.ndarray, fit: np.ndarray) -> None:
    """The solution at step 0 of ``work``, from the three after it."""
    for k in range(min(len(fit), _LANES)):
        value = work[_at(0, 4, k)] * work[_at(0, 3, k)]
        for step in range(1, 4):
            value -= work[_at(step, step - 1, k)] * work[_at(step, 4, k)]
        work[_at(0, 4, k)] = fit[k] = value
