"""Noise that wanders in time, as white noise plus a few terms that each forget at their own rate.

Such a sum follows any falling spectrum up to 1/f². A Kalman filter applies the inverse of its
covariance exactly and in linear time, whatever the gaps, weights and times of the samples.

References
----------
de Jong (1989), JASA 84, 1085.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xska21.core.compiled import kernel

#: A term of this variance is as good as free, and the filter still keeps seven digits.
FREE = 1e9


@dataclass(frozen=True)
class Drifts:
    """Term j has covariance ``variances[j] * exp(-rates[j] * lag)``, for each of some series.

    Variances are in units of the white noise's.
    """

    rates: np.ndarray
    variances: np.ndarray

    @classmethod
    def none(cls, width: int) -> Self:
        """White noise alone."""
        return cls(np.zeros(0), np.zeros((0, width)))

    def __getitem__(self, series: slice | np.ndarray) -> Self:
        variances = self.variances[:, series]
        present = variances.any(axis=1)
        return type(self)(self.rates[present], np.ascontiguousarray(variances[present]))

    def plus(self, rate: float, variance: float) -> Self:
        """With one more term, the same in every series."""
        row = np.full(self.variances.shape[1], variance)
        return type(self)(np.append(self.rates, rate), np.vstack([self.variances, row]))

    def weigh(self, values: np.ndarray, weight: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """The inverse covariance times ``values``, as (time, series); it overwrites them.

        ``weight`` is the white noise's inverse variance. Where it is zero, so is the result.
        """
        _weigh(values, weight, clock, self.rates, self.variances)
        return values

    def draw(self, rng: np.random.Generator, clock: np.ndarray) -> np.ndarray:
        """The sum of the terms at each time, without the white noise."""
        steps = rng.standard_normal((len(clock), *self.variances.shape), np.float32)
        return _wander(steps, clock, self.rates, np.sqrt(self.variances))


@dataclass(frozen=True)
class Whitener:
    """A triangular root of the inverse covariance of `Drifts` and white noise.

    Some variances may be negative. Where their sum is no covariance, ``root`` has NaN.
    """

    decay: np.ndarray
    gains: np.ndarray
    #: (time, series): one over the rms of each sample given those before it; zero where missing.
    root: np.ndarray

    @classmethod
    def of(cls, drifts: Drifts, weight: np.ndarray, clock: np.ndarray) -> Self:
        """For samples whose white noise has the inverse variance ``weight``."""
        decay = _decays(clock, drifts.rates)
        gains, precision = _factor(weight, decay, np.ascontiguousarray(drifts.variances))
        with np.errstate(invalid="ignore"):
            return cls(decay, gains, np.sqrt(precision))

    def repeated(self, series: int, width: int) -> Self:
        """For ``width`` columns that are all like one series."""
        gains, root = (a[..., [series]].repeat(width, axis=-1) for a in (self.gains, self.root))
        return type(self)(self.decay, gains, root)

    def log_determinant(self) -> np.ndarray:
        """Of the covariance of each series' samples."""
        return -2 * np.log(self.root + (self.root == 0)).sum(axis=0)

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """The root times (time, series) ``values``, which it overwrites."""
        _forward(values, self.decay, self.gains, self.root)
        return values

    def transposed(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `whitened`."""
        values = np.multiply(values, self.root, order="C")
        _backward(values, self.decay, self.gains)
        return values


@kernel
def _decays(clock: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """(time, term): what is left of each term since the sample before; nothing, at the first."""
    decay, last = np.zeros((len(clock), len(rates))), -1.0
    for t in range(1, len(clock)):
        step = clock[t] - clock[t - 1]
        for j in range(len(rates)):
            decay[t, j] = decay[t - 1, j] if step == last else np.exp(-rates[j] * step)
        last = step
    return decay


@kernel
def _wander(steps: np.ndarray, clock: np.ndarray, rates: np.ndarray, rms: np.ndarray) -> np.ndarray:
    decay, state = _decays(clock, rates), np.zeros(rms.shape)
    total = np.zeros((len(clock), rms.shape[1]))
    for t in range(len(clock)):
        for j in range(len(rates)):
            fresh = np.sqrt(1 - decay[t, j] ** 2)
            for i in range(rms.shape[1]):
                state[j, i] = decay[t, j] * state[j, i] + fresh * rms[j, i] * steps[t, j, i]
                total[t, i] += state[j, i]
    return total


@kernel
def _weigh(
    values: np.ndarray,
    weight: np.ndarray,
    clock: np.ndarray,
    rates: np.ndarray,
    variances: np.ndarray,
) -> None:
    decay = _decays(clock, rates)
    gains, precision = _factor(weight, decay, variances)
    _forward(values, decay, gains, precision)
    _backward(values, decay, gains)


@kernel
def _factor(
    weight: np.ndarray, decay: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The filter's gains, and the inverse variance of each sample given those before it."""
    terms, width = variances.shape
    gains, precision = np.empty((len(weight), terms, width)), np.empty(weight.shape)
    # What the samples so far have taken from the covariance of the terms.
    known, shared = np.zeros((terms, terms, width)), np.zeros((terms, width))
    for t in range(len(weight)):
        for j in range(terms):
            for i in range(width):
                shared[j, i] = variances[j, i]
            for k in range(terms):
                both = decay[t, j] * decay[t, k]
                for i in range(width):
                    known[j, k, i] *= both
                    shared[j, i] -= known[j, k, i]
        for i in range(width):
            precision[t, i] = 0.0
        for j in range(terms):
            for i in range(width):
                precision[t, i] += shared[j, i]
        for i in range(width):
            precision[t, i] = weight[t, i] / (1 + weight[t, i] * precision[t, i])
        for j in range(terms):
            for i in range(width):
                gains[t, j, i] = shared[j, i] * precision[t, i]
            for k in range(terms):
                for i in range(width):
                    known[j, k, i] += gains[t, j, i] * shared[k, i]
    return gains, precision


@kernel
def _forward(
    values: np.ndarray, decay: np.ndarray, gains: np.ndarray, precision: np.ndarray
) -> None:
    """Replace each value by what those before it do not predict, times its precision."""
    terms, width = gains.shape[1:]
    state = np.zeros((terms, width))
    for t in range(len(values)):
        for j in range(terms):
            for i in range(width):
                state[j, i] *= decay[t, j]
                values[t, i] -= state[j, i]
        for j in range(terms):
            for i in range(width):
                state[j, i] += gains[t, j, i] * values[t, i]
        for i in range(width):
            values[t, i] *= precision[t, i]


@kernel
def _backward(values: np.ndarray, decay: np.ndarray, gains: np.ndarray) -> None:
    """The transpose of the prediction in `_forward`."""
    terms, width = gains.shape[1:]
    state = np.zeros((terms, width))
    for t in range(len(values) - 1, -1, -1):
        for j in range(terms):
            for i in range(width):
                values[t, i] -= gains[t, j, i] * state[j, i]
        for j in range(terms):
            for i in range(width):
                state[j, i] = decay[t, j] * (state[j, i] + values[t, i])
