"""Kernels: each term of the time-ordered data, for one pass of one dish in one slab."""

from dataclasses import dataclass

import numpy as np

from xska21.core.slabs import runs_of
from xska21.instrument.interference import Event, painted, summed
from xska21.instrument.satellites import Sighting
from xska21.instrument.strategy import zenith_at
from xska21.instrument.systematics import Systematics
from xska21.numerics.random import Key, normal_rows
from xska21.simulate.timeline import Timeline


@dataclass(frozen=True)
class Receiver:
    """Tiles are (time, channel), or broadcast to that. ``dishes`` holds one dish, or one beam."""

    line: Timeline
    effects: Systematics
    key: Key

    def _key(self, purpose: str, samples: slice, *dish: int) -> Key:
        return (*self.key, purpose, samples.start, *dish)

    def _full(self, values: np.ndarray, samples: slice, channels: slice) -> np.ndarray:
        return np.broadcast_to(
            values, (samples.stop - samples.start, channels.stop - channels.start)
        )

    def _nominal(self, dishes: slice) -> np.ndarray:
        return self.line.system_temperature[self.line.designs[dishes.start]]

    def receiver(self, samples: slice, dishes: slice, channels: slice) -> np.ndarray:
        """The receiver's temperature; NaN outside its band."""
        design = self.line.schedule.telescope.dishes[self.line.designs[dishes.start]]
        return self._full(design.receiver(self.line.frequency[channels]), samples, channels)

    def ground(self, samples: slice, beams: slice, channels: slice) -> np.ndarray:
        """The ground's temperature."""
        factor, (azimuth, elevation) = np.ones(1), self.line.horizon
        if model := self.effects.ground:
            factor = model.factor(
                azimuth[samples], elevation[samples], self.line.frequency[channels]
            )
        return self._full(self.line.schedule.telescope.spill * factor, samples, channels)

    def firing(self, samples: slice) -> np.ndarray:
        """Whether the diode is on."""
        time = self.line.track.time[samples]
        if not self.effects.diode:
            return np.zeros(len(time), bool)
        return self.effects.diode.firing(time, self.line.schedule.interval)

    def diode(self, samples: slice, beams: slice, channels: slice) -> np.ndarray:
        """The diode's temperature."""
        level = self.effects.diode.temperature if self.effects.diode else 0.0
        return self._full(level * self.firing(samples)[:, None], samples, channels)

    def _events(self, samples: slice, dishes: slice) -> list[Event]:
        if not self.effects.rfi:
            return []
        time, count = self.line.track.time[samples], len(self.line.frequency)
        return list(self.effects.rfi.events(self._key("rfi", samples), dishes.start, time, count))

    def rfi(self, samples: slice, dishes: slice, channels: slice) -> np.ndarray:
        """The temperature of interference from the ground."""
        noise = (self._nominal(dishes) * self.line.relative_noise)[channels]
        return (
            painted(self._events(samples, dishes), samples.stop - samples.start, channels) * noise
        )

    def _sightings(self, samples: slice) -> list[Sighting]:
        """The satellites that are near the beam during a pass."""
        assert self.effects.satellites
        track, telescope = self.line.track[samples], self.line.schedule.telescope
        widest = telescope.response(self.line.frequency[:1]).widths.max()
        zenith = zenith_at(track.time, telescope)
        return self.effects.satellites.sightings(track.time, track.direction, zenith, widest)

    def satellites(self, samples: slice, beams: slice, channels: slice) -> np.ndarray:
        """The temperature of the satellites."""
        return self._satellites(samples, beams, channels, self._sightings(samples))

    def _satellites(
        self, samples: slice, beams: slice, channels: slice, sightings: list[Sighting]
    ) -> np.ndarray:
        assert self.effects.satellites
        beam, width = self.line.response(beams.start, channels), self.line.width[channels]
        return self.effects.satellites.temperature(
            sightings, samples.stop - samples.start, beam, width
        )

    def shared_load(self, samples: slice, beams: slice, _: slice) -> np.ndarray:
        """The diode's and the satellites' part of the load on the receiver, for each time."""
        first = self.line.beams[beams.start]
        share = np.nan_to_num(1 / self._nominal(slice(first, first + 1)))
        share /= max(np.count_nonzero(share), 1)
        load = self.diode(samples, beams, slice(0, 1))[:, 0] * share.sum()
        if self.effects.satellites:
            sightings = self._sightings(samples)
            for run in runs_of(self.line.slabs):
                load += self._satellites(samples, beams, run, sightings) @ share[run]
        return load

    def own_load(self, samples: slice, dishes: slice, _: slice) -> np.ndarray:
        """The rest of the load."""
        received = np.isfinite(self._nominal(dishes))
        share = self.line.relative_noise * received / max(received.sum(), 1)
        return summed(self._events(samples, dishes), samples.stop - samples.start, share)

    def gain(self, samples: slice, dishes: slice, channels: slice) -> np.ndarray:
        """The product of the drift, the bandpass error and the standing waves."""
        gain, frequency, dish = np.ones((1, 1)), self.line.frequency[channels], dishes.start
        if bandpass := self.effects.bandpass:
            gain = gain * bandpass.gain(self._key("bandpass", samples, dish), frequency)
        if waves := self.effects.standing_waves:
            gain = gain * waves.gain(
                (*self.key, "waves", dish), frequency, self.line.horizon[1][samples]
            )
        if drift := self.effects.gain_drift:
            gain = (
                gain
                * drift.gain(self._key("drift", samples, dish), self.line.track.time[samples])[
                    :, None
                ]
            )
        return self._full(gain, samples, channels)

    def flicker(self, samples: slice, dishes: slice, channels: slice) -> np.ndarray:
        """The 1/f noise, as a share of the signal."""
        assert self.effects.flicker
        time, interval = self.line.track.time[samples], self.line.schedule.interval
        steps = np.round((time - time[0]) / interval).astype(int)
        key, index = (
            self._key("flicker", samples, dishes.start),
            np.arange(channels.start, channels.stop),
        )
        draws = self.effects.flicker.draw(key, steps, interval, index, len(self.line.frequency))
        return draws * self.line.relative_noise[channels]

    def noise(self, samples: slice, dishes: slice, channels: slice) -> np.ndarray:
        """The radiometer noise, as a share of the signal."""
        key = self._key("noise", samples, dishes.start)
        return (
            normal_rows(key, channels, samples.stop - samples.start).T
            * self.line.relative_noise[channels]
        )
