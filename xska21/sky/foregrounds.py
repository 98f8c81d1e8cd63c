"""Diffuse foregrounds as Gaussian fields.

References
----------
Santos, Cooray & Knox (2005), ApJ 625, 575.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from xska21.core.brightness import CMB_TEMPERATURE, galactic_temperature
from xska21.core.options import Kelvin, Number, Real, Switch
from xska21.sky.scene import Component, Layer, Mixture, Scene, series_terms

_PIVOT_FREQUENCY = 130e6
_PIVOT_MULTIPOLE = 1000.0
_LOWEST_MULTIPOLE = 10.0
# Spectra are expanded about this frequency, whatever the band, so that all bands see one sky.
_MIDDLE = 1e9

Power = Annotated[float, Number("K2", least=0)]
Coherence = Annotated[float, Number(least=0.2)]


def falling_power(multipole: np.ndarray, slope: float) -> np.ndarray:
    """(1000 / ℓ)^``slope``; flat below ℓ = 10."""
    return (_PIVOT_MULTIPOLE / np.maximum(multipole, _LOWEST_MULTIPOLE)) ** slope


def unit_variance_power(multipole: np.ndarray, slope: float) -> np.ndarray:
    """`falling_power` of a field whose variance over the whole sky is 1; ``slope`` exceeds 2."""
    variance = falling_power(np.array(0), slope) * _LOWEST_MULTIPOLE**2 * slope / (slope - 2)
    return falling_power(multipole, slope) * 4 * np.pi / variance


@dataclass(frozen=True)
class DiffuseForeground(Component):
    """C_ℓ(ν, ν') = A (1000 / ℓ)^β (ν₀² / ν ν')^α exp(-ln²(ν / ν') / 2ξ²), with ν₀ = 130 MHz.

    ``amplitude`` is A, in K². The spectrum is flat below ℓ = 10.
    """

    amplitude: Power
    beta: Real
    alpha: Real
    xi: Coherence

    def mean_temperature(self, frequency: np.ndarray) -> np.ndarray:
        """The mean over the sky, in K."""
        return np.zeros(len(frequency))

    def layer(self, scene: Scene) -> Layer:
        """A few maps, each with one term of the Taylor series of the correlation."""
        x = np.log(scene.frequency / _MIDDLE) / self.xi
        scale = (_PIVOT_FREQUENCY / scene.frequency) ** self.alpha * np.exp(-(x**2) / 2)
        spectra = series_terms(x, 0.5) * scale[:, None]
        power = self.amplitude * falling_power(scene.canvas.multipole, self.beta)
        fields = scene.gaussian_fields((type(self).__name__,), slice(0, spectra.shape[1]), power)
        return Mixture(
            spectra, fields, self.mean_temperature(scene.frequency) * scene.canvas.monopole
        )


@dataclass(frozen=True)
class Synchrotron(DiffuseForeground):
    """Galactic synchrotron. With ``mean``, it varies about 25 (408 MHz / ν)^2.75 K."""

    amplitude: Power = 700e-6
    beta: Real = 2.4
    alpha: Real = 2.8
    xi: Coherence = 4.0
    mean: Switch = True

    def mean_temperature(self, frequency: np.ndarray) -> np.ndarray:
        """The mean over the sky, in K."""
        return self.mean * galactic_temperature(frequency)


@dataclass(frozen=True)
class DiffuseSources(DiffuseForeground):
    """Extragalactic point sources, as a Gaussian field."""

    amplitude: Power = 57e-6
    beta: Real = 1.1
    alpha: Real = 2.07
    xi: Coherence = 1.0


@dataclass(frozen=True)
class GalacticFreeFree(DiffuseForeground):
    """Free-free emission from the Galaxy."""

    amplitude: Power = 0.088e-6
    beta: Real = 3.0
    alpha: Real = 2.15
    xi: Coherence = 35.0


@dataclass(frozen=True)
class ExtragalacticFreeFree(DiffuseForeground):
    """Free-free emission from other galaxies."""

    amplitude: Power = 0.014e-6
    beta: Real = 1.0
    alpha: Real = 2.1
    xi: Coherence = 35.0


@dataclass(frozen=True)
class CMB(Component):
    """The microwave background, as the same ``temperature`` everywhere."""

    temperature: Kelvin = CMB_TEMPERATURE

    def layer(self, scene: Scene) -> Layer:
        """A constant."""
        constant = np.eye(1, len(scene.canvas.ring), dtype=complex) * scene.canvas.monopole
        return Mixture(np.full((len(scene.frequency), 1), self.temperature), constant)
