"""Kernels: how far each power or amplitude lies above its background, in units of the noise.

The background is a fixed level in each channel plus a smooth curve in each spectrum. So it
follows any bandpass, and the sky however bright. Axes are (frequency, time); NaN is missing.
"""

import numpy as np

from xska21.rfi.bursts import bursts
from xska21.rfi.fitting import (
    ROUNDING,
    Detector,
    best_spacing,
    calmed,
    is_positive,
    levels,
    means,
    outliers,
    sampled,
    states_of,
    usual_size,
    weights,
)
from xska21.rfi.robust import SIGMA_PER_MEDIAN, median, transposed
from xska21.rfi.splines import smoothed
from xska21.rfi.terraces import terraces

_ROUNDS = 3
_LEAST_CONTRAST = 20
_LINE_CLIP = 5.5 * SIGMA_PER_MEDIAN
_END, _END_DOUBT = 4, 8
# A spectrum that loses this much more of the band than usual has no background to trust.
_MOST_LOST = 0.4


def score_powers(
    values: np.ndarray, firing: np.ndarray, precision: np.ndarray | None, detect: Detector
) -> tuple[np.ndarray, np.ndarray]:
    """The score and its flags. The noise diode is on at the times that are ``firing``."""
    states = states_of(firing)
    values, broad = _prepared(values, states, firing)
    floor = ROUNDING * np.abs(median(sampled(values)))[:, None]
    bandpass = _Bandpass(values, states)
    broad |= terraces(values, floor, precision)
    values[broad] = np.nan
    guess = calmed(values)
    flags = guess != values
    weight = weights(values, flags) * ~bandpass.lines[:, None]
    spacing = best_spacing(guess, weight)[0]
    for number in range(_ROUNDS):
        background = smoothed(guess, weight, spacing)
        score = values - background
        if number:
            bandpass.refine(score, flags)
        if precision is not None:
            score *= precision
        score /= np.maximum(bandpass.shrinkage * SIGMA_PER_MEDIAN * usual_size(score), floor)
        # Until the levels are refined, their errors would look like long, faint lines.
        flags = (detect if number else outliers)(score, flags)
        if number < _ROUNDS - 1:
            guess, weight = np.where(flags, background, values), weights(values, flags)
    flags |= broad
    lost = means(flags.astype(np.float32), np.isnan(score) & ~broad)
    return score, flags | (lost > median(lost) + _MOST_LOST)


def _prepared(
    values: np.ndarray, states: np.ndarray, firing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A copy without broad bursts, on a scale where noise is nearly Gaussian; and the bursts."""
    powers = np.abs(values) if values.dtype.kind == "c" else values
    sample, usual = sampled(powers), levels(powers, states)
    is_total = is_positive(powers)
    excess = powers - np.nan_to_num(usual).T @ states
    broad = bursts(excess / usual[0, :, None] if is_total else excess, firing)
    powers = np.where(broad, np.float32("nan"), powers)
    steps = np.abs(np.diff(sample, axis=0, prepend=np.float32("nan")) / sample)
    if is_total and median(steps.ravel()) < 1 / _LEAST_CONTRAST:
        # A gain then only shifts a spectrum, and the radiometer noise is the same throughout.
        return np.log(np.maximum(powers, np.float32(1e-37))), broad
    is_skewed = is_total and values.dtype.kind != "c"
    return np.sqrt(np.maximum(powers, 0)) if is_skewed else powers, broad


class _Bandpass:
    """Each channel's level in each state of the diode, which is taken from ``values`` in place."""

    def __init__(self, values: np.ndarray, states: np.ndarray) -> None:
        self._values, self._states = values, states
        found = levels(values, states, steadied=True)
        self._levels = np.nan_to_num([_without_lines(level) for level in found])
        #: The channels in which a transmitter seems to be on for most of the time.
        self.lines = self._levels[0] < found[0]
        values -= self._levels.T @ self._states
        #: By how much fitting the levels has shrunk the noise.
        self.shrinkage = (states.shape[1] / max(states.shape[1] - len(states), 1)) ** 0.5

    def refine(self, residual: np.ndarray, flags: np.ndarray) -> None:
        """Move the mean of the unflagged ``residual`` into the levels."""
        spectra, flags = transposed(residual), transposed(flags)
        offsets = [means(spectra, flags | ~state[:, None]) for state in self._states]
        better = [_without_lines(level) for level in self._levels + offsets]
        change = np.nan_to_num(better - self._levels)
        self._levels += change
        change = change.T @ self._states
        self._values -= change
        residual -= change


def _without_lines(spectrum: np.ndarray) -> np.ndarray:
    """A transmitter that is always on is told from the bandpass by the channels beside it."""
    values = spectrum[:, None]
    guess = calmed(values)
    weight = weights(values, guess != values)
    spacing = best_spacing(guess, weight)[0]
    fit = smoothed(guess, weight, spacing)
    limit = _LINE_CLIP * usual_size(values - fit)
    # The ends have neighbours on one side only, so no fit to those is sure of them.
    limit[:_END] *= _END_DOUBT
    limit[-_END:] *= _END_DOUBT
    wild = np.abs(values - fit) > limit
    fit = smoothed(np.where(wild, fit, values), weights(values, wild), spacing)
    return np.where(wild & (values > fit), fit, values)[:, 0]
