"""Neutral hydrogen after reionization, and other tracers of the same matter."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np

from xska21.core.catalogue import Population
from xska21.core.errors import InputError
from xska21.core.options import Number, Switch
from xska21.core.units import REST_FREQUENCY
from xska21.geometry.line import LineOfSight
from xska21.numerics.random import Key, stream
from xska21.sky.fields import LightCone, Slab
from xska21.sky.lognormal import exponentiate
from xska21.sky.matter import growth, linear_power
from xska21.sky.scene import Component, Layer, Scene

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

_HIGHEST_REDSHIFT = 6.0
_OMEGA, _BIAS = (4.8e-4, 3.9e-4, -6.5e-5), (0.667, 0.178, 0.0502)
# In (Mpc/h)³ at z = 0, 1, 2 and on (Villaescusa-Navarro et al. 2018); the last is extrapolated.
_SHOT_NOISE = (104.0, 124.0, 65.0, 39.0, 14.0, 7.0, 3.5)


@dataclass(frozen=True)
class HI(Component):
    """The fiducial signal: P = T̄² [(b + f μ²)² P_m + P_shot], with the linear matter power.

    Parameters
    ----------
    omega_hi, bias
        Constants in place of the fits Ω_HI = (4.8 + 3.9 z - 0.65 z²) 10⁻⁴ and
        b = 0.667 + 0.178 z + 0.0502 z², which hold up to z = 6.
    shot_noise
        A constant in Mpc³, or zero, in place of the evolving one.
    redshift_space
        Whether to include Kaiser's term f μ².
    dispersion
        σ_v in km/s, for fingers of God: the clustering is divided by 1 + [k μ σ_v (1 + z) / H]².
    lognormal
        Whether a simulation is lognormal with Poisson shot noise, and so never negative, or
        Gaussian. The spectrum is the same.
    """

    omega_hi: Annotated[float | None, Number(least=0)] = None
    bias: Annotated[float | None, Number(least=0)] = None
    shot_noise: Annotated[float | None, Number("Mpc3", least=0)] = None
    redshift_space: Switch = True
    dispersion: Annotated[float, Number("km / s", least=0)] = 0.0
    lognormal: Switch = True

    def omega_b(self, redshift: np.ndarray) -> np.ndarray:
        """Ω_HI times the bias, which is what a spectrum's amplitude measures."""
        return _fitted(self.omega_hi, _OMEGA, redshift) * _fitted(self.bias, _BIAS, redshift)

    def for_galaxies(self, population: Population) -> "HI":
        """The model whose `clustering` is that of galaxies in the same space."""
        if population.bias is None:
            raise InputError("a model of the galaxies needs their bias; give xs.catalogue bias=")
        return replace(self, bias=population.bias, dispersion=population.dispersion, lognormal=True)

    def mean_temperature(self, redshift: np.ndarray, cosmology: "FLRW") -> np.ndarray:
        """The mean brightness temperature in K: 180 h Ω_HI (1 + z)² / E(z) mK."""
        omega = _fitted(self.omega_hi, _OMEGA, redshift)
        return 0.18 * cosmology.h * omega * (1 + redshift) ** 2 * cosmology.inv_efunc(redshift)

    def clustering(
        self, k: np.ndarray, mu: np.ndarray, redshift: np.ndarray, cosmology: "FLRW"
    ) -> np.ndarray:
        """(b + f μ²)² P_m in Mpc³, for ``k`` in 1/Mpc. The arrays broadcast."""
        factor, rate = growth(redshift, cosmology)
        bias = _fitted(self.bias, _BIAS, redshift)
        amplitude = factor * (bias + self.redshift_space * rate * mu**2)
        if self.dispersion:
            length = self.dispersion * (1 + redshift) / cosmology.H(redshift).value
            amplitude = amplitude / np.sqrt(1 + (k * mu * length) ** 2)
        grid = np.geomspace(max(np.min(k), 1e-6), 1.01 * max(np.max(k), 1e-6), 2048)
        return amplitude**2 * np.interp(k, grid, linear_power(grid, cosmology))

    def shot_power(self, redshift: np.ndarray, cosmology: "FLRW") -> np.ndarray:
        """P_shot in Mpc³."""
        if self.shot_noise is not None:
            return np.full(np.shape(redshift), self.shot_noise)
        _require_fitted(redshift)
        return np.interp(redshift, range(len(_SHOT_NOISE)), _SHOT_NOISE) / cosmology.h**3

    def power(
        self, k: np.ndarray, mu: np.ndarray, redshift: np.ndarray, cosmology: "FLRW"
    ) -> np.ndarray:
        """The whole spectrum in K² Mpc³, for ``k`` in 1/Mpc. The arrays broadcast."""
        contrast = self.clustering(k, mu, redshift, cosmology) + self.shot_power(
            redshift, cosmology
        )
        return self.mean_temperature(redshift, cosmology) ** 2 * contrast

    def brightness(
        self, density: np.ndarray, sources: np.ndarray | float, rng: np.random.Generator
    ) -> np.ndarray:
        """T / T̄, from 1 + δ in cells that hold so many ``sources`` on average."""
        if self.shot_noise == 0:
            return density
        if self.lognormal:
            return rng.poisson(density * sources) / sources
        return density + rng.standard_normal(density.shape) / np.sqrt(sources)

    def require(self, scene: Scene) -> None:
        """Refuse redshifts past the fits."""
        if len(redshift := line_of(scene).redshift):
            self.power(np.array(0.1), np.array(0.5), redshift, scene.cosmology)

    def layer(self, scene: Scene) -> Layer:
        """A light cone, with its mean temperature. Above the 21-cm line it is zero."""
        return partial(_draw, Tracer(self, scene))


def _draw(tracer: "Tracer", channels: slice) -> np.ndarray:
    maps = np.zeros((channels.stop - channels.start, tracer.scene.canvas.size))
    if below := len(tracer.volume[channels]):
        maps[:below] = Sampler(tracer, channels).temperature(tracer.scene.key)
    return maps


def line_of(scene: Scene) -> LineOfSight:
    """The line of sight through the channels that lie wholly below the 21-cm line."""
    below = scene.frequency + scene.width / 2 < REST_FREQUENCY
    return LineOfSight.at(scene.frequency[below], scene.width[below], scene.cosmology)


class Tracer:
    """The scene's matter, as it is traced by something with the clustering of ``model``."""

    def __init__(self, model: HI, scene: Scene) -> None:
        self.model, self.scene, self.line = model, scene, line_of(scene)
        #: Of a voxel in each channel, in Mpc³.
        self.volume = scene.canvas.pixel_area * self.line.distance**2 * self.line.width
        if len(self.volume):
            power = partial(model.clustering, cosmology=scene.cosmology)
            self.cone = LightCone(scene.canvas, self.line, power, lognormal=model.lognormal)


class Sampler:
    """Draws of a tracer on its canvas, in those of ``channels`` that lie below the line."""

    def __init__(self, tracer: Tracer, channels: slice) -> None:
        self._tracer, self._channels, self._slab = tracer, channels, Slab(tracer.cone, channels)
        self._redshift = tracer.line.redshift[channels]
        #: Of each channel, in K.
        self.mean_temperature = tracer.model.mean_temperature(
            self._redshift, tracer.scene.cosmology
        )

    def density(self, key: Key, correlation: float = 1.0) -> np.ndarray:
        """1 + δ. Its Gaussian field has this ``correlation`` with the matter of ``key``."""
        modes = self._slab.draw((*key, "matter"))
        if correlation < 1:
            modes *= correlation
            modes += (1 - correlation**2) ** 0.5 * self._slab.draw((*key, "other matter"))
        maps = self._tracer.scene.canvas.synthesize(modes).astype(float)
        lognormal = self._tracer.model.lognormal
        return exponentiate(maps, self._slab.variance[:, None]) if lognormal else 1 + maps

    def temperature(self, key: Key) -> np.ndarray:
        """In K, with its shot noise."""
        model, cosmology = self._tracer.model, self._tracer.scene.cosmology
        redshift, maps = self._redshift, self.density(key)
        sources = self._tracer.volume[self._channels] / model.shot_power(redshift, cosmology).clip(
            1e-9
        )
        for row, mean in enumerate(self.mean_temperature):
            rng = stream(*key, "shot noise", self._channels.start + row)
            maps[row] = mean * model.brightness(maps[row], sources[row], rng)
        return maps


def _require_fitted(redshift: np.ndarray) -> None:
    if np.max(redshift) > _HIGHEST_REDSHIFT:
        raise InputError(
            f"the fiducial HI model ends at z = {_HIGHEST_REDSHIFT:g} and the data reach "
            f"z = {np.max(redshift):.1f}; give HI(omega_hi=, bias=, shot_noise=), or your own P(k)"
        )


def _fitted(
    given: float | None, coefficients: tuple[float, ...], redshift: np.ndarray
) -> np.ndarray:
    if given is not None:
        return np.full(np.shape(redshift), given)
    _require_fitted(redshift)
    return np.polynomial.polynomial.polyval(redshift, coefficients)
