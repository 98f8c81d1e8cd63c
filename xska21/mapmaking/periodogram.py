"""Kernels: the spectrum in time and along the band, of series with gaps.

The products of values at each lag are divided by those of the mask, and given the lags of a
plain taper in their place. So the expected spectrum is that of a series with no gap.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.fft

from xska21.mapmaking.series import nonzero

#: A series tells of frequencies from so many cycles in its length; slower ones are in its mean.
FEWEST_CYCLES = 3
# A lag is left out if gaps leave it under this share of the pairs that they leave on average.
_FEWEST_PAIRS = 0.02
# The taper makes a bin's variance this many times larger, along each axis.
_TAPER_COST = 1.5
_DELAY_BINS = 12
# Series that are more alike than this from one sample to the next are whitened first.
_ALIKE = 0.5


def taper(length: int) -> np.ndarray:
    """Half a sine wave, which lets a spectrum fall as fast as 1/f⁴."""
    return np.sin(np.pi * (np.arange(length) + 0.5) / length)


def _lags(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    waves = scipy.fft.rfftn(values, shape)
    return scipy.fft.irfftn(waves.real**2 + waves.imag**2, shape)


@dataclass(frozen=True)
class Sums:
    """Weighted sums over series, in each bin of frequency; those of two parts add."""

    #: The values that are not missing, and the slots that they lie among.
    weight: np.ndarray
    slots: np.ndarray
    #: (frequency, delay), as a variance; and the floor that gaps add to its scatter.
    power: np.ndarray
    leakage: np.ndarray
    #: Of the variance at unit weight.
    scale: np.ndarray

    @classmethod
    def sum(cls, *parts: Self) -> Self:
        """Of all the series together."""
        return cls(
            *(np.sum([vars(part)[name] for part in parts], axis=0) for name in vars(parts[0]))
        )


@dataclass(frozen=True)
class Bins:
    """For up to ``length`` slots of ``interval`` seconds, and channels in slots along the band."""

    interval: float
    length: int
    channel_slots: np.ndarray
    count: int

    @property
    def band(self) -> int:
        """The slots along it."""
        return int(self.channel_slots[-1]) + 1

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of the transforms, which are padded so that no lag wraps around."""
        times, band = (scipy.fft.next_fast_len(2 * n - 1, True) for n in (self.length, self.band))
        return times, band

    @cached_property
    def frequency(self) -> np.ndarray:
        """Of each wave in time, in Hz."""
        return np.fft.rfftfreq(self.shape[0], self.interval)

    @cached_property
    def edges(self) -> np.ndarray:
        """Among those waves: even in their cube root, and at least two cycles apart."""
        padding, end = self.shape[0] / self.length, len(self.frequency)
        wanted = np.linspace(np.cbrt(FEWEST_CYCLES * padding), np.cbrt(end), self.count + 1) ** 3
        edges = [int(np.ceil(wanted[0] - 1e-9))]
        for edge in np.round(wanted[1:-1]).astype(int).tolist():
            if min(edge - edges[-1], end - edge) >= 2 * padding:
                edges.append(edge)
        return np.array([*edges, end])

    @cached_property
    def cycles(self) -> np.ndarray:
        """Across the band, of each wave along it."""
        return np.abs(np.fft.fftfreq(self.shape[1])) * self.band

    @cached_property
    def delays(self) -> np.ndarray:
        """(wave, bin): the waves along the band that are in each bin of delay."""
        edges = np.unique(np.round(np.geomspace(1, self.band / 2 + 1, _DELAY_BINS)))[:-1] - 0.25
        number = np.searchsorted(edges, self.cycles)
        return 1.0 * (number[:, None] == np.unique(number))

    def over_frequency(self, values: np.ndarray) -> np.ndarray:
        """The mean in each bin, along the first axis."""
        return (np.add.reduceat(values, self.edges[:-1]).T / np.diff(self.edges)).T

    def over_delay(self, values: np.ndarray) -> np.ndarray:
        """The mean in each bin, along the last axis."""
        return values @ self.delays / self.delays.sum(axis=0)

    def of_correlation(self, correlation: np.ndarray) -> np.ndarray:
        """The power in each bin of delay, if channels 0, 1, 2... apart have that correlation."""
        apart = np.abs(np.fft.fftfreq(self.shape[1]) * self.shape[1]).round().astype(int)
        window = _lags(taper(self.band), self.shape[1:])
        lags = correlation[apart.clip(max=self.band - 1)] * window / window[0]
        return self.over_delay(np.fft.fft(lags).real)

    def mode_count(self, sums: Sums) -> np.ndarray:
        """(frequency, delay): the number of independent complex modes behind each bin."""
        in_time = sums.slots * np.diff(self.edges) / self.shape[0] / _TAPER_COST
        along = self.delays.mean(axis=0) / _TAPER_COST
        return np.outer(in_time, np.maximum(along, 1 / self.band))

    def measure(self, seconds: np.ndarray, values: np.ndarray, weight: np.ndarray) -> Sums:
        """The sums of one (time, channel) series, whose weights are zero where it is missing."""
        count = len(self.edges) - 1
        zeros = np.zeros(count)
        nothing = Sums(zeros, zeros, np.zeros((count, self.delays.shape[1])), zeros, zeros)
        if np.count_nonzero(weight.any(axis=1)) <= 2 * FEWEST_CYCLES:
            return nothing
        mean = weight.sum(axis=0) / nonzero(np.count_nonzero(weight, axis=0))
        values, mask = self._gridded(seconds, values * np.sqrt(mean), weight / nonzero(mean))
        values, mask, memory = _whitened(values, mask)
        if not mask.any():
            return nothing
        power, leakage = self._spectrum(values, mask)
        phase = 2 * np.pi * self.frequency * self.interval
        colour = 1 / (1 + memory**2 - 2 * memory * np.cos(phase))
        long_enough = self.edges[:-1] * len(mask) >= (FEWEST_CYCLES - 0.5) * self.shape[0]
        share = np.count_nonzero(mask) * long_enough
        return Sums(
            1.0 * share,
            1.0 * mask.size * long_enough,
            self.over_frequency(power * colour[:, None]) * share[:, None],
            self.over_frequency(leakage * colour) * share,
            np.mean(1 / mean[mean > 0]) * share,
        )

    def _gridded(
        self, seconds: np.ndarray, values: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """In the nearest slots, which each take one sample."""
        rows = np.flatnonzero(mask.any(axis=1))
        slots = np.round((seconds[rows] - seconds[rows[0]]) / self.interval).astype(int)
        slots, first = np.unique(slots, return_index=True)
        grids = np.zeros((2, slots[-1] + 1, self.band))
        grids[:, slots[:, None], self.channel_slots] = values[rows[first]], mask[rows[first]]
        return grids[0], grids[1]

    def _spectrum(self, values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, float]:
        """(wave in time, bin of delay); and the leakage."""
        tapers = taper(len(mask)), taper(self.band)
        plain = np.outer(*tapers)
        window = plain * mask
        values = window * (values - np.sum(window * values, axis=0) / nonzero(window.sum(axis=0)))
        ideal = np.outer(
            *(_lags(t, (n,)) / (t @ t) for t, n in zip(tapers, self.shape, strict=True))
        )
        pairs, even = _lags(window, self.shape), np.vdot(window, plain) ** 2 / np.vdot(plain, plain)
        known = (pairs > _FEWEST_PAIRS * even * ideal) & (ideal > 1e-9)
        lags = _lags(values, self.shape) * np.divide(
            ideal, pairs, np.zeros(self.shape), where=known
        )
        power = scipy.fft.rfftn(lags, axes=(1, 0)).real
        return self.over_delay(power), float(lags[0, 0] * (pairs[0, 0] / even - 1))


def _whitened(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Less the share of each value that the next remembers, or gaps would scatter the drifts."""
    values = values - np.sum(values * mask, axis=0) / nonzero(mask.sum(axis=0))
    both = np.minimum(mask[1:], mask[:-1])
    later, earlier = values[1:] * both, values[:-1] * both
    memory = 2 * np.vdot(later, earlier) / (np.vdot(later, later) + np.vdot(earlier, earlier) or 1)
    if memory < _ALIKE:
        return values, mask, 0.0
    memory = min(memory, 1 - 1 / len(mask))
    return values[1:] - memory * values[:-1], both, float(memory)
