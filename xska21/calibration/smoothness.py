"""Kernels: taking the noise out of a solution, and no more than the noise."""

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import binary_dilation, median_filter

from xska21.calibration.scatter import deviation
from xska21.numerics.splines import Curve, smoothest_curve

_OUTLIER = 4.0
_BEND = np.array([1.0, -4.0, 6.0, -4.0, 1.0])
_MOST_INTERVALS = 512
_ROUNDS, _WINDOW = 3, 7
# The chance that noise alone passes for a ripple, and how many modes a ripple spills into.
_FALSE_ALARM, _SPILL = 0.01, 2
# Small changes in the longest waves are mostly 1/f noise, which map-making sees far better.
_LONG_WAVES, _LEAST_RMS = 4, 5e-4


def smooth_spectrum(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A spectrum and its inverse variance, smoothed except where it is truly rough."""
    channel, usable = np.arange(len(values), dtype=float), (weight > 0) & np.isfinite(values)
    # One sharp feature would make the whole curve flexible.
    usable &= ~binary_dilation(np.abs(_bends(values, weight)) > _OUTLIER, iterations=2)
    if np.count_nonzero(usable) < 16:
        return values, weight
    curve = smoothest_curve(channel[usable], values[usable], weight[usable], len(values))
    smooth = curve(channel)
    usable &= (values - smooth) ** 2 * weight < _OUTLIER**2
    return np.where(usable, smooth, values), np.where(usable, weight * curve.span, weight)


def _bends(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fourth differences over their errors, in which a smooth curve hardly shows."""
    if len(values) < len(_BEND):
        return np.zeros(len(values))
    bends = np.convolve(values, _BEND, "valid") / np.sqrt(
        np.convolve(1 / weight, _BEND**2, "valid")
    )
    return np.pad(bends, 2, constant_values=np.nan)


def bandpass(values: np.ndarray, weight: np.ndarray, significance: float) -> np.ndarray:
    """`smooth_spectrum` of gains: NaN where one is not ``significance`` times its error."""
    smooth, weight = smooth_spectrum(values, weight)
    return np.where(smooth * np.sqrt(weight) > significance, smooth, np.nan)


def drift(time: np.ndarray, level: np.ndarray, weight: np.ndarray) -> tuple[Curve, np.ndarray]:
    """A smooth curve through levels, and which of them are not outliers.

    Their noise is measured from their differences, since the sky and 1/f noise add to it.
    """
    weight = weight / np.fmax(deviation(_bends(level, weight)), 1) ** 2
    kept = np.abs(_wanderings(time, level)) * np.sqrt(weight) < 2 * _OUTLIER
    for _ in range(_ROUNDS):
        used, intervals = kept, min(len(time), _MOST_INTERVALS)
        curve = smoothest_curve(time[used], level[used], weight[used], intervals)
        kept = np.abs(level - curve(time)) * np.sqrt(weight) < _OUTLIER
        if not kept.any() or np.array_equal(kept, used):
            break
    return curve, used


def _wanderings(time: np.ndarray, level: np.ndarray) -> np.ndarray:
    """How far each level is from the trend of its neighbours, whatever outliers they hold."""
    if len(level) <= _WINDOW:
        return np.zeros(len(level))
    slopes = median_filter(
        np.nan_to_num(np.diff(level) / np.diff(time), posinf=0, neginf=0), _WINDOW, mode="mirror"
    )
    rest = level - np.r_[0, np.cumsum(slopes * np.diff(time))]
    return rest - median_filter(rest, _WINDOW, mode="mirror")


def significant(spectra: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Only the waves along the band that stand clear of the rms ``noise`` of each."""
    waves = dct(spectra, norm="ortho")
    found = np.abs(waves) > noise * np.sqrt(2 * np.log(waves.size / _FALSE_ALARM))
    found[:, :_LONG_WAVES] &= np.abs(waves[:, :_LONG_WAVES]) > _LEAST_RMS * np.sqrt(len(noise))
    return idct(waves * binary_dilation(found, np.ones((1, 2 * _SPILL + 1))), norm="ortho")


def orthonormal(gram: np.ndarray) -> np.ndarray:
    """Rows that mix each term with those before it; none for one that they already explain."""
    rows = np.empty((0, len(gram)))
    for row in np.eye(len(gram)):
        rest = row - (rows @ gram @ row) @ rows
        if (size := rest @ gram @ rest) > 1e-8:
            rows = np.vstack([rows, rest / np.sqrt(size)])
    return rows
