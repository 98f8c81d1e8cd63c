"""Correlated Gaussian sequences, of which any stretch can be drawn without the rest.

A sequence is a moving average of white noise. Its spectrum is shared between a few lattices of
noise, each coarser than the last, so that long correlations need few terms. The spectrum may
change slowly along the sequence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xska21.numerics.random import Key, normal_rows

_WIDEST_STEP = 7.0
_TAPS_PER_STEP = 7
_LEAST_TAPS = 28
# A lattice hands over to the next between this share of the next one's Nyquist frequency, and all.
_HANDOVER = 0.3


@dataclass(frozen=True)
class _Lattice:
    spacing: float
    #: The terms on each side, which is also the number of frequencies at which it is specified.
    taps: int

    @property
    def theta(self) -> np.ndarray:
        return (np.arange(self.taps) + 0.5) * np.pi / (self.taps * self.spacing)

    def points(self, index: np.ndarray) -> slice:
        """The points near enough to rising ``index``, counted from the first that zero needs."""
        first, last = (math.floor(i / self.spacing) for i in index[[0, -1]])
        return slice(first, last + 2 * self.taps)

    def waves(self, index: np.ndarray) -> np.ndarray:
        """(index, frequency, point): each frequency's part in the kernel of each index."""
        points = self.points(index)
        lag = index[:, None] / self.spacing + (self.taps - 1 - np.arange(points.start, points.stop))
        phase = (lag[:, None] * (self.theta * self.spacing)[:, None]).astype(np.float32)
        near = (lag >= -self.taps) & (lag < self.taps)
        return np.cos(phase) * (near / np.float32(math.sqrt(self.taps)))[:, None]


class MovingAverage:
    """Lattices at 1 and at each of the rising ``spacings``, with more between as needed.

    A spectrum S(θ) is given at ``theta``, in radians per step; the variance is ∫ S dθ / π.
    """

    def __init__(self, spacings: Sequence[float]) -> None:
        ladder = [1.0]
        for spacing in spacings:
            if spacing > 1.5 * ladder[-1]:
                count = math.ceil(math.log(spacing / ladder[-1], _WIDEST_STEP))
                ladder += np.geomspace(ladder[-1], spacing, count + 1)[1:].tolist()
        steps = [*pairwise(ladder), (ladder[-1], 0.0)]
        self._lattices = [
            _Lattice(own, max(_LEAST_TAPS, math.ceil(_TAPS_PER_STEP * coarser / own)))
            for own, coarser in steps
        ]
        self.theta = np.concatenate([lattice.theta for lattice in self._lattices])
        #: The share of the variance that the spectrum at each ``theta`` makes.
        self.weight = np.concatenate(
            [
                (_below(lattice.theta, own) - _below(lattice.theta, coarser)) / (lattice.taps * own)
                for lattice, (own, coarser) in zip(self._lattices, steps, strict=True)
            ]
        )

    def kernels(self, index: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
        """(index, spectrum, point), from the roots of spectra as (index, spectrum, theta)."""
        scaled = (amplitude * np.sqrt(self.weight)).astype(np.float32)
        parts = np.split(scaled, np.cumsum([lattice.taps for lattice in self._lattices])[:-1], -1)
        pairs = zip(parts, self._lattices, strict=True)
        return np.concatenate([part @ lattice.waves(index) for part, lattice in pairs], axis=-1)

    def noise(self, key: Key, index: np.ndarray, width: int) -> list[np.ndarray]:
        """On each lattice, the noise that ``width`` sequences need at ``index``."""
        return [
            normal_rows((*key, number), lattice.points(index), width)
            for number, lattice in enumerate(self._lattices)
        ]

    def noise_for(self, part: np.ndarray, index: np.ndarray, noise: list[np.ndarray]) -> np.ndarray:
        """(point, sequence): what the kernels of ``part`` multiply, of the noise for ``index``."""
        rows = []
        for lattice, values in zip(self._lattices, noise, strict=True):
            wanted, first = lattice.points(part), lattice.points(index).start
            rows.append(values[wanted.start - first : wanted.stop - first])
        return np.concatenate(rows)


def _below(theta: np.ndarray, spacing: float) -> np.ndarray:
    """The share of the power at ``theta`` that falls to the lattice of ``spacing``, and coarser."""
    if spacing <= 1:
        return np.full(len(theta), spacing)
    across = ((theta * spacing / np.pi - _HANDOVER) / (1 - _HANDOVER)).clip(0, 1)
    return np.cos(np.pi / 2 * np.sin(np.pi / 2 * across) ** 2) ** 2
