"""Kernels: bright interference that is too crowded, or too near an end of the band, for a spline.

The sky never jumps from one channel to the next. So the jumps along a spectrum are added up, and
whatever they lift well above the lowest channels is interference, however wide it is.
"""

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.fitting import usual_size
from xska21.rfi.robust import SIGMA_PER_MEDIAN, transposed

# In standard deviations of the step between neighbours.
_JUMP, _LEAST_HEIGHT = 4.0, 6.0
_SLOPE_REACH = 7
# A spline copes with lines in less of the band than this.
_CROWDED = 1 / 16


def terraces(values: np.ndarray, floor: np.ndarray, precision: np.ndarray | None) -> np.ndarray:
    """Where they are in (frequency, time) ``values``, from which each channel's level is gone."""
    # Second differences, since a bright sky tilts the band by more than the noise.
    steps = np.diff(values, 2, 0, *[np.float32("nan")] * 2) / np.float32(3**0.5)
    steps = steps if precision is None else steps * precision
    noise = np.maximum(SIGMA_PER_MEDIAN * usual_size(steps), floor) * np.ones_like(values)
    noise = noise if precision is None else noise / precision
    return transposed(_terraces(transposed(values), transposed(noise)))


@kernel
def _terraces(spectra: np.ndarray, noise: np.ndarray) -> np.ndarray:
    found, live = np.zeros(spectra.shape, np.bool_), np.empty(spectra.shape[1], np.intp)
    for time, spectrum in enumerate(spectra):
        size, is_steep = 0, False
        for n in range(len(spectrum)):
            if spectrum[n] == spectrum[n]:
                step = abs(spectrum[n] - spectrum[live[size - 1]]) if size else 0.0
                is_steep |= step > _LEAST_HEIGHT * noise[time, n]
                live[size] = n
                size += 1
        if is_steep and size > 2 * _SLOPE_REACH:
            places = live[:size]
            found[time][places] = _lifted(spectrum[places], noise[time][places], places)
    return found


@kernel
def _lifted(values: np.ndarray, noise: np.ndarray, places: np.ndarray) -> np.ndarray:
    jumps = _jumps(values, noise, np.diff(places))
    height = np.cumsum(jumps)
    # Each jump is measured with noise, which adds up.
    least = noise * max(_LEAST_HEIGHT, 2 * np.count_nonzero(jumps) ** 0.5)
    if abs(height[-1]) < least[-1] and (np.abs(height) > least).mean() < _CROWDED:
        return np.zeros(len(values), np.bool_)
    height -= np.sort(height)[len(height) // 4]
    # A rise whose fall was missed must not lift the rest of the band.
    ground = np.abs(height) <= least
    x = places - places[ground].mean()
    tilt = (x * values)[ground].sum() / max((x * x)[ground].sum(), 1.0)
    excess = values - tilt * x
    excess -= np.median(excess[ground])
    misfit = SIGMA_PER_MEDIAN * np.median(np.abs(excess[ground]))
    return (height > least) & (excess > np.maximum(height / 2, _LEAST_HEIGHT * misfit))


@kernel
def _jumps(values: np.ndarray, noise: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The step to each value beyond the slope nearby, where that stands out; otherwise zero."""
    slopes, jumps = np.diff(values) / gaps, np.zeros(len(values))
    for n in range(len(slopes)):
        limit = _JUMP * noise[n + 1] * gaps[n] ** 0.5
        if abs(slopes[n] * gaps[n]) > limit:
            start = min(max(n - _SLOPE_REACH, 0), len(slopes) - 2 * _SLOPE_REACH)
            smooth = np.median(slopes[start : start + 2 * _SLOPE_REACH + 1]) * gaps[n]
            jump = slopes[n] * gaps[n] - smooth
            jumps[n + 1] = jump if abs(jump) > limit + abs(smooth) else 0.0
    return jumps
