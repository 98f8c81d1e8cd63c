"""Polarised synchrotron, turned by Faraday rotation, that leaks into the total intensity.

References
----------
Alonso, Ferreira & Santos (2014), MNRAS 444, 3183.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import xarray as xr
from astropy.constants import c

from xska21.core.brightness import galactic_temperature
from xska21.core.errors import InputError
from xska21.core.options import Fraction, Number
from xska21.geometry.bands import splines
from xska21.sky.foregrounds import unit_variance_power
from xska21.sky.maps import SkyMap
from xska21.sky.scene import Component, Layer, Scene

_ANGULAR_SLOPE = 3.3
_USUAL_WIDTH = 20.0
_NARROWEST, _WIDEST = 0.1, 1e4
# The integral over x is a sum with this step, out to this reach; both in units of 1 / σ.
_STEP, _REACH = 0.6, 6.0
_FIELDS_AT_ONCE = 8
_WIDTH_RATIO = 1.5


@dataclass(frozen=True)
class Leakage(Component):
    """``fraction`` × Q, where Q ∝ ν^-2.75 ∫ μ(x) exp[-(x - 2λ²)² σ² / 2 - x² ξ² / 4] dx.

    The maps μ are Gaussian, independent at each x, with C_ℓ ∝ ℓ^-3.3. So Q decorrelates as
    exp[-σ² (λ² - λ'²)²].

    Parameters
    ----------
    fraction
        Of Q that leaks.
    polarized
        The rms polarised share of the mean Galactic temperature at short wavelengths, where σ
        is 20 rad/m². It falls as σ^-½.
    faraday_width
        σ, the spread of Faraday depth along a line of sight in rad/m²: a number, or a whole-sky
        HEALPix map, taken as a `SynchrotronTemplate` takes one.
    faraday_coherence
        ξ, the depth over which the emission is correlated, in rad/m².
    """

    fraction: Fraction = 0.01
    polarized: Fraction = 0.24
    faraday_width: Any = _USUAL_WIDTH
    faraday_coherence: Annotated[float, Number("rad / m2", least=0)] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        width, name = self.faraday_width, "faraday_width"
        if isinstance(width, SkyMap | xr.Dataset) or np.ndim(width):
            width = SkyMap.of(width, "rad / m2", name)
        else:
            width = Number("rad / m2")(width, name)
        values = np.asarray(getattr(width, "values", width))
        if values.min() < _NARROWEST or values.max() > _WIDEST:
            raise InputError(f"{name} must lie from {_NARROWEST:g} to {_WIDEST:g} rad/m²")
        self._set(name, width)

    def layer(self, scene: Scene) -> Layer:
        """Coefficients for one σ. A map of σ blends the maps of a few."""
        if not isinstance(self.faraday_width, SkyMap):
            return partial(self._screen, scene, 0, self.faraday_width)
        level = np.log(self.faraday_width.on(scene))
        count = math.ceil(np.ptp(level) / math.log(_WIDTH_RATIO) - 1e-9)
        nodes = np.linspace(level.min(), level.max(), count + 1)
        return partial(
            self._blend, scene, np.exp(nodes), np.sqrt(splines(level, nodes, 1).toarray())
        )

    def _blend(
        self, scene: Scene, widths: np.ndarray, shares: np.ndarray, channels: slice
    ) -> np.ndarray:
        maps = np.zeros((channels.stop - channels.start, scene.canvas.size))
        for number, (width, share) in enumerate(zip(widths, shares, strict=True)):
            maps += scene.canvas.synthesize(self._screen(scene, number, width, channels)) * share
        return maps

    def _screen(self, scene: Scene, number: int, width: float, channels: slice) -> np.ndarray:
        frequency = scene.frequency[channels]
        depth = 2 * (c.value / frequency[:, None]) ** 2 * width
        level = self.fraction * self.polarized * galactic_temperature(frequency)[:, None]
        level *= np.sqrt(_STEP / np.sqrt(np.pi) * _USUAL_WIDTH / width / 2)
        power = unit_variance_power(scene.canvas.multipole, _ANGULAR_SLOPE)
        total = np.zeros((len(frequency), 2 * len(scene.canvas.ring)))
        last = int((depth.max() + 2 * _REACH) / _STEP) + 1
        for first in range(int(depth.min() / _STEP), last, _FIELDS_AT_ONCE):
            rows = slice(first, min(first + _FIELDS_AT_ONCE, last))
            x = np.arange(rows.start, rows.stop) * _STEP - _REACH
            if np.abs(x - depth).min() < _REACH:
                kernel = np.exp(
                    -((x - depth) ** 2) / 2 - (x * self.faraday_coherence / width) ** 2 / 4
                )
                fields = scene.gaussian_fields(("leakage", number), rows, power)
                total += (level * kernel) @ fields.view(np.float64)
        return total.view(complex)
