"""Measuring how noise wanders, by the scatter between its means over 1, 2, 4... samples.

This is Allan's variance. It takes gaps as they come, and no offset enters it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from xska21.numerics.drifts import Drifts

# Terms last from so many samples, each so many times as long as the one before.
_SHORTEST, _SPACING = 1.5, 8.0
# The terms follow a power law no better than this, and one that adds less is left out.
_RIPPLE, _NEGLIGIBLE = 0.02, 0.05
_LEAST_WHITE, _MOST_DRIFT = 0.01, 1e7


@dataclass(frozen=True)
class Octaves:
    """Sums over pairs of neighbouring means, as (octave, series); those of two parts add."""

    #: Of the squared difference, over its variance for white noise.
    squares: np.ndarray
    #: Of the inverse of that variance.
    precision: np.ndarray
    pairs: np.ndarray

    @classmethod
    def of(cls, slot: np.ndarray, values: np.ndarray, weight: np.ndarray, count: int) -> Self:
        """From (time, series) arrays, whose times are the ascending whole numbers ``slot``."""
        sums, total = np.zeros((3, count, values.shape[1])), values * weight
        for octave in range(count):
            starts = np.flatnonzero(np.diff(slot, prepend=-1))
            if len(starts) < len(slot):
                total, weight = (np.add.reduceat(array, starts) for array in (total, weight))
            mean, slot = total / np.maximum(weight, 1e-100), slot[starts]
            precision = weight[1:] * weight[:-1] / np.maximum(weight[1:] + weight[:-1], 1e-100)
            precision[np.diff(slot) > 1] = 0
            sums[0, octave] = np.einsum("ij,ij->j", np.diff(mean, axis=0) ** 2, precision)
            sums[1:, octave] = precision.sum(axis=0), np.count_nonzero(precision, axis=0)
            slot = slot // 2
        return cls(*sums)

    @classmethod
    def expected(cls, frequency: np.ndarray, spectra: np.ndarray, count: int) -> Self:
        """Of unbroken series with (frequency, series) spectra, at so many cycles per sample."""
        length = 2.0 ** np.arange(count)[:, None]
        response = np.sin(np.pi * frequency * length) ** 4 / np.sin(np.pi * frequency) ** 2
        response *= np.gradient(frequency)
        pairs = np.full((count, spectra.shape[1]), 1e6)
        squares = response @ spectra / response.sum(axis=1, keepdims=True)
        return cls(squares * pairs, length / 2 * pairs, pairs)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.add, vars(self).values(), vars(other).values()))

    def __getitem__(self, series: slice | np.ndarray) -> Self:
        return type(self)(*(sums[:, series] for sums in vars(self).values()))

    def pooled(self) -> Self:
        """As one series."""
        return type(self)(*(sums.sum(axis=1, keepdims=True) for sums in vars(self).values()))

    def beside(self, other: Self) -> Self:
        """With the series of ``other`` after its own."""
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.hstack, both))

    def times(self, factor: np.ndarray | float) -> Self:
        """With so many times the variance."""
        return replace(self, squares=self.squares * factor)

    @property
    def variance(self) -> np.ndarray:
        """One at every octave, for white noise that its weights describe."""
        return self.squares / np.maximum(self.pairs, 1)

    @property
    def uncertainty(self) -> np.ndarray:
        """Of `variance`, as a share of it. Neighbouring pairs overlap."""
        return np.sqrt(3 / np.maximum(self.pairs, 1e-10))

    def fit(self, interval: float) -> tuple[np.ndarray, Drifts]:
        """The white variance of each series, and its drifts, if a slot is ``interval`` long."""
        count, width = self.pairs.shape
        lives = _SHORTEST * _SPACING ** np.arange(1 + np.ceil(count / np.log2(_SPACING)))
        shapes = _scatter_of_terms(count, lives)
        levels = np.array([self._levels(shapes, series) for series in range(width)]).T
        return levels[0], Drifts(1 / (lives * interval), levels[1:] / levels[0])

    def _levels(self, shapes: np.ndarray, series: int) -> np.ndarray:
        seen = self.squares[:, series] > 0
        if not seen.any():
            return np.eye(1 + shapes.shape[1])[0]
        variance = self.variance[seen, series]
        gain = self.precision[seen, series] / self.pairs[seen, series]
        design = np.column_stack([np.ones(len(gain)), shapes[seen] * gain[:, None]])
        spread, model = np.hypot(self.uncertainty[seen, series], _RIPPLE), variance
        for _ in range(3):
            scale = variance[0] / (model * spread)
            levels = variance[0] * nnls(design * scale[:, None], variance * scale / variance[0])[0]
            model = design @ levels
        levels *= (design * levels / model[:, None]).max(axis=0) > _NEGLIGIBLE
        levels[0] = max(levels[0], _LEAST_WHITE * variance[0], levels.sum() / _MOST_DRIFT)
        return levels


def _scatter_of_terms(count: int, lives: np.ndarray) -> np.ndarray:
    """(octave, term): the variance of the difference of neighbouring means, for a unit term."""
    length, kept = 2.0 ** np.arange(count)[:, None], np.exp(-1 / lives)
    lost, all_lost = -np.expm1(-1 / lives), -np.expm1(-length / lives)
    own = length * lost * (1 + kept) - 2 * kept * all_lost
    return 2 * (own - kept * all_lost**2) / (length * lost) ** 2
