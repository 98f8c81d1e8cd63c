"""Kernels: the likelihood of a spectrum whose covariance comes from samples, and its mode.

References
----------
Hartlap, Simon & Schneider (2007), A&A 464, 399; Sellentin & Heavens (2016), MNRAS 456, L132.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import least_squares

from xska21.core.backend import Array
from xska21.inference.gradients.extra import library
from xska21.inference.optima import Curvature, Optimum
from xska21.inference.spaces import Space, named
from xska21.inference.spectra.models import Templates
from xska21.numerics.random import stream
from xska21.numerics.wishart import hartlap
from xska21.stats.suppression import LossModel

FORMS = ("calibrated", "sellentin-heavens", "hartlap")
_TRIALS, _STARTS = 32, 6
# In χ²: a mode that is no worse than this is within 2 σ.
_RIVAL = 4.0
_SCAN, _WHOLE_PRIOR, _ONE_SIGMA = 101, 3.5, 0.6827


class Whitened(NamedTuple):
    """The data and the templates in units of the sample covariance's root."""

    data: Array
    templates: Templates
    samples: Array


@dataclass(frozen=True)
class Likelihood:
    """One of the `FORMS`, for a fit that measures so many numbers."""

    form: str
    loss: type[LossModel] | None
    fitted: int = 0

    def __call__(self, parameters: dict[str, Array], given: Whitened) -> Array:
        """Its logarithm, in JAX."""
        xp = library("jax.numpy")
        return self.of(xp, xp.sum(self.residual(xp, parameters, given) ** 2), given)

    def residual(self, xp: Any, parameters: dict[str, Array], given: Whitened) -> Array:
        """The sum of its squares is χ², without Hartlap's factor."""
        return given.templates.power(xp, self.loss, parameters) - given.data

    def of(self, xp: Any, chi2: Array, given: Whitened) -> Array:
        """Its logarithm at this χ²."""
        if self.form == "hartlap":
            return -hartlap(given.samples, len(given.data)) * chi2 / 2
        return -self._exponent(given) / 2 * xp.log1p(chi2 / (given.samples - 1))

    def weight(self, chi2: float, given: Whitened) -> float:
        """The factor on χ² of the Gaussian that has the same variance about a best fit."""
        if self.form == "hartlap":
            return hartlap(given.samples, len(given.data))
        return (self._exponent(given) - self.fitted - 2) / (given.samples - 1 + chi2)

    def _exponent(self, given: Whitened) -> Array:
        # A linear fit's error, over its estimate, is Student's t with N − 1 − p + m degrees.
        spare = given.samples - 1 - len(given.data) + self.fitted
        return spare + self.fitted if self.form == "calibrated" else given.samples


def best_fit(
    form: str, loss: type[LossModel] | None, given: Whitened, space: Space, start: np.ndarray
) -> tuple[Likelihood, Optimum]:
    """By least squares, from ``start`` and from the best of many points in the priors."""
    axes, likelihood = space.axes, Likelihood(form, loss)

    def misfit(x: np.ndarray, weight: float) -> np.ndarray:
        residual = likelihood.residual(np, named(space.shapes, axes.flat(np, x)), given)
        return np.r_[np.sqrt(weight) * residual, axes.stiffness * x]

    def solved(x: np.ndarray, weight: float) -> Any:
        return least_squares(
            misfit, x, bounds=axes[3:], x_scale="jac", args=(weight,), max_nfev=2000
        )

    bins, weight = len(given.data), hartlap(given.samples, len(given.data))
    modes = [found := solved(start, weight)]
    if space.free != ["amplitude"]:
        # Baryon oscillations and a loss's corner make several minima.
        trials = stream(0).uniform(-1.7, 1.7, (_TRIALS, space.size)).clip(*axes[3:])
        trials[:, np.array(space.names()) == "amplitude"] = found.x[0]
        trials = trials[np.argsort([np.sum(misfit(x, weight) ** 2) for x in trials])[:_STARTS]]
        modes += [solved(x, weight) for x in trials]
        # A start must do clearly better, so that what the data leave open stays the model's own.
        other = min(modes[1:], key=lambda fit: fit.cost)
        found = other if other.cost < found.cost - 1e-3 else found
    spread = Curvature.of(found.jac.T @ found.jac).covariance
    seen = np.sum(found.jac[:bins] @ spread * found.jac[:bins])
    likelihood = Likelihood(form, loss, round(seen))
    for _ in range(2):
        weight = likelihood.weight(np.sum(misfit(found.x, 1)[:bins] ** 2), given)
        found = solved(found.x, weight)
    level = likelihood.of(np, np.sum(found.fun[:bins] ** 2) / weight, given)
    rivals = tuple(m.x for m in modes if np.sum(misfit(m.x, weight) ** 2) < 2 * found.cost + _RIVAL)
    matrix = found.jac.T @ found.jac
    if "bao_scale" in space.free:
        place = space.names().index("bao_scale")
        matrix[place, place] -= _excess(lambda x: misfit(x, weight), found, space, place)
    curvature = Curvature.of(matrix)
    return likelihood, Optimum(found.x, curvature, float(level), bool(found.success), rivals)


def _excess(misfit: Callable[..., np.ndarray], found: Any, space: Space, place: int) -> float:
    """How much too high the curvature is, if an error is to hold 68% of one number's posterior.

    Faint oscillations give a broad peak with long tails. The other numbers follow linearly.
    """
    width = np.sqrt(Curvature.of(found.jac.T @ found.jac).diagonal(-1)[place])
    reach, axis = np.linspace(-1, 1, _SCAN), np.eye(space.size)[place]
    at = found.x[place] + np.r_[_WHOLE_PRIOR * reach, 5 * width * reach]
    steps = np.unique(at.clip(space.axes.low[place], space.axes.high[place])) - found.x[place]
    residuals = np.array([misfit(found.x + step * axis) for step in steps])
    rest = np.delete(found.jac, place, axis=1)
    pulls = residuals @ rest
    chi2 = np.sum(residuals**2, axis=1)
    chi2 -= np.sum(pulls @ Curvature.of(rest.T @ rest).covariance * pulls, axis=1)
    mass = cumulative_trapezoid(np.exp((chi2.min() - chi2) / 2), steps, initial=0)
    sizes = np.unique(np.abs(steps))
    held = np.interp(sizes, steps, mass) - np.interp(-sizes, steps, mass)
    return width**-2 - np.interp(_ONE_SIGMA * mass[-1], held, sizes) ** -2
