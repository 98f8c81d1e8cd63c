"""The parameters of the first galaxies.

References
----------
Park et al. (2019), MNRAS 484, 933.
"""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np

from xska21.core.options import Model, Number

_PIVOT_MASS = 1e10

_Share: TypeAlias = Annotated[float, Number(above=0, most=1)]


@dataclass(frozen=True)
class Astrophysics(Model):
    """How halos form stars, and what those stars emit. No parameter is a logarithm.

    The model is that of Park et al. (2019), and the defaults are those of 21cmFAST.

    Parameters
    ----------
    stellar_fraction, stellar_slope
        The share of its baryons that a halo of 10¹⁰ M☉ holds in stars, and its power of mass.
    escape_fraction, escape_slope
        The same for the share of ionising photons that leave the halo.
    turnover_mass
        In M☉. A share exp(−turnover_mass / M) of halos hold a galaxy.
    star_formation_time
        Stellar mass over its rate of formation, as a share of the Hubble time.
    photons_per_baryon
        Ionising photons for each baryon in stars.
    xray_luminosity
        Between ``xray_threshold`` and 2 keV, in erg/s for each M☉/yr of star formation.
    xray_threshold, xray_index
        The lowest energy that leaves a galaxy, in eV; above it, L_ν ∝ ν^−xray_index.
    bubble_radius
        The farthest that ionising photons travel, in Mpc.
    """

    stellar_fraction: _Share = 10**-1.3
    stellar_slope: Annotated[float, Number(above=-1, most=2)] = 0.5
    escape_fraction: Annotated[float, Number(least=0, most=1)] = 0.1
    escape_slope: Annotated[float, Number(least=-3, most=3)] = -0.5
    turnover_mass: Annotated[float, Number("solMass", least=1e6, most=1e13)] = 10**8.7
    star_formation_time: _Share = 0.5
    photons_per_baryon: Annotated[float, Number(least=0, most=1e6)] = 5000.0
    xray_luminosity: Annotated[float, Number("erg yr / (s solMass)", least=1e30, most=1e45)] = (
        10**40.5
    )
    xray_threshold: Annotated[float, Number("eV", least=50, most=1900)] = 500.0
    xray_index: Annotated[float, Number(least=-3, most=5)] = 1.0
    bubble_radius: Annotated[float, Number("Mpc", above=0, most=1000)] = 15.0

    def stellar_share(self, mass: np.ndarray) -> np.ndarray:
        """The share of a galaxy's baryons that are in stars, by the mass of its halo."""
        return np.minimum(self.stellar_fraction * (mass / _PIVOT_MASS) ** self.stellar_slope, 1)

    def escaping_share(self, mass: np.ndarray) -> np.ndarray:
        """The share of its ionising photons that escape."""
        return np.minimum(self.escape_fraction * (mass / _PIVOT_MASS) ** self.escape_slope, 1)

    def occupation(self, mass: np.ndarray) -> np.ndarray:
        """The share of halos that hold a galaxy."""
        return np.exp(-self.turnover_mass / mass)

    def efficiency(self, mass: np.ndarray) -> np.ndarray:
        """Escaped ionising photons for each baryon in halos of this mass."""
        shares = self.stellar_share(mass) * self.escaping_share(mass) * self.occupation(mass)
        return self.photons_per_baryon * shares
