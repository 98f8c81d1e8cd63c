"""Kernel: TEC, clock delay and phase offset, from phases that may wrap many times."""

import numpy as np

from xska21.instrument.measurement import PHASE_PER_TEC
from xska21.numerics.tones import periodogram, strongest_delay

FEWEST_CHANNELS = 8

# Radians of curvature across the band between the TECs that are tried.
_TRIAL_STEP = 1.0
_TURNS = np.arange(-64, 65)
# Residuals are correlated if so many slow shapes each hold this many times their share.
_SLOW_SHAPES, _CORRELATED = 4, 4.0


def fit_phases(
    gains: np.ndarray, frequency: np.ndarray, most: float, *, clock: bool, offset: bool
) -> np.ndarray:
    """(4, series): TEC, its error, the delay and its error, for gains (series, channel).

    The phase is ``PHASE_PER_TEC`` TEC / ν + 2π delay ν + offset, and TEC is within ± ``most``.
    """
    good, found = np.isfinite(gains) & (gains != 0), np.full((4, len(gains)), np.nan)
    turns = np.where(good, np.exp(1j * np.angle(np.where(good, gains, 1))), 0)
    design = np.column_stack([PHASE_PER_TEC / frequency, 2 * np.pi * frequency][: 1 + clock])
    guess = _searched(turns, frequency, most)
    for series in np.flatnonzero(good.sum(axis=1) >= FEWEST_CHANNELS):
        own = good[series]
        phases = guess[series, own] + np.angle(
            turns[series, own] * np.exp(-1j * guess[series, own])
        )
        values, errors = _fitted(phases, design[own], frequency[own], offset)
        found[:, series] = values[0], errors[0], values[-1] * clock, errors[-1] * clock
    return found


def _searched(turns: np.ndarray, frequency: np.ndarray, most: float) -> np.ndarray:
    """Unwrapped phases near to those of ``turns``: for each trial curvature, the best slope."""
    centred, bend = frequency - frequency.mean(), PHASE_PER_TEC / frequency
    bend = bend - np.polynomial.Polynomial.fit(centred, bend, 1)(centred)
    steps = int(most * np.ptp(bend) / _TRIAL_STEP + 0.5)
    trials = np.arange(-steps, steps + 1)[:, None] * bend * (_TRIAL_STEP / np.ptp(bend))
    peaks = [periodogram(turns * np.exp(-1j * each), frequency)[1].max(axis=1) for each in trials]
    guess = trials[np.argmax(peaks, axis=0)]
    guess += 2 * np.pi * np.outer(strongest_delay(turns * np.exp(-1j * guess), frequency), centred)
    return guess + np.angle(np.sum(turns * np.exp(-1j * guess), axis=1, keepdims=True))


def _fitted(
    phases: np.ndarray, design: np.ndarray, frequency: np.ndarray, offset: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares. With no free offset, the phases still lack a whole number of turns."""
    sizes = np.r_[np.linalg.norm(design, axis=0), 1]
    along = np.interp(frequency, frequency[[0, -1]], [-1, 1])
    slow = np.polynomial.legendre.legvander(along, design.shape[1] + _SLOW_SHAPES)
    columns = np.column_stack([design, np.ones(len(phases))]) / sizes
    count = columns.shape[1]
    basis, triangle = np.linalg.qr(np.hstack([columns, slow[:, count:]]))
    amplitudes, inverse = basis.T @ phases, np.linalg.inv(triangle[:count, :count]) / sizes[:, None]
    residual = phases - basis[:, :count] @ amplitudes[:count]
    variance = max(residual @ residual / (len(phases) - count), 1e-24)
    if (slow_variance := np.mean(amplitudes[count:] ** 2)) > _CORRELATED * variance:
        # As of smooth gains. The factor is that of Student's distribution.
        variance = slow_variance * _SLOW_SHAPES / (_SLOW_SHAPES - 2)
    values, covariance = inverse @ amplitudes[:count], variance * inverse @ inverse.T
    if offset:
        return values[:-1], np.sqrt(covariance.diagonal()[:-1])
    left = 2 * np.pi * (_TURNS + np.rint(values[-1] / (2 * np.pi))) - values[-1]
    odds = np.exp(((left**2).min() - left**2) / (2 * covariance[-1, -1]))
    best, slope = left[odds.argmax()], covariance[:-1, -1] / covariance[-1, -1]
    doubt = odds @ (left - best) ** 2 / odds.sum()
    known = variance * np.square(inverse[:-1, :-1]).sum(axis=1)
    return values[:-1] + slope * best, np.sqrt(known + slope**2 * doubt)
