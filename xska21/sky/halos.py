"""HI painted on a catalogue of halos.

References
----------
Villaescusa-Navarro et al. (2018), ApJ 866, 135.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import astropy.constants as constants
import astropy.units as u
import numpy as np

from xska21.core.errors import InputError
from xska21.core.units import REST_FREQUENCY, in_units
from xska21.geometry.frames import rotated, to_vectors
from xska21.geometry.line import channel_at
from xska21.sky.hi import line_of
from xska21.sky.scene import Component, Layer, Scene

# M_HI = M₀ (M / M_min)^α exp[-(M_min / M)^0.35] at z = 0 to 5, for friends-of-friends halos.
_ALPHA = (0.24, 0.53, 0.60, 0.76, 0.79, 0.74)
_SCALE = (4.3e10, 1.5e10, 1.3e10, 2.9e9, 1.4e9, 1.9e9)  # M☉/h
_LEAST = (2.0e12, 6.0e11, 3.6e11, 6.7e10, 2.1e10, 2.0e10)  # M☉/h

_EINSTEIN_A = 2.8689e-15 / u.s
_UNITS = {"ra": "deg", "dec": "deg", "redshift": "", "velocity": "km/s"}
_UNITS |= {"mass": "solMass", "hi_mass": "solMass"}


@dataclass(frozen=True, eq=False, repr=False)
class Halos(Component):
    """The HI of each halo, put whole into the voxel where it is seen. Others are left out.

    Parameters
    ----------
    ra, dec, redshift
        One for each halo, in degrees; the redshift is the cosmological one.
    mass
        Of each halo, in solar masses, without h. Its HI follows the fit of Villaescusa-Navarro
        et al., which holds up to z = 5.
    hi_mass
        In solar masses, in place of ``mass``.
    velocity
        Peculiar velocities away from us, in km/s.
    """

    ra: Any
    dec: Any
    redshift: Any
    mass: Any = None
    hi_mass: Any = None
    velocity: Any = None

    def __post_init__(self) -> None:
        if (self.mass is None) == (self.hi_mass is None):
            raise InputError("halos need either mass= or hi_mass=")
        for name, unit in _UNITS.items():
            if getattr(self, name) is None:
                continue
            values = np.atleast_1d(in_units(getattr(self, name), unit, name))
            self._set(name, values)
            if values.shape != (len(self.ra),) or not np.isfinite(values).all():
                raise InputError(f"{name} must hold one finite number for each halo")
        masses = self.hi_mass if self.mass is None else self.mass
        if (masses < 0).any() or 0 < masses.max(initial=0) < 1e5:
            raise InputError("masses must be in solar masses, not logarithms or units of 10¹⁰")
        if (np.abs(self.dec) > 90).any():
            raise InputError("dec must lie between -90 and 90 degrees; are ra and dec swapped?")

    def __repr__(self) -> str:
        return f"Halos({len(self.ra)} of them)"

    def require(self, scene: Scene) -> None:
        """Refuse a catalogue that misses the band, or lies past the fit."""
        inside = self._channels(scene) >= 0
        if not inside.any():
            raise InputError("no halo has its 21-cm line within the channels; check the redshifts")
        if self.mass is not None and self.redshift[inside].max() > len(_ALPHA) - 1:
            raise InputError("the fit of HI mass to halo mass ends at z = 5; give hi_mass=")

    def _channels(self, scene: Scene) -> np.ndarray:
        """The channel of each halo's line; -1 if it has none."""
        speed = 0 if self.velocity is None else self.velocity / constants.c.to_value("km/s")
        stretch = (1 + self.redshift) * (1 + speed)
        seen = REST_FREQUENCY / np.where(stretch > 0, stretch, np.nan)
        channel = channel_at(seen, scene.frequency)
        return np.where(channel < len(line_of(scene).redshift), channel, -1)

    def layer(self, scene: Scene) -> Layer:
        """Maps of the halos."""
        channel, line = self._channels(scene), line_of(scene)
        pixel = scene.canvas.locate(rotated(to_vectors(self.ra, self.dec), "icrs", scene.frame))
        kept = np.flatnonzero((channel >= 0) & (pixel >= 0))
        if not len(kept):
            raise InputError("no halo lies within the field; check ra and dec, which are degrees")
        kept = kept[channel[kept].argsort(kind="stable")]
        volume = scene.canvas.pixel_area * line.distance**2 * line.width
        per_mass = _per_density(line.redshift, scene.cosmology) / volume
        temperature = self._hi_masses(kept, scene.cosmology.h) * per_mass[channel[kept]]
        return partial(_paint, channel[kept], pixel[kept], temperature, scene.canvas.size)

    def _hi_masses(self, kept: np.ndarray, h: float) -> np.ndarray:
        if self.mass is None:
            return self.hi_mass[kept]
        table = (_ALPHA, np.log(_SCALE), np.log(_LEAST))
        alpha, scale, least = (np.interp(self.redshift[kept], range(len(_ALPHA)), x) for x in table)
        ratio = (self.mass[kept] * h / np.exp(least)).clip(1e-30)
        return np.exp(scale - ratio**-0.35) * ratio**alpha / h


def _per_density(redshift: np.ndarray, cosmology: Any) -> np.ndarray:
    """The brightness temperature of one solar mass of HI in each comoving Mpc³."""
    line = 3 * constants.h * constants.c**3 * _EINSTEIN_A / (32 * np.pi * constants.k_B)
    atoms = u.solMass / u.Mpc**3 / (constants.m_p + constants.m_e)
    return (
        line * atoms * ((1 + redshift) / (REST_FREQUENCY * u.Hz)) ** 2 / cosmology.H(redshift)
    ).to_value(u.K)


def _paint(
    channel: np.ndarray, pixel: np.ndarray, temperature: np.ndarray, size: int, channels: slice
) -> np.ndarray:
    run = slice(*np.searchsorted(channel, [channels.start, channels.stop]))
    voxel, count = (
        (channel[run] - channels.start) * size + pixel[run],
        channels.stop - channels.start,
    )
    return np.bincount(voxel, temperature[run], count * size).astype(float).reshape(count, size)
