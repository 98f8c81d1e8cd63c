"""The parameters of a sum of kernels that maximise the marginal likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xska21.core.errors import InputError
from xska21.numerics.gaussian import Whitener
from xska21.numerics.kernels import Covariance, Kernel

_MOST_STEPS = 200
_NUDGE = 1e-3
_LONGEST_STEP = 3.0
# These are gains in the log likelihood of one spectrum that are foreseen at the maximum. Near it,
# the curvature is learnt from the slopes, since Fisher's holds only for a perfect model.
_NEAR = 0.02
_TOLERANCE = 1e-9
# The most that may be left where rounding, or the number of steps, ends the search.
_ROUGH_TOLERANCE = 0.02
# A pull to the start, which only decides what the data leave open.
_PULL = 1e-4
_TRIALS = 7


@dataclass(frozen=True)
class Term:
    """A ``kernel``, and for each of its settings a number or the limits to fit it within."""

    kernel: Kernel
    settings: Sequence[float | tuple[float, float]]
    #: A first guess at each that has limits.
    start: Sequence[float]


class Search:
    """Fisher scoring over the free settings of ``terms``, which add to a ``known`` covariance.

    ``data @ data.T`` is the mean outer product of the spectra. A point holds the free settings,
    or their logarithms if the limits are positive.
    """

    def __init__(
        self, frequency: np.ndarray, data: np.ndarray, terms: Sequence[Term], known: Covariance
    ) -> None:
        self.frequency, self.data, self.terms, self.known = frequency, data, terms, known
        free = [(n, s) for n, t in enumerate(terms) for s in t.settings if isinstance(s, tuple)]
        self._owner = np.array([number for number, _ in free], int)
        limits = np.array([pair for _, pair in free]).reshape(-1, 2)
        self._is_log = limits[:, 0] > 0
        limits[self._is_log] = np.log(limits[self._is_log])
        # Linear settings all get the same range, so that one step size suits them.
        self._unit = np.where(self._is_log, 1.0, np.ptp(limits, axis=1) / 8)
        self.low, self.high = limits.T / self._unit
        start = np.array([value for term in terms for value in term.start])
        self.start = np.log(start, out=start, where=self._is_log) / self._unit
        self._latest: dict[int, tuple[list[float], Covariance]] = {}

    def values(self, point: np.ndarray, number: int) -> list[float]:
        """The free settings of one term."""
        natural = np.exp(point, out=point * self._unit, where=self._is_log)
        return natural[self._owner == number].tolist()

    def part(self, point: np.ndarray, number: int) -> Covariance:
        """The covariance of one term."""
        values = self.values(point, number)
        if number not in self._latest or self._latest[number][0] != values:
            term, free = self.terms[number], iter(values)
            every = (next(free) if isinstance(s, tuple) else s for s in term.settings)
            self._latest[number] = values, term.kernel.at(self.frequency, every)
        return self._latest[number][1]

    def whole(self, point: np.ndarray) -> Covariance:
        """The covariance of everything."""
        return sum((self.part(point, n) for n in range(len(self.terms))), self.known)

    def log_likelihood(self, point: np.ndarray) -> float:
        """Per spectrum; −∞ where the kernels are not a covariance."""
        try:
            return Whitener(self.whole(point)).log_likelihood(self.data)
        except np.linalg.LinAlgError:
            return -math.inf

    def _score(self, point: np.ndarray) -> float:
        return self.log_likelihood(point) - _PULL * float(((point - self.start) ** 2).sum()) / 2

    def best(self) -> tuple[np.ndarray, bool]:
        """A maximum, and whether it was reached."""
        point, converged = self.climbed(self.scanned(self.start))
        return (point, True) if converged else self.climbed(self.start)

    def scanned(self, point: np.ndarray) -> np.ndarray:
        """The best found by trying each setting in turn over its whole range."""
        best = self._score(point)
        for index in range(len(point)):
            for value in np.linspace(self.low[index], self.high[index], 2 * _TRIALS + 1)[1::2]:
                trial = np.where(np.arange(len(point)) == index, value, point)
                if (score := self._score(trial)) > best:
                    point, best = trial, score
        return point

    def climbed(self, point: np.ndarray) -> tuple[np.ndarray, bool]:
        """The maximum uphill of ``point``, and whether it was reached."""
        best, damping = self._score(point), 1e-3
        if not math.isfinite(best):
            raise InputError("the kernels are not positive definite; check any function among them")
        slope, curvature = self._derivatives(point)
        for _ in range(_MOST_STEPS):
            hope = slope @ (self._step(point, slope, curvature, 0.0) - point) / 2
            while hope > _TOLERANCE and damping < 1e6:
                trial = self._step(point, slope, curvature, damping)
                if (score := self._score(trial)) > best:
                    break
                damping = max(8 * damping, _PULL)
            else:
                break
            step = trial - point
            damping *= 0.2 if 2 * (score - best) > step @ (slope - curvature @ step / 2) else 2.0
            point, best, before = trial, score, slope
            slope, fisher = self._derivatives(point)
            curvature = _updated(curvature, step, before - slope) if hope < _NEAR else fisher
        return point, hope < _ROUGH_TOLERANCE

    def _step(
        self, point: np.ndarray, slope: np.ndarray, curvature: np.ndarray, damping: float
    ) -> np.ndarray:
        """Where a damped step ends. A setting that would pass a limit is held there."""
        matrix, step = curvature + damping * np.eye(len(point)), np.zeros(len(point))
        moving = ~((point <= self.low) & (slope < 0) | (point >= self.high) & (slope > 0))
        while moving.any():
            pull = (slope - matrix[:, ~moving] @ step[~moving])[moving]
            aim = step.copy()
            aim[moving] = np.linalg.solve(matrix[np.ix_(moving, moving)], pull)
            room = np.where(aim > step, self.high, self.low) - point - step
            share = np.where(aim == step, np.inf, room / np.where(aim == step, 1.0, aim - step))
            step += min(share.min(), 1.0) * (aim - step)
            if share.min() >= 1:
                break
            moving[share.argmin()] = False
        if damping:
            step /= max(1.0, np.abs(step).max(initial=0) / _LONGEST_STEP)
        return (point + step).clip(self.low, self.high)

    def _derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of the score, and the Fisher matrix."""
        whitener = Whitener(self.whole(point))
        white = whitener(self.data)
        excess = white @ white.T - np.eye(len(white))
        changes = np.empty((len(point), excess.size))
        for index, nudge in enumerate(_NUDGE * np.eye(len(point))):
            up, down = (self.part(point + n, int(self._owner[index])) for n in (nudge, -nudge))
            changes[index] = _difference(whitener, up, down).ravel() / (2 * _NUDGE)
        slope = changes @ excess.ravel() / 2 - _PULL * (point - self.start)
        return slope, changes @ changes.T / 2 + _PULL * np.eye(len(point))


def _updated(curvature: np.ndarray, step: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The BFGS update for a ``fall`` in slope, with Powell's damping to keep it positive."""
    foreseen = curvature @ step
    if step @ fall < 0.2 * step @ foreseen:
        share = 0.8 * (step @ foreseen) / (step @ (foreseen - fall))
        fall = share * fall + (1 - share) * foreseen
    gained = np.outer(fall, fall) / (step @ fall)
    return curvature + gained - np.outer(foreseen, foreseen) / (step @ foreseen)


def _difference(whitener: Whitener, up: Covariance, down: Covariance) -> np.ndarray:
    """Whitened, with two dense parts taken together, which halves the work."""
    if up.dense is not None and down.dense is not None:
        up, down = Covariance(up.root, up.dense - down.dense), Covariance(down.root)
    return whitener.whitened(up) - whitener.whitened(down)
