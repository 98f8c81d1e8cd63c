"""How long an array spends in each cell of a map's uv plane, and what that lets through."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.constants import Boltzmann

from xska21.core.errors import InputError
from xska21.core.visibilities import baseline_vectors
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.interferometer import JANSKY, Interferometer
from xska21.instrument.measurement import noise_variance
from xska21.simulate.tracks import Observation, projections
from xska21.simulate.voxels import Voxels

# Equal weights would let the few cells that a track only grazes fill the map with their noise.
_SPARSE = 0.01
_STEPS_PER_CELL, _MOST_STEPS, _MOST_TIMES = 3, 2048, 360
# At the lowest elevation, a baseline is this much longer than its projection.
_FORESHORTENING = 6


@dataclass(frozen=True)
class UVPlane:
    """The cells of a map of ``shape`` (y, x), in the order of its real FFT."""

    shape: tuple[int, int]
    #: In radians.
    pixel: float
    #: The seconds that baselines spend below each (v, u) of a table ``reach`` metres each way.
    running: np.ndarray
    reach: float
    #: Cells with fewer seconds are weighed down in proportion.
    sparse: float = 0.0

    @classmethod
    def of(cls, array: Interferometer, track: Observation, voxels: Voxels, taper: float) -> Self:
        """For a ``track`` of one long sample, repeated until its ``hours`` are full."""
        waves, shape, pixel = SPEED_OF_LIGHT / voxels.frequency, voxels.shape, voxels.pixel
        reach = min(track.max_baseline or np.inf, 0.5 * waves.max() / pixel * (1 + 1 / min(shape)))
        cells = 2 * reach * pixel * max(shape) / waves.min()
        times = min(math.ceil(np.pi * track.interval / 86400 * cells), _MOST_TIMES)
        longest = min(track.max_baseline or np.inf, _FORESHORTENING * reach)
        brief = replace(track, n_times=times, interval=track.interval / times, max_baseline=longest)
        labels = brief.labels(array)
        vectors, turns = baseline_vectors(labels).tobytes(), projections(labels).tobytes()
        steps = min(math.ceil(_STEPS_PER_CELL * cells), _MOST_STEPS)
        plane = cls(
            shape, pixel, _running_counts(vectors, turns, reach, steps) * brief.exposure, reach
        )
        middle = len(waves) // 2
        seconds = plane.seconds(voxels.frequency[middle])
        seconds = seconds[(seconds > 0) & (np.hypot.outer(*plane.axes) * waves[middle] < taper)]
        if not len(seconds):
            raise InputError("no baseline within the taper sees this box; use a wider box or taper")
        return replace(plane, sparse=_SPARSE * float(np.median(seconds)))

    @property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The v and u of the cells, in wavelengths."""
        return np.fft.fftfreq(self.shape[0], self.pixel), np.fft.rfftfreq(self.shape[1], self.pixel)

    def seconds(self, frequency: float) -> np.ndarray:
        """In each cell, of baselines and of their mirror images. The mean is never measured."""
        table = self.running
        for axis, first in enumerate((-self.shape[0] // 2, 0)):
            edges = first - 0.5 + np.arange(len(self.axes[axis]) + 1)
            metres = edges / (self.shape[axis] * self.pixel) * SPEED_OF_LIGHT / frequency
            last = len(self.running) - 1
            place = ((metres / self.reach + 1) / 2 * last).clip(0, last)
            below = place.astype(int).clip(max=last - 1)
            part = (place - below)[:, None]
            table = np.diff(table[below] * (1 - part) + table[below + 1] * part, axis=0).T
        seconds = np.fft.ifftshift(table, 0)
        seconds[0, 0] = 0
        return np.where(seconds > 1e-12 * self.running[-1, -1], seconds, 0)

    def response(self, frequency: float, sefd: float, width: float) -> tuple[np.ndarray, ...]:
        """The share of the sky that each cell passes, and the factor on white noise of 1 K."""
        seconds = self.seconds(frequency)
        counted = np.maximum(seconds, self.sparse)
        # Stokes I is the mean of two feeds.
        jansky = np.sqrt(noise_variance(sefd, width, 2 * counted) * seconds / counted)
        kelvin = JANSKY * (SPEED_OF_LIGHT / frequency) ** 2 / (2 * Boltzmann)
        return seconds / counted, jansky * kelvin / (self.pixel**2 * math.sqrt(np.prod(self.shape)))


@lru_cache(maxsize=2)
def _running_counts(vectors: bytes, turns: bytes, reach: float, steps: int) -> np.ndarray:
    """Cached, since every realization of a simulation has the same tracks."""
    baselines, counts = np.frombuffer(vectors).reshape(-1, 3), np.zeros((steps + 2) ** 2)
    for turn in np.frombuffer(turns).reshape(-1, 3, 3):
        cells = (turn.T[:2] @ baselines.T * (steps / 2 / reach) + steps / 2 + 1).clip(0, steps + 1)
        u, v = cells.astype(np.intp)
        np.add.at(counts, v * (steps + 2) + u, 1.0)
    inside = counts.reshape(steps + 2, -1)[1:-1, 1:-1]
    return np.pad((inside + inside[::-1, ::-1]).cumsum(0).cumsum(1), (1, 0))
