"""Kernels: gains made smooth along the band, so that they cannot throw foregrounds to long delays.

Each gain, less its own delay, is a Gaussian process with a flat spectrum up to a longest delay.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from xska21.numerics.delays import prolate_root
from xska21.numerics.tones import strongest_delay

_ROUNDS = 3
# Of a gain's mean square: no channel is trusted further, which keeps the fit well conditioned.
_LEAST_VARIANCE = 1e-12

#: From gains, their weights and a smooth guess, to the same gains in the gauge of the guess.
Alignment = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Smoother:
    """From gains ``solved`` at some frequencies, to those at every one that is ``wanted``."""

    solved: np.ndarray
    wanted: np.ndarray
    at_solved: np.ndarray
    at_wanted: np.ndarray

    @classmethod
    def of(cls, solved: np.ndarray, wanted: np.ndarray, longest: float) -> Self:
        """For delays up to ``longest`` seconds."""
        root = prolate_root(np.r_[solved, wanted], longest)
        return cls(solved, wanted, root[: len(solved)], root[len(solved) :])

    def __call__(
        self, gains: np.ndarray, weight: np.ndarray, first: np.ndarray, align: Alignment
    ) -> tuple[np.ndarray, np.ndarray]:
        """Smooth gains, and their squared signal-to-noise ratios as (channel, antenna).

        ``gains`` are (channel, antenna, n, n) and their inverse variances (channel, antenna). The
        ``first`` weights leave out any channels that are not yet in the gauge of the others.
        """
        shape, copies = gains.shape, gains[0, 0].size
        series, weights = _series(gains), _series(first).repeat(copies, axis=0)
        delay = strongest_delay(series * weights, self.solved)
        turn, noise = self._turn(delay, self.solved), np.ones(len(series))
        for number in range(_ROUNDS):
            flat = series * turn.conj()
            power = np.sum(weights * np.abs(flat) ** 2, axis=1) / weights.sum(axis=1).clip(1e-300)
            amplitudes, normal = self._fit(flat, weights * (power / noise)[:, None])
            freedom = np.sum(1 - 1 / np.einsum("...ii->...i", normal), axis=1)
            fitted = _times(amplitudes, self.at_solved.T)
            if number < _ROUNDS - 1:
                misfit = np.sum(weights * np.abs(flat - fitted) ** 2, axis=1)
                noise = (misfit / (np.count_nonzero(weights, axis=1) - freedom).clip(1)).clip(1)
                series = _series(align(gains, weight, (fitted * turn).T.reshape(shape)))
                weights = _series(weight).repeat(copies, axis=0)
        smooth = _times(amplitudes, self.at_wanted.T) * self._turn(delay, self.wanted)
        own = slice(None, None, copies)
        spread = np.linalg.inv(np.linalg.cholesky(normal[own]))
        variance = np.array([np.square(each @ self.at_wanted.T).sum(axis=0) for each in spread])
        local = np.abs(smooth[own]) ** 2 / (variance * power[own, None]).clip(1e-300)
        # The search for its delay can make a dead antenna look alive in places, but not overall.
        overall = np.sum(weights * np.abs(fitted) ** 2, axis=1) / freedom.clip(1)
        return smooth.T.reshape(-1, *shape[1:]), np.minimum(local, overall[own, None]).T

    def _turn(self, delay: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        return np.exp(2j * np.pi * np.outer(delay, frequency - self.solved.mean()))

    def _fit(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The amplitudes of the shapes, whose prior is a unit variance, and their precision."""
        root, count = self.at_solved, self.at_solved.shape[1]
        weights = weights.clip(max=1 / _LEAST_VARIANCE)
        normal = np.stack([(root.T * row) @ root for row in weights]) + np.eye(count)
        right = _times(weights * values, root).view(float).reshape(-1, count, 2)
        return np.linalg.solve(normal, right).view(complex)[..., 0], normal


def _series(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.reshape(len(array), -1).T)


def _times(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return values.real.copy() @ matrix + 1j * (values.imag.copy() @ matrix)
