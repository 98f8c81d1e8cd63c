"""Extragalactic point sources, from their number counts at 1.4 GHz.

References
----------
Battye et al. (2013), MNRAS 434, 1239.
"""

from dataclasses import dataclass
from typing import Annotated

import astropy.units as u
import numpy as np
from scipy.integrate import cumulative_trapezoid

from xska21.core.errors import InputError
from xska21.core.options import Number, Real
from xska21.core.units import kelvin_per
from xska21.numerics.random import stream
from xska21.sky.powerlaws import power_laws
from xska21.sky.scene import Component, Layer, Mixture, Scene, series_terms

_PIVOT = 1.4e9
# log₁₀(S^2.5 dN/dS) in powers of log₁₀ S, with S in Jy and N per steradian.
_COUNTS = (2.593, 0.09333, -0.0004839, 0.2488, 0.08995, 0.008506)
# The fit holds between these fluxes. Brighter counts are Euclidean, and fainter are left out.
_FAINTEST, _BRIGHTEST = 1e-5, 1.0
_CLUSTERING, _CLUSTERING_SLOPE = 1.8e-4, -1.2
_MOST_SOURCES = 2**25

Flux = Annotated[float, Number("Jy", least=_FAINTEST)]


@dataclass(frozen=True)
class PointSources(Component):
    """Bright sources one by one, at pixel centres; faint ones as a clustered Gaussian field.

    Parameters
    ----------
    flux_cut
        In Jy at 1.4 GHz. Brighter sources have been removed.
    discrete_above
        The flux above which sources are drawn singly.
    index, index_scatter
        The mean and the rms, from source to source, of the spectral index in temperature.
    """

    flux_cut: Flux = 1.0
    discrete_above: Flux = 0.01
    index: Real = -2.7
    index_scatter: Annotated[float, Number(least=0, most=1)] = 0.2

    def require(self, scene: Scene) -> None:
        """Refuse more single sources than memory should hold."""
        area = scene.canvas.size * scene.canvas.pixel_area
        if (count := flux_moment(self._split, self.flux_cut, 0)[1][-1] * area) > _MOST_SOURCES:
            raise InputError(
                f"{count:,.0f} single sources are over the limit of {_MOST_SOURCES:,}; "
                "raise discrete_above"
            )

    @property
    def _split(self) -> float:
        return min(self.discrete_above, self.flux_cut)

    def layer(self, scene: Scene) -> Layer:
        """Maps of the bright sources and the faint ones together."""
        kelvin = kelvin_per(u.Jy / u.sr, np.array([_PIVOT]), None)[0]
        parts = [self._faint(scene)]
        if (bright := self._bright(scene)) is not None:
            parts.append(bright)
        spectra, maps = zip(*parts, strict=True)
        return Mixture(kelvin * np.hstack(spectra), np.vstack(maps))

    def _bright(self, scene: Scene) -> tuple[np.ndarray, np.ndarray] | None:
        """Brightest last, so that a lower cut leaves the others as they were."""
        canvas, key = scene.canvas, (*scene.key, "sources")
        flux, number = flux_moment(self._split, self.flux_cut, 0)
        number = number * canvas.size * canvas.pixel_area
        most = int(number[-1] + 10 * np.sqrt(number[-1]) + 20)
        rank = np.cumsum(stream(*key, "flux").standard_exponential(most))
        if not (count := int(np.searchsorted(rank, number[-1]))):
            return None
        brightness = np.interp(rank[:count], number, flux) / canvas.pixel_area
        pixel = stream(*key, "place").integers(canvas.size, size=count)
        index = stream(*key, "index").normal(self.index, self.index_scatter, count)
        return power_laws(scene, pixel, brightness, _PIVOT, index)

    def _faint(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """The mean, the clustering, and Poisson terms with the covariance of scattered indices."""
        canvas, log = scene.canvas, np.log(scene.frequency / _PIVOT)
        x = self.index_scatter * log
        spectra = series_terms(x, 0.5) * np.exp(self.index * log + x**2 / 2)[:, None]
        mean, poisson = (flux_moment(_FAINTEST, self._split, power)[1][-1] for power in (1, 2))
        total = flux_moment(_FAINTEST, self.flux_cut, 1)[1][-1]
        power = _CLUSTERING * total**2 * canvas.multipole.clip(1) ** _CLUSTERING_SLOPE
        clustering = canvas.synthesize(scene.gaussian_fields(("clustering",), slice(0, 1), power))
        maps = stream(*scene.key, "faint").standard_normal((spectra.shape[1], canvas.size))
        maps *= np.sqrt(poisson / canvas.pixel_area)
        maps[0] += mean + clustering[0]
        return spectra, maps


def flux_moment(lowest: float, highest: float, power: int) -> tuple[np.ndarray, np.ndarray]:
    """Fluxes, and the sum of S^``power`` over a steradian's sources from ``lowest`` to each."""
    flux = lowest * 1.002 ** np.arange(np.log(highest / lowest) / np.log(1.002))
    flux = np.r_[flux, highest]
    level = np.polynomial.polynomial.polyval(np.log10(flux.clip(max=_BRIGHTEST)), _COUNTS)
    return flux, cumulative_trapezoid(10**level * flux ** (power - 1.5), np.log(flux), initial=0)
