"""Kernels: d = g T (1 + 1/f noise + radiometer noise), for one pass of one dish in one slab."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xska21.geometry.canvas import Harmonic
from xska21.geometry.grid import Grid
from xska21.instrument.convolution import View, Windows
from xska21.instrument.interference import painted, summed
from xska21.instrument.satellites import Sighting
from xska21.instrument.strategy import zenith_at
from xska21.instrument.systematics import Systematics
from xska21.numerics.random import Key, normal_rows
from xska21.simulate.timeline import Timeline

#: Interference is in the truth mask where it exceeds this many times the radiometer noise.
MASK_LEVEL = 0.5
# A satellite's sidelobes are left out where they are this far below the noise.
_FAINTEST = 1e-3


@dataclass(frozen=True)
class Optics:
    """The way for a beam to ``see`` a slab of some sky, which lies on ``surface``."""

    grid: Grid
    surface: Harmonic
    see: Callable[[Harmonic, Any, Windows, View], np.ndarray]


@dataclass(frozen=True)
class Pass:
    """What all the tiles of one pass share; ``loads`` has a row for each beam."""

    number: int
    samples: slice
    view: View
    sightings: list[Sighting]
    loads: np.ndarray


@dataclass(frozen=True)
class Tile:
    """The terms of the data. Each is (channel, time), or broadcasts to that."""

    temperatures: dict[str, np.ndarray]
    #: Each factor multiplies those before it. The noises are shares of the signal.
    gains: dict[str, np.ndarray]
    noises: dict[str, np.ndarray]
    rms: np.ndarray

    def _full(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, self.temperatures["sky"].shape).T[:, None]

    def _gain(self) -> Any:
        gain: Any = 1.0
        for factor in self.gains.values():
            gain = gain * factor
        return gain

    def spectrum(self) -> np.ndarray:
        """The data, as (time, dish, channel)."""
        total = sum(self.temperatures.values()) * self._gain() * sum(self.noises.values(), 1.0)
        return np.ascontiguousarray(self._full(total))

    def components(self) -> np.ndarray:
        """Each temperature, and what each gain and each noise adds."""
        parts, signal = list(self.temperatures.values()), sum(self.temperatures.values())
        for factor in self.gains.values():
            parts.append(signal * (factor - 1))
            signal = signal * factor
        parts += [signal * noise for noise in self.noises.values()]
        return np.array([self._full(part) for part in parts])

    def gain(self) -> np.ndarray:
        """The gain, but for its noise."""
        return self._full(self._gain()).copy()

    def mask(self) -> np.ndarray:
        """Where there is interference."""
        interference = sum(self.temperatures.get(name, 0.0) for name in ("rfi", "satellites"))
        return self._full(interference > MASK_LEVEL * self.rms).copy()


@dataclass(frozen=True)
class Receiver:
    """The making of each `Tile`, by way of what it shares with others."""

    line: Timeline
    optics: Optics
    effects: Systematics
    noise: bool
    key: Key

    def names(self) -> list[str]:
        """Of `Tile.components`."""
        effects = self.effects
        present = {
            **{"sky": True, "ground": True, "satellites": effects.satellites, "receiver": True},
            **{"diode": effects.diode, "rfi": effects.rfi},
            "gain_error": effects.gain_drift or effects.bandpass or effects.standing_waves,
            **{
                "nonlinearity": effects.nonlinearity,
                "flicker": effects.flicker,
                "noise": self.noise,
            },
        }
        return [name for name, model in present.items() if model]

    def firing(self, samples: slice) -> np.ndarray:
        """Whether the diode is on."""
        time, diode = self.line.track.time[samples], self.effects.diode
        return (
            diode.firing(time, self.line.schedule.interval) if diode else np.zeros(len(time), bool)
        )

    def _diode(self, samples: slice) -> np.ndarray:
        return self.firing(samples) * (
            self.effects.diode.temperature if self.effects.diode else 0.0
        )

    def one_pass(self, number: int) -> Pass:
        """The pointing, the satellites near it, and their load and the diode's on each receiver."""
        line, samples = self.line, self.line.passes[number]
        track, telescope = line.track[samples], line.schedule.telescope
        view = View.along(self.optics.surface, *line.schedule.aims(track, self.optics.grid))
        sightings = []
        if self.effects.satellites:
            reach, zenith = (
                telescope.response(line.frequency).widths.max(),
                zenith_at(track.time, telescope),
            )
            sightings = self.effects.satellites.sightings(
                track.time, track.direction, zenith, reach
            )
        shared = Pass(
            number, samples, view, sightings, np.zeros((len(line.beams), len(track.time)))
        )
        for load, dish in zip(
            shared.loads, line.beams if self.effects.nonlinearity else (), strict=False
        ):
            share = line.band_shares(dish)
            load += self._diode(samples) * share.sum()
            for channels in line.slabs if sightings else ():
                load += share[channels] @ self._satellites(shared, dish, channels)
        return shared

    def _satellites(self, shared: Pass, dish: int, channels: slice) -> np.ndarray:
        assert self.effects.satellites
        beam, width = self.line.response(dish, channels), self.line.width[channels]
        faintest = _FAINTEST * self.line.rms(dish)[channels]
        samples = shared.loads.shape[1]
        return self.effects.satellites.temperature(shared.sightings, samples, beam, width, faintest)

    def pickup(self, shared: Pass, dish: int, channels: slice, sky: Any) -> dict[str, np.ndarray]:
        """What comes in through the beam of ``dish``, and of any others like it."""
        line, surface, factor = self.line, self.optics.surface, np.ones(1)
        windows = line.response(dish, channels).windows(surface.wavenumber)
        if self.effects.ground:
            azimuth, elevation = (angle[shared.samples] for angle in line.horizon)
            factor = self.effects.ground.factor(azimuth, elevation, line.frequency[channels])
        seen = {
            "sky": self.optics.see(surface, sky, windows, shared.view),
            "ground": line.schedule.telescope.spill * factor,
        }
        if self.effects.satellites:
            seen["satellites"] = self._satellites(shared, dish, channels)
        return seen

    def tile(self, shared: Pass, dish: int, channels: slice, pickup: dict[str, np.ndarray]) -> Tile:
        """All that one dish adds to what it picks up."""
        line, effects, rms = self.line, self.effects, self.line.rms(dish)
        time, design = (
            line.track.time[shared.samples],
            line.schedule.telescope.dishes[line.designs[dish]],
        )
        temperatures = pickup | {"receiver": design.receiver(line.frequency[channels, None])}
        load = shared.loads[line.beam_of(dish)]
        if effects.diode:
            temperatures["diode"] = self._diode(shared.samples)
        if effects.rfi:
            events = effects.rfi.events((*self.key, "rfi", shared.number), dish, time, len(rms))
            temperatures["rfi"] = painted(events, len(time), channels) * rms[channels, None]
            load = load + summed(events, len(time), np.nan_to_num(rms) * line.band_shares(dish))
        gains = self._gains(shared, dish, channels)
        if effects.nonlinearity:
            gains["nonlinearity"] = effects.nonlinearity.gain(load)
        return Tile(temperatures, gains, self._noises(shared, dish, channels), rms[channels, None])

    def _gains(self, shared: Pass, dish: int, channels: slice) -> dict[str, np.ndarray]:
        effects, frequency = self.effects, self.line.frequency[channels]
        key, gain = (*self.key, dish, shared.number), np.ones((1, 1))
        if effects.bandpass:
            gain = gain * effects.bandpass.gain((*key, "bandpass"), frequency)[:, None]
        if effects.standing_waves:
            elevation = self.line.horizon[1][shared.samples]
            gain = gain * effects.standing_waves.gain(
                (*self.key, dish, "waves"), frequency, elevation
            )
        if effects.gain_drift:
            gain = gain * effects.gain_drift.gain(
                (*key, "drift"), self.line.track.time[shared.samples]
            )
        return {"gain_error": gain} if "gain_error" in self.names() else {}

    def _noises(self, shared: Pass, dish: int, channels: slice) -> dict[str, np.ndarray]:
        line, key, draws = self.line, (*self.key, dish, shared.number), {}
        time, interval = line.track.time[shared.samples], line.schedule.interval
        if flicker := self.effects.flicker:
            steps = np.round((time - time[0]) / interval).astype(int)
            index, band = np.arange(channels.start, channels.stop), len(line.frequency)
            draws["flicker"] = flicker.draw((*key, "flicker"), steps, interval, index, band)
        if self.noise:
            draws["noise"] = normal_rows((*key, "noise"), channels, len(time))
        return {
            name: values * line.relative_noise[channels, None] for name, values in draws.items()
        }
