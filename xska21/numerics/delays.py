"""Spectral shapes in order of delay, on any set of channels."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

_INDICES = np.linspace(-4, 0, 9)
# In cycles across the band.
_LEAST_DELAY, _DELAY_STEP = 0.01, 0.25
_LEAST_RATIO, _MOST_RATIO = 0.6, 0.95
_LEAST_CONCENTRATION = 1e-12


# Every mock of a transfer function asks for the same basis.
@lru_cache(maxsize=2)
def delay_basis(
    channels: tuple[float, ...], longest: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns, and for each the delay up to which no wave needs it.

    The first columns hold every power law, and have a delay of -1. Those under a delay hold every
    wave up to it, to ``tolerance``: they span its prolate spheroidal sequences. Each such span is
    found within that of a longer delay, so one basis serves all delays up to ``longest``.
    """
    frequency = np.array(channels)
    laws = (frequency / frequency.mean()) ** _INDICES[:, None]
    band, count = np.ptp(frequency), len(frequency)
    rows, needed = np.eye(count), np.full(count, -1.0)
    for cycles in _falling(longest * band):
        nodes = chebyshev.chebpts1(2 * math.ceil(np.pi * cycles / 2) + 16)
        phase = np.outer(cycles * nodes[nodes > 0], 2 * np.pi * (frequency - channels[0]) / band)
        shapes = np.vstack([laws, np.cos(phase), np.sin(phase)]) / math.sqrt(len(frequency))
        _, sizes, turn = np.linalg.svd(shapes @ rows[:count].T, full_matrices=len(shapes) < count)
        rows[:count] = turn @ rows[:count]
        rank = int((sizes > tolerance).sum())
        needed[rank:count], count = cycles / band, rank
    return rows.T, needed


@lru_cache(maxsize=24)
def prolate_sequences(channels: tuple[float, ...], delay: float) -> np.ndarray:
    """The discrete prolate spheroidal sequences of the delays within ±``delay``, on any channels.

    They are the left singular vectors of waves at the nodes of a quadrature over those delays.
    """
    root = prolate_root(np.array(channels), delay)
    return root / np.linalg.norm(root, axis=0)


def prolate_root(frequency: np.ndarray, delay: float) -> np.ndarray:
    """R, for which R Rᵀ = sinc(2 ``delay`` Δν): each sequence times the root of its variance."""
    offset = frequency - (frequency.min() + frequency.max()) / 2
    nodes, weights = np.polynomial.legendre.leggauss(
        2 * math.ceil(1.7 * delay * np.ptp(offset)) + 24
    )
    phase, root = np.outer(offset, 2 * np.pi * delay * nodes[nodes > 0]), weights[nodes > 0] ** 0.5
    waves = np.hstack([np.cos(phase) * root, np.sin(phase) * root])
    shapes, sizes, _ = np.linalg.svd(waves, full_matrices=False)
    count = np.count_nonzero(sizes**2 > _LEAST_CONCENTRATION * sizes[0] ** 2)
    return shapes[:, :count] * sizes[:count]


def _falling(cycles: float) -> list[float]:
    steps = [cycles]
    while (last := steps[-1]) > _LEAST_DELAY:
        steps.append(float(np.clip(last - _DELAY_STEP, last * _LEAST_RATIO, last * _MOST_RATIO)))
    return [*steps, 0.0]
