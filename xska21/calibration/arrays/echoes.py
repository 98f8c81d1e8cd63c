"""Kernel: the echoes in one feed's autocorrelation, which is smooth times Π |1 + ε e^(2πiτν)|².

References
----------
Kern et al. (2019), ApJ 884, 105.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from xska21.instrument.measurement import delay_gain
from xska21.numerics.delays import prolate_root
from xska21.numerics.tones import periodogram

# The bandpass has delays up to this share of the least echo's, and shapes down to this size.
_BANDPASS_SHARE, _LEAST_SHAPE = 0.3, 1e-4
_STEPS, _LARGEST = 8, 0.5
# A channel this many robust deviations from the fit has interference in it.
_OUTLIER = 6.0


@dataclass(frozen=True)
class EchoFinder:
    """Phases count from the middle of the band, from which the channels have these ``offsets``."""

    offsets: np.ndarray
    bandpass: np.ndarray
    count: int
    min_snr: float

    @classmethod
    def of(cls, frequency: np.ndarray, shortest: float, count: int, min_snr: float) -> Self:
        """For up to ``count`` echoes, none at a delay under ``shortest``."""
        root = prolate_root(frequency, _BANDPASS_SHARE * shortest)
        sizes = np.linalg.norm(root, axis=0)
        shapes = (root / sizes)[:, sizes > _LEAST_SHAPE * sizes[0]]
        return cls(frequency - frequency.mean(), shapes, count, min_snr)

    def __call__(self, logs: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Delays and complex amplitudes, from log power as (time, channel); NaN if it is scant."""
        spectrum, weight = _mean_spectrum(logs)
        found = np.zeros((2, self.count), complex)
        for _ in range(2):
            if np.count_nonzero(weight) < self.bandpass.shape[1] + 3 * self.count + 4:
                return found[0].real, found[1] + np.nan
            delay, amplitude, residual = self._fit(spectrum, np.sqrt(weight), low, high)
            outlying = np.abs(residual) > _OUTLIER * 1.48 * np.median(np.abs(residual[weight > 0]))
            if not outlying.any():
                break
            weight = weight * ~outlying
        found[:, : len(delay)] = delay, amplitude
        return found[0].real, found[1]

    def _fit(
        self, spectrum: np.ndarray, root: np.ndarray, low: float, high: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add the strongest ripple that is left, and fit all again, while that is significant."""
        smooth = np.linalg.qr(root[:, None] * self.bandpass)[0]

        def rough(columns: np.ndarray) -> np.ndarray:
            columns = (root * columns.T).T
            return columns - smooth @ (smooth.T @ columns)

        delay, amplitude, residual = np.zeros(0), np.zeros(0, complex), rough(spectrum)
        for _ in range(self.count):
            delays, (power,) = periodogram((root * residual)[None], self.offsets)
            guess = delays[np.argmax(np.where((delays >= low) & (delays <= high), power, -1))]
            trial = np.r_[delay, np.clip(guess, low, high)], np.r_[amplitude, 0]
            *more, left = self._refined(rough, spectrum, *trial, (low, high))
            freedom = np.count_nonzero(root) - smooth.shape[1] - 3 * len(trial[0])
            if residual @ residual - left @ left <= 2 * self.min_snr**2 * (left @ left) / freedom:
                break
            (delay, amplitude), residual = more, left
        return delay, amplitude, residual

    def _refined(
        self,
        rough: Callable[[np.ndarray], np.ndarray],
        spectrum: np.ndarray,
        delay: np.ndarray,
        amplitude: np.ndarray,
        limits: tuple[float, float],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By Gauss and Newton, with delays in cycles across the band."""
        band, column = np.ptp(self.offsets), self.offsets[:, None]
        for step in range(_STEPS + 1):
            turn = delay_gain(delay, column)
            gain = 1 + amplitude * turn
            residual = rough(spectrum - 2 * np.log(np.abs(gain)).sum(axis=1))
            if step < _STEPS:
                slope = 2 * turn / gain
                along = -(amplitude * slope).imag * 2 * np.pi * column / band
                design = rough(np.hstack([slope.real, -slope.imag, along]))
                real, imaginary, cycles = np.linalg.lstsq(design, residual)[0].reshape(3, -1)
                amplitude = amplitude + real + 1j * imaginary
                amplitude = amplitude / np.maximum(np.abs(amplitude) / _LARGEST, 1)
                delay = (delay + cycles.clip(-0.25, 0.25) / band).clip(*limits)
        return delay, amplitude, residual


def _mean_spectrum(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each time's own level taken out, so that flags which come and go leave no mark."""
    good = np.isfinite(logs)
    logs, level = np.where(good, logs, 0), np.zeros((len(logs), 1))
    for _ in range(4):
        spectrum = np.sum(good * (logs - level), axis=0) / good.sum(axis=0).clip(1)
        level = np.sum(good * (logs - spectrum), axis=1, keepdims=True)
        level /= good.sum(axis=1, keepdims=True).clip(1)
    return spectrum, good.sum(axis=0).astype(float)
