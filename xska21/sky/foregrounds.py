"""Diffuse foregrounds as Gaussian fields.

References
----------
Santos, Cooray & Knox (2005), ApJ 625, 575.
"""

from dataclasses import dataclass

import numpy as np

_PIVOT_FREQUENCY = 130e6
_PIVOT_MULTIPOLE = 1000.0
_LOWEST_MULTIPOLE = 10.0


@dataclass(frozen=True)
class DiffuseForeground:
    """C_ℓ(ν, ν') = A (1000 / ℓ)^β (ν₀² / ν ν')^α exp(-ln²(ν / ν') / 2ξ²), with A in K²."""

    amplitude: float
    beta: float
    alpha: float
    xi: float

    def angular_power(self, multipole: np.ndarray) -> np.ndarray:
        """C_ℓ at 130 MHz; flat below ℓ = 10."""
        return (
            self.amplitude
            * (_PIVOT_MULTIPOLE / np.maximum(multipole, _LOWEST_MULTIPOLE)) ** self.beta
        )

    def spectral_shapes(self, frequency: np.ndarray) -> np.ndarray:
        """Columns whose products sum to the frequency part of the covariance."""
        log = np.log(frequency / _PIVOT_FREQUENCY)
        values, vectors = np.linalg.eigh(
            np.exp(-0.5 * (np.subtract.outer(log, log) / self.xi) ** 2)
        )
        # Eigenvalues at the level of rounding have ragged vectors.
        real = values > 1e-14 * values[-1]
        return np.exp(-self.alpha * log)[:, None] * vectors[:, real] * np.sqrt(values[real])


SANTOS = {
    "synchrotron": DiffuseForeground(700e-6, 2.4, 2.80, 4.0),
    "point_sources": DiffuseForeground(57e-6, 1.1, 2.07, 1.0),
    "galactic_free_free": DiffuseForeground(0.088e-6, 3.0, 2.15, 35.0),
    "extragalactic_free_free": DiffuseForeground(0.014e-6, 1.0, 2.10, 35.0),
}
