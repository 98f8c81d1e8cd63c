"""The delay of the strongest wave along the band."""

import numpy as np
import scipy.fft

_OVERSAMPLING, _MOST_DELAYS = 4, 2**16


def finest_step(frequency: np.ndarray) -> float:
    """The least step between ascending channels, or a coarser one if that is minute."""
    return max(np.diff(frequency).min(), np.ptp(frequency) * _OVERSAMPLING / _MOST_DELAYS)


def periodogram(values: np.ndarray, frequency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Delays τ, and |Σ values exp(−2πi τ ν)|² as (series, τ), with channels on the nearest step."""
    step = finest_step(frequency)
    places = np.rint((frequency - frequency[0]) / step).astype(int)
    spread = np.zeros((len(values), scipy.fft.next_fast_len(_OVERSAMPLING * (places[-1] + 1))), "F")
    spread[:, places] = values / np.abs(values).max(axis=1, keepdims=True).clip(1e-300)
    return scipy.fft.fftfreq(spread.shape[1], step), np.abs(scipy.fft.fft(spread)) ** 2


def strongest_delay(values: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """For each weighted (series, channel), the τ of the exp(+2πi τ ν) that fits it best."""
    delays, power = periodogram(values, frequency)
    delay, angular = delays[power.argmax(axis=1)], 2 * np.pi * (frequency - frequency.mean())
    for _ in range(3):
        turned = values * np.exp(-1j * np.outer(delay, angular))
        total, first, second = (turned @ angular[:, None] ** np.arange(3)).T
        bend = (second * total.conj()).real - np.abs(first) ** 2
        move = np.divide((first * total.conj()).imag, bend, out=0 * bend, where=bend > 0)
        delay = delay + move.clip(-delays[1], delays[1])
    return delay
