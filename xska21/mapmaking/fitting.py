"""Kernels: a noise spectrum with its errors, and the `Flicker` that fits it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import least_squares

from xska21.core.errors import InputError
from xska21.instrument.flicker import Flicker
from xska21.mapmaking.periodogram import Bins, Sums

# Of ln white, ln knee in cycles per sample, alpha and beta.
_BOUNDS = ([-50, -25, 0.05, 0.05], [10, 25, 4, 1])
_REWEIGHTINGS = 4
# So that a parameter which the data leave open gets a huge error.
_LEAST_CURVATURE = 1e-12


@dataclass(frozen=True)
class Spectrum:
    """One-sided densities as (frequency, delay); NaN where no series is long enough."""

    delay_density: np.ndarray
    leakage: np.ndarray
    mode_count: np.ndarray
    #: The share of all delays that is in each bin.
    widths: np.ndarray

    @classmethod
    def of(cls, sums: Sums, bins: Bins) -> Self:
        """From the sums over all series."""
        if not sums.weight.any():
            raise InputError(
                "no stretch has enough samples that vary and are not flagged; "
                "check FLAG, WEIGHT and scan_number"
            )
        weight = np.where(sums.weight > 0, sums.weight, np.nan)[:, None]
        unit = 2 * bins.interval * sums.scale.sum() / sums.weight.sum() / weight
        leakage = sums.leakage[:, None] * unit
        return cls(sums.power * unit, leakage, bins.mode_count(sums), bins.delays.mean(axis=0))

    def scatter(self, density: np.ndarray) -> np.ndarray:
        """Of each bin, if that were the true density."""
        return (np.abs(density) + self.leakage) / np.sqrt(self.mode_count.clip(1e-100))

    @property
    def delay_density_error(self) -> np.ndarray:
        """Of each bin."""
        return self.scatter(self.delay_density)

    @property
    def noise_density(self) -> np.ndarray:
        """In one channel: the mean over delays."""
        return self.delay_density @ self.widths

    @property
    def noise_density_error(self) -> np.ndarray:
        """Of each bin."""
        return np.linalg.norm(self.delay_density_error * self.widths, axis=1)


@dataclass(frozen=True)
class Fit:
    """The parameters with their errors, and the density that they give one channel."""

    white: float
    knee: float
    alpha: float
    beta: float
    white_error: float
    knee_error: float
    alpha_error: float
    beta_error: float
    model: np.ndarray
    reduced_chi2: float
    converged: bool


def fit_flicker(spectrum: Spectrum, bins: Bins) -> Fit:
    """Whittle's fit, by reweighted least squares."""
    used = np.isfinite(spectrum.delay_density)
    if used.any(axis=1).sum() < len(_BOUNDS[0]):
        raise InputError("the stretches are too short to fit a spectrum; give longer ones")
    level = float(np.nanmedian(np.abs(spectrum.delay_density[-1])))

    def model(x: np.ndarray) -> np.ndarray:
        flicker = Flicker(np.exp(x[1]) / bins.interval, x[2], x[3])
        in_time = bins.over_frequency(flicker.excess(bins.frequency.clip(bins.frequency[1])))
        along = bins.of_correlation(flicker.correlation(bins.band))
        return level * np.exp(x[0]) * (1 + np.outer(in_time, along))

    def misses(x: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        return np.where(used, (model(x) - spectrum.delay_density) / scatter, 0).ravel()

    x, guess = np.array([0, -4.0, 1.0, 0.5]), np.abs(spectrum.delay_density).clip(level)
    for _ in range(_REWEIGHTINGS):
        found = least_squares(misses, x, bounds=_BOUNDS, args=(spectrum.scatter(guess),))
        x, guess = found.x, model(found.x)
    values = np.array([level * np.exp(x[0]), np.exp(x[1]) / bins.interval, *x[2:]])
    errors = _errors(found.jac.reshape(*used.shape, -1), found.fun.reshape(used.shape))
    numbers = np.r_[values, errors * [*values[:2], 1, 1]].tolist()
    chi2 = 2 * found.cost / max(used.sum() - len(x), 1)
    return Fit(*numbers, guess @ spectrum.widths, chi2, found.success)  # type: ignore[call-arg]


def _errors(slopes: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """The larger of what the mode counts say and of the scatter between bins of frequency.

    Only the second knows that neighbouring delays are correlated, or that the model fits badly.
    """
    parts = np.einsum("fdi,fdj->fij", slopes, slopes)
    curvature = parts.sum(axis=0) + _LEAST_CURVATURE * np.eye(slopes.shape[2])
    pulls = np.einsum("fdi,fd->fi", slopes, misses)
    shifts = np.einsum("fij,fj->fi", np.linalg.pinv(curvature - parts, hermitian=True), pulls)
    return np.sqrt(np.maximum(np.linalg.inv(curvature).diagonal(), np.sum(shifts**2, axis=0)))
