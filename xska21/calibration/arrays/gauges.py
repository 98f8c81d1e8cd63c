"""What calibration cannot determine, chosen so that it is the same in every channel and time.

Gains are (..., antenna, n, n), and their weights (..., antenna), zero where there is no solution.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from xska21.calibration.arrays.redundancy import Redundancy
from xska21.numerics.tones import finest_step, strongest_delay

# A reference may have this share of the solutions of the antenna that has most.
_ENOUGH = 0.9
# A share of the median antenna's squared signal-to-noise ratio.
_WEAK = 0.1


def mean_square(gains: np.ndarray) -> np.ndarray:
    """The power that each matrix gives to a feed."""
    return (gains.real**2 + gains.imag**2).sum(axis=(-1, -2)) / gains.shape[-1]


def is_strong(gains: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Which antennas are alive: they alone may choose the gauge, as a dead one is noise."""
    signal = (weight * mean_square(gains)).reshape(-1, weight.shape[-1])
    shares = signal / signal.mean(axis=1, keepdims=True).clip(1e-300)
    usual = shares.sum(axis=0) / np.count_nonzero(signal, axis=0).clip(1)
    return usual > _WEAK * np.median(usual[usual > 0]) if usual.any() else usual > 0


class Gauge(Protocol):
    """One way of choosing, for one feed in one interval."""

    def fix(self, gains: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gains in the gauge, and their weights less those that could not be put in it."""

    def align(self, gains: np.ndarray, weight: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """The gains, moved to lie nearest to a ``guess``."""

    def settle(self, gains: np.ndarray) -> np.ndarray:
        """Smooth gains in the gauge, if they can be put there without making them rough."""


@dataclass(frozen=True)
class Reference:
    """In each of the ``islands`` that baselines join, one antenna has a phase of zero.

    If the model is ``unpolarised`` the data cannot see any unitary matrix that is common to all
    antennas, and that antenna's matrix is Hermitian.
    """

    islands: list[np.ndarray]
    references: list[int]
    unpolarised: bool

    @classmethod
    def of(
        cls, islands: list[np.ndarray], gains: np.ndarray, weight: np.ndarray, unpolarised: bool
    ) -> Self:
        """The first antenna of each island that has nearly as many solutions as any."""
        counts = np.count_nonzero(weight.reshape(-1, weight.shape[-1]), axis=0)
        counts *= is_strong(gains, weight)
        best = [each[np.argmax(counts[each] >= _ENOUGH * counts[each].max())] for each in islands]
        return cls(islands, best, unpolarised)

    def fix(self, gains: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Nothing is in the gauge where the reference has no solution."""
        weight = weight.copy()
        for island, reference in zip(self.islands, self.references, strict=True):
            weight[..., island] *= weight[..., [reference]] > 0
        return self.settle(gains), weight

    def align(self, gains: np.ndarray, weight: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """By every antenna, so that no error of the reference is left."""
        overlap = _times(guess.conj().mT, gains) * weight[..., None, None]
        return self._turned(gains, [overlap[..., each, :, :].sum(axis=-3) for each in self.islands])

    def settle(self, gains: np.ndarray) -> np.ndarray:
        """By the references alone."""
        return self._turned(gains, [gains[..., each, :, :] for each in self.references])

    def _turned(self, gains: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        turns = np.ones_like(gains)
        for island, matrix in zip(self.islands, matrices, strict=True):
            if self.unpolarised and matrix.shape[-1] > 1:
                left, _, right = np.linalg.svd(matrix)
                turn = (left @ right).conj().mT
            else:
                turn = np.exp(-1j * np.angle(matrix[..., :1, :1])) * np.eye(matrix.shape[-1])
            turns[..., island, :, :] = turn[..., None, :, :]
        return _times(gains, turns)


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    first, *rest = (left[..., :, [k]] * right[..., [k], :] for k in range(left.shape[-1]))
    return sum(rest, first)


@dataclass(frozen=True)
class Nearest:
    """Redundant gains have the degeneracies of a ``target``, which is (channel, antenna)."""

    array: Redundancy
    target: np.ndarray

    @classmethod
    def of(
        cls, array: Redundancy, frequency: np.ndarray, gains: np.ndarray, weight: np.ndarray
    ) -> Self:
        """A phase and a delay for each antenna, the least that fit the gains of one time.

        So gains that are near to 1 stay there, and the sky does not move.
        """
        seen, live, gains = is_strong(gains, weight), weight > 0, gains[..., 0, 0]
        target = np.zeros(gains.shape, complex)
        if seen.any():
            modes, phases, live = array.degeneracies(seen), np.angle(gains[:, seen]), live[:, seen]
            usable = live & live[:, modes.seeds].all(axis=1, keepdims=True)
            turns = usable * np.exp(1j * (phases - phases[:, modes.seeds] @ modes.spread.T))
            ramp, least = 0.0, 0.0
            if len(frequency) > 1:
                step = finest_step(frequency)
                slope = 2 * np.pi * step * strongest_delay(turns.T, frequency)
                places = (frequency[:, None] - frequency[len(frequency) // 2]) / step
                ramp, least = places * slope, places * modes.least(slope)
            offset = modes.least(np.angle(np.sum(turns * np.exp(-1j * ramp), axis=0)))
            target[:, seen] = np.exp(1j * (offset + least))
        return cls(array, target)

    def fix(self, gains: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each channel by itself."""
        return self.align(gains, weight, self.target[..., None, None]), weight

    def align(self, gains: np.ndarray, weight: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """With all the antennas that are alive counting alike."""
        guess = guess[..., 0, 0] * is_strong(gains, weight)
        return self.array.fixed(gains[..., 0, 0], guess, weight > 0)[..., None, None]

    def settle(self, gains: np.ndarray) -> np.ndarray:
        """They are left as they are."""
        return gains
