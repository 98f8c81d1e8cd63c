"""The first galaxies on average: their photons, their stars and their luminosity function."""

from typing import TYPE_CHECKING, Any

import numpy as np

from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.collapse import MASSES, STEP, collapse_of

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

# The AB magnitude at 1500 Å of 1 M☉/yr, for 1.15e-28 M☉/yr per erg/s/Hz (Park et al. 2019).
_UNIT_MAGNITUDE = 51.63 + 2.5 * np.log10(1.15e-28)


class Sources:
    """Means over the mass function. Each takes a redshift, or an array of them."""

    def __init__(self, astrophysics: Astrophysics, cosmology: "FLRW") -> None:
        self.astrophysics, self.collapse = astrophysics, collapse_of(cosmology)
        self._photons = astrophysics.efficiency(MASSES) * STEP
        self._stars = astrophysics.stellar_share(MASSES) * astrophysics.occupation(MASSES) * STEP

    def _halos(self, redshift: Any) -> np.ndarray:
        return self.collapse.mass_fraction(MASSES, np.asarray(redshift)[..., None])

    def ionising_budget(self, redshift: Any) -> np.ndarray:
        """The ionising photons that have escaped so far, for each baryon in the universe."""
        return self._halos(redshift) @ self._photons

    def star_formation(self, redshift: Any) -> np.ndarray:
        """The rate at which stars form, in M☉/yr for each comoving Mpc³."""
        return self.collapse.density * (self._halos(redshift) @ self._stars) * self._pace(redshift)

    def bias(self, redshift: Any) -> np.ndarray:
        """The linear, Eulerian bias of star formation; 1 where there is none."""
        halos = self._halos(redshift)
        excess = self.collapse.bias(MASSES, np.asarray(redshift)[..., None]) - 1
        return 1 + (halos * excess) @ self._stars / np.maximum(halos @ self._stars, 1e-300)

    def _pace(self, redshift: Any) -> np.ndarray:
        """M☉/yr for each M☉ of a halo whose baryons were all stars."""
        time = self.astrophysics.star_formation_time / self.collapse.hubble(redshift)
        return self.collapse.baryon_share / time

    def galaxy_star_formation(self, mass: Any, redshift: Any) -> np.ndarray:
        """Of the galaxy in a halo of ``mass``, in M☉/yr."""
        return mass * self.astrophysics.stellar_share(mass) * self._pace(redshift)

    def halo_mass(self, magnitude: Any, redshift: Any) -> np.ndarray:
        """Of a galaxy of this absolute AB magnitude at 1500 Å, without dust; within `MASSES`."""
        stars = 10 ** (0.4 * (_UNIT_MAGNITUDE - np.asarray(magnitude))) / self._pace(redshift)
        ln_stars = np.log(MASSES * self.astrophysics.stellar_share(MASSES))
        return np.exp(np.interp(np.log(stars), ln_stars, np.log(MASSES)))

    def luminosity_function(self, magnitude: Any, redshift: Any) -> np.ndarray:
        """Galaxies in a comoving Mpc³ for each magnitude; the two arguments broadcast."""
        model = self.astrophysics
        mass = self.halo_mass(magnitude, redshift)
        slope = np.where(model.stellar_share(mass) < 1, 1 + model.stellar_slope, 1)
        halos = self.collapse.mass_function(mass, redshift) * model.occupation(mass)
        exists = (mass > 1.001 * MASSES[0]) & (mass < MASSES[-1] / 1.001)
        return np.where(exists, halos * 0.4 * np.log(10) / slope, 0)
