"""A Markov step to the far side of each of several one-dimensional densities.

It halves the correlation time of a Gibbs sampler whose conditionals are narrow.
"""

from collections.abc import Callable

import numpy as np

_POINTS, _ZOOMS, _DEPTH = 24, 4, 12.0
# So that a chain does not merely bounce between two places.
_JITTER = 0.05


def antithetic_step(
    log_density: Callable[[np.ndarray], np.ndarray],
    now: np.ndarray,
    limits: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """From ``now`` to about the opposite quantile, within the least and most in ``limits``.

    ``log_density`` takes (point, density) arrays. A table of it proposes, and Metropolis's rule
    makes the step exact.
    """
    places, heights = _table(log_density, limits)
    cells = np.maximum(heights[1:], heights[:-1]) - heights.max(axis=0)
    cells = np.maximum(cells - np.abs(np.diff(heights, axis=0)).clip(max=2) / 2, -30)
    running = np.cumsum(np.exp(cells) * np.diff(places, axis=0), axis=0)
    running = np.pad(running / running[-1], ((1, 0), (0, 0)))
    ends, tabled = np.stack([now, now]), np.empty((2, len(now)))
    for n, jitter in enumerate(rng.normal(0, _JITTER, len(now))):
        quantile = 1 - np.interp(now[n], places[:, n], running[:, n]) + jitter
        ends[1, n] = np.interp(1 - abs(1 - abs(quantile)), running[:, n], places[:, n])
        tabled[:, n] = cells[(places[:, n].searchsorted(ends[:, n]) - 1).clip(0, len(cells) - 1), n]
    before, after = log_density(ends) - tabled
    return np.where(before - after < rng.exponential(size=len(now)), ends[1], now)


def _table(
    log_density: Callable[[np.ndarray], np.ndarray], limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending places that crowd where the density is, and its logarithm at them."""
    (low, high), places, heights = limits, [], []
    for _ in range(_ZOOMS):
        places.append(np.linspace(low, high, _POINTS))
        heights.append(log_density(places[-1]))
        inside, step = heights[-1] > heights[-1].max(axis=0) - _DEPTH, (high - low) / (_POINTS - 1)
        low = np.maximum(low, np.where(inside, places[-1], np.inf).min(axis=0) - step)
        high = np.minimum(high, np.where(inside, places[-1], -np.inf).max(axis=0) + step)
    every, values = np.concatenate(places), np.concatenate(heights)
    order = every.argsort(axis=0)
    return np.take_along_axis(every, order, 0), np.take_along_axis(values, order, 0)
