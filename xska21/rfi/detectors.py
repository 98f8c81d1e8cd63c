"""Kernels: runs that stand out in the rows of a score, which is unit noise where all is well.

NaN is a missing value. Each kernel adds to ``flags``.
"""

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.robust import SIGMA_PER_MEDIAN, some, transposed

_SAMPLED_ROWS, _SAMPLED_SUMS = 48, 2048
_FEWEST_SUMS = 32


def scatter_of_means(score: np.ndarray, flags: np.ndarray, longest: int) -> np.ndarray:
    """Of runs of 1, 2, 4... values: that of white noise, or more if the noise is correlated."""
    rows = some(len(score), max(_SAMPLED_ROWS, score.shape[0] // 8))
    sums = score[rows]
    sums[flags[rows] | np.isnan(sums)] = 0
    lengths = 2 ** np.arange(int(min(longest, score.shape[1]) - 1).bit_length() + 1)
    excess = np.ones(len(lengths))
    for n, length in enumerate(lengths):
        sample = sums.ravel()[:: sums.size // _SAMPLED_SUMS | 1]
        if len(sample := np.abs(sample[sample != 0])) >= _FEWEST_SUMS:
            middle = np.partition(sample, len(sample) // 2)[len(sample) // 2]
            excess[n:] = max(1.0, SIGMA_PER_MEDIAN * middle / length**0.5)
        sums = sums[:, :-1:2] + sums[:, 1::2]
    return excess / np.minimum(lengths, score.shape[1]) ** 0.5


@kernel
def sum_threshold(score: np.ndarray, flags: np.ndarray, limits: np.ndarray) -> None:
    """Flag each window of 2ⁿ values in which those not yet flagged average over ``limits[n]``.

    A single value is also flagged if it is that far below zero.
    """
    size = score.shape[1]
    sums, counts = np.zeros(size + 1, np.float32), np.zeros(size + 1, np.float32)
    for row in range(len(score)):
        values, found, first = score[row], flags[row], np.float32(limits[0])
        for n in range(size):
            found[n] |= abs(values[n]) > first
        stale = True
        for level in range(1, len(limits)):
            if stale:
                _accumulate(values, found, sums, counts)
            stale = _flag_windows(sums, counts, min(2**level, size), limits[level], found)


@kernel
def _accumulate(
    values: np.ndarray, found: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> None:
    total, count = np.float32(0), 0
    for n in range(len(values)):
        if not found[n] and values[n] == values[n]:
            total += values[n]
            count += 1
        sums[n + 1], counts[n + 1] = total, count


@kernel
def _flag_windows(
    sums: np.ndarray, counts: np.ndarray, length: int, limit: float, found: np.ndarray
) -> bool:
    later_sums, later_counts, mean = sums[length:], counts[length:], np.float32(limit)
    # A window that is mostly flagged or missing is held to the significance of a quarter of one.
    fewest, hits = np.float32(length / 4), np.int32(0)
    for n in range(len(later_sums)):
        over = later_sums[n] - sums[n] > mean * max(later_counts[n] - counts[n], fewest)
        hits = np.int32(hits + over)
    done = 0
    for n in range(len(later_sums) if hits else 0):
        if later_sums[n] - sums[n] > mean * max(later_counts[n] - counts[n], fewest):
            found[max(n, done) : n + length] = True
            done = n + length
    return hits > 0


@kernel
def cusum(score: np.ndarray, flags: np.ndarray, limits: np.ndarray) -> None:
    """Page's test for a rise by each of ``limits``, which is significant over 2ⁿ values.

    The sum of the excess over half the rise starts afresh whenever it falls to zero. If it climbs
    as far as those values would take it, all from its start to its peak are flagged.
    """
    for row in range(len(score)):
        values, found = score[row], flags[row]
        for n in range(len(values)):
            found[n] |= abs(values[n]) > limits[0]
        for level in range(2, len(limits), 2):
            drift = limits[level] / 2
            alarm = drift * min(2**level, len(values))
            total, peak, start = 0.0, alarm, 0
            for n in range(len(values)):
                if not found[n] and values[n] == values[n]:
                    total += values[n] - drift
                if total > peak:
                    found[start : n + 1] = True
                    peak, start = total, n + 1
                elif total <= peak - alarm:
                    total, peak, start = 0.0, alarm, n + 1


def widened(flags: np.ndarray, missing: np.ndarray, share: float) -> np.ndarray:
    """Every run along either axis of which at most ``share`` is unflagged, not counting gaps."""
    credit = (flags.view(np.int8) - np.int8(1)) * np.int8(100) + np.int8(round(100 * share))
    credit *= ~missing
    return (
        flags
        | _scale_invariant_rank(credit)
        | transposed(_scale_invariant_rank(transposed(credit)))
    )


@kernel
def _scale_invariant_rank(credit: np.ndarray) -> np.ndarray:
    """Whether each entry is in a run down its column whose sum is not negative."""
    size, columns = credit.shape
    out, ending = np.empty(credit.shape, np.bool_), np.empty(credit.shape, np.int32)
    best = np.zeros(columns, np.int32)
    for n in range(size):
        for k in range(columns):
            ending[n, k] = best[k] + credit[n, k]
            best[k] = max(ending[n, k], 0)
    best[:] = 0
    for n in range(size - 1, -1, -1):
        for k in range(columns):
            out[n, k] = ending[n, k] + best[k] >= 0
            best[k] = max(best[k] + credit[n, k], 0)
    return out
