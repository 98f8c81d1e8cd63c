"""The ionosphere as a thin, turbulent screen that the wind carries over an array.

References
----------
Mevius et al. (2016), Radio Science 51, 927.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import j0

from xska21.core.options import Model, Number
from xska21.instrument.measurement import PHASE_PER_TEC
from xska21.numerics.random import Key, stream

#: Of the layer, in metres.
HEIGHT = 3e5
#: At 150 MHz, where diffractive scales are stated.
TEC_PER_RADIAN = 150e6 / abs(PHASE_PER_TEC)

EARTH_RADIUS = 6.371e6
_WAVES = 512
_INNER_SCALE = 200.0


def pierce_points(
    positions: np.ndarray, directions: np.ndarray, height: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where paths cross a spherical layer, as metres east and north, and how they lengthen in it.

    ``positions`` and ``directions`` are east, north and up. A point is the sum of an antenna's
    part, (antenna, 2), and a direction's, (..., 2): the array is small beside the height.
    """
    up, shell = np.abs(directions[..., 2]), EARTH_RADIUS + height
    along = np.sqrt(shell**2 - EARTH_RADIUS**2 * (1 - up**2))
    distance = along - EARTH_RADIUS * up
    return positions[:, :2], distance[..., None] * directions[..., :2], shell / along


@dataclass(frozen=True)
class Ionosphere(Model):
    """Kolmogorov turbulence in the electron content, frozen into the wind.

    Parameters
    ----------
    diffractive_scale
        The distance in metres over which the phase at 150 MHz differs by a radian, rms. It is
        about 5 km on a poor night and 30 km on a good one.
    outer_scale
        The longest wave, in metres.
    height
        Of the layer, in metres.
    wind
        Its velocity to the east and to the north, in m/s.
    """

    diffractive_scale: Annotated[float, Number("m", least=1e3)] = 1e4
    outer_scale: Annotated[float, Number("m", least=1e4)] = 1e6
    height: Annotated[float, Number("m", least=5e4)] = HEIGHT
    wind: Annotated[tuple[float, float], Number("m / s", pair=True)] = (50.0, 20.0)

    def screen(self, key: Key) -> "Screen":
        """One realisation: a wave in each of many even steps of log wavenumber."""
        draw = stream(*key, "ionosphere")
        steps = (np.arange(_WAVES) + draw.random(_WAVES)) / _WAVES
        size = 2 * np.pi / self.outer_scale * (self.outer_scale / _INNER_SCALE) ** steps
        variance = size ** (-5 / 3)
        structure = 2 * variance @ (1 - j0(size * self.diffractive_scale))
        rms = np.sqrt(variance / structure) * TEC_PER_RADIAN
        heading = draw.uniform(0, 2 * math.pi, _WAVES)
        waves = size * np.array([np.cos(heading), np.sin(heading)])
        return Screen(self, waves, rms * (draw.normal(size=(_WAVES, 2)) @ [1, 1j]))


@dataclass(frozen=True)
class Screen:
    """Vertical TEC as a sum of plane ``waves``, (2, wave), with complex ``amplitudes``."""

    model: Ionosphere
    waves: np.ndarray
    amplitudes: np.ndarray

    def tec(self, positions: np.ndarray, directions: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """(time, antenna, source) along the path, for ``directions`` (time, source, 3)."""
        below, across, slant = pierce_points(positions, directions, self.model.height)
        across = across - seconds[:, None, None] * np.array(self.model.wind)
        lit = np.exp(1j * (below @ self.waves)) * self.amplitudes
        vertical = np.stack([(lit @ np.exp(1j * (at @ self.waves)).T).real for at in across])
        return vertical * slant[:, None]
