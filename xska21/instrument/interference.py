"""Interference from the ground: lines and bursts that reach every dish through its sidelobes."""

from dataclasses import dataclass

import numpy as np

from xska21.core.options import Model, Size
from xska21.numerics.random import Key, stream


@dataclass(frozen=True)
class Event:
    """At each of its ``samples``, a transmitter fills the channels from ``low`` up to ``high``."""

    samples: slice
    low: np.ndarray
    high: np.ndarray
    #: Over the radiometer noise.
    brightness: float


@dataclass(frozen=True)
class _Kind:
    """Ranges that are drawn from evenly in the logarithm."""

    #: Brightness over the radiometer noise, and length in seconds.
    brightness: tuple[float, float]
    seconds: tuple[float, float]
    #: Width in channels, or else as a share of the band; the share of it that the line crosses.
    channels: tuple[float, float] = (1, 1)
    share: tuple[float, float] | None = None
    drift: tuple[float, float] | None = None

    def events(
        self, rate: float, key: Key, dish: int, time: np.ndarray, channels: int
    ) -> list[Event]:
        """Those of this kind. Only their brightness differs from dish to dish."""
        rng, earliest = stream(*key), time[0] - self.seconds[1]
        count = rng.poisson(rate * (time[-1] - earliest) / 3600)
        start, length = rng.uniform(earliest, time[-1], count), _draw(rng, self.seconds, count)
        place, sign = channels * rng.random(count), rng.choice([-1, 1], count)
        width = _draw(rng, self.share or self.channels, count) * (channels if self.share else 1)
        speed = channels * _draw(rng, self.drift, count) * sign / length if self.drift else 0 * sign
        # A drifting line fills every channel that it crosses within a sample.
        width += np.abs(speed) * np.diff(time).min(initial=self.seconds[0])
        brightness = _draw(stream(*key, dish), self.brightness, count)
        first, last = np.searchsorted(time, [start, start + length])
        events = []
        for n in np.flatnonzero(last > first):
            samples = slice(first[n], last[n])
            low = np.round(place[n] + speed[n] * (time[samples] - start[n]) - width[n] / 2)
            edges = np.clip([low, low + max(1, round(width[n]))], 0, channels).astype(int)
            events.append(Event(samples, edges[0], edges[1], brightness[n]))
        return events


_KINDS = {
    "narrow": _Kind((10, 1e4), (60, 1800), channels=(1, 3)),
    "broad": _Kind((5, 100), (1, 10), share=(0.1, 1)),
    "drifting": _Kind((10, 1e3), (60, 600), channels=(1, 2), drift=(0.05, 0.5)),
    "faint": _Kind((1, 3), (600, 3600)),
}


@dataclass(frozen=True)
class Interference(Model):
    """Events of four kinds, each at a rate per hour. Every dish has its own brightness.

    Parameters
    ----------
    narrow
        Lines of 1 to 3 channels and 1 to 30 minutes, at 10 to 10⁴ times the noise.
    broad
        Bursts over a tenth of the band or more, of up to 10 s, at 5 to 100 times the noise.
    drifting
        Lines that cross 5% to 50% of the band in 1 to 10 minutes, at 10 to 10³ times the noise.
    faint
        Lines of one channel and 10 to 60 minutes, at 1 to 3 times the noise.
    """

    narrow: Size = 12.0
    broad: Size = 20.0
    drifting: Size = 6.0
    faint: Size = 6.0

    def events(self, key: Key, dish: int, time: np.ndarray, channels: int) -> list[Event]:
        """Those that one dish sees during a pass."""
        return [
            event
            for name, kind in _KINDS.items()
            for event in kind.events(getattr(self, name), (*key, name), dish, time, channels)
        ]


def _draw(rng: np.random.Generator, limits: tuple[float, float], count: int) -> np.ndarray:
    return limits[0] * (limits[1] / limits[0]) ** rng.random(count)


def painted(events: list[Event], samples: int, channels: slice) -> np.ndarray:
    """(channel, time): the brightness of ``events`` over the radiometer noise."""
    total = np.zeros((channels.stop - channels.start, samples))
    for event in events:
        first, last = max(channels.start, event.low.min()), min(channels.stop, event.high.max())
        if first < last:
            index = np.arange(first, last)[:, None]
            rows = slice(first - channels.start, last - channels.start)
            total[rows, event.samples] += event.brightness * (
                (index >= event.low) & (index < event.high)
            )
    return total


def summed(events: list[Event], samples: int, weight: np.ndarray) -> np.ndarray:
    """`painted`, times each channel's ``weight`` and summed over the whole band."""
    total, running = np.zeros(samples), np.r_[0, np.cumsum(weight)]
    for event in events:
        total[event.samples] += event.brightness * (running[event.high] - running[event.low])
    return total
