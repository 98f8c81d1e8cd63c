"""Kernel: one step of the sampler. Data are in units of their noise, as (pixel, channel).

A step draws the signal and all the foregrounds together, since they are degenerate. Band powers
given that signal would hardly move where it lies under the noise. So they are drawn with the signal
integrated out, given auxiliary data whose noise is independent from wave to wave.

References
----------
Wandelt, Larson & Lakshminarayanan (2004), Phys. Rev. D 70, 083511.
Marnissi et al. (2018), Entropy 20, 110.
"""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.inference.chains import Draw
from xska21.inference.cubes.bands import Bands, Shape, band_edges
from xska21.inference.cubes.foregrounds import Foregrounds
from xska21.inference.cubes.preconditioner import Preconditioner
from xska21.inference.cubes.waves import Waves
from xska21.numerics.conjugate import conjugate_gradients
from xska21.numerics.random import Key, normal_rows, stream

# The mean square of a draw's error, in widths of the posterior.
_TOLERANCE, _MOST_ITERATIONS = 1e-6, 2000
# Each costs a tenth of the joint draw, and helps faint bands as much. Two would undo each other.
_SWEEPS = 3
_START_SCATTER = 0.5
# A wave is clear of the foregrounds if it keeps this share of the best precision at its multipole.
_CLEAR = 0.5


class CubeSampler:
    """The powers that it gives are in units of the noise's variance times the mean voxel."""

    def __init__(
        self,
        data: Array,
        margin: np.ndarray,
        waves: Waves,
        sky: Foregrounds,
        bins: Any,
        shape: Shape | None,
    ) -> None:
        self.data, self.waves, self.sky = data, waves.beside(data), sky
        weight = to_host(sky.weight).astype(float)
        heaviest = weight.max(axis=0)
        reach, bound = heaviest * waves.gain**2, np.empty(weight.shape)
        for run in waves.shells:
            bound[:, run] = reach[:, run].max(axis=1, keepdims=True).clip(1e-12 * reach.max())
        precision = _mean_precision(waves, sky) * np.mean(weight.any(axis=1) & ~margin)
        clear = precision > _CLEAR * precision.max(axis=1, keepdims=True)
        clear[waves.multipole.argsort()[: sky.maps.shape[1]]] = False
        # Narrower bands than the cube resolves would trade power with each other.
        edges = band_edges(bins, waves.k, clear, 3 * max(waves.k[0, 1], waves.k[1, 0]))
        sums = to_host(self.waves.gathered(sky.weigh(data))).astype(float)
        self.bands = bands = Bands(edges, shape, waves.k, sums, precision, bound, data)
        self._guess = Preconditioner(self.waves, sky, bands.estimate[bands.band] * bands.relative)
        self._margin, self._band = beside(np.flatnonzero(margin), data), beside(bands.band, data)
        self._relative, self._bound, self._headroom, self._slack, self._noise = (
            beside(array.astype(data.dtype), data)
            for array in (
                bands.relative,
                bound,
                np.sqrt(bound - reach),
                np.sqrt(heaviest - weight),
                np.where(weight > 0, weight, np.inf) ** -0.5,
            )
        )

    def start(self, key: Key) -> dict[str, Array]:
        """No signal, and powers scattered about their estimate."""
        scatter = stream(*key).lognormal(0, _START_SCATTER, len(self.bands.estimate))
        spectra = np.zeros((self.sky.maps.shape[1], self.sky.shapes.shape[1]), self.data.dtype)
        power = (self.bands.estimate * scatter).clip(*self.bands.limits)
        return {"power": power, "signal": 0 * self.data, "spectra": spectra}

    def step(self, state: dict[str, Array], key: Key, number: int) -> Draw:
        """The fields given the powers, and then the powers."""
        uses, rng, power = count(), stream(*key), state["power"]

        def normal(shape: tuple[int, ...] = self.data.shape) -> Array:
            draws = normal_rows((*key, next(uses)), slice(0, 1), max(math.prod(shape), 1))
            return beside(draws[0, : math.prod(shape)].reshape(shape), self.data)

        signal, spectra = (beside(state[name], self.data) for name in ("signal", "spectra"))
        signal, spectra, stats = self._fields(signal, spectra, self._prior(power), normal)
        of_maps = self.sky.seen(spectra)
        data = self.data - of_maps
        for _ in range(_SWEEPS):
            seen = self.waves.seen(signal)
            residual = self._filled(data - seen, normal)
            smooth = self.sky.fit(residual, normal((*self.sky.roots.shape[:2], 1)))
            residual -= smooth
            sums = self._auxiliary(signal, residual, normal)
            power = self.bands.draw(sums * sums / self._bound, power, rng)
            precision = self._bound + self._prior(power)
            signal = (sums + namespace(sums).sqrt(precision) * normal()) / precision
        residual[self._margin] = 0
        stats["chi_squared"] = float((residual * self.sky.weight).ravel() @ residual.ravel())
        maps = {"signal": seen, "foreground": smooth + of_maps}
        return Draw(
            {"power": power, "signal": signal, "spectra": spectra}, {"power": power}, stats, maps
        )

    def _filled(self, residual: Array, normal: Callable[..., Array]) -> Array:
        """With data made up for the margins from the present fields, which changes no posterior.

        Blank margins would take ten times the iterations.
        """
        noise = self._noise[self._margin]
        residual[self._margin] = noise * normal(noise.shape)
        return residual

    def _prior(self, power: np.ndarray) -> Array:
        return beside((1 / power).astype(self.data.dtype), self.data)[self._band] / self._relative

    def _auxiliary(self, signal: Array, residual: Array, normal: Callable[[], Array]) -> Array:
        """Weighted sums of data that have the precision ``_bound`` in every wave."""
        voxels = self.sky.weight * residual + self._slack * normal()
        return self.waves.gathered(voxels, self._headroom * normal()) + self._bound * signal

    def _fields(
        self, signal: Array, spectra: Array, prior: Array, normal: Callable[[], Array]
    ) -> tuple[Array, Array, dict[str, Any]]:
        """A Gaussian constrained realisation, found as a change to the last one."""
        xp, scale = namespace(signal), self._guess.scale(prior)

        def joined(first: Array, second: Array) -> Array:
            return xp.concatenate([first.ravel(), second.ravel()])[:, None]

        def parts(vector: Array) -> tuple[Array, Array]:
            first, second = vector[: signal.size], vector[signal.size :]
            return first.reshape(signal.shape), second.reshape(spectra.shape)

        def seen(waves: Array, coefficients: Array) -> Array:
            voxels = self.waves.seen(waves)
            voxels += self.sky.seen(coefficients)
            return voxels

        def pull(voxels: Array, waves: Array) -> Array:
            weighted = self.sky.weigh(voxels)
            waves += self.waves.gathered(weighted)
            return joined(waves, self.sky.gathered(weighted))

        residual = self._filled(self.data - seen(signal, spectra), normal)
        right = pull(residual + self._noise * normal(), xp.sqrt(prior) * normal() - prior * signal)
        solved = conjugate_gradients(
            lambda vector: pull(seen(*parts(vector)), prior * parts(vector)[0]),
            right,
            lambda vector: joined(*self._guess(*parts(vector), scale)),
            _TOLERANCE * signal.size,
            _MOST_ITERATIONS,
        )
        change = parts(solved.values)
        stats = {"iterations": int(solved.iterations[0]), "unsolved": not solved.converged[0]}
        return signal + change[0], spectra + change[1], stats


def _mean_precision(waves: Waves, sky: Foregrounds) -> np.ndarray:
    """About the precision with which the data see each wave."""
    channels = np.sum(sky.mean_root**2, axis=1)
    left = np.sum((waves.along.T @ sky.mean_root) ** 2, axis=1)
    beam = (waves.gain**2 * channels) @ waves.along**2 / (channels @ waves.along**2 + 1e-300)
    return beam * left * (waves.multipole > 0)[:, None] + 1e-30
