"""Many small calibration problems iterated at once, with Anderson's acceleration.

References
----------
Walker and Ni (2011), SIAM J. Numer. Anal. 49, 1715.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

_MEMORY = 4
# A whole step overshoots, since both ends of a baseline correct the same error.
_DAMPING = 0.5
# Extrapolation starts once a step is this small a share of the gains.
_NEAR = 0.1
_ROUNDING = 1e-12
# In standard deviations, for all the gains together.
_NEGLIGIBLE = 1e-3
# A few loosely joined antennas can drift for thousands of steps. At the last, they alone fail if
# those with most of the weight each move by under so many standard deviations.
_MOST, _STEADY = 0.9, 1e-2


class Proposal(NamedTuple):
    """For each problem: the gains' change if each antenna alone could move, and how they fit now.

    ``precision`` is each antenna's summed weight, and ``misfit`` is χ² less a constant.
    """

    change: np.ndarray
    precision: np.ndarray
    misfit: np.ndarray


#: From (problem, unknown) gains, and data that have the problems along their last axis.
Step: TypeAlias = Callable[..., Proposal]


class Minimum(NamedTuple):
    """For each problem, the gains with their ``precision``, and χ² as the ``misfit``."""

    gains: np.ndarray
    precision: np.ndarray
    misfit: np.ndarray
    converged: np.ndarray


def minimise(
    step: Step,
    data: Sequence[np.ndarray],
    gains: np.ndarray,
    totals: tuple[np.ndarray, np.ndarray],
    limits: tuple[float, int],
) -> Minimum:
    """Iterate until the gains hardly move, or move by far less than their noise.

    ``totals`` are each problem's Σ w |V|² and number of values, and ``limits`` are the tolerance
    and the most iterations. No problem affects another.
    """
    (squares, sizes), (tolerance, most) = totals, limits
    proposal, places = step(gains, *data), np.arange(len(gains))
    found = Minimum(gains.copy(), 0 * proposal.precision, 0.0 * places, np.zeros(len(gains), bool))
    history, busy = _History(gains, proposal), np.ones(len(gains), bool)
    for iteration in range(1, most + 1):
        power, moves = _power(gains).mean(axis=1), _power(proposal.change)
        misfit, precision = proposal.misfit + squares[places], proposal.precision
        each = moves.reshape(*precision.shape, -1)
        gained = np.einsum("pak,pa->pa", each, precision) * sizes[places, None]
        settled = moves.max(axis=1) <= tolerance**2 * power
        settled |= gained.sum(axis=1) < _NEGLIGIBLE**2 * misfit
        if iteration == most:
            steady = precision * (settled[:, None] | (gained < _STEADY**2 * misfit[:, None]))
            settled, precision = steady.sum(axis=1) >= _MOST * precision.sum(axis=1), steady
        done = busy & (settled | ~np.isfinite(misfit) | (iteration == most))
        for whole, part in zip(found, (gains, precision, misfit, settled), strict=True):
            whole[places[done]] = part[done]
        if not (busy := busy & ~done).any():
            break
        gains = history.next(gains, proposal, busy & (moves.mean(axis=1) < _NEAR**2 * power))
        if busy.sum() <= len(busy) / 2:
            data = [np.compress(busy, array, axis=-1) for array in data]
            history.keep(busy)
            gains, places, busy = gains[busy], places[busy], busy[busy]
        proposal = step(gains, *data)
    return found


def _power(values: np.ndarray) -> np.ndarray:
    return values.real**2 + values.imag**2


class _History:
    """The last few differences between steps, and between the places that they led to."""

    def __init__(self, gains: np.ndarray, first: Proposal) -> None:
        self._move, self._misfit = _DAMPING * first.change, first.misfit
        self._goal, self._bold = gains + self._move, np.zeros(len(gains), bool)
        self._moves, self._goals = np.zeros((2, len(gains), _MEMORY, 2 * gains.shape[1]))
        self._slot = 0

    def keep(self, which: np.ndarray) -> None:
        vars(self).update({k: v[which] for k, v in vars(self).items() if np.ndim(v)})

    def next(self, gains: np.ndarray, proposal: Proposal, near: np.ndarray) -> np.ndarray:
        """The gains to try. An extrapolation that made things worse is taken back."""
        move, misfit = _DAMPING * proposal.change, proposal.misfit.copy()
        goal = gains + move
        worse = self._bold & ~(misfit <= self._misfit + _ROUNDING * np.abs(self._misfit))
        move[worse], goal[worse], misfit[worse] = (
            last[worse] for last in (self._move, self._goal, self._misfit)
        )
        self._slot = (self._slot + 1) % _MEMORY
        self._moves[:, self._slot] = (move - self._move).view(float)
        self._goals[:, self._slot] = (goal - self._goal).view(float)
        self._move, self._goal, self._misfit, self._bold = move, goal, misfit, near & ~worse
        self._moves[~self._bold] = self._goals[~self._bold] = 0
        gram = self._moves @ self._moves.mT
        sizes = np.einsum("...ii->...i", gram)
        sizes += 1e-8 * sizes + (sizes == 0)
        shares = np.linalg.solve(gram, self._moves @ move.view(float)[..., None])
        return goal - (shares.mT @ self._goals)[:, 0].view(complex)
