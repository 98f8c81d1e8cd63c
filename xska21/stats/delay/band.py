"""The band of a delay spectrum: its even channels, taper, beam, and cosmological scales.

References
----------
Parsons et al. (2014), ApJ 788, 106, appendix B.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import astropy.units as u
import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline

from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.units import FWHM_PER_SIGMA, REST_FREQUENCY, in_units, kelvin_per, parse_unit
from xska21.geometry.line import LineOfSight
from xska21.instrument.aperture import primary_fwhm
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.stats.setup import named_taper

_FEWEST_CHANNELS, _MOST_EMPTY = 8, 4
_OVERSAMPLING = 16


@dataclass(frozen=True)
class Band:
    """Evenly spaced channels, of which the data have those at ``places``."""

    frequency: np.ndarray
    places: np.ndarray
    #: The factor on each of the data's channels, after which a flat power is their variance.
    scale: np.ndarray
    #: The squares of the taper sum to one.
    taper: np.ndarray
    #: The unit of the power.
    unit: u.UnitBase
    #: In the middle of the band: ∫ (power beam)² dΩ, and 1/Mpc per metre and per second of delay.
    beam_area: float
    k_per_metre: float
    k_per_second: float

    @classmethod
    def of(cls, ds: xr.Dataset, taper: Any) -> Self:
        """The band of visibilities whose frequencies ascend."""
        places, frequency = _lattice(ds)
        middle, step = frequency.mean(), frequency[1] - frequency[0]
        line, centre = (
            LineOfSight.at(hertz, np.full(len(hertz), step), cosmology_of(ds))
            for hertz in (frequency, np.array([middle]))
        )
        logarithm = CubicSpline(frequency[places], np.log(_beam_area(ds)))
        area, volume = np.exp(logarithm(frequency)), line.distance**2 * line.width
        factor, unit = _to_kelvin(parse_unit(ds.VISIBILITY.attrs.get("units", "1")), frequency)
        # The taper is meant for the brightness temperature, and not for what `scale` gives.
        window = named_taper(taper, len(frequency)) / np.sqrt(area * volume)
        return cls(
            frequency,
            places,
            (factor * np.sqrt(volume / area))[places],
            window / np.linalg.norm(window),
            unit**2 * u.Mpc**3,
            float(np.exp(logarithm(middle))),
            2 * np.pi * middle / (SPEED_OF_LIGHT * centre.distance[0]),
            2 * np.pi * step / centre.width[0],
        )

    @property
    def size(self) -> int:
        """The number of channels, and of delays."""
        return len(self.frequency)

    @property
    def redshift(self) -> float:
        """That of the middle of the band."""
        return float(REST_FREQUENCY / self.frequency.mean() - 1)

    @property
    def wavelength(self) -> float:
        """In metres, in the middle of the band."""
        return float(SPEED_OF_LIGHT / self.frequency.mean())

    @property
    def resolution(self) -> float:
        """The step from one delay to the next, in seconds."""
        return float((self.size - 1) / (self.size * np.ptp(self.frequency)))

    @cached_property
    def orders(self) -> np.ndarray:
        """Each delay in steps, with its sign, in the order of the FFT."""
        return np.fft.fftfreq(self.size, 1 / self.size).round().astype(int)

    @cached_property
    def main_lobe(self) -> float:
        """The steps over which the taper spreads one delay, to its first minimum."""
        response = abs(np.fft.rfft(self.taper, _OVERSAMPLING * self.size))
        return float(np.argmax(np.diff(response) > 0) / _OVERSAMPLING)

    def correlation(self) -> np.ndarray:
        """That of the power at two delays, by the steps between them."""
        return abs(np.fft.rfft(self.taper**2)) ** 2


def _lattice(ds: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    held = ds.frequency.values.astype(float)
    if len(held) < _FEWEST_CHANNELS:
        raise InputError(f"a delay spectrum needs {_FEWEST_CHANNELS} channels or more; select more")
    places = LineOfSight.of(ds).index.astype(int)
    even = np.linspace(held[0], held[-1], min(places[-1] + 1, _MOST_EMPTY * len(held)))
    if len(even) <= places[-1] or abs(even[places] - held).max() > 1e-3 * (even[1] - even[0]):
        raise InputError(
            "a delay spectrum needs evenly spaced channels, of which most are there; select one "
            "spectral window"
        )
    return places, even


def _beam_area(ds: xr.Dataset) -> np.ndarray:
    if "beam_area" in ds.coords:
        return np.broadcast_to(in_units(ds.beam_area, "sr", "beam_area"), ds.frequency.shape)
    if (fwhm := primary_fwhm(ds)) is None:
        raise InputError(
            "the data give neither a beam nor the antennas' diameter; give beam_fwhm= in degrees, "
            "or beam_area="
        )
    return np.pi * (np.radians(fwhm) / FWHM_PER_SIGMA) ** 2


def _to_kelvin(unit: u.UnitBase, frequency: np.ndarray) -> tuple[Any, u.UnitBase]:
    """The factor that gives K sr, if the visibilities are calibrated; and the unit less that sr."""
    if unit.is_equivalent(u.Jy) or unit.is_equivalent(u.K * u.sr):
        return kelvin_per(unit / u.sr, frequency, None), u.K
    return 1.0, unit / u.sr
