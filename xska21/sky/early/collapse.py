"""How much matter lies in halos of each mass.

References
----------
Sheth & Tormen (1999), MNRAS 308, 119, with the constants of Jenkins et al. (2001), MNRAS 321, 372.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xska21.sky.matter import growth, linear_power

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

#: The linear overdensity at which a sphere collapses.
CRITICAL = 1.686
#: Integrals over halo mass are sums over these masses, in M☉, which are `STEP` apart in ln M.
MASSES = np.geomspace(1e5, 1e16, 254)
STEP = float(np.log(MASSES[1] / MASSES[0]))

_NORM, _A, _P = 0.353, 0.73, 0.175
_LN_MASS = np.linspace(np.log(1e4), np.log(1e21), 171)
_EXPANSION = np.linspace(0, np.log(2001), 2048)


class Collapse:
    """Linear theory and the mass function of one cosmology, as tables. Make it with `collapse_of`.

    Masses are in M☉ and lengths in Mpc. Functions of redshift and mass broadcast the two.
    """

    def __init__(self, cosmology: "FLRW") -> None:
        self.cosmology = cosmology
        #: Of matter, in M☉ for each comoving Mpc³.
        self.density = cosmology.Om0 * cosmology.critical_density0.to_value("solMass / Mpc3")
        self.baryon_share = cosmology.Ob0 / cosmology.Om0
        self._ln_k = np.linspace(np.log(1e-5), np.log(1e5), 2048)
        self._ln_power = np.log(linear_power(np.exp(self._ln_k), cosmology))
        self._ln_sigma = np.log(self._variance(self.radius(np.exp(_LN_MASS)))) / 2
        self._slope = -np.gradient(self._ln_sigma, _LN_MASS, edge_order=2)
        factor, self._rate = growth(np.expm1(_EXPANSION), cosmology)
        self._ln_growth = np.log(factor)
        self._ln_hubble = np.log(cosmology.H(np.expm1(_EXPANSION)).to_value("1 / yr"))

    def _variance(self, radius: np.ndarray) -> np.ndarray:
        x = np.maximum(radius[:, None] * np.exp(self._ln_k), 1e-3)
        window = 3 * (np.sin(x) - x * np.cos(x)) / x**3
        per_log = np.exp(3 * self._ln_k + self._ln_power) / (2 * np.pi**2)
        return np.trapezoid(per_log * window**2, self._ln_k)

    def power(self, k: Any) -> np.ndarray:
        """The linear matter power today in Mpc³, at a positive ``k`` in 1/Mpc."""
        return np.exp(np.interp(np.log(k), self._ln_k, self._ln_power))

    def radius(self, mass: Any) -> np.ndarray:
        """Of the sphere that holds ``mass`` at the mean density."""
        return np.cbrt(3 * mass / (4 * np.pi * self.density))

    def mass(self, radius: Any) -> np.ndarray:
        """In a sphere at the mean density."""
        return 4 * np.pi / 3 * self.density * radius**3

    def sigma(self, mass: Any) -> np.ndarray:
        """The rms of today's linear overdensity in spheres that hold ``mass``."""
        return np.exp(np.interp(np.log(mass), _LN_MASS, self._ln_sigma))

    def slope(self, mass: Any) -> np.ndarray:
        """−d ln σ / d ln M."""
        return np.interp(np.log(mass), _LN_MASS, self._slope)

    def growth(self, redshift: Any) -> np.ndarray:
        """The linear growth factor, 1 today."""
        return np.exp(np.interp(np.log1p(redshift), _EXPANSION, self._ln_growth))

    def growth_rate(self, redshift: Any) -> np.ndarray:
        """The slope d ln D / d ln a."""
        return np.interp(np.log1p(redshift), _EXPANSION, self._rate)

    def hubble(self, redshift: Any) -> np.ndarray:
        """The rate of expansion, in 1/yr."""
        return np.exp(np.interp(np.log1p(redshift), _EXPANSION, self._ln_hubble))

    def mass_fraction(self, mass: Any, redshift: Any) -> np.ndarray:
        """The share of all matter that is in halos, for each unit of ln M."""
        peak = self._peak(mass, redshift)
        shape = (1 + peak**-_P) * np.sqrt(2 * peak / np.pi) * np.exp(-peak / 2)
        return _NORM * shape * self.slope(mass)

    def mass_function(self, mass: Any, redshift: Any) -> np.ndarray:
        """Halos in a comoving Mpc³, for each unit of ln M."""
        return self.mass_fraction(mass, redshift) * self.density / mass

    def bias(self, mass: Any, redshift: Any) -> np.ndarray:
        """The linear, Eulerian bias of halos."""
        peak = self._peak(mass, redshift)
        return 1 + (peak - 1 + 2 * _P / (1 + peak**_P)) / CRITICAL

    def _peak(self, mass: Any, redshift: Any) -> np.ndarray:
        return _A * (CRITICAL / (self.sigma(mass) * self.growth(redshift))) ** 2


class _Keyed:
    """A cosmology as the key of a cache: astropy's own cannot be hashed."""

    def __init__(self, cosmology: "FLRW") -> None:
        self.cosmology = cosmology

    def __hash__(self) -> int:
        return id(self.cosmology)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and other.cosmology is self.cosmology


def collapse_of(cosmology: "FLRW") -> Collapse:
    """The tables of ``cosmology``, which are worked out once."""
    return _tables(_Keyed(cosmology))


@lru_cache(maxsize=16)
def _tables(key: _Keyed) -> Collapse:
    return Collapse(key.cosmology)
