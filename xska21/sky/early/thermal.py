"""The temperature and the free electrons of the gas that stars have not ionised.

References
----------
Seager, Sasselov & Scott (1999), ApJ 523, L1, for recombination; Shull & van Steenberg (1985),
ApJ 298, 268, for what fast electrons do.
"""

import math

import numpy as np

from xska21.core.compiled import kernel
from xska21.sky.early.atoms import HELIUM, LYMAN_ALPHA, LYMAN_LIMIT

#: Every history has these values of ln(1 + z), which fall by `PACE` from before recombination.
PACE = 0.01
EPOCHS = PACE * np.arange(740, -1, -1)

_BOLTZMANN = 8.617333e-5
# 8 σ_T a / (3 m c), in 1/(s K⁴); and (2π m k / h²)^(3/2), in 1/(cm³ K^(3/2)).
_COMPTON, _QUANTUM_DENSITY = 4.91467e-22, 2.414683e15
# λ_α³ / 8π in cm³, and the rate of two-photon decay.
_ESCAPE, _TWO_PHOTON = 7.14836e-17, 8.22458


@kernel
def _recombination(temperature: float) -> float:
    """Case B in cm³/s, times the 1.14 that stands for the levels above the second."""
    t = temperature / 1e4
    return 1.14 * 4.309e-13 * t**-0.6166 / (1 + 0.6703 * t**0.53)


@kernel
def _heat_share(ionised: float) -> float:
    return 0.9971 * (1 - (1 - ionised**0.2663) ** 1.3163)


@kernel
def _ionisations_per_ev(ionised: float) -> float:
    hydrogen = 0.3908 * (1 - ionised**0.4092) ** 1.7592 / LYMAN_LIMIT
    return hydrogen + 0.0554 * (1 - ionised**0.4614) ** 1.666 / 24.59


def lyman_photons_per_ev(ionised: np.ndarray) -> np.ndarray:
    """Lyman-α photons from a fast electron: 79% of its excitations end in one."""
    return 0.79 * 0.4766 * (1 - ionised**0.2735) ** 1.5221 / LYMAN_ALPHA


@kernel
def _electron_rates(
    hydrogen: float, expansion: float, cmb: float, temperature: float, ionised: float
) -> tuple[float, float]:
    """The CMB's ionisations of an atom, and recombinations of a pair, in 1/s."""
    thermal = _BOLTZMANN * cmb
    pairs = _recombination(temperature) * hydrogen
    if cmb < 500:
        return 0.0, pairs
    from_second = _recombination(cmb) * _QUANTUM_DENSITY * cmb**1.5
    from_second *= math.exp((LYMAN_ALPHA - LYMAN_LIMIT) / thermal)
    trapped = _ESCAPE / expansion * hydrogen * (1 - ionised)
    grounded = (1 + trapped * _TWO_PHOTON) / (1 + trapped * (_TWO_PHOTON + from_second))
    return grounded * from_second * math.exp(-LYMAN_ALPHA / thermal), grounded * pairs


@kernel
def evolve(
    hydrogen: np.ndarray,
    expansion: np.ndarray,
    cmb: np.ndarray,
    power: np.ndarray,
    absorptions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The temperature, and the electrons for each hydrogen nucleus, at every epoch.

    X-rays give neutral gas ``absorptions`` a second for each hydrogen nucleus, and their electrons
    a ``power`` in eV/s. The equations are stiff while the CMB holds the gas, so each step is a
    backward difference of second order. Heat is followed as an entropy, which expansion keeps.
    """
    temperature, ionised = cmb.copy(), np.ones(len(cmb))
    adiabat = hydrogen ** (2 / 3)
    entropy = cmb * (2 + HELIUM) / adiabat
    for now in range(2, len(cmb)):
        span = 2 / 3 * PACE / expansion[now]
        x = min(ionised[now - 1] ** 2 / ionised[now - 2], 1.0)
        guess = temperature[now - 1] ** 2 / temperature[now - 2]
        up, down = _electron_rates(hydrogen[now], expansion[now], cmb[now], guess, x)
        up += absorptions[now] + power[now] * _ionisations_per_ev(x)
        known, slope = (4 * ionised[now - 1] - ionised[now - 2]) / 3 + span * up, 1 + span * up
        x = min(2 * known / (slope + math.sqrt(slope**2 + 4 * span * down * known)), 1.0)
        particles, compton = 1 + HELIUM + x, _COMPTON * cmb[now] ** 4 * x
        heat = 2 / 3 / _BOLTZMANN * power[now] * (1 - x) * _heat_share(x) + compton * cmb[now]
        known = (4 * entropy[now - 1] - entropy[now - 2]) / 3 + span * heat / adiabat[now]
        entropy[now] = known / (1 + span * compton / particles)
        temperature[now], ionised[now] = entropy[now] * adiabat[now] / particles, x
    return temperature, ionised
