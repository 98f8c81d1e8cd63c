"""A spectrum's residual as a function of its signal and ionosphere, with foregrounds solved for."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from xska21.core.errors import InputError
from xska21.instrument.layers import Rays
from xska21.sky.monopole import Form
from xska21.validation.monopole.space import Range, Signal, values_at

_MOST_STEPS = 30


@dataclass(frozen=True)
class Setup:
    """What is fitted to every spectrum. ``layers`` are the ionosphere's free parameters."""

    frequency: np.ndarray
    signal: Signal | None
    form: Form
    n_terms: int
    rays: Rays | None
    layers: tuple[Range, ...]

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The signal's, and then the ionosphere's."""
        return (() if self.signal is None else self.signal.ranges) + self.layers


@dataclass(frozen=True)
class Parts:
    """In K on every channel; ``foreground`` holds the ionosphere's glow, and both are as received.

    ``slopes`` are the changes of the weighted model with each of the ``coefficients``.
    """

    signal: np.ndarray
    foreground: np.ndarray
    coefficients: np.ndarray
    slopes: np.ndarray
    transmission: np.ndarray


class Problem:
    """One spectrum, whose missing channels have a ``root_weight`` of zero and finite values."""

    def __init__(self, setup: Setup, kelvin: np.ndarray, root_weight: np.ndarray) -> None:
        self.setup, self.kelvin, self.root_weight = setup, kelvin, root_weight
        self._basis = setup.form.basis(setup.frequency, setup.n_terms)
        self._overhead = lru_cache(maxsize=8)(self._trace)

    def _trace(self, *places: float) -> tuple[np.ndarray, np.ndarray]:
        if self.setup.rays is None:
            return np.ones_like(self.kelvin), np.zeros_like(self.kelvin)
        rays = replace(self.setup.rays, **values_at(self.setup.layers, places))
        return rays.transmission, rays.emission

    def parts(self, places: np.ndarray, coefficients: np.ndarray | None = None) -> Parts:
        """The model at the ``places`` of the setup's ranges: with the best foreground, or this."""
        own = len(places) - len(self.setup.layers)
        transmission, emission = self._overhead(*places[own:])
        signal = transmission * (
            0 if self.setup.signal is None else self.setup.signal(places[:own])
        )
        if coefficients is None:
            coefficients = self._solved(self.kelvin - signal - emission, transmission)
        foreground, slopes = self._foreground(coefficients, transmission)
        return Parts(signal, foreground + emission, coefficients, slopes, transmission)

    def residual(self, places: np.ndarray, coefficients: np.ndarray | None = None) -> np.ndarray:
        """Data less model, weighted."""
        parts = self.parts(places, coefficients)
        return (self.kelvin - parts.foreground - parts.signal) * self.root_weight

    def _foreground(
        self, coefficients: np.ndarray, transmission: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        total, slope = self._basis @ coefficients, transmission
        if self.setup.form.is_exponential:
            total = np.exp(np.minimum(total, 50))
            slope = total * transmission
        return total * transmission, self._basis * (slope * self.root_weight)[:, None]

    def _solved(self, target: np.ndarray, transmission: np.ndarray) -> np.ndarray:
        """By Gauss and Newton, from a fit to the logarithm if the form is not linear."""
        weighted = target * self.root_weight
        if not self.setup.form.is_exponential:
            return _solve(self._basis * (transmission * self.root_weight)[:, None], weighted)
        if not (self.kelvin[self.root_weight > 0] > 0).all():
            raise InputError("a log-polynomial needs a positive spectrum; use foreground='linlog'")
        logs = np.log(np.maximum(target, 1e-3) / np.maximum(transmission, 1e-9))
        coefficients = _solve(self._basis * weighted[:, None], logs * weighted)
        for _ in range(_MOST_STEPS):
            model, slopes = self._foreground(coefficients, transmission)
            step = _solve(slopes, weighted - model * self.root_weight)
            coefficients = coefficients + step
            if np.linalg.norm(slopes @ step) < 1e-9 * np.linalg.norm(weighted):
                break
        return coefficients


def _solve(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    scale = np.linalg.norm(design, axis=0).clip(1e-300)
    return np.linalg.lstsq(design / scale, target, rcond=1e-14)[0] / scale
