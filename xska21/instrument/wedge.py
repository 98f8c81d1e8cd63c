"""The foreground wedge: how far along the band a chromatic instrument can throw a smooth sky."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from xska21.core.options import Model, Number, built
from xska21.core.units import REST_FREQUENCY
from xska21.geometry.line import LineOfSight, channel_spacing


@dataclass(frozen=True)
class WedgeEdge(Model):
    """The line k∥ = k⊥ sin(``angle``) r H / c (1 + z) + ``buffer``, under which foregrounds lie.

    Parameters
    ----------
    angle
        How far from the pointing a source may be, in degrees; by default, at the horizon.
    buffer
        A margin in k∥, in 1/Mpc.
    """

    angle: Annotated[float, Number("deg", least=0, most=90)] = 90.0
    buffer: Annotated[float, Number("1 / Mpc", least=0)] = 0.0

    def delay_per_multipole(self, frequency: np.ndarray) -> np.ndarray:
        """In seconds: the baseline that sees ℓ is ℓ / 2π wavelengths long."""
        return math.sin(math.radians(self.angle)) / (2 * np.pi * frequency)

    def slope(self, line: LineOfSight) -> np.ndarray:
        """k∥ / k⊥ in each channel."""
        delay = self.delay_per_multipole(_frequency(line)) * line.distance
        return delay * _wavenumber_per_delay(line)

    def buffer_delay(self, line: LineOfSight) -> np.ndarray:
        """The buffer in each channel, in seconds."""
        return self.buffer / _wavenumber_per_delay(line)

    def window(self, line: LineOfSight, multipole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal (channel, wave), and for each (wave, multipole) whether it is outside.

        The edge's delay falls as 1 / ν, so waves in ln ν follow it across any band.
        """
        frequency = _frequency(line)
        half = channel_spacing(frequency) / 2
        low, high = np.log(frequency[0] - half[0]), np.log(frequency[-1] + half[-1])
        cycles = np.arange(len(frequency)) / (2 * (high - low))
        waves = np.linalg.qr(np.cos(2 * np.pi * np.outer(np.log(frequency) - low, cycles)))[0]
        slope = np.mean(self.delay_per_multipole(frequency) * frequency)
        edge = slope * multipole + np.mean(self.buffer_delay(line) * frequency)
        return waves, cycles[:, None] > edge


def edge_of(wedge: Any) -> WedgeEdge:
    """What ``wedge=`` stands for: True for the horizon, an angle, or a table of options."""
    if isinstance(wedge, WedgeEdge | Mapping):
        return built(WedgeEdge, wedge, "wedge")
    return WedgeEdge() if wedge is True else WedgeEdge(wedge)


def _frequency(line: LineOfSight) -> np.ndarray:
    return REST_FREQUENCY / (1 + line.redshift)


def _wavenumber_per_delay(line: LineOfSight) -> np.ndarray:
    return 2 * np.pi * channel_spacing(_frequency(line)) / line.width
