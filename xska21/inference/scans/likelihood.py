"""Kernel: the likelihood of one stretch in time, with the terms of each series integrated out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xska21.inference.scans.stretches import Linear
from xska21.numerics.drifts import Drifts, Whitener

_COLUMNS_AT_ONCE = 64


def _whitened(whitener: Whitener, columns: np.ndarray) -> np.ndarray:
    """(series, column, time), of (column, time, series) that it overwrites."""
    for column in columns:
        whitener.whitened(column)
    return np.ascontiguousarray(columns.transpose(2, 0, 1))


@dataclass(frozen=True)
class Evidence:
    """All that a stretch says of the white noise, for each of some (trial, series) spectra."""

    #: Products of the whitened slopes and residual, for white noise of unit rms.
    gram: np.ndarray
    log_determinant: np.ndarray
    line: Linear

    @classmethod
    def of(cls, line: Linear, residual: np.ndarray, drifts: Drifts) -> Self:
        """``drifts`` has every series of one trial, and then those of the next."""
        series = residual.shape[1]
        trials = drifts.variances.shape[1] // series
        weight = np.tile(line.stretch.weight, trials)
        whitener = Whitener.of(drifts, weight, line.stretch.clock)
        columns = np.concatenate([line.columns[:-1], residual[None]])
        columns = _whitened(whitener, np.tile(columns, trials))
        gram = (columns @ columns.mT).reshape(trials, series, columns.shape[1], -1)
        determinant = whitener.log_determinant().reshape(trials, series)
        sound = np.isfinite(determinant) & np.isfinite(gram).all(axis=(2, 3))
        gram[~sound] = 0
        return cls(gram, np.where(sound, determinant, np.inf), line)

    def at(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """χ², and the log of the covariance's determinant, for this rms of white noise."""
        stretch = self.line.stretch
        gram, prior = self.gram / white[..., None, None] ** 2, stretch.width**-2
        offset = stretch.mean - self.line.terms
        fisher = gram[..., :-1, :-1] + prior[..., None] * np.eye(prior.shape[1])
        pull = gram[..., :-1, -1] + prior * offset
        taken = np.sum(pull * np.linalg.solve(fisher, pull[..., None])[..., 0], axis=-1)
        misfit = gram[..., -1, -1] + np.sum(prior * offset**2, axis=1) - taken
        volume = np.linalg.slogdet(fisher)[1] - np.log(prior).sum(axis=1)
        count = np.count_nonzero(stretch.weight, axis=0)
        return misfit, self.log_determinant + volume + 2 * count * np.log(white)


class Weighting:
    """The inverse covariance of a stretch under one noise, in whitened samples."""

    def __init__(self, line: Linear, drifts: Drifts, white: np.ndarray) -> None:
        stretch = line.stretch
        self.line, self._prior = line, stretch.width**-2
        unit = Whitener.of(drifts, stretch.weight, stretch.clock)
        self._whitener = Whitener(unit.decay, unit.gains, unit.root / white)
        columns = _whitened(self._whitener, line.columns.copy())
        self._slopes, self.residual = columns[:, :-1], columns[:, -1].T
        fisher = self._slopes @ self._slopes.mT
        self._inverse = np.linalg.inv(fisher + self._prior[..., None] * np.eye(fisher.shape[1]))

    def seen(self, change: np.ndarray) -> np.ndarray:
        """The whitened samples of a change of the maps."""
        return self._whitener.whitened(self.line.seen(change))

    def fitted(self, samples: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """The change of the terms that fits, under a prior that is centred at ``offset``."""
        pull = self._slopes @ np.ascontiguousarray(samples.T)[..., None]
        return (self._inverse @ (pull + (self._prior * offset)[..., None]))[..., 0]

    def gathered(self, samples: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """The transpose of `seen`, of what the terms leave."""
        left = samples - (self.fitted(samples, offset)[:, None] @ self._slopes)[:, 0].T
        return self.line.gathered(self._whitener.transposed(left))

    def precision(self, series: int, modes: np.ndarray) -> np.ndarray:
        """What one series says of the amplitudes of some (time, mode) samples of maps."""
        whitener = self._whitener.repeated(series, _COLUMNS_AT_ONCE)
        count, scale = modes.shape[1], self.line.scale[:, [series]]
        whitened = np.empty(modes.shape)
        for start in range(0, count, _COLUMNS_AT_ONCE):
            run = np.arange(start, start + _COLUMNS_AT_ONCE)
            part = whitener.whitened(scale * modes.take(run, axis=1, mode="clip"))
            whitened[:, start : run[-1] + 1] = part[:, : count - start]
        # Subtracting samples, not their products, keeps the result positive.
        terms = self._inverse[series] @ (self._slopes[series] @ whitened)
        whitened -= self._slopes[series].T @ terms
        return whitened.T @ whitened + terms.T @ (self._prior[series, :, None] * terms)
