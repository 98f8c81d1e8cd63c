"""Interference from the ground: lines and bursts that reach every dish through its sidelobes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from xska21.core.options import Model, Size
from xska21.numerics.random import Key, stream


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

    def event(
        self, rng: Generator, start: float, time: np.ndarray, channels: int, own: Generator
    ) -> "Event":
        """One event of this kind. Only its brightness comes from a dish's ``own`` draws."""
        length = _draw(rng, self.seconds)
        width = _draw(rng, self.share) * channels if self.share else _draw(rng, self.channels)
        rate = channels * _draw(rng, self.drift) * rng.choice([-1, 1]) / length if self.drift else 0
        # A drifting line fills every channel that it crosses within a sample.
        width += abs(rate) * np.diff(time).min(initial=length)
        samples = np.arange(*np.searchsorted(time, [start, start + length]))
        low = np.round(channels * rng.random() + rate * (time[samples] - start) - width / 2)
        edges = np.clip([low, low + max(1, round(width))], 0, channels).astype(int)
        return Event(samples, edges[0], edges[1], _draw(own, self.brightness))


_KINDS = {
    "narrow": _Kind((10, 1e4), (60, 1800), channels=(1, 3)),
    "broad": _Kind((5, 100), (1, 10), share=(0.1, 1)),
    "drifting": _Kind((10, 1e3), (60, 600), channels=(1, 2), drift=(0.05, 0.5)),
    "faint": _Kind((1, 3), (600, 3600)),
}


@dataclass(frozen=True)
class Event:
    """At each of its ``samples``, a transmitter fills the channels from ``low`` up to ``high``."""

    samples: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: Over the radiometer noise.
    brightness: float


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

    def events(self, key: Key, dish: int, time: np.ndarray, channels: int) -> Iterator[Event]:
        """Those that one dish sees during a pass."""
        for name, kind in _KINDS.items():
            rng, own = stream(*key, name), stream(*key, name, dish)
            earliest = time[0] - kind.seconds[1]
            for _ in range(rng.poisson(getattr(self, name) * (time[-1] - earliest) / 3600)):
                yield kind.event(rng, rng.uniform(earliest, time[-1]), time, channels, own)


def _draw(rng: Generator, limits: tuple[float, float]) -> float:
    return float(limits[0] * (limits[1] / limits[0]) ** rng.random())


def painted(events: list[Event], samples: int, channels: slice) -> np.ndarray:
    """(time, channel): the brightness of ``events`` over the radiometer noise."""
    total = np.zeros((samples, channels.stop - channels.start))
    for event in events:
        if len(event.samples):
            first = max(channels.start, event.low.min())
            index = np.arange(first, min(channels.stop, event.high.max()))
            lit = (index >= event.low[:, None]) & (index < event.high[:, None])
            total[event.samples[:, None], index - channels.start] += event.brightness * lit
    return total


def summed(events: list[Event], samples: int, weight: np.ndarray) -> np.ndarray:
    """`painted`, times each channel's ``weight`` and summed over the whole band."""
    total, running = np.zeros(samples), np.r_[0, np.cumsum(weight)]
    for event in events:
        total[event.samples] += event.brightness * (running[event.high] - running[event.low])
    return total
