"""Gaussian random cubes, drawn in the harmonics of their own grid."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.interpolate import CubicSpline

from xska21.core.threads import in_parallel
from xska21.geometry.bands import splines
from xska21.geometry.grid import Grid
from xska21.geometry.line import LineOfSight
from xska21.numerics.random import complex_normal

#: P(k, μ, z), on arrays that broadcast.
Power = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_BAND_RATIO = 1.2
_DISTANCE_NODES = 12
# Radial modes are followed this far past the Nyquist wavenumber, since channels alias them.
_ALIASES = 4
_CORRELATION_LENGTH = 600.0


class LightCone:
    """Draws of a field with a given P(k, μ, z), averaged over each channel, through a beam.

    Each multipole gets the flat-sky covariance between channels at k⊥ = (ℓ + ½) / r, with the
    distance and redshift of each channel. Correlations are shared within narrow bands of ℓ.
    """

    def __init__(
        self,
        grid: Grid,
        line: LineOfSight,
        power: Power,
        beam: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._grid = grid
        multipole = grid.coefficient_multipoles()
        order = multipole.argsort(kind="stable")
        self._unsort = order.argsort()
        distinct, repeats = np.unique(multipole, return_counts=True)
        level = np.log(distinct + 0.5)
        lowest = level[min(1, len(level) - 1)]
        steps = max(3, int((level[-1] - lowest) / np.log(_BAND_RATIO)) + 1)
        nodes = np.linspace(lowest, level[-1] + 1e-6, steps + 1)
        covariance = _ChannelCovariance(line, power)
        parts = in_parallel(lambda node: _split(covariance(np.exp(node))), list(nodes))
        self._roots, variances = zip(*parts, strict=True)
        amplitude = np.exp(CubicSpline(nodes, np.log(variances) / 2)(level.clip(lowest))).T
        amplitude *= (distinct > 0) * (1.0 if beam is None else beam(distinct))
        self._amplitude = amplitude.astype(np.float32).repeat(repeats, axis=1)
        #: Roughly, the rms of a draw.
        self.rms = float(np.sqrt(2 * np.mean(amplitude**2 @ repeats) / grid.modes.volume))
        cuts = np.searchsorted(level.repeat(repeats), (nodes[1:] + nodes[:-1]) / 2)
        self._bands = [
            slice(2 * start, 2 * stop) for start, stop in pairwise([0, *cuts, len(order)])
        ]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One float32 cube, (frequency, pixel)."""
        coefficients = complex_normal(rng, self._amplitude.shape)
        parts = coefficients.view(np.float32)
        for root, band in zip(self._roots, self._bands, strict=True):
            parts[:, band] = root @ parts[:, band]
        coefficients *= self._amplitude
        return self._grid.synthesize(coefficients.take(self._unsort, axis=1))


class _ChannelCovariance:
    """C_ℓ(ν, ν') = ∫ dk∥ / π √(P P') cos(k∥ Δr) / (r r'), with a top hat over each channel."""

    def __init__(self, line: LineOfSight, power: Power) -> None:
        self._power = power
        step = 2 * np.pi / (line.depth + max(line.depth, _CORRELATION_LENGTH))
        self._k_par = np.arange(step / 2, _ALIASES * np.pi / line.width.min(), step)
        picks = np.unique(
            np.linspace(len(line.distance) - 1, 0, _DISTANCE_NODES).round().astype(int)
        )[::-1]
        self._distance, self._redshift = line.distance[picks, None], line.redshift[picks, None]
        self._spread = splines(line.distance, line.distance[picks], 1).T.toarray()
        phase = np.outer(line.distance, self._k_par)
        response = np.sinc(np.outer(line.width, self._k_par) / (2 * np.pi)) / line.distance[:, None]
        self._waves = (
            np.stack([np.cos(phase), np.sin(phase)], axis=1)
            * response[:, None]
            * np.sqrt(step / np.pi)
        )

    def __call__(self, multipole: float) -> np.ndarray:
        k = np.hypot(multipole / self._distance, self._k_par)
        amplitude = self._spread @ np.sqrt(self._power(k, self._k_par / k, self._redshift))
        factor = (self._waves * amplitude[:, None]).reshape(len(amplitude), -1)
        return factor @ factor.T


def _split(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root of the correlation matrix, and the variances."""
    variance = np.maximum(covariance.diagonal(), 1e-300)
    deviation = np.sqrt(variance)
    correlation = covariance / deviation / deviation[:, None] + 1e-10 * np.eye(len(variance))
    return np.linalg.cholesky(correlation).astype(np.float32), variance
