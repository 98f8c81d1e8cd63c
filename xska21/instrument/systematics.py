"""What a receiver does to time-ordered data, besides adding radiometer noise."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Kelvin, Model, Number, Real, Seconds, built, field_names
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.flicker import Flicker
from xska21.instrument.interference import Interference
from xska21.instrument.satellites import Satellites
from xska21.numerics.random import Key, stream

_BANDPASS_WAVES = 32

Small = Annotated[float, Number(least=0, most=0.2)]


@dataclass(frozen=True)
class GainDrift(Model):
    """A cubic in time over each pass, the same in all channels, with this ``rms`` about 1."""

    rms: Small = 0.01

    def gain(self, key: Key, time: np.ndarray) -> np.ndarray:
        """The factor at each time of a pass."""
        terms = stream(*key).standard_normal(4) * np.sqrt((2 * np.arange(4) + 1) / 4)
        across = 2 * (time - time[0]) / (np.ptp(time) or 1.0) - 1
        return 1 + self.rms * np.polynomial.legendre.legval(across, terms)


@dataclass(frozen=True)
class BandpassError(Model):
    """What calibration leaves, anew for each pass: ``rms`` about 1, correlated over ``scale``."""

    rms: Small = 1e-3
    scale: Annotated[float, Number("Hz", least=1e3)] = 20e6

    def gain(self, key: Key, frequency: np.ndarray) -> np.ndarray:
        """The factor in each channel."""
        rng = stream(*key)
        rate, phase = (
            rng.standard_normal(_BANDPASS_WAVES),
            rng.uniform(0, 2 * np.pi, _BANDPASS_WAVES),
        )
        waves = np.cos(np.outer(frequency / self.scale, rate) + phase)
        return 1 + self.rms * np.sqrt(2 / _BANDPASS_WAVES) * waves.sum(axis=1)


@dataclass(frozen=True)
class StandingWaves(Model):
    """A sine along the band from a reflection, with a phase of its own on each dish.

    Parameters
    ----------
    amplitude
        As a fraction of the gain.
    period
        Along the band. The reflectors are c / (2 ``period``) apart.
    sag
        Metres by which they move apart from the horizon to the zenith, as sin(elevation).
    """

    amplitude: Small = 1e-3
    period: Annotated[float, Number("Hz", least=1e3)] = 20e6
    sag: Annotated[float, Number("m")] = 0.02

    def gain(self, key: Key, frequency: np.ndarray, elevation: np.ndarray) -> np.ndarray:
        """The factor, as (channel, time); one column serves a constant elevation."""
        elevation = elevation if np.ptp(elevation) > 1e-6 else elevation[:1]
        delay = 1 / self.period + 2 * self.sag * np.sin(np.radians(elevation)) / SPEED_OF_LIGHT
        cycles = np.outer(frequency, delay) + stream(*key).random()
        return 1 + self.amplitude * np.cos(2 * np.pi * cycles)


@dataclass(frozen=True)
class NoiseDiode(Model):
    """A source of ``temperature`` that is on for ``duration`` in every ``period``."""

    temperature: Kelvin = 10.0
    period: Seconds = 20.0
    duration: Seconds = 2.0

    def firing(self, time: np.ndarray, interval: float) -> np.ndarray:
        """Whether it is on at each sample."""
        counts = np.array([self.period, self.duration]) / interval
        period, duration = counts.round()
        if not np.allclose(counts, counts.round()) or duration >= period:
            raise InputError(
                f"the diode's period and its shorter duration must be multiples of the "
                f"{interval:g} s between samples; give diode=NoiseDiode(period=, duration=)"
            )
        return np.round(time / interval) % period < duration


@dataclass(frozen=True)
class GroundPickup(Model):
    """How the telescope's ``spill`` varies about its value at 45° and 1 GHz.

    It is multiplied by exp[``slope`` (cos e - cos 45°)] (1 + ``skyline`` cos a) (ν / GHz)^index,
    at elevation e and azimuth a.
    """

    slope: Real = 1.0
    skyline: Small = 0.01
    index: Real = -0.5

    def factor(self, azimuth: np.ndarray, elevation: np.ndarray, frequency: np.ndarray) -> Any:
        """(channel, time)."""
        tilt = np.exp(self.slope * (np.cos(np.radians(elevation)) - np.sqrt(0.5)))
        around = 1 + self.skyline * np.cos(np.radians(azimuth))
        return np.outer((frequency / 1e9) ** self.index, tilt * around)


@dataclass(frozen=True)
class Nonlinearity(Model):
    """The gain of every channel is divided by 1 + ``compression`` × load.

    The load is the power of the diode and of all interference, as a share of the system
    temperature, averaged over the band.
    """

    compression: Annotated[float, Number(least=0, most=1)] = 1e-3

    def gain(self, load: np.ndarray) -> np.ndarray:
        """The factor at each time."""
        return 1 / (1 + self.compression * load)


def _effect(cls: type) -> Any:
    def check(value: Any, name: str) -> Any:
        return (cls() if value else None) if isinstance(value, bool) else built(cls, value, name)

    return check


@dataclass(frozen=True)
class Systematics(Model):
    """Each effect is its model, a mapping of the model's options, True, or None to omit it."""

    flicker: Annotated[Flicker | None, _effect(Flicker)] = Flicker()
    gain_drift: Annotated[GainDrift | None, _effect(GainDrift)] = GainDrift()
    bandpass: Annotated[BandpassError | None, _effect(BandpassError)] = BandpassError()
    standing_waves: Annotated[StandingWaves | None, _effect(StandingWaves)] = StandingWaves()
    diode: Annotated[NoiseDiode | None, _effect(NoiseDiode)] = NoiseDiode()
    ground: Annotated[GroundPickup | None, _effect(GroundPickup)] = GroundPickup()
    nonlinearity: Annotated[Nonlinearity | None, _effect(Nonlinearity)] = Nonlinearity()
    rfi: Annotated[Interference | None, _effect(Interference)] = Interference()
    satellites: Annotated[Satellites | None, _effect(Satellites)] = Satellites()

    @classmethod
    def of(cls, every: bool, changes: dict[str, Any]) -> "Systematics":
        """All of the effects or none, but for ``changes``."""
        return cls(**({} if every else dict.fromkeys(field_names(cls))) | changes)
