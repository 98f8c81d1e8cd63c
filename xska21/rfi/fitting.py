"""Kernels: what the backgrounds of powers and of fringes have in common.

Arrays are single precision, with axes (frequency, time). NaN is a missing value.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.plateaus import without_plateaus
from xska21.rfi.robust import median, running_median, some, transposed
from xska21.rfi.splines import smoothed

#: Gives flags from a score and from those of the last round.
Detector: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: Nothing is judged more finely than single precision rounds it.
ROUNDING = 1e-6
_SPACINGS = (3, 6, 12, 24, 48, 96)
# A stiffer curve hides less interference, so it is taken if it fits nearly as well.
_TOLERANCE = 1.02
_SAMPLED, _MOST_FITTED = 32, 16
_CLIP, _MOST_EXCESS = 5.0, 1.5
# How much the last background counts where the data are flagged. It steadies wide gaps.
_TRUST = 0.02


def outliers(score: np.ndarray, _: np.ndarray) -> np.ndarray:
    """The least `Detector` that keeps a background true."""
    return np.abs(score) > _CLIP


def sampled(
    values: np.ndarray, most: int = _SAMPLED, among: np.ndarray | bool = True
) -> np.ndarray:
    """Some of the columns, from ``among`` those that are True, and with data if few have any."""
    columns = np.flatnonzero(np.broadcast_to(among, values.shape[1]))
    sample = values.take(columns[some(len(columns), most)], 1)
    if np.isnan(sample).all(axis=0).sum() <= most // 2:
        return sample
    columns = np.flatnonzero(among & ~np.isnan(values).all(axis=0))
    return values.take(columns[some(len(columns), most)], 1) if len(columns) else sample


def is_positive(values: np.ndarray) -> bool:
    """Whether real values are total powers, and not what is left when a level is taken away."""
    sample = sampled(values)
    return bool(np.count_nonzero(sample < 0) <= 0.01 * np.count_nonzero(sample > 0))


def states_of(firing: np.ndarray) -> np.ndarray:
    """(state, time): when the noise diode is off, and when it is on, if it ever is each."""
    return np.array([state for state in (~firing, firing) if state.any()])


def levels(values: np.ndarray, states: np.ndarray, *, steadied: bool = False) -> np.ndarray:
    """(state, frequency): the median over some of the times in each state.

    A line that is on for a while moves a median by a share of the sky's range. So the values
    may first be ``steadied``, by taking out what the whole band does at each time.
    """
    samples = [sampled(values, 2 * _SAMPLED - 1, state) for state in states]
    if steadied:
        samples = [each - median((each - median(each)[:, None]).T) for each in samples]
    return np.array([median(each) for each in samples])


def calmed(values: np.ndarray, *, cliffs: bool = True) -> np.ndarray:
    """With the plateaus along the band cut away."""
    return transposed(without_plateaus(transposed(values), cliffs))


@kernel
def weights(values: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """For a fit in which flagged values have been replaced by a guess."""
    out = np.empty_like(values)
    for n in range(len(out)):
        for k in range(out.shape[1]):
            weight = np.float32(_TRUST) if flags[n, k] else np.float32(1)
            out[n, k] = weight if values[n, k] == values[n, k] else np.float32(0)
    return out


def best_spacing(
    values: np.ndarray, weight: np.ndarray, spacings: tuple[int, ...] = _SPACINGS
) -> tuple[float, float]:
    """By cross-validation on a few columns, the spacing of knots to use; and the misfit with it."""
    count = min(_MOST_FITTED, 2 + weight.shape[1] // 64)
    live = np.flatnonzero(weight.max(axis=0) == 1)
    columns = live[some(len(live), count)] if len(live) else [0]
    values, weight = (np.ascontiguousarray(array[..., columns]) for array in (values, weight))
    best, least = spacings[-1], np.inf
    for spacing in spacings:
        misfit = _misfit(values, weight, spacing)
        if misfit > _TOLERANCE * least:
            break
        best, least = spacing, min(misfit, least)
    return best, least


def _misfit(values: np.ndarray, weight: np.ndarray, spacing: float) -> float:
    sizes = np.abs(values - smoothed(values, weight, spacing)).reshape(-1, weight.size)
    sizes = sizes.compress(weight.ravel() == 1, axis=1).ravel()
    freedom = 1 - (max(round(len(weight) / spacing), 1) + 3) / len(weight)
    if not (len(sizes) and freedom > 0):
        return np.inf
    # The largest tenth may be interference.
    kept = len(sizes) - len(sizes) // 10
    return np.partition(sizes, kept - 1)[:kept].sum(dtype=float) / kept / freedom


def usual_size(residual: np.ndarray) -> np.ndarray:
    """(frequency, 1): the median size over time and over the channels nearby."""
    sample = np.abs(sampled(residual))
    sizes, width = median(sample), max(31, 80 // sample.shape[1])
    # A whole band of interference must not pass for noise.
    most = _MOST_EXCESS * running_median(sizes, max(width, min(len(sizes) // 3, 255)))
    return np.minimum(running_median(sizes, width), most)[:, None]


@kernel
def means(values: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Of each column; NaN if nothing is left of it."""
    total, count = np.zeros(values.shape[1], np.float32), np.zeros(values.shape[1], np.float32)
    for n in range(len(values)):
        for k in range(len(total)):
            counts = (values[n, k] == values[n, k]) & (not left_out[n, k])
            total[k] += values[n, k] if counts else np.float32(0)
            count[k] += np.float32(counts)
    return total / count
