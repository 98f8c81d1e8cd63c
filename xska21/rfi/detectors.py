"""Kernels: runs that stand out in the rows of a score, which is unit noise where all is well.

NaN is a missing value. Each kernel adds to ``flags``.
"""

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.robust import SIGMA_PER_MEDIAN, some, transposed

_SAMPLED_ROWS, _SAMPLED_SUMS = 48, 2048
_FEWEST_SUMS = 32
# At the whole limit, flags would spread from every run into the noise beside it.
_CREDIT = 0.9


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
    """Flag each window of 2ⁿ values whose mean is over ``limits[n]``, or as significant past gaps.

    A value that is already flagged counts as nearly the limit. A single value is also flagged if
    it is that far below zero.
    """
    size = score.shape[1]
    sums = np.zeros((3, size + 1), np.float32)
    for row in range(len(score)):
        values, found, first = score[row], flags[row], np.float32(limits[0])
        for n in range(size):
            found[n] |= abs(values[n]) > first
        stale = True
        for level in range(1, len(limits)):
            if stale:
                _accumulate(values, found, sums)
            stale = _flag_windows(sums, min(2**level, size), np.float32(limits[level]), found)


@kernel
def _accumulate(values: np.ndarray, found: np.ndarray, sums: np.ndarray) -> None:
    """Running sums of the unflagged values, of the number flagged, and of the number present."""
    total, flagged, present = np.float32(0), 0, 0
    for n in range(len(values)):
        if values[n] == values[n]:
            present += 1
            if found[n]:
                flagged += 1
            else:
                total += values[n]
        sums[0, n + 1], sums[1, n + 1], sums[2, n + 1] = total, flagged, present


@kernel
def _flag_windows(sums: np.ndarray, length: int, limit: float, found: np.ndarray) -> bool:
    totals, flagged, present = sums[0, length:], sums[1, length:], sums[2, length:]
    credit, bar = np.float32(_CREDIT) * limit, limit * limit * np.float32(length)

    def is_over(n: int) -> bool:
        total = totals[n] - sums[0, n] + credit * (flagged[n] - sums[1, n])
        return total * abs(total) > bar * (present[n] - sums[2, n])

    hits, done = np.int32(0), 0
    for n in range(len(totals)):
        hits = np.int32(hits + is_over(n))
    for n in range(len(totals) if hits else 0):
        if is_over(n):
            found[max(n, done) : n + length] = True
            done = n + length
    return bool(hits)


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
