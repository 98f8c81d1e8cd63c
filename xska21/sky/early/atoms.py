"""What hydrogen and helium do with photons and collisions. Energies are in eV, and the rest cgs.

References
----------
Verner et al. (1996), ApJ 465, 487; Kuhlen, Madau & Montgomery (2006), ApJ 637, L1; Liszt (2001),
A&A 371, 698; Chuzhoy & Shapiro (2006), ApJ 651, 1; Furlanetto, Oh & Briggs (2006), Phys. Rep. 433.
"""

from dataclasses import dataclass

import numpy as np

from xska21.core.backend import Array, namespace

LIGHT = 2.99792458e10
MEGAPARSEC = 3.0856776e24
ELECTRON_VOLT = 1.602176634e-12
THOMSON = 6.6524587e-25
LYMAN_ALPHA, LYMAN_LIMIT = 10.199, 13.598
LYMAN_FREQUENCY = 2.46607e15

#: Helium's share of the baryons' mass, and its nuclei for each of hydrogen.
HELIUM_MASS = 0.245
HELIUM = HELIUM_MASS / (3.9715 * (1 - HELIUM_MASS))

# The hyperfine line's hν / k in K, decay rate and wavelength.
_SPLITTING, _DECAY, _WAVELENGTH = 0.068169, 2.8689e-15, 21.1061
# The optical depths of the lines for each unit of n_HI / H: at 21 cm times the spin temperature,
# and at Lyman α.
LINE_DEPTH = 3 * _DECAY * _WAVELENGTH**3 * _SPLITTING / (32 * np.pi)
_GUNN_PETERSON = 1.3429e-7
# 16 π² e² f_α / (27 m c) × T* / A₁₀: the coupling for each unit of intensity over T_γ.
_COUPLING_PER_INTENSITY = 2.0565e-2 * _SPLITTING / _DECAY
_SPIN_EXCHANGE = 0.402


@dataclass(frozen=True)
class Absorber:
    """An atom's photoionisation: its threshold, and Verner's fit to its cross-section."""

    abundance: float
    threshold: float
    scale: float
    area: float
    ya: float
    p: float
    yw: float = 0.0
    y0: float = 0.0
    y1: float = 0.0

    def opacity(self, energy: np.ndarray) -> np.ndarray:
        """The cross-section for each hydrogen nucleus of neutral gas."""
        x = energy / self.scale - self.y0
        y = np.hypot(x, self.y1)
        shape = ((x - 1) ** 2 + self.yw**2) * y ** (self.p / 2 - 5.5)
        area = self.area * shape * (1 + np.sqrt(y / self.ya)) ** -self.p
        return np.where(energy >= self.threshold, self.abundance * area, 0)


ABSORBERS = (
    Absorber(1, LYMAN_LIMIT, 0.4298, 5.475e-14, 32.88, 2.963),
    Absorber(HELIUM, 24.59, 13.61, 9.492e-16, 1.469, 3.188, 2.039, 0.4434, 2.136),
)


@dataclass(frozen=True)
class Gas:
    """Mostly neutral gas: plain arrays, or numbers, that broadcast against each other.

    ``hydrogen`` is nuclei per cm³, of which a fraction is ``ionised``. ``intensity`` is of
    Lyman-α photons per cm², second, Hz and steradian. ``expansion`` is H in 1/s.
    """

    hydrogen: Array
    ionised: Array
    temperature: Array
    intensity: Array
    cmb: Array
    expansion: Array

    def collisional_coupling(self) -> Array:
        """x_c, from atoms, protons and electrons."""
        xp = namespace(self.temperature)
        log = xp.log(self.temperature)
        atoms = 3.1e-11 * xp.exp(0.357 * log - 32 / self.temperature)
        decades = xp.clip(log * 0.4342945, 0, 4)
        steep = xp.square(xp.square(decades)) * xp.sqrt(decades)
        electrons = 2.472e-10 * xp.exp(1.151293 * decades * xp.exp(steep / -1800))
        rate = atoms * (1 + 2.2 * self.ionised) + electrons * self.ionised
        return rate * self.hydrogen * (_SPLITTING / _DECAY / self.cmb)

    def lyman_coupling(self) -> Array:
        """x_α, less for the dip that scattering cuts in the spectrum, and for spin exchange."""
        xp = namespace(self.temperature)
        depth = self.hydrogen * (1e-6 * _GUNN_PETERSON * (1 - self.ionised) / self.expansion)
        dip = xp.exp(-1.283 * xp.cbrt(depth / xp.square(self.temperature)))
        bare = self.intensity * (_COUPLING_PER_INTENSITY / self.cmb)
        return bare * dip / (1 + _SPIN_EXCHANGE / self.temperature)

    def spin_temperature(self) -> Array:
        """In K: between the CMB's temperature and the gas's."""
        coupling = self.collisional_coupling() + self.lyman_coupling()
        return (1 + coupling) / (1 / self.cmb + coupling / self.temperature)

    def contrast(self) -> Array:
        """The line's brightness over the CMB's, in K, where it is emitted."""
        spin = self.spin_temperature()
        depth = LINE_DEPTH * self.hydrogen * (1 - self.ionised) / (self.expansion * spin)
        return (self.cmb - spin) * namespace(depth).expm1(-depth)
