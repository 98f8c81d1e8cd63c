"""Navigation satellites, seen through the beam and its sidelobes.

The orbits are circles with each system's radius, tilt and number; they are not ephemerides.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from xska21.core.options import Model, Number
from xska21.instrument.patterns import REACH
from xska21.instrument.response import Response

_EARTH_RADIUS, _EARTH_GM = 6371.0, 398600.4  # km, km³/s²
_BOLTZMANN = 1.380649e-23
_FINEST_DETAIL = 0.25e6
_ENVELOPE_POINTS = 512


@dataclass(frozen=True)
class _System:
    radius: float
    tilt: float
    planes: int
    per_plane: int
    #: Carriers and chip rates, in MHz.
    signals: tuple[tuple[float, float], ...]

    def positions(self, time: np.ndarray) -> np.ndarray:
        """(satellite, time, 3), in km from the Earth's centre."""
        plane, slot = np.indices((self.planes, self.per_plane)).reshape(2, -1, 1)
        node, tilt = 2 * np.pi * plane / self.planes + self.tilt, math.radians(self.tilt)
        phase = 2 * np.pi * (slot + plane / self.planes) / self.per_plane
        phase = phase + time * math.sqrt(_EARTH_GM / self.radius**3)
        cos, sin = np.cos(phase), np.sin(phase)
        flat = (cos + 1j * sin * math.cos(tilt)) * np.exp(1j * node)
        return self.radius * np.stack([flat.real, flat.imag, sin * math.sin(tilt)], axis=-1)


_SYSTEMS = {
    "GPS": _System(26560, 55.0, 6, 5, ((1176.45, 10.23), (1227.6, 10.23), (1575.42, 1.023))),
    "Galileo": _System(
        29600, 56.0, 3, 8, ((1176.45, 10.23), (1207.14, 10.23), (1278.75, 5.115), (1575.42, 2.046))
    ),
    "GLONASS": _System(25510, 64.8, 3, 8, ((1246.0, 5.11), (1602.0, 5.11))),
    "BeiDou": _System(27906, 55.0, 3, 8, ((1207.14, 10.23), (1268.52, 10.23), (1561.098, 2.046))),
}


@dataclass(frozen=True)
class Sighting:
    """At some samples, one satellite's angle from the axis, and its turn from the vertical."""

    system: str
    samples: np.ndarray
    angle: np.ndarray
    turn: np.ndarray


@dataclass(frozen=True)
class Satellites(Model):
    """GPS, Galileo, GLONASS and BeiDou. Each signal is a sinc² about its carrier.

    Parameters
    ----------
    power
        What an isotropic antenna on the ground receives of each signal, in W.
    filter_width
        The distance from its carrier at which a transmitter's filter halves a signal.
    """

    power: Annotated[float, Number("W", least=0)] = 2e-16
    filter_width: Annotated[float, Number("Hz", least=1e5)] = 30e6

    def sightings(
        self, time: np.ndarray, direction: np.ndarray, zenith: np.ndarray, fwhm: float
    ) -> list[Sighting]:
        """Each satellite that is above the horizon, within the reach of a beam ``fwhm`` wide."""
        sideways = np.cross(direction, zenith)
        axes = np.stack([np.cross(sideways, direction), sideways, direction, zenith], axis=1)
        found = []
        for name, system in _SYSTEMS.items():
            for position in system.positions(time):
                offset = position - _EARTH_RADIUS * zenith
                up, side, ahead, height = np.einsum("tai,ti->at", axes, offset)
                angle = np.degrees(np.arccos((ahead / np.linalg.norm(offset, axis=-1)).clip(-1, 1)))
                if len(near := np.flatnonzero((height > 0) & (angle < REACH * fwhm))):
                    found.append(Sighting(name, near, angle[near], np.arctan2(side, up)[near]))
        return found

    def temperature(
        self,
        sightings: list[Sighting],
        samples: int,
        beam: Response,
        width: np.ndarray,
        faintest: np.ndarray,
    ) -> np.ndarray:
        """(channel, time): the antenna temperature in channels ``width`` wide.

        Sidelobes are followed for as long as they are brighter than ``faintest`` in some channel.
        """
        total = np.zeros((len(width), samples))
        angles = np.linspace(0, REACH * beam.widths.max(), _ENVELOPE_POINTS)
        envelope = np.maximum(*(beam.profile(angles, np.array(turn)) for turn in (0, np.pi / 2)))
        for name, system in _SYSTEMS.items():
            # Each linear polarisation gets half of a circular wave.
            level = (
                4 * np.pi * self._density(system, beam.frequency, width)[:, None] / (2 * _BOLTZMANN)
            )
            widest = angles[(level * envelope > faintest[:, None]).any(axis=0)].max(initial=-1)
            for seen in (sighting for sighting in sightings if sighting.system == name):
                if (near := seen.angle <= widest).any():
                    turn = np.zeros(1) if beam.is_round else seen.turn[near]
                    total[:, seen.samples[near]] += beam.profile(seen.angle[near], turn) * level
        return total

    def _density(self, system: _System, frequency: np.ndarray, width: np.ndarray) -> np.ndarray:
        """Power per hertz, as a mean over each channel."""
        count = math.ceil(width.max() / _FINEST_DETAIL)
        fine = frequency + width * ((np.arange(count)[:, None] + 0.5) / count - 0.5)
        carrier, rate = 1e6 * np.array(system.signals).T[:, :, None, None]
        shape = np.sinc((fine - carrier) / rate) ** 2 / rate
        shape /= 1 + ((fine - carrier) / self.filter_width) ** 2
        return self.power * shape.sum(axis=0).mean(axis=0)
