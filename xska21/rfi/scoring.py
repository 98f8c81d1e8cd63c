"""Kernels: how far each value of a waterfall lies above its background, in units of the noise.

The background is a fixed level in each channel plus a smooth curve in each spectrum. So it
follows any bandpass, and the sky however fast that passes. Arrays have axes (frequency, time).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xska21.core.compiled import kernel
from xska21.rfi.levels import (
    chosen_cutoff,
    first_guess,
    levels_of,
    smooth_part,
    usual_size,
    weights,
)
from xska21.rfi.robust import SIGMA_PER_MEDIAN, median, some, without_plateaus
from xska21.rfi.smoother import smoothed

_ROUNDS = 3
_SAMPLED_TIMES, _SAMPLED_CHANNELS = 63, 32
_LINE_CLIP = 5.5 * SIGMA_PER_MEDIAN
# Nothing is judged more finely than single precision rounds it.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Waterfall:
    """One dish or baseline, on the host and in single precision. NaN is a missing value."""

    values: np.ndarray
    #: Whether the noise diode fires at each time, and that time in seconds.
    firing: np.ndarray
    seconds: np.ndarray
    #: The root of each weight over its channel's usual one, if weights change with time.
    precision: np.ndarray | None = None

    def states(self) -> list[np.ndarray]:
        """The times with the diode off, and those with it on, if there are any."""
        return [state for state in (~self.firing, self.firing) if state.any()]


def scored(
    waterfall: Waterfall, detect: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The score and its flags. ``detect`` finds flags from a score and those of the last round."""
    values = levels_of(waterfall.values)
    floor = _ROUNDING * np.abs(median(values[:, some(values.shape[1], _SAMPLED_TIMES)]))[:, None]
    bandpass = _Bandpass(values, waterfall.states())
    guess, weight = first_guess(values)
    cutoff, flags = chosen_cutoff(guess, weight)[0], weight < 1
    for number in range(_ROUNDS):
        background = smoothed(guess, weight, cutoff)
        if number < _ROUNDS - 1:
            background = _without_bursts(background, waterfall.firing, cutoff)
        score = values - background
        if number:
            bandpass.refine(score, flags)
        if waterfall.precision is not None:
            score *= waterfall.precision
        score /= np.maximum(bandpass.freedom * SIGMA_PER_MEDIAN * usual_size(score), floor)
        flags = detect(score, flags)
        if number < _ROUNDS - 1:
            guess, weight = np.where(flags, background, values), weights(values, flags)
    return score, flags


class _Bandpass:
    """Each channel's level in each state of the diode, which is taken from ``values`` in place."""

    def __init__(self, values: np.ndarray, states: list[np.ndarray]) -> None:
        self._values, self._states = values, states
        self._state = states[-1].astype(np.intp) * (len(states) - 1)
        times = map(np.flatnonzero, states)
        levels = [median(values[:, t[some(len(t), _SAMPLED_TIMES)]]) for t in times]
        self._levels = np.nan_to_num(_without_lines(np.stack(levels, axis=1)))
        _subtract(values, self._levels, self._state)
        #: By how much fitting the levels has shrunk the noise.
        self.freedom = (values.shape[1] / max(values.shape[1] - len(states), 1)) ** 0.5

    def refine(self, residual: np.ndarray, flags: np.ndarray) -> None:
        """Move the mean of the unflagged ``residual`` into the levels."""
        offsets = _means(residual, flags, self._state, len(self._states))
        change = np.nan_to_num(_without_lines(self._levels + offsets) - self._levels)
        self._levels += change
        for array in (self._values, residual):
            _subtract(array, change, self._state)


def _without_lines(spectra: np.ndarray) -> np.ndarray:
    """A transmitter that is always on is told from the bandpass by the channels beside it."""
    out = spectra.copy()
    for column in out.T:
        spectrum = column[:, None].copy()
        guess, weight = first_guess(spectrum)
        cutoff = chosen_cutoff(guess, weight)[0]
        fit, wild = smooth_part(spectrum, guess, weight, cutoff, _LINE_CLIP)
        column[:] = np.where(wild & (spectrum > fit), fit, spectrum)[:, 0]
    return out


def _without_bursts(background: np.ndarray, firing: np.ndarray, cutoff: float) -> np.ndarray:
    """Interference too broad to stand out along the band is told from the sky by its abruptness.

    What the whole band shares is judged apart, since the sky would hide the rest.
    """
    sample = np.sort(background[some(len(background), _SAMPLED_CHANNELS)], axis=0)
    shared = sample[len(sample) // 8]
    calm = without_plateaus(np.where(firing, np.float32("nan"), shared)[None])[0]
    return without_plateaus(background - shared) + np.where(firing, shared, calm)


@kernel
def _subtract(values: np.ndarray, levels: np.ndarray, state: np.ndarray) -> None:
    for channel in range(len(values)):
        row, off, on = values[channel], levels[channel, 0], levels[channel, -1]
        for n in range(len(row)):
            row[n] -= on if state[n] else off


@kernel
def _means(values: np.ndarray, flags: np.ndarray, state: np.ndarray, states: int) -> np.ndarray:
    means = np.empty((len(values), states), np.float32)
    for channel in range(len(values)):
        for wanted in range(states):
            total, count = 0.0, 0
            for n, value in enumerate(values[channel]):
                if value == value and not flags[channel, n] and state[n] == wanted:
                    total += value
                    count += 1
            means[channel, wanted] = total / count
    return means
