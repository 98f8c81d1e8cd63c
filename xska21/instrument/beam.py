"""The primary beam of a dish: its pattern, and how its width changes along the band.

References
----------
Matshawule et al. (2021), MNRAS 506, 5075.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Switch, built, by_name
from xska21.instrument.patterns import PATTERNS, BeamTable, Pattern

SPEED_OF_LIGHT = 299792458.0

# MeerKAT's width in λ/D, as a polynomial in MHz. Its terms nearly cancel: keep every digit.
_MEERKAT_WIDTH = (
    *(6.70428133e3, -5.03702034e1, 1.64488782e-1, -3.04953935e-4, 3.51130410e-7),
    *(-2.57168633e-10, 1.17019761e-13, -3.02516490e-17, 3.40234907e-21),
)
_RIPPLE_BAND = (900e6, 1400e6)
# In degrees. Windows take the sky as flat across the beam, which at this width is 0.5% out.
_WIDEST = 20.0


def dish_fwhm(frequency: np.ndarray, diameter: float, factor: Any = 1.16) -> np.ndarray:
    """Beam width in degrees: ``factor`` wavelengths over the ``diameter`` in metres."""
    return np.degrees(factor * SPEED_OF_LIGHT / (frequency * diameter))


def _pattern(value: Any, name: str) -> str | BeamTable:
    if isinstance(value, Mapping | BeamTable):
        return built(BeamTable, value, "the beam table")
    return by_name(value, {name: name for name in PATTERNS}, "beam pattern")


@dataclass(frozen=True)
class Beam(Model):
    """The power beam of each dish.

    Parameters
    ----------
    pattern
        ``"gaussian"``, ``"jinc"``, ``"cosine"``, ``"airy"`` (tapered), or a `BeamTable`, which
        also sets the width.
    factor
        The FWHM in λ/D. By default 1.16, 1.029, 1.189 and 1.077 for the four patterns.
    ripple
        Take the width from the fit to MeerKAT's, a polynomial plus a sine, in place of
        ``factor``. It holds from 900 to 1400 MHz.
    ripple_amplitude, ripple_period
        The sine's amplitude in λ/D, and its period.
    ripple_phase
        Degrees by which the ripple in the horizontal width leads that in the vertical one.
    ellipticity
        The vertical width over the horizontal one, less 1. The beam turns with the sky.
    scatter
        The rms of the width from dish to dish, as a fraction.
    """

    pattern: Annotated[str | BeamTable, _pattern] = "gaussian"
    factor: Annotated[float | None, Number(above=0)] = None
    ripple: Switch = False
    ripple_amplitude: Annotated[float, Number(least=0, most=0.1)] = 0.1 / 60
    ripple_period: Annotated[float, Number("Hz", least=1e5)] = 20e6
    ripple_phase: Annotated[float, Number("deg")] = 0.0
    ellipticity: Annotated[float, Number(least=-0.2, most=0.2)] = 0.0
    scatter: Annotated[float, Number(least=0, most=0.1)] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ripple and isinstance(self.pattern, BeamTable):
            raise InputError("a beam table has its own widths; turn ripple off")

    @property
    def shape(self) -> Pattern:
        """The pattern itself."""
        return PATTERNS[self.pattern] if isinstance(self.pattern, str) else self.pattern

    def widths(self, frequency: np.ndarray, diameter: float) -> np.ndarray:
        """(channel, 2): the vertical and the horizontal FWHM, in degrees."""
        stretch = (1 + self.ellipticity) ** np.array([0.5, -0.5])
        if isinstance(self.pattern, BeamTable):
            require_band(frequency, self.pattern.frequency[[0, -1]], "the beam table")
            return self.pattern.fwhm(frequency)[:, None] * stretch
        column, factor = frequency[:, None], self.factor or self.shape.factor
        if self.ripple:
            require_band(frequency, _RIPPLE_BAND, "the MeerKAT ripple model")
            phase = 2 * np.pi * column / self.ripple_period + np.radians([0, self.ripple_phase])
            factor = np.polynomial.polynomial.polyval(column / 1e6, _MEERKAT_WIDTH)
            factor = factor + self.ripple_amplitude * np.sin(phase)
        if (widths := dish_fwhm(column, diameter, factor) * stretch).max() > _WIDEST:
            raise InputError(
                f"a {diameter:g} m dish has a beam {widths.max():.0f}° wide, and the patterns hold "
                f"up to {_WIDEST:g}°; check the diameter, which is in metres"
            )
        return widths


def in_band(frequency: np.ndarray, band: Any) -> np.ndarray:
    """Which channels lie within ``band``, up to rounding."""
    return (frequency >= band[0] * (1 - 1e-9)) & (frequency <= band[1] * (1 + 1e-9))


def require_band(frequency: np.ndarray, band: Any, what: str) -> None:
    """Refuse channels outside the ``band`` in which ``what`` holds."""
    if not in_band(frequency, band).all():
        raise InputError(
            f"{what} holds from {band[0] / 1e6:g} to {band[1] / 1e6:g} MHz, and the channels run "
            f"from {frequency.min() / 1e6:g} to {frequency.max() / 1e6:g} MHz; narrow the band, "
            "or choose another"
        )
