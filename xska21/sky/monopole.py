"""Formulas for the mean of the sky: an absorption trough, and smooth foregrounds.

References
----------
Bowman et al. (2018), Nature 555, 67; Hills et al. (2018), Nature 564, E32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, by_name
from xska21.core.units import checked_frequency, in_units
from xska21.sky.early.astrophysics import Astrophysics

#: The frequency in Hz over which foregrounds are written: x = ν / PIVOT.
PIVOT = 75e6


def flattened_gaussian(
    frequency: Any, amplitude: Any, centre: Any, width: Any, flattening: Any
) -> np.ndarray:
    """`FlattenedGaussian` as a function of arrays that broadcast."""
    depth = np.maximum(flattening, 1e-9)
    at_half = -np.log1p(np.expm1(-depth) / 2) / depth
    profile = at_half ** (4 * ((frequency - centre) / width) ** 2)
    return -amplitude * np.expm1(-depth * profile) / np.expm1(-depth)


@dataclass(frozen=True)
class FlattenedGaussian(Model):
    """An absorption trough with a flat floor. The defaults are those that EDGES published.

    Parameters
    ----------
    amplitude
        Its depth in K, positive for absorption.
    centre, width
        In Hz. The width is the full one at half the depth.
    flattening
        The optical depth τ that saturates the profile; 0 gives a Gaussian.
    """

    amplitude: Annotated[float, Number("K")] = 0.5
    centre: Annotated[float, Number("Hz", least=1e6)] = 78e6
    width: Annotated[float, Number("Hz", least=1e3)] = 19e6
    flattening: Annotated[float, Number(least=0)] = 7.0

    def __call__(self, frequency: Any) -> np.ndarray:
        """The brightness in K."""
        return flattened_gaussian(checked_frequency(frequency), **vars(self))


@dataclass(frozen=True)
class Form:
    """A foreground as a sum of at most ``most`` terms, or as the exponential of one."""

    terms: Callable[[np.ndarray, np.ndarray], np.ndarray]
    most: int = 12
    is_exponential: bool = False

    def basis(self, frequency: np.ndarray, count: int) -> np.ndarray:
        """(channel, term)."""
        return self.terms(frequency[:, None] / PIVOT, np.arange(count))


def _edges(x: np.ndarray, term: np.ndarray) -> np.ndarray:
    powers, logs = np.array([[-2.5, -2.5, -2.5, -4.5, -2], [0, 1, 2, 0, 0]])[:, term]
    return x**powers * np.log(x) ** logs


def _linlog(x: np.ndarray, term: np.ndarray) -> np.ndarray:
    return x**-2.5 * np.log(x) ** term


def _logs(x: np.ndarray, term: np.ndarray) -> np.ndarray:
    return np.log(x) ** term


FORMS = {
    "edges": Form(_edges, most=5),
    "linlog": Form(_linlog),
    "log-polynomial": Form(_logs, is_exponential=True),
}


@dataclass(frozen=True)
class SmoothForeground(Model):
    """The mean spectrum of the radio sky. The default is 1750 K at 75 MHz, with index −2.55.

    Parameters
    ----------
    form
        With x = ν / 75 MHz, ``"log-polynomial"`` is exp(Σ aₙ lnⁿx) K, and ``"linlog"`` is
        x^−2.5 Σ aₙ lnⁿx. ``"edges"`` is x^−2.5 (a₀ + a₁ ln x + a₂ ln²x) + a₃ x^−4.5 + a₄ x⁻²,
        whose last terms are the ionosphere's absorption and emission to first order.
    coefficients
        The aₙ, as `~xska21.fit_signal` gives them.
    """

    form: str = "log-polynomial"
    coefficients: tuple[float, ...] = (7.4674, -2.55, -0.05)

    def __post_init__(self) -> None:
        most = by_name(self.form, FORMS, "foreground").most
        values = np.atleast_1d(in_units(np.asarray(self.coefficients), "", "coefficients"))
        if values.ndim != 1 or not 0 < len(values) <= most or not np.isfinite(values).all():
            raise InputError(f"coefficients must be from 1 to {most} finite numbers")
        self._set("coefficients", tuple(values.tolist()))

    def __call__(self, frequency: Any) -> np.ndarray:
        """The brightness in K."""
        form = by_name(self.form, FORMS, "foreground")
        total = form.basis(checked_frequency(frequency), len(self.coefficients)) @ self.coefficients
        return np.exp(total) if form.is_exponential else total


def signal_model(model: Any) -> Astrophysics | FlattenedGaussian:
    """The model of the global signal that a name or an instance stands for."""
    if isinstance(model, Astrophysics | FlattenedGaussian):
        return model
    models: dict[str, Any] = {"flattened-gaussian": FlattenedGaussian, "physical": Astrophysics}
    return by_name(model, models, "model of the signal")()
