"""Gaussian light cones, drawn in the harmonics of a canvas, any slab of channels at a time."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from xska21.core.threads import in_parallel, shares
from xska21.geometry.bands import splines
from xska21.geometry.canvas import Canvas
from xska21.geometry.line import LineOfSight
from xska21.numerics.random import Key
from xska21.numerics.sequences import MovingAverage
from xska21.sky.lognormal import exponential_excess
from xska21.sky.projection import Power, Shell, cell_multipole

# Spectra are shared within bands of multipole, and interpolated between channels, whose
# wavenumbers differ by this much. That is fine enough for the baryon oscillations.
_STEP = 0.04
# In Mpc. The first lattice reaches past the baryon scale, and the second past the turnover.
_LATTICES = np.array([7.0, 28.0])
_CHANNELS_AT_ONCE = 64
_MODES_AT_ONCE = 2048


class LightCone:
    """A field with a given P(k, μ, z), averaged over each channel.

    With ``lognormal``, it is the Gaussian field whose exponential has that spectrum. Two cones on
    the same canvas and channels give, for the same key, two tracers of the same matter.
    """

    def __init__(
        self, canvas: Canvas, line: LineOfSight, power: Power, *, lognormal: bool = False
    ) -> None:
        self.canvas, self.index = canvas, line.index
        self.average = MovingAverage(_LATTICES / line.width.min())
        self._wavenumber = np.r_[cell_multipole(canvas.density[0]), canvas.wavenumber[1:]]
        band, self._multipole = _bands(self._wavenumber, canvas.density)
        self.order = band[canvas.ring].argsort(kind="stable")
        self.unsort, self.ring = self.order.argsort(), canvas.ring[self.order]
        self.starts = np.searchsorted(band[self.ring], np.arange(len(self._multipole) + 1))
        self._nodes, modes = _nodes(line), (self._multipole, self.average.theta)

        def root(node: int) -> np.ndarray:
            shell = Shell(power, line.redshift[node], line.distance[node], line.width[node])
            excess = exponential_excess(shell, canvas, *modes) if lognormal else 0.0
            return np.sqrt((shell.spectrum(*modes) - excess).clip(0))

        self._roots = np.array(in_parallel(root, self._nodes.tolist()))

    def shapes(self, channels: slice) -> tuple[np.ndarray, np.ndarray]:
        """Kernels of unit variance as (channel, band, point), and C_ℓ as (channel, wavenumber)."""
        blend = splines(self.index[channels], self.index[self._nodes], 1).T
        roots = (blend @ self._roots.reshape(len(self._nodes), -1)).reshape(
            -1, *self._roots.shape[1:]
        )
        variance = np.maximum(roots**2 @ self.average.weight, 1e-300)
        kernels = self.average.kernels(self.index[channels], roots / np.sqrt(variance)[..., None])
        spread = splines(np.log(self._wavenumber), np.log(self._multipole), 1)
        return kernels, np.exp(np.log(variance) @ spread)


class Slab:
    """Some ``channels`` of a cone, ready to be drawn many times, through a ``beam`` if given."""

    def __init__(
        self,
        cone: LightCone,
        channels: slice,
        beam: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._cone, self._index = cone, cone.index[channels]
        first, count = channels.start or 0, len(self._index)
        self._blocks = shares(count, math.ceil(count / _CHANNELS_AT_ONCE))
        parts = [cone.shapes(slice(first + run.start, first + run.stop)) for run in self._blocks]
        self._kernels = [kernels for kernels, _ in parts]
        amplitude = np.sqrt(np.concatenate([power for _, power in parts]))
        amplitude *= 1.0 if beam is None else beam(cone.canvas.wavenumber)
        #: Of each channel's map.
        self.variance = amplitude**2 @ cone.canvas.density
        self._amplitude = amplitude.astype(np.float32).take(cone.canvas.ring, axis=1)

    def draw(self, key: Key) -> np.ndarray:
        """Complex64 coefficients, as (channel, coefficient)."""
        cone = self._cone
        by_band = np.empty(self._amplitude.shape, np.complex64)
        for first in range(0, len(cone.ring), _MODES_AT_ONCE):
            self._fill(by_band[:, first : first + _MODES_AT_ONCE], first, (*key, first))
        coefficients = by_band.take(cone.unsort, axis=1)
        coefficients *= self._amplitude
        return cone.canvas.from_white(coefficients)

    def _fill(self, modes: np.ndarray, first: int, key: Key) -> None:
        average, parts = self._cone.average, modes.view(np.float32)
        edges = 2 * (self._cone.starts - first).clip(0, modes.shape[1])
        bands = [(n, slice(a, b)) for n, (a, b) in enumerate(pairwise(edges.tolist())) if a < b]
        noise = average.noise(key, self._index, parts.shape[1])
        for block, kernels in zip(self._blocks, self._kernels, strict=True):
            white = average.noise_for(self._index[block], self._index, noise)
            for number, run in bands:
                np.matmul(kernels[:, number], white[:, run], out=parts[block, run])


def _bands(wavenumber: np.ndarray, density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The band of each wavenumber, and the mean of each band. The last has the highest alone."""
    steps = np.ceil(np.log(wavenumber.max() / wavenumber) / _STEP - 1e-9)
    band = np.unique(-steps, return_inverse=True)[1]
    return band, np.bincount(band, wavenumber * density) / np.bincount(band, density)


def _nodes(line: LineOfSight) -> np.ndarray:
    """The channels at which the spectrum is worked out."""
    scales = np.log([line.distance, line.width, 1 + line.redshift])
    change = np.r_[0, np.cumsum(np.abs(np.diff(scales)).max(axis=0))]
    return np.unique([*np.unique(change // _STEP, return_index=True)[1], len(change) - 1])
