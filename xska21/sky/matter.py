"""The linear matter power spectrum and its growth.

References
----------
Eisenstein & Hu (1998), ApJ 496, 605, whose equation numbers the comments give.
"""

from typing import TYPE_CHECKING

import numpy as np

from xska21.core.errors import InputError

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

# Planck 2018, for a cosmology that does not state its own.
_PRIMORDIAL = {"n": 0.9665, "sigma8": 0.8102}
_GROWTH_INDEX = 0.55


def linear_power(k: np.ndarray, cosmology: "FLRW") -> np.ndarray:
    """Linear matter power today in Mpc³, with baryon oscillations, at ``k`` in 1/Mpc."""
    primordial = _PRIMORDIAL | dict(cosmology.meta)

    def shape(k: np.ndarray) -> np.ndarray:
        return k ** primordial["n"] * _transfer(k, cosmology) ** 2

    grid = np.geomspace(1e-4, 30, 1024)
    x = grid * 8 / cosmology.h
    top_hat = 3 * (np.sin(x) - x * np.cos(x)) / x**3
    variance = np.trapezoid(grid**3 * shape(grid) * top_hat**2, np.log(grid)) / (2 * np.pi**2)
    return shape(np.maximum(k, 1e-8)) * primordial["sigma8"] ** 2 / variance


def wiggles(k: np.ndarray, cosmology: "FLRW") -> np.ndarray:
    """The linear spectrum over one that has no baryon oscillations."""
    matter, share = cosmology.Om0 * cosmology.h**2, cosmology.Ob0 / cosmology.Om0
    theta = (cosmology.Tcmb0.value or 2.7255) / 2.7
    horizon = 44.5 * np.log(9.83 / matter) / np.sqrt(1 + 10 * (share * matter) ** 0.75)  # 26
    alpha = 1 - 0.328 * np.log(431 * matter) * share + 0.38 * np.log(22.3 * matter) * share**2  # 31
    q = k * theta**2 / (matter * (alpha + (1 - alpha) / (1 + (0.43 * k * horizon) ** 4)))  # 28, 30
    log = np.log(2 * np.e + 1.8 * q)
    smooth = log / (log + (14.2 + 731 / (1 + 62.5 * q)) * q**2)  # 29
    return (_transfer(k, cosmology) / smooth) ** 2


def growth(redshift: np.ndarray, cosmology: "FLRW") -> tuple[np.ndarray, np.ndarray]:
    """The growth factor, 1 today, and the growth rate d ln D / d ln a = Ω_m^0.55."""
    expansion = np.linspace(0, np.log1p(np.max(redshift)), 256)
    rate = cosmology.Om(np.expm1(expansion)) ** _GROWTH_INDEX
    decay = np.r_[0, np.cumsum((rate[1:] + rate[:-1]) / 2 * np.diff(expansion))]
    at = np.log1p(redshift)
    return np.exp(-np.interp(at, expansion, decay)), np.interp(at, expansion, rate)


def _transfer(k: np.ndarray, cosmology: "FLRW") -> np.ndarray:
    if not cosmology.Ob0:
        raise InputError("the cosmology has no baryons, so no linear spectrum; give it Ob0")
    matter, baryons = cosmology.Om0 * cosmology.h**2, cosmology.Ob0 * cosmology.h**2
    theta = (cosmology.Tcmb0.value or 2.7255) / 2.7
    z_equality, k_equality = 2.5e4 * matter / theta**4, 7.46e-2 * matter / theta**2  # 2, 3
    b1, b2 = 0.313 * matter**-0.419 * (1 + 0.607 * matter**0.674), 0.238 * matter**0.223
    z_drag = 1291 * matter**0.251 / (1 + 0.659 * matter**0.828) * (1 + b1 * baryons**b2)  # 4
    drag, equality = (31.5e3 * baryons / theta**4 / z for z in (z_drag, z_equality))  # 5
    reach = (np.sqrt(1 + drag) + np.sqrt(drag + equality)) / (1 + np.sqrt(equality))
    horizon = 2 / (3 * k_equality) * np.sqrt(6 / equality) * np.log(reach)  # 6
    q, ks, share = k / (13.41 * k_equality), k * horizon, baryons / matter
    y = (1 + z_equality) / (1 + z_drag)
    root = np.sqrt(1 + y)
    suppression = y * (-6 * root + (2 + 3 * y) * np.log((root + 1) / (root - 1)))  # 15
    amplitude = 2.07 * k_equality * horizon * (1 + drag) ** -0.75 * suppression  # 14
    silk = 1.6 * baryons**0.52 * matter**0.73 * (1 + (10.4 * matter) ** -0.95)  # 7
    waves = _baryon_transfer(q, ks, matter, share, amplitude * np.exp(-((k / silk) ** 1.4)))
    return share * waves + (1 - share) * _dark_transfer(q, ks, matter, share)  # 16


def _pressureless(q: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    log = np.log(np.e + 1.8 * beta * q)
    return log / (log + (14.2 / alpha + 386 / (1 + 69.9 * q**1.08)) * q**2)  # 19, 20


def _dark_transfer(q: np.ndarray, ks: np.ndarray, matter: float, share: float) -> np.ndarray:
    a1 = (46.9 * matter) ** 0.670 * (1 + (32.1 * matter) ** -0.532)
    a2 = (12.0 * matter) ** 0.424 * (1 + (45.0 * matter) ** -0.582)
    alpha = a1**-share * a2 ** -(share**3)  # 11
    b1, b2 = 0.944 / (1 + (458 * matter) ** -0.708), (0.395 * matter) ** -0.0266
    beta = 1 / (1 + b1 * ((1 - share) ** b2 - 1))  # 12
    blend = 1 / (1 + (ks / 5.4) ** 4)
    return blend * _pressureless(q, 1, beta) + (1 - blend) * _pressureless(q, alpha, beta)  # 17


def _baryon_transfer(
    q: np.ndarray, ks: np.ndarray, matter: float, share: float, amplitude: np.ndarray
) -> np.ndarray:
    beta = 0.5 + share + (3 - 2 * share) * np.hypot(17.2 * matter, 1)  # 24
    shifted = ks / np.cbrt(1 + (8.41 * matter**0.435 / ks) ** 3)  # 22, 23
    envelope = _pressureless(q, 1, 1) / (1 + (ks / 5.2) ** 2) + amplitude / (1 + (beta / ks) ** 3)
    return envelope * np.sinc(shifted / np.pi)  # 21
