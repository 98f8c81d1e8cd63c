"""The X-rays and Lyman-α photons that reach a point from shells of its past light cone.

A shell is known by its lookback, ln[(1 + z′) / (1 + z)]. Arrays over shells are (epoch, shell).

References
----------
Barkana & Loeb (2005), ApJ 626, 1; Pritchard & Furlanetto (2007), MNRAS 376, 1680.
"""

from functools import cache

import numpy as np
from scipy.special import exprel

from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.atoms import ABSORBERS, ELECTRON_VOLT, LIGHT, LYMAN_FREQUENCY

_BAND_TOP, _HARDEST = 2e3, 1e4
_ENERGIES = np.polynomial.legendre.leggauss(12)

# Even in the logarithm, since the mean free path runs from 0.01 Mpc to past the horizon.
_XRAY_STEP = 0.4
XRAY_LOOKBACK = 2.5 * np.exp(_XRAY_STEP * np.arange(-43, 1))
XRAY_EDGES = np.r_[0, XRAY_LOOKBACK * np.exp(_XRAY_STEP / 2)]

# Photons from farther than Lyman β's horizon meet a higher line first.
LYMAN_EDGES = np.log(32 / 27) * np.linspace(0, 1, 33) ** 2
LYMAN_LOOKBACK = (LYMAN_EDGES[1:] + LYMAN_EDGES[:-1]) / 2

# Population II, for each ionising photon: the photons below Lyman β and above it, and the powers
# of frequency that they follow.
_STARLIGHT = ((6520 / 4361, 1, 32 / 27, 0.14), (3170 / 4361, 32 / 27, 4 / 3, -8.0))
_LEVELS = np.arange(2, 24)


def _power_integral(low: float, high: float, power: float) -> float:
    """The integral of x^power, which holds at −1 too."""
    span = np.log(high / low)
    return float(low ** (power + 1) * span * exprel((power + 1) * span))


def xray_shells(
    model: Astrophysics, stars: np.ndarray, column: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The photoelectrons' power in eV/s, and the absorptions, for each nucleus of neutral hydrogen.

    For each unit of lookback at `XRAY_LOOKBACK`, ``stars`` is the M☉/yr × seconds in a cm³ of the
    receiver's, and ``column`` the neutral hydrogen atoms in a cm² of the path.
    """
    low, index, (nodes, weights) = model.xray_threshold, model.xray_index, _ENERGIES
    span = np.log(_HARDEST / low) / 2
    emitted = low * np.exp(span * (nodes + 1))
    scale = model.xray_luminosity / ELECTRON_VOLT / _power_integral(low, _BAND_TOP, -index)
    photons = scale * emitted**-index * weights * span
    depth = column @ _path_opacity(emitted).reshape(len(XRAY_LOOKBACK), -1)
    arriving = np.exp(-np.minimum(depth, 200)).reshape(*column.shape, -1)
    received = np.exp(-XRAY_LOOKBACK)[:, None] * emitted
    caught = [atom.opacity(received) * photons for atom in ABSORBERS]
    freed = sum(c * (received - atom.threshold) for c, atom in zip(caught, ABSORBERS, strict=True))
    shells = stars * (LIGHT * _XRAY_STEP * XRAY_LOOKBACK)
    power, count = (shells * np.einsum("tse,se->ts", arriving, per) for per in (freed, sum(caught)))
    return power, count


def _path_opacity(emitted: np.ndarray) -> np.ndarray:
    """(place on the path, shell of origin, energy): cross-sections, times the trapezoid rule."""
    steps = np.diff(XRAY_LOOKBACK, prepend=-XRAY_LOOKBACK[0]) / 2
    inside = np.tri(len(steps)).T
    rule = steps[:, None] * inside + np.r_[steps[1:], 0][:, None] * np.triu(inside, 1)
    ladder = np.linspace(np.log(ABSORBERS[0].threshold + 1e-6), np.log(_HARDEST), 256)
    opacity = np.log(sum(atom.opacity(np.exp(ladder)) for atom in ABSORBERS))
    energy = np.subtract.outer(XRAY_LOOKBACK, XRAY_LOOKBACK)[..., None] + np.log(emitted)
    return rule[..., None] * np.exp(np.interp(energy, ladder, opacity))


@cache
def lyman_yield() -> np.ndarray:
    """Lyman-α photons per Hz from each shell, times its width, for each ionising photon.

    Light that redshifts into a higher line cascades to Lyman α: never from Lyman β, and otherwise
    in a share that is within 1% of Pritchard & Furlanetto's (2006), MNRAS 367, 1057.
    """
    recycled = np.r_[1, 0, 0.36 - 0.3 / (_LEVELS[2:] - 2) ** 1.6]
    line, horizon = (4 / 3 * (1 - 1 / n**2) for n in (_LEVELS, _LEVELS + 1))
    total = np.zeros(len(LYMAN_LOOKBACK))
    for level, share, first, last in zip(_LEVELS, recycled, line, horizon, strict=True):
        count, low, high, power = _STARLIGHT[int(level > 2)]
        frequency = np.minimum(first * np.exp(LYMAN_EDGES), last)
        spectrum = count / _power_integral(low, high, power)
        total += share * spectrum * np.diff(frequency**power) / power
    return total / LYMAN_FREQUENCY
