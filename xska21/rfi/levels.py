"""Kernels: a waterfall as real numbers that interference raises, with its fringes taken out.

Arrays are single precision, with axes (frequency, time). NaN is a missing value.
"""

import numpy as np

from xska21.rfi.robust import median, running_median, some, transposed, without_plateaus
from xska21.rfi.smoother import best_cutoff, smoothed

#: How much the last background counts where the data are flagged. It steadies wide gaps.
TRUST = np.float32(0.02)
_SAMPLED_TIMES, _MOST_FITTED = 48, 16
_LEAST_CONTRAST = 20
_CLIP = 4.5
# The scatter of amplitudes over that of complex values is 0.4 for noise, and 0.6 on a fringe.
_UNFITTED = 0.3


def levels_of(values: np.ndarray) -> np.ndarray:
    """The size of what is not fringe; or power on a scale where its noise is nearly Gaussian."""
    is_complex = values.dtype.kind == "c"
    if is_complex and (rest := _without_fringes(values)) is not None:
        return rest
    values = np.abs(values) if is_complex else values
    sample = values[:, some(values.shape[1], _SAMPLED_TIMES)]
    if np.count_nonzero(sample < 0) > 0.01 * np.count_nonzero(sample > 0):
        return values
    steps = np.abs(np.diff(sample, axis=0, prepend=np.float32("nan")) / sample)
    if median(steps.ravel()) < 1 / _LEAST_CONTRAST:
        # A gain then only shifts a spectrum, and the radiometer noise is the same throughout.
        return np.log(np.maximum(values, np.float32(1e-37)))
    return values if is_complex else np.sqrt(np.maximum(values, 0))


def first_guess(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``values`` with plateaus along the band cut away, and the weight that each deserves."""
    guess = transposed(without_plateaus(transposed(values)))
    return guess, weights(values, guess != values)


def weights(values: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """For `smoothed`."""
    return np.maximum(~flags, TRUST) * (values == values)


def chosen_cutoff(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """`best_cutoff` of a few spectra."""
    times = some(values.shape[1], min(_MOST_FITTED, 2 + values.shape[1] // 32))
    return best_cutoff(values.take(times, 1), weight.take(times, 1))


def usual_size(residual: np.ndarray) -> np.ndarray:
    """(frequency, 1): the median size over time and over the channels nearby."""
    sample = np.abs(residual[:, some(residual.shape[1], _SAMPLED_TIMES)])
    return running_median(median(sample), max(25, 60 // sample.shape[1]))[:, None]


def smooth_part(
    values: np.ndarray, guess: np.ndarray, weight: np.ndarray, cutoff: float, clip: float
) -> tuple[np.ndarray, np.ndarray]:
    """The fit along the band to what lies within ``clip`` usual sizes of it, and what does not."""
    fit = smoothed(guess, weight, cutoff)
    size = np.abs(values - fit)
    wild = size > clip * usual_size(size)
    return smoothed(np.where(wild, fit, values), weights(values, wild), cutoff), wild


def _without_fringes(values: np.ndarray) -> np.ndarray | None:
    """None if they are too fast to fit while the amplitude is steady, or there is no phase."""
    amplitude = np.abs(values)
    guess, weight = first_guess(amplitude)
    tamed = values * (guess / amplitude)
    cutoff, misfit = chosen_cutoff(tamed, weight)
    sample = tamed[:, some(values.shape[1], _MOST_FITTED)]
    has_phase = median(np.abs(sample.imag / sample.real).ravel()) > 1e-4
    if not has_phase or chosen_cutoff(guess, weight)[1] < _UNFITTED * misfit:
        return None
    return np.abs(values - smooth_part(values, tamed, weight, cutoff, _CLIP / 1.5)[0])
