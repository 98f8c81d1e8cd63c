"""The mean ionosphere over one antenna with a wide beam.

References
----------
Vedantham et al. (2014), MNRAS 437, 1056; Rogers et al. (2015), Radio Science 50, 130.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from xska21.core.options import Kelvin, Model, Number, built
from xska21.core.units import FWHM_PER_SIGMA
from xska21.instrument.ionosphere import EARTH_RADIUS, pierce_points

#: Of a dipole over a ground plane, in degrees.
DIPOLE_FWHM = 90.0

_D_LAYER, _F_LAYER = 75e3, (2e5, 4e5)
# The square of the plasma frequency, in Hz², for each electron in a m³; and a TECU, in 1/m².
_PLASMA, _TECU = 80.616, 1e16
_GROUND = 300.0
_RINGS = np.linspace(0, 1, 129)


@dataclass(frozen=True)
class Rays:
    """Rings of an antenna's beam, as (channel, ring).

    A ring has a part of the ``beam``, and sees the sky between two ``edges``, which are zenith
    angles in radians above the ionosphere. Its optical depth is ``opacity`` times its ``path``.
    """

    edges: np.ndarray
    beam: np.ndarray
    path: np.ndarray
    opacity: float
    temperature: float

    @cached_property
    def share(self) -> np.ndarray:
        """Of the beam, less what is absorbed."""
        return self.beam * np.exp(-self.opacity * self.path)

    @property
    def transmission(self) -> np.ndarray:
        """The share of an even sky that arrives."""
        return self.share.sum(axis=1)

    @property
    def emission(self) -> np.ndarray:
        """The K that come from the D layer, and from the ground where rays are turned back."""
        escaping = self.beam.sum(axis=1)
        return self.temperature * (escaping - self.transmission) + _GROUND * (1 - escaping)


@dataclass(frozen=True)
class LayeredIonosphere(Model):
    """An F layer that refracts, over a D layer that absorbs and emits. The defaults suit night.

    Refraction keeps surface brightness, so it changes the spectrum only of a sky that is uneven,
    until low rays are turned back to the ground.

    Parameters
    ----------
    tec
        The F layer's electrons, in 10¹⁶ per m², spread evenly from 200 to 400 km.
    opacity
        The D layer's optical depth overhead at 100 MHz. It goes as ν⁻², and lies at 75 km.
    temperature
        Of the D layer's electrons, in K.
    """

    tec: Annotated[float, Number(least=0, most=300)] = 10.0
    opacity: Annotated[float, Number(least=0, most=10)] = 0.005
    temperature: Kelvin = 800.0

    def index(self, frequency: np.ndarray) -> np.ndarray:
        """The F layer's refractive index; nearly 0 below its plasma frequency."""
        plasma = _PLASMA * self.tec * _TECU / (_F_LAYER[1] - _F_LAYER[0])
        return np.sqrt(np.maximum(1 - plasma / frequency**2, 1e-12))

    def refraction(self, frequency: np.ndarray, zenith_angle: Any) -> np.ndarray:
        """How much farther from the zenith a source is than it seems, in radians like the angle."""
        index, impact = self.index(frequency), EARTH_RADIUS * np.sin(zenith_angle)
        entering, leaving = (
            np.arcsin(np.minimum(sine / index, 1)) - np.arcsin(sine)
            for sine in (impact / (EARTH_RADIUS + height) for height in _F_LAYER)
        )
        return entering - leaving

    def rays(self, frequency: np.ndarray, beam_fwhm: Any = DIPOLE_FWHM) -> Rays:
        """For a Gaussian beam that points up and ends at the horizon."""
        hertz, sigma = frequency[:, None], np.radians(beam_fwhm)[..., None] / FWHM_PER_SIGMA
        horizon = np.minimum(np.pi / 2, 6 * sigma)
        escaping = np.minimum(self.index(hertz) * (1 + _F_LAYER[0] / EARTH_RADIUS), 1)
        edges = np.minimum(np.arcsin(escaping), horizon) * _RINGS
        beam = _gathered(edges, sigma) / _gathered(horizon * _RINGS, sigma).sum(-1, keepdims=True)
        up = np.cos(_middles(edges))[..., None] * [0, 0, 1]
        path = pierce_points(np.zeros((1, 3)), up, _D_LAYER)[2] * (100e6 / hertz) ** 2
        bent = edges + self.refraction(hertz, edges)
        return Rays(bent, beam, path, self.opacity, self.temperature)


def layers_of(ionosphere: Any) -> LayeredIonosphere | None:
    """What an option stands for: True, False or None, a table of options, or the thing itself."""
    if ionosphere is None or ionosphere is False:
        return None
    return built(LayeredIonosphere, {} if ionosphere is True else ionosphere, "ionosphere")


def _middles(edges: np.ndarray) -> np.ndarray:
    return (edges[..., 1:] + edges[..., :-1]) / 2


def _gathered(edges: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    return -np.diff(np.cos(edges)) * np.exp(-0.5 * (_middles(edges) / sigma) ** 2)
