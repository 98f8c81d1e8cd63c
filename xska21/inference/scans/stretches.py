"""Kernel: the model d = g (sky + diode + level) (1 + n) of one stretch, and its linear form.

A series is one channel of one dish, and arrays of samples are (time, series). The terms of a series
are (mean gain b, drifts a₁…, b × level), with g = b (1 + Σ aₖ Pₖ). The data then fix each product
that they can fix, and so the model is linear across the posterior.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.linalg import lsqr

_MOST_ITERATIONS = 200


@dataclass(frozen=True)
class Stretch:
    """The ``data`` of each series are over its rough gain, and so are about in kelvin."""

    clock: np.ndarray
    #: (time × pointing, pixel), with one pointing if all dishes share it.
    pointing: csr_array
    #: (time, degree)
    legendre: np.ndarray
    data: np.ndarray
    #: Of n's white part, about 1; zero where missing.
    weight: np.ndarray
    diode: np.ndarray
    #: (series, term): the terms' Gaussian prior.
    mean: np.ndarray
    width: np.ndarray
    dishes: int

    @cached_property
    def _transpose(self) -> csr_array:
        return self.pointing.T.tocsr()

    def arrays(self) -> list[np.ndarray]:
        """Those by which to know it again."""
        pointing = self.pointing.indices, self.pointing.data.round(6) + 0.0
        return [self.clock, *pointing, self.data, self.weight, self.diode, self.width]

    def seen(self, maps: np.ndarray) -> np.ndarray:
        """The samples of (pixel, channel) maps."""
        times, channels = len(self.clock), maps.shape[1]
        samples = (self.pointing @ maps).reshape(times, -1, channels)
        return np.broadcast_to(samples, (times, self.dishes, channels)).reshape(times, -1)

    def gathered(self, samples: np.ndarray) -> np.ndarray:
        """The transpose of `seen`."""
        rows = self.pointing.shape[0]
        channels = samples.shape[1] // self.dishes
        return self._transpose @ np.einsum("tdc->tc", samples.reshape(rows, -1, channels))

    def about(self, terms: np.ndarray, maps: np.ndarray) -> "Linear":
        """The model near these (series, term) ``terms`` and ``maps``."""
        source = self.seen(maps) + self.diode
        drift = 1 + self.legendre[:, 1:] @ terms[:, 1:-1].T
        good = self.weight > 0
        drift, total = (np.where(good, a, 1) for a in (drift, terms[:, 0] * source + terms[:, -1]))
        slopes = [source / total, *(p[:, None] / drift for p in self.legendre.T[1:]), 1 / total]
        residual = self.data / (drift * total) - 1
        return Linear(self, terms, terms[:, 0] / total, np.array([*slopes, residual]) * good)


@dataclass(frozen=True)
class Linear:
    """n = residual − slopes × (change of the terms) − ``scale`` × (change of the sky)."""

    stretch: Stretch
    terms: np.ndarray
    scale: np.ndarray
    #: (term + 1, time, series): the slope by each term, and then the residual.
    columns: np.ndarray

    def seen(self, change: np.ndarray) -> np.ndarray:
        """What a change of the maps takes from the residual."""
        return self.scale * self.stretch.seen(change)

    def gathered(self, samples: np.ndarray) -> np.ndarray:
        """The transpose of `seen`."""
        return self.stretch.gathered(self.scale * samples)


def roughness(stretches: list[Stretch]) -> float:
    """What the best map leaves of the steps between samples, in the channel with the most.

    Steps are nearly free of gains and 1/f noise, so this tells which pointing suits the sky.
    """
    dishes = stretches[0].dishes
    counts = np.sum([np.count_nonzero(stretch.weight, axis=0) for stretch in stretches], axis=0)
    columns = np.arange(len(counts)).reshape(dishes, -1)
    columns = columns[:, counts[columns].sum(axis=0).argmax()]
    rows, steps = [], []
    for stretch in stretches:
        aims = stretch.pointing.shape[0] // len(stretch.clock)
        for dish, column in enumerate(columns):
            used = np.flatnonzero((stretch.weight[:, column] > 0) & (stretch.diode[:, column] == 0))
            pointing = stretch.pointing[used * aims + dish % aims]
            rows.append(pointing[1:] - pointing[:-1])
            steps.append(np.diff(stretch.data[used, column]))
    return float(lsqr(vstack(rows), np.concatenate(steps), iter_lim=_MOST_ITERATIONS)[3])
