"""The neutral fraction of images that have lost their mean, from the shape of their histogram.

Gaussian noise adds nothing to the third and fourth cumulants, and ratios of cumulants do not depend
on how bright neutral gas is. Two phases, blurred, are nearly a beta distribution: its skewness says
how much there is of each, and it is bounded on both sides, as the density of one phase is not.
"""

import math
from dataclasses import dataclass

import numpy as np

_FRACTIONS = np.r_[0, np.linspace(0.005, 0.985, 99), 1]
_TILES = 4
# How far any model of the histogram may be out.
_LATITUDE = 0.3
# Less signal than this share of the noise could be an error in the noise.
_FAINTEST = 0.3
# The tails of a lognormal over its skewness².
_LOGNORMAL = 0.28
# Hot spots in cold gas look like neutral islands. Over these redshifts they become the likelier.
_DAWN = (9, 10)
# The most χ² that one step counts for.
_WORST = 12.0
# A step is in doubt if a fraction that is so far from the best is within so much χ² of it.
_FAR, _CLOSE = 0.4, 1.5


@dataclass(frozen=True)
class Patches:
    """What two phases do to a histogram, at a neutral fraction x.

    Its skewness is ``slope`` × (``pivot`` − x) / √(x(1 − x)); and its tails, Pearson's kurtosis
    − 1.5 × skewness², are at most ``tails``. One phase has tails of zero or more, and a skewness
    within ``neutral_skew``.
    """

    pivot: float
    slope: float
    tails: float
    neutral_skew: tuple[float, float]

    @classmethod
    def of(cls, pivot: float, *, cleaned: bool) -> "Patches":
        """A beta distribution's slope is 1.3 to 1.9 if blurring leaves 15% to 50% of its variance.

        Taking out smooth spectra brings a histogram nearer to a Gaussian, and unbounds it.
        """
        if cleaned:
            return cls(pivot, 1.1, np.inf, (-0.2, 0.65))
        return cls(pivot, 1.7, -1.0, (-1.0, 1.0))


@dataclass(frozen=True)
class Noise:
    """Its ``variance`` at each step, which has so many independent ``samples``."""

    variance: np.ndarray
    samples: float
    #: Whether neutral gas would show through it.
    is_low: np.ndarray


def power_sums(maps: np.ndarray, good: np.ndarray) -> np.ndarray:
    """(power, tile, slice): the sums of the good values to the powers 0 to 4, in patches of sky."""
    sums, term = [], good.astype(maps.dtype)
    for _ in range(5):
        tiles = term
        for axis in (2, 1):
            starts = np.unique(np.arange(_TILES) * maps.shape[axis] // _TILES)
            tiles = np.add.reduceat(tiles, starts, axis)
        sums.append(tiles.reshape(len(maps), -1).T)
        term *= maps
    return np.array(sums, float)


def neutral_fractions(
    sums: np.ndarray, noise: Noise, patches: Patches, redshift: np.ndarray, run: float
) -> np.ndarray:
    """For steps of rising redshift, the history that never falls and fits best; NaN if in doubt.

    ``sums`` are `power_sums`, pooled over a ``run`` of steps about each.
    """
    costs = _costs(sums, noise, patches).T
    islands = (_FRACTIONS > 0) & (_FRACTIONS < 0.5)
    costs += np.outer(np.interp(redshift, _DAWN, (0, _WORST / 2)), islands)
    # Or else a rival would cost nothing at either end.
    ends = math.ceil(run)
    costs = np.pad(costs / run, [(ends, ends), (0, 0)], mode="edge")
    backwards = _least_totals(costs[::-1, ::-1])[::-1, ::-1]
    through = (_least_totals(costs) + backwards - costs)[ends:-ends]
    best = _FRACTIONS[through.round(9).argmin(axis=1)]
    rival = np.where(abs(_FRACTIONS - best[:, None]) > _FAR, through, np.inf).min(axis=1)
    # Under loud noise a history can fit well by chance, if its histograms have no measured shape.
    # And what shows through it cannot be neutral gas alone, unless that is still cold.
    is_measured = _scatter(sums, noise)[1] < 2 * _LATITUDE**2
    is_measured = noise.is_low | (is_measured & ((best < 1) | (redshift > _DAWN[0])))
    return np.where((rival > through.min(axis=1) + _CLOSE) & is_measured, best, np.nan)


def _costs(sums: np.ndarray, noise: Noise, patches: Patches) -> np.ndarray:
    """(fraction, step): χ²."""
    signal, skew, tails = _shape(sums.sum(axis=1), noise.variance)
    skew_scatter, tails_scatter = _scatter(sums, noise)
    x = _FRACTIONS[1:-1, None]
    shape = (patches.pivot - x) / np.sqrt(x * (1 - x))
    patchy = (skew - patches.slope * shape) ** 2 / (skew_scatter + (_LATITUDE * skew) ** 2)
    # Rare bubbles have too long a tail to look bounded.
    patchy += (tails - patches.tails).clip(0) ** 2 / tails_scatter * (shape > -0.8)
    neutral = (skew - skew.clip(*patches.neutral_skew)) ** 2 / skew_scatter
    neutral += (tails - _LOGNORMAL * skew.clip(0) ** 2).clip(max=0) ** 2 / tails_scatter
    # What is seen could be noise that is shared between slices, which only its place would show.
    ionized = skew**2 / skew_scatter + tails**2 / tails_scatter
    costs = np.vstack([ionized, patchy, neutral]).clip(max=_WORST)
    costs[0] += 2 * _CLOSE
    seen = signal > (_FAINTEST + 5 * np.sqrt(2 / max(noise.samples, 1e-9))) * noise.variance
    # Nothing is seen of ionised gas, and little of neutral gas.
    unseen = np.r_[0, np.full(len(x), 3), 2.5][:, None] * np.where(noise.is_low, 1, 0.01)
    return np.where(seen, costs, unseen)


def _scatter(sums: np.ndarray, noise: Noise) -> list[np.ndarray]:
    """The variance of the skewness and of the tails: by the jackknife, and of the model."""
    parts = _shape(sums.sum(axis=1, keepdims=True) - sums, noise.variance)[1:]
    return [part.var(axis=0) * (len(part) - 1) + _LATITUDE**2 for part in parts]


def _shape(sums: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The variance of the signal, its skewness, and its tails."""
    _, mean, second, third, fourth = sums / sums[0].clip(1e-30)
    fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    third, second = third - 3 * mean * second + 2 * mean**3, second - mean**2
    signal = second - noise
    scale = np.maximum(signal, 0.1 * noise + 1e-20)
    skew = third / scale**1.5
    return signal, skew, (fourth - 3 * second**2) / scale**2 - 1.5 * skew**2


def _least_totals(costs: np.ndarray) -> np.ndarray:
    """(step, state): the least cost of a path that ends there, and whose state never falls."""
    totals = costs.copy()
    for step in range(1, len(costs)):
        totals[step] += np.minimum.accumulate(totals[step - 1])
    return totals
