"""What lies between an antenna and the correlator: amplifiers, clocks and cables."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Seconds
from xska21.instrument.measurement import delay_gain, reflection_gain
from xska21.numerics.random import Key, stream

_WAVES = 8


@dataclass(frozen=True)
class GainErrors(Model):
    """Gains that differ between antennas and feeds, and change smoothly. Each size is an rms.

    Parameters
    ----------
    amplitude, phase, delay
        The constant errors: a fraction, degrees and seconds.
    ripple, ripple_period
        The fractional change along the band, in waves no shorter than this period in Hz.
    drift, drift_period
        The fractional change with time, in waves no shorter than this period in seconds.
    leakage
        The share of each feed's voltage that is in the other.
    """

    amplitude: Annotated[float, Number(least=0, most=1)] = 0.1
    phase: Annotated[float, Number("deg", least=0)] = 30.0
    delay: Annotated[float, Number("s", least=0, most=1e-5)] = 5e-9
    ripple: Annotated[float, Number(least=0, most=0.5)] = 0.02
    ripple_period: Annotated[float, Number("Hz", least=1e3)] = 30e6
    drift: Annotated[float, Number(least=0, most=0.5)] = 0.01
    drift_period: Seconds = 1800.0
    leakage: Annotated[float, Number(least=0, most=0.5)] = 0.0

    def gains(self, key: Key, count: int, seconds: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """(time, antenna, frequency, feed), for ``count`` antennas with two feeds."""
        draw = stream(*key, "gains")
        amplitude, phase, delay = draw.normal(size=(3, count, 1, 2))
        constant = np.exp(self.amplitude * amplitude + 1j * np.radians(self.phase) * phase)
        ripple = self.ripple * _waves(draw, count, frequency / self.ripple_period)
        drift = self.drift * _waves(draw, count, seconds / self.drift_period)
        bandpass = constant * np.exp(ripple) * delay_gain(self.delay * delay, frequency[:, None])
        return bandpass * np.exp(drift).swapaxes(0, 1)[:, :, None]

    def leakages(self, key: Key, count: int) -> np.ndarray:
        """(antenna, 1, feed): how much of the other feed each one has."""
        return self.leakage * _complex_normal(stream(*key, "leakage"), (count, 1, 2))


@dataclass(frozen=True)
class Reflections(Model):
    """One echo in the cable of each feed, at a random phase.

    Parameters
    ----------
    amplitude
        Of the echo, as a fraction of the voltage.
    delay
        The least and the most delay, in seconds. Both feeds of an antenna have the same.
    """

    amplitude: Annotated[float, Number(least=0, most=0.5)] = 0.01
    delay: Annotated[tuple[float, float], Number("s", above=0, most=1e-3, pair=True)] = (6e-7, 1e-6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delay[0] > self.delay[1]:
            raise InputError("delay must be the least delay and then the most")

    def gains(self, key: Key, count: int, frequency: np.ndarray) -> np.ndarray:
        """(antenna, frequency, feed), for ``count`` antennas with two feeds."""
        draw = stream(*key, "reflections")
        delay = draw.uniform(*self.delay, (count, 1, 1))
        amplitude = self.amplitude * np.exp(2j * np.pi * draw.random((count, 1, 2)))
        return reflection_gain(amplitude, delay, frequency[:, None])


def _complex_normal(draw: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return draw.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def _waves(draw: np.random.Generator, count: int, cycles: np.ndarray) -> np.ndarray:
    """(antenna, place, feed) of unit variance, with at most one turn in each of the ``cycles``."""
    turns = np.exp(2j * np.pi * np.outer(cycles, np.linspace(-1, 1, _WAVES)))
    return turns @ _complex_normal(draw, (count, _WAVES, 2)) / np.sqrt(_WAVES)
