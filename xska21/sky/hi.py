"""Neutral hydrogen after reionization."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xska21.core.errors import InputError
from xska21.sky.matter import growth, linear_power

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

_HIGHEST_REDSHIFT = 6.0


@dataclass(frozen=True)
class HI:
    """The fiducial signal: linear matter power, a bias, a mean temperature and Kaiser's term.

    Parameters
    ----------
    omega_hi, bias
        Constants in place of the fits Ω_HI = (4.8 + 3.9 z - 0.65 z²) 10⁻⁴ and
        b = 0.667 + 0.178 z + 0.0502 z², which hold up to z = 6.
    """

    omega_hi: float | None = None
    bias: float | None = None

    def mean_temperature(self, redshift: np.ndarray, cosmology: "FLRW") -> np.ndarray:
        """The mean brightness temperature in K: 180 h Ω_HI (1 + z)² / E(z) mK."""
        omega = _fitted(self.omega_hi, (4.8e-4, 3.9e-4, -6.5e-5), redshift)
        return 0.18 * cosmology.h * omega * (1 + redshift) ** 2 * cosmology.inv_efunc(redshift)

    def power(
        self, k: np.ndarray, mu: np.ndarray, redshift: np.ndarray, cosmology: "FLRW"
    ) -> np.ndarray:
        """T̄² (b + f μ²)² P_m in K² Mpc³, for ``k`` in 1/Mpc. The arrays broadcast."""
        factor, rate = growth(redshift, cosmology)
        bias = _fitted(self.bias, (0.667, 0.178, 0.0502), redshift)
        amplitude = self.mean_temperature(redshift, cosmology) * factor * (bias + rate * mu**2)
        grid = np.geomspace(max(np.min(k), 1e-6), 1.01 * max(np.max(k), 1e-6), 2048)
        return amplitude**2 * np.interp(k, grid, linear_power(grid, cosmology))


def _fitted(
    given: float | None, coefficients: tuple[float, ...], redshift: np.ndarray
) -> np.ndarray:
    if given is not None:
        return np.full(np.shape(redshift), given)
    if np.max(redshift) > _HIGHEST_REDSHIFT:
        raise InputError(
            f"the fiducial HI model ends at z = {_HIGHEST_REDSHIFT:g} and the data reach "
            f"z = {np.max(redshift):.1f}; give signal= as your own P(k)"
        )
    return np.polynomial.polynomial.polyval(redshift, coefficients)
