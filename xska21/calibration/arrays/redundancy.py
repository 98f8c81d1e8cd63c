"""The redundant baselines of an array, and the changes of gain that they cannot see."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from xska21.geometry.baselines import redundant_groups
from xska21.numerics.random import stream

_TRIALS_PER_ANTENNA, _REFINEMENTS = 32, 3
_MOST_REMEMBERED = 64


@dataclass(frozen=True)
class Degeneracies:
    """Orthonormal (antenna, mode) changes of log ``amplitude`` and of ``phase``.

    ``spread`` is the change of every phase that follows from those of the ``seeds``. On a lattice
    it holds whole numbers, so wraps of phase do not matter to it.
    """

    amplitude: np.ndarray
    phase: np.ndarray
    seeds: np.ndarray
    spread: np.ndarray

    def without(self, phases: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """(..., antenna) phases, made as small as the degeneracies allow, near to a ``guess``."""
        if guess is None:
            # The seeds' errors grow with distance, so near antennas first correct them.
            trust = 1 / (1 + (self.spread**2).sum(axis=1))
            left = wrapped(phases - phases[..., self.seeds] @ self.spread.T)
            guess = (
                left - (left * trust) @ (self.phase @ np.linalg.pinv(self.phase * trust[:, None])).T
            )
        for _ in range(_REFINEMENTS):
            guess = wrapped(guess)
            guess = guess - guess @ self.phase @ self.phase.T
        return guess

    def least(self, phases: np.ndarray) -> np.ndarray:
        """`without`, for one set of phases that may be far from zero, by a search."""
        count = _TRIALS_PER_ANTENNA * len(phases)
        draws = stream(0, "degeneracies").uniform(-np.pi, np.pi, (count, len(self.seeds)))
        trials = np.vstack([phases, self.without(phases), phases + draws @ self.spread.T])
        rough = trials.astype(np.float32)
        sums = np.cos(rough).sum(axis=1) + 1j * np.sin(rough).sum(axis=1)
        best = np.abs(sums).argmax()
        return self.without(phases, trials[best] - np.angle(sums[best]))


def wrapped(phases: np.ndarray) -> np.ndarray:
    """Between −π and π."""
    return phases - 2 * np.pi * np.rint(phases / (2 * np.pi))


@dataclass(frozen=True)
class Redundancy:
    """The ``rows`` that are in a group, in its order, with ``pairs`` swapped where ``flipped``."""

    count: int
    rows: np.ndarray
    flipped: np.ndarray
    pairs: np.ndarray
    group: np.ndarray
    edges: np.ndarray
    _known: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, positions: np.ndarray, pairs: np.ndarray, tolerance: float) -> Self:
        """From the places of the antennas, and the two of each cross-correlation."""
        leader, flipped = redundant_groups(positions[pairs[1]] - positions[pairs[0]], tolerance)
        rows = np.argsort(leader, kind="stable")
        rows = rows[np.bincount(leader)[leader[rows]] > 1]
        _, starts, group = np.unique(leader[rows], return_index=True, return_inverse=True)
        turned = np.ascontiguousarray(np.where(flipped, pairs[::-1], pairs)[:, rows])
        return cls(len(positions), rows, flipped[rows], turned, group, np.r_[starts, len(rows)])

    def growth(self, usable: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each antenna in the order of joining, with its rows to those before, as either end.

        The next is the one with most baselines in groups that have been measured already.
        """
        return self._remembered("growth", usable, lambda: list(self._joining(usable)))

    def _joining(self, usable: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        rows = np.flatnonzero(usable)
        (first, second), group = self.pairs[:, rows], self.group[rows]
        size = np.bincount(group, minlength=len(self.edges))
        # Antennas that share no usable baseline are put in a group past the last, of no size.
        groups = np.full((self.count, self.count), len(size) - 1)
        groups[first, second] = groups[second, first] = group
        numbers = np.full(groups.shape, -1)
        numbers[first, second] = rows
        known, measured = np.zeros(self.count, bool), np.zeros(len(size), bool)
        central = size[groups].sum(axis=1)
        for turn in range(np.count_nonzero(central)):
            links = groups[:, known]
            # A compact triangle comes first.
            keys = [central, size[links].sum(axis=1), measured[links].sum(axis=1) * (turn > 2)]
            antenna = int(np.lexsort([*keys, ~known & (central > 0)])[-1])
            as_first, as_second = numbers[antenna, known], numbers[known, antenna]
            yield antenna, as_first[as_first >= 0], as_second[as_second >= 0]
            known[antenna], measured[links[antenna]], measured[-1] = True, True, False

    def degeneracies(self, live: np.ndarray) -> Degeneracies:
        """Of the antennas that are ``live``, which alone its arrays cover."""
        return self._remembered("degeneracies", live, lambda: self._degeneracies(live))

    def _degeneracies(self, live: np.ndarray) -> Degeneracies:
        usable = live[self.pairs].all(axis=0)
        amplitude, phase = (self._unseen(usable, live, sign) for sign in (1, -1))
        order = dict.fromkeys([*(step[0] for step in self.growth(usable)), *np.flatnonzero(live)])
        seeds: list[int] = []
        for place in (np.cumsum(live) - 1)[list(order)]:
            if len(seeds) < min(
                phase.shape[1], np.linalg.matrix_rank(phase[[*seeds, place]], 1e-6)
            ):
                seeds.append(place)
        return Degeneracies(amplitude, phase, np.array(seeds), phase @ np.linalg.pinv(phase[seeds]))

    def _unseen(self, usable: np.ndarray, live: np.ndarray, sign: int) -> np.ndarray:
        """The null space of the normal equations, once the groups are eliminated."""
        first, second = (_picker(ends[usable], self.count) for ends in self.pairs)
        design, groups = first + sign * second, _picker(self.group[usable], len(self.edges))
        shared, sizes = (groups.T @ design).toarray(), groups.sum(axis=0).clip(1)
        normal = (design.T @ design).toarray() - shared.T @ (shared / sizes[:, None])
        values, vectors = np.linalg.eigh(normal[np.ix_(live, live)])
        return vectors[:, values < 1e-8]

    def _remembered(self, what: str, mask: np.ndarray, make: Any) -> Any:
        if (found := self._known.get(key := (what, mask.tobytes()))) is None:
            if len(self._known) > _MOST_REMEMBERED:
                self._known.clear()
            found = self._known[key] = make()
        return found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def fixed(self, gains: np.ndarray, target: np.ndarray, live: np.ndarray) -> np.ndarray:
        """(..., antenna) gains, moved along the degeneracies to lie nearest to the ``target``.

        Every antenna that is ``live`` moves. Those whose target is zero have no say in how far.
        """
        target = np.broadcast_to(target, gains.shape).reshape(-1, self.count)
        found, live = gains.reshape(target.shape).copy(), live.reshape(target.shape)
        patterns = np.packbits(np.hstack([live, live & (target != 0)]), axis=1)
        kinds = np.unique(patterns.view(f"V{patterns.shape[1]}"), return_inverse=True)[1].ravel()
        for which in (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)):
            moving = live[which[0]]
            if (judged := moving & (target[which[0]] != 0)).any():
                ratio = found[np.ix_(which, judged)] / target[np.ix_(which, judged)]
                found[np.ix_(which, moving)] /= self._excess(ratio, judged, moving)
        return found.reshape(gains.shape)

    def _excess(self, ratio: np.ndarray, judged: np.ndarray, moving: np.ndarray) -> np.ndarray:
        few, every, phases = self.degeneracies(judged), self.degeneracies(moving), np.angle(ratio)
        inner = judged[moving]
        level = np.log(np.abs(ratio)) @ (every.amplitude @ np.linalg.pinv(every.amplitude[inner])).T
        # Found from the seeds alone, so that it is an exact degeneracy whatever has wrapped.
        turn = (phases - few.without(phases))[:, few.seeds]
        carried = every.phase @ np.linalg.pinv(every.phase[inner][few.seeds])
        return np.exp(level + 1j * turn @ carried.T)


def _picker(columns: np.ndarray, width: int) -> Any:
    entries = np.ones(len(columns)), (np.arange(len(columns)), columns)
    return sparse.csr_array(entries, shape=(len(columns), width))
