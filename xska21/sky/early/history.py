"""The mean history of the gas, from recombination to today, and its answer to density."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import sici

from xska21.core.errors import InputError
from xska21.core.options import Number
from xska21.core.units import REST_FREQUENCY
from xska21.sky.early import atoms, radiation
from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.atoms import HELIUM, LIGHT, MEGAPARSEC, Gas
from xska21.sky.early.collapse import Collapse
from xska21.sky.early.sources import Sources
from xska21.sky.early.thermal import EPOCHS, PACE, evolve, lyman_photons_per_ev

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

#: ⟨n²⟩ / ⟨n⟩² of the ionised gas, as in Robertson et al. (2015), ApJ 802, L19.
CLUMPING = 3.0
#: The wavenumbers, in 1/Mpc, at which a `Response` is known.
WAVENUMBERS = np.geomspace(1e-4, 30, 64)

_YEAR, _SUN, _PROTON = 3.15576e7, 1.98841e33, 1.67353e-24
# Case B at 20,000 K, in cm³/s.
_BUBBLE_RECOMBINATION = 1.43e-13
_HELIUM_REDSHIFT = 3.0
# The epochs that have galaxies, and the coarser ones at which their halos are summed.
_LIT = slice(int(np.argmax(np.expm1(EPOCHS) < 60)), None)
_COARSE = np.linspace(0, EPOCHS[_LIT][0], 64)
_TINY, _NUDGE = 1e-200, 1e-6


@dataclass(frozen=True)
class Response:
    """How the gas follows the linear density of its own epoch.

    ``cold`` is the temperature that it would have without X-rays, and ``adiabatic`` is
    d ln T / dδ under even radiation. At each of `WAVENUMBERS`, on the last axis, ``heating`` is
    d ln(T − ``cold``) / dδ from uneven radiation, and ``intensity`` is d ln J_α / dδ.
    """

    cold: np.ndarray
    adiabatic: np.ndarray
    heating: np.ndarray
    intensity: np.ndarray


class History:
    """The mean state of the gas. Each method takes a redshift, or an array of them.

    Galaxies ionise a share of the volume, in which gas recombines ``clumping`` times as fast as
    if it were smooth. The rest is heated and coupled by light that has crossed the mean universe.
    """

    def __init__(
        self, astrophysics: Astrophysics, cosmology: "FLRW", clumping: float = CLUMPING
    ) -> None:
        if not cosmology.Tcmb0.value:
            raise InputError("the cosmology has no CMB, and so no 21-cm signal; give it Tcmb0")
        self.sources = Sources(astrophysics, cosmology)
        collapse = self.sources.collapse
        baryons = collapse.density * collapse.baryon_share * _SUN / MEGAPARSEC**3
        self._today = baryons * (1 - atoms.HELIUM_MASS) / _PROTON
        self._hydrogen, self._expansion, self._cmb = self._background(np.expm1(EPOCHS))
        self._bubbles = self._reionize(checked_clumping(clumping))

    def ionised_share(self, redshift: Any) -> np.ndarray:
        """The share of the gas that lies in ionised bubbles."""
        return np.exp(np.minimum(_spline(np.log(self._bubbles))(_epoch(redshift)), 0))

    def neutral_fraction(self, redshift: Any) -> np.ndarray:
        """The share of hydrogen that is atomic."""
        return (1 - self.ionised_share(redshift)) * (1 - self.gas(redshift).ionised)

    def gas(self, redshift: Any) -> Gas:
        """The gas outside the bubbles, at the mean density."""
        ionised, temperature, intensity = np.exp(self._table(_epoch(redshift))).T
        hydrogen, expansion, cmb = self._background(np.asarray(redshift))
        return Gas(hydrogen, np.minimum(ionised.T, 1), temperature.T, intensity.T, cmb, expansion)

    def brightness(self, redshift: Any) -> np.ndarray:
        """The global signal, in K."""
        seen = self.gas(redshift).contrast() / (1 + np.asarray(redshift))
        return seen * (1 - self.ionised_share(redshift))

    def saturated(self, redshift: np.ndarray) -> np.ndarray:
        """The brightness in K of neutral gas that is far hotter than the CMB."""
        hydrogen, expansion, _ = self._background(redshift)
        return atoms.LINE_DEPTH * hydrogen / (expansion * (1 + redshift))

    def thomson_depth(self, neutral_fraction: Any = None) -> float:
        """The CMB's optical depth since the first galaxies. Helium loses its last at z = 3.

        ``neutral_fraction`` is a function of redshift, in place of this history's own.
        """
        redshift = np.expm1(EPOCHS[_LIT])
        ionised = 1 - (neutral_fraction or self.neutral_fraction)(redshift)
        electrons = ionised * (1 + HELIUM * (1 + (redshift < _HELIUM_REDSHIFT)))
        rate = atoms.THOMSON * LIGHT * (self._hydrogen / self._expansion)[_LIT] * electrons
        return float(np.trapezoid(rate, dx=PACE))

    def response(self, redshift: Any) -> Response:
        """The linear fluctuations of heating and coupling."""
        return Response(*(spline(_epoch(redshift)) for spline in self._responses))

    def _background(self, redshift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        collapse, scale = self.sources.collapse, 1.0 + redshift
        cmb = collapse.cosmology.Tcmb0.value * scale
        return self._today * scale**3, collapse.hubble(redshift) / _YEAR, cmb

    def _reionize(self, clumping: float) -> np.ndarray:
        """Photons emitted less those lost, for each baryon. It runs on past 1, and stays there."""
        pace = clumping * _BUBBLE_RECOMBINATION * (1 + HELIUM) * self._hydrogen / self._expansion
        lost = cumulative_trapezoid(pace[_LIT], dx=PACE, initial=0)
        emitted = np.maximum(np.diff(_when_lit(self.sources.ionising_budget)), 0)
        kept = np.cumsum(emitted * np.exp((lost[1:] + lost[:-1]) / 2)) * np.exp(-lost[1:])
        highest = np.maximum.accumulate(kept)
        return np.maximum(_since_start(np.where(highest > 1, highest, kept)), _TINY)

    @staticmethod
    def _behind(values: np.ndarray, lookback: np.ndarray) -> np.ndarray:
        """(epoch with galaxies, shell): a positive function of the epochs, where light set out."""
        logs = np.log(np.maximum(values, _TINY))
        return np.exp(np.interp(EPOCHS[_LIT, None] + lookback, EPOCHS[::-1], logs[::-1]))

    @cached_property
    def _shells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From each shell: the X-rays' power and absorptions, and the stars' J_α."""
        model, scale = self.sources.astrophysics, np.exp(EPOCHS[_LIT, None])
        formed = _since_start(_when_lit(self.sources.star_formation))
        formed = formed / (self._expansion * MEGAPARSEC**3)
        column = LIGHT * self._hydrogen / self._expansion * np.maximum(1 - self._bubbles, 1e-9)
        stars, column = (self._behind(v, radiation.XRAY_LOOKBACK) for v in (formed, column))
        photons = model.photons_per_baryon * _SUN / (_PROTON * _YEAR) * formed * np.exp(EPOCHS)
        lyman = self._behind(photons, radiation.LYMAN_LOOKBACK) * radiation.lyman_yield()
        xrays = radiation.xray_shells(model, stars * scale**3, column)
        return *xrays, lyman * (LIGHT / (4 * np.pi) * scale**2)

    @cached_property
    def _light(self) -> list[np.ndarray]:
        return [_since_start(shells.sum(axis=1)) for shells in self._shells]

    def _state(self, density: Any = 1.0, xrays: Any = 1.0) -> np.ndarray:
        """Electrons, temperature and J_α, if the gas and the X-rays are so many times the mean."""
        (power, absorptions, starlight), hydrogen = self._light, self._hydrogen * density
        power, absorptions = power * xrays, absorptions * xrays
        temperature, ionised = evolve(hydrogen, self._expansion, self._cmb, power, absorptions)
        injected = hydrogen * (1 - ionised) * power * lyman_photons_per_ev(ionised)
        excited = LIGHT * injected / (4 * np.pi * self._expansion * atoms.LYMAN_FREQUENCY)
        return np.array([ionised, temperature, np.maximum(starlight + excited, 1e-30)])

    @cached_property
    def _mean(self) -> np.ndarray:
        return self._state()

    @cached_property
    def _table(self) -> CubicSpline:
        return _spline(np.log(self._mean.T))

    def _contrast(self, shells: np.ndarray, lookback: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """(k, epoch): the contrast of the light from ``shells``, for a unit of today's density."""
        growth = self.sources.collapse.growth(np.expm1(EPOCHS))
        biased = growth * _since_start(_when_lit(self.sources.bias))
        weights = shells * self._behind(biased, lookback)
        weights /= np.maximum(shells.sum(axis=1, keepdims=True), 1e-300)
        windows = _windows(self.sources.collapse, tuple(lookback), tuple(edges))
        return np.pad((windows @ weights[..., None])[..., 0].T, [(0, 0), (_LIT.start, 0)])

    @cached_property
    def _responses(self) -> list[CubicSpline]:
        """The fields of a `Response`, from the mean's own equations under a slight wave."""
        growth, (_, temperature, intensity) = (
            self.sources.collapse.growth(np.expm1(EPOCHS)),
            self._mean,
        )
        xrays = self._contrast(self._shells[0], radiation.XRAY_LOOKBACK, radiation.XRAY_EDGES)
        stars = self._contrast(self._shells[2], radiation.LYMAN_LOOKBACK, radiation.LYMAN_EDGES)
        local = (self._state(density=1 + _NUDGE * growth) - self._mean) / _NUDGE
        distant = (
            np.array([self._state(xrays=1 + _NUDGE * x) for x in xrays]) - self._mean
        ) / _NUDGE
        cold = self._state(xrays=0.0)[1]
        heating = distant[:, 1] / np.maximum(temperature - cold, 1e-6 * cold)
        lyman = (local[2] + distant[:, 2] + stars * self._light[2]) / intensity
        fields = (cold, local[1] / (temperature * growth), (heating / growth).T, (lyman / growth).T)
        return [_spline(values) for values in fields]


@lru_cache(maxsize=4)
def _windows(collapse: Collapse, lookback: tuple[float], edges: tuple[float]) -> np.ndarray:
    """(epoch with galaxies, k, shell): the mean of sin(kr) / kr, whose middle value would alias."""
    reach = LIGHT * _YEAR * np.exp(EPOCHS) / (collapse.hubble(np.expm1(EPOCHS)) * MEGAPARSEC)
    widths = History._behind(reach, np.array(lookback)) * np.diff(edges)
    phases = widths[:, None] * WAVENUMBERS[:, None]
    return np.diff(sici(phases.cumsum(axis=2))[0], prepend=0) / phases


def checked_clumping(clumping: Any) -> float:
    """``clumping`` as a number, once it is seen to be a possible one."""
    return float(Number(least=0, most=50)(clumping, "clumping"))


def redshift_of(frequency: np.ndarray) -> np.ndarray:
    """Of the 21-cm line, at frequencies in Hz."""
    if frequency.max() > REST_FREQUENCY:
        raise InputError("the 21-cm line is seen only below 1420 MHz; check the frequencies")
    return REST_FREQUENCY / frequency - 1


def _epoch(redshift: Any) -> np.ndarray:
    values = np.asarray(redshift, float)
    if not ((values >= 0) & (values <= 1500)).all():
        raise InputError("redshift must be from 0 to 1500")
    return np.log1p(values)


def _spline(values: np.ndarray) -> CubicSpline:
    return CubicSpline(EPOCHS[::-1], values[::-1])


def _when_lit(function: Any) -> np.ndarray:
    """A positive function of redshift, at the epochs that have galaxies."""
    logs = np.log(np.maximum(function(np.expm1(_COARSE)), _TINY))
    return np.exp(CubicSpline(_COARSE, logs)(EPOCHS[_LIT]))


def _since_start(values: np.ndarray) -> np.ndarray:
    """The latest epochs' values, after zeros for the earlier ones."""
    return np.r_[np.zeros(len(EPOCHS) - len(values)), values]
