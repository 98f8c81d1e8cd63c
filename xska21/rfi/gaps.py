"""Kernels: the posterior mean in the gaps of spectra, wherever it is well determined.

Arrays are on the host, with axes (spectrum, channel). A missing value has no weight.
"""

from collections import defaultdict

import numpy as np
from scipy.linalg import blas, lapack

from xska21.core.compiled import kernel
from xska21.rfi.priors import Prior, parts_of, relative

# Keeps the equations solvable beside a gap too wide to fill.
_LEAST_RIDGE = 1e-13
_AT_ONCE = 32


def fill(values: np.ndarray, weight: np.ndarray, prior: Prior, tolerance: float) -> np.ndarray:
    """Write into ``values`` the gaps known to within ``tolerance`` times the noise beside them.

    Returns which values those are. Spectra with the same weights share one factorisation.
    """
    weight, shapes, done = relative(weight), prior.shapes, np.zeros(values.shape, bool)
    usual = weight.max(axis=0).astype(float)
    normal = np.asfortranarray(
        (shapes.T * usual) @ shapes + np.diag(1 / prior.variance + _LEAST_RIDGE)
    )
    sums, parts = _projected(values, weight, shapes), parts_of(values)
    for rows in _alike(weight):
        own = weight[rows[0]]
        gaps, before = _inner_gaps(own)
        if not len(gaps) or (lower := _factor(normal, _lacking(shapes, usual, own))) is None:
            continue
        wanted = np.concatenate([shapes.take(gaps, 0), *sums.take(rows, 1)])
        white = blas.dtrsm(1.0, lower, wanted, side=1, lower=True, trans_a=True)
        known = _known(white[: len(gaps)], before, own, tolerance)
        fits = (white[len(gaps) :] @ white[: len(gaps)].T).reshape(len(parts), len(rows), -1)
        for part, fit in zip(parts, fits, strict=True):
            _write(fit, rows, gaps, known, part, done)
    return done


def carried(weight: np.ndarray, done: np.ndarray) -> np.ndarray:
    """``weight``, with that of the channel before each gap that is ``done``."""
    last = np.maximum.accumulate(np.where(done, 0, np.arange(done.shape[1])), axis=1)
    return np.take_along_axis(weight, last, 1)


def _projected(values: np.ndarray, weight: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """(part, spectrum, shape): the weighted sums, a few spectra at a time to stay in the cache."""
    parts = parts_of(values)
    sums = np.empty((len(parts), len(values), shapes.shape[1]))
    for start in range(0, len(values), _AT_ONCE):
        run = slice(start, start + _AT_ONCE)
        for part, total in zip(parts, sums, strict=True):
            np.matmul(_weighted(part[run], weight[run]), shapes, out=total[run])
    return sums


@kernel
def _weighted(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape)
    for n in range(len(out)):
        for k in range(values.shape[1]):
            product = np.float64(values[n, k]) * weight[n, k]
            out[n, k] = product if weight[n, k] else 0.0
    return out


def _alike(weight: np.ndarray) -> list[np.ndarray]:
    groups = defaultdict(list)
    for row, own in enumerate(weight):
        groups[own.tobytes()].append(row)
    return [np.array(group) for group in groups.values()]


@kernel
def _inner_gaps(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The missing channels that have good ones on both sides, and the last of those before each."""
    gaps, before = np.empty(len(weight), np.intp), np.empty(len(weight), np.intp)
    count, closed, last = 0, 0, -1
    for channel in range(len(weight)):
        if weight[channel]:
            closed, last = count, channel
        elif last >= 0:
            gaps[count], before[count] = channel, last
            count += 1
    return gaps[:closed], before[:closed]


@kernel
def _lacking(shapes: np.ndarray, usual: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The shapes in each channel that falls short of its usual weight, times the root of that."""
    out, count = np.empty(shapes.shape), 0
    for channel in range(len(weight)):
        if weight[channel] < usual[channel]:
            root = np.sqrt(usual[channel] - weight[channel])
            for k in range(shapes.shape[1]):
                out[count, k] = root * shapes[channel, k]
            count += 1
    return out[:count]


def _factor(normal: np.ndarray, lacking: np.ndarray) -> np.ndarray | None:
    """Cholesky's. Taking away the few channels that are lacking is faster than adding the rest."""
    if len(lacking):
        normal = blas.dsyrk(-1.0, lacking.T, 1.0, normal, lower=True)
    lower, failed = lapack.dpotrf(normal, lower=True, clean=False)
    return None if failed else lower


@kernel
def _known(
    white: np.ndarray, before: np.ndarray, weight: np.ndarray, tolerance: float
) -> np.ndarray:
    """Whether all of each channel's gap is; a row of ``white`` has the length of its error."""
    variance, is_sure = np.zeros(len(white)), np.ones(len(weight), np.bool_)
    for k in range(white.shape[1]):
        for n in range(len(white)):
            variance[n] += white[n, k] ** 2
    for n in range(len(white)):
        is_sure[before[n]] &= variance[n] * weight[before[n]] <= tolerance**2
    return is_sure[before]


@kernel
def _write(
    fit: np.ndarray,
    rows: np.ndarray,
    gaps: np.ndarray,
    known: np.ndarray,
    part: np.ndarray,
    done: np.ndarray,
) -> None:
    for n in range(len(rows)):
        for k in range(len(gaps)):
            if known[k]:
                part[rows[n], gaps[k]], done[rows[n], gaps[k]] = fit[n, k], True
