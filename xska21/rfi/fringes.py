"""Kernels: how far each visibility lies from fringes that are smooth in time and frequency.

Interference has a phase of its own, so it may raise or lower the amplitude; but it always adds
to this distance. Complex values are two planes, with axes (frequency, time). NaN is missing.
"""

import math

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.fitting import (
    Detector,
    best_spacing,
    calmed,
    sampled,
    usual_size,
    weights,
)
from xska21.rfi.plateaus import without_plateaus
from xska21.rfi.robust import median, running_median
from xska21.rfi.splines import smoothed

_ROUNDS = 2
# The mean of a Rayleigh distribution over its standard deviation, and over its median.
CONTRAST, _MEAN_PER_MEDIAN = math.sqrt(math.pi / (4 - math.pi)), math.sqrt(math.pi / math.log(16))
# Amplitudes scatter at least two thirds as much as each part, unless the fit of those has failed.
_LEAST_SCATTER = 0.5
_MOST_MISFIT_IN_TIME = 1.2


def score_fringes(
    values: np.ndarray, precision: np.ndarray | None, detect: Detector
) -> tuple[np.ndarray, np.ndarray] | None:
    """The score and its flags. None if there is no phase, or one too fast to follow."""
    if (start := _started(values)) is None:
        return None
    fit, weight, spacings = start
    flags = weight < 1
    for number in range(_ROUNDS):
        fit = smoothed(fit, weight, *spacings)
        distance = _distance(values, fit)
        score = _standardised(distance if precision is None else distance * precision, flags)
        flags = detect(score, flags)
        if number < _ROUNDS - 1:
            _restore(fit, values, flags)
            weight = weights(score, flags)
    return score, flags


def _started(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]] | None:
    """A first guess without what is bright, its weights, and how far apart knots should be."""
    amplitude = np.abs(values)
    calm = without_plateaus(calmed(amplitude, cliffs=False), cliffs=False)
    guess, weight = _planes(values, amplitude, calm), weights(amplitude, calm != amplitude)
    across, misfit = best_spacing(guess, weight)
    sample = sampled(values, 4)
    has_phase = median(np.abs(sample.imag / sample.real).ravel()) > 1e-4
    if not has_phase or not best_spacing(calm, weight, (12,))[1] > _LEAST_SCATTER * misfit:
        return None
    along, misfit_in_time = best_spacing(guess.swapaxes(1, 2), weight.T)
    is_slow = misfit_in_time < _MOST_MISFIT_IN_TIME * misfit
    return guess, weight, (across, along) if is_slow else (across,)


def _standardised(distance: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """In place, to zero mean and unit variance, for noise that changes slowly along both axes."""
    rough = _MEAN_PER_MEDIAN * usual_size(distance)[:, 0]
    by_channel, by_time = _margins(distance, flags, rough)
    by_channel = rough * running_median(by_channel, max(31, 600 // len(by_time))).clip(0.5, 1.2)
    by_time = np.fmax(running_median(by_time, 63) / median(by_time), 0.5)
    distance *= CONTRAST / by_time
    distance /= by_channel[:, None]
    distance -= CONTRAST
    return distance


@kernel
def _margins(
    distance: np.ndarray, flags: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Means along each axis, as shares of the ``usual``, which stands in for outliers."""
    channels, times = distance.shape
    by_channel, by_time = np.empty(channels, np.float32), np.zeros(times, np.float32)
    for n in range(channels):
        # Integers can be summed in any order, and so many at a time.
        total, scale = np.int32(0), np.float32(1) / usual[n]
        for k in range(times):
            share = distance[n, k] * scale
            share = share if (share < 4) & (not flags[n, k]) else np.float32(1)
            by_time[k] += share
            total = np.int32(total + np.int32(share * np.float32(4096)))
        by_channel[n] = total / (4096 * times)
    return by_channel, by_time


@kernel
def _planes(values: np.ndarray, amplitude: np.ndarray, calm: np.ndarray) -> np.ndarray:
    out = np.empty((2, *values.shape), np.float32)
    for n in range(len(values)):
        for k in range(values.shape[1]):
            factor = calm[n, k] / amplitude[n, k]
            out[0, n, k], out[1, n, k] = values[n, k].real * factor, values[n, k].imag * factor
    return out


@kernel
def _distance(values: np.ndarray, fit: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape, np.float32)
    for n in range(len(values)):
        for k in range(values.shape[1]):
            real = np.float64(values[n, k].real - fit[0, n, k])
            imaginary = np.float64(values[n, k].imag - fit[1, n, k])
            out[n, k] = np.sqrt(real * real + imaginary * imaginary)
    return out


@kernel
def _restore(fit: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
    """Overwrite ``fit`` with the values that are not flagged."""
    for n in range(len(values)):
        for k in range(values.shape[1]):
            if not flags[n, k]:
                fit[0, n, k], fit[1, n, k] = values[n, k].real, values[n, k].imag
