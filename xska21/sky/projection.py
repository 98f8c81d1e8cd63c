"""A 3-D spectrum as channels see it: S(ℓ, θ), where θ is radians per channel.

The angular spectrum of a channel is ∫ S dθ / π, and cos nθ under the integral gives its cross
spectrum with the nth after it. The sky is taken as flat across each wave, with k⊥ = ℓ / r.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xska21.geometry.line import LineOfSight

#: P(k, μ, z), on arrays that broadcast.
Power = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# Channels alias radial waves. These are followed, and the last stands for all that are finer.
_ALIASES = np.array([-2, -1, 0, 1, 2, 4])
_BANDS = 32


def cell_multipole(density: float) -> float:
    """The rms multipole of the waves that the mean of a map stands for, from 1 over its area."""
    return float(np.sqrt(2 * np.pi * density))


@dataclass(frozen=True)
class Shell:
    """One channel: its redshift, and its comoving distance and width."""

    power: Power
    redshift: float
    distance: float
    width: float

    def spectrum(self, multipole: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """S, as (multipole, theta)."""
        k, mu, share = self.waves(multipole, theta)
        return np.sum(self.power(k, mu, np.array(self.redshift)) * share, axis=1)

    def waves(self, multipole: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, ...]:
        """k, μ and the factor on their power in S, which broadcast to (multipole, alias, theta)."""
        phase = np.abs(theta + 2 * np.pi * _ALIASES[:, None])
        share = np.sinc(phase / (2 * np.pi)) ** 2
        share[-1] = (1 - share[:-1].sum(axis=0)).clip(0)
        k = np.hypot(multipole[:, None, None] / self.distance, phase / self.width).clip(1e-6)
        return k, phase / self.width / k, share / (self.distance**2 * self.width)


def channel_covariances(
    power: Power,
    line: LineOfSight,
    wavenumber: np.ndarray,
    shares: np.ndarray,
    beam: Callable[[np.ndarray], np.ndarray] | None,
) -> np.ndarray:
    """Σ share × C_ℓ(ν, ν') over the wavenumbers, for each row of ``shares``, through a ``beam``.

    It is good to some per cent: the variance evolves, but the correlations are those of mid-band.
    """
    edges = np.geomspace(wavenumber[1], wavenumber[-1] * 1.001, _BANDS + 1)
    member = (np.searchsorted(edges, wavenumber, "right") - 1 == np.arange(_BANDS)[:, None]) * 1.0
    multipole, index = np.sqrt(edges[1:] * edges[:-1]), line.index.astype(int)
    theta = np.linspace(0, np.pi, 2 * index[-1] + 1)
    nodes = np.linspace(0, len(index) - 1, 5).round().astype(int)
    shells = [Shell(power, line.redshift[n], line.distance[n], line.width[n]) for n in nodes]
    lags = np.array([np.fft.irfft(shell.spectrum(multipole, theta)) for shell in shells])
    windows = np.ones((len(index), _BANDS)) if beam is None else beam(multipole)
    total, apart = np.zeros((len(shares), *[len(index)] * 2)), np.abs(index - index[:, None])
    for band, weights in enumerate(member @ shares.T):
        variance = np.interp(index, index[nodes], lags[:, band, 0])
        rms = np.sqrt(variance / (lags[2, band, 0] or 1.0)) * windows[:, band]
        total += weights[:, None, None] * (lags[2, band][apart] * rms * rms[:, None])
    return total
