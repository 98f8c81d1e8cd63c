"""A 3-D spectrum as channels see it: S(ℓ, θ), where θ is radians per channel.

The angular spectrum of a channel is ∫ S dθ / π, and cos nθ under the integral gives its cross
spectrum with the nth after it. The sky is taken as flat across each wave, with k⊥ = ℓ / r.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

#: P(k, μ, z), on arrays that broadcast.
Power = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# Channels alias radial waves. These are followed, and the last stands for all that are finer.
_ALIASES = np.array([-2, -1, 0, 1, 2, 4])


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
        phase = np.abs(theta + 2 * np.pi * _ALIASES[:, None])
        share = np.sinc(phase / (2 * np.pi)) ** 2
        share[-1] = (1 - share[:-1].sum(axis=0)).clip(0)
        k = np.hypot(multipole[:, None, None] / self.distance, phase / self.width).clip(1e-6)
        power = self.power(k, phase / self.width / k, np.array(self.redshift))
        return np.sum(power * share, axis=1) / (self.distance**2 * self.width)
