"""Calibration of the bandpass on a point source of known flux."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, ClassVar

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.calibration.intervals import Intervals, Steps
from xska21.calibration.method import METHODS
from xska21.calibration.record import has_variances
from xska21.calibration.regression import Design, Moments, fit, moments, summed
from xska21.calibration.scatter import pointing
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.model import Kind
from xska21.core.options import Model, Number, Positive, Real, Seconds
from xska21.core.timing import seconds_of, stretches
from xska21.core.units import kelvin_per
from xska21.core.waterfalls import Tile
from xska21.geometry.frames import to_vectors
from xska21.instrument.record import response_of
from xska21.instrument.response import Response

# A dish must come near enough to see this share of the peak, since sidelobes are little known.
_LEAST_RESPONSE = 0.5


@METHODS.register("source")
@dataclass(frozen=True)
class Source(Model):
    """A bandpass from the rise of the data as the beam moves onto a point source.

    It suits a scan across the source, and pointings on and off it. Times that share no solution
    with a sight of the source are flagged. The receiver and the ground stay in the data.
    ``bandpass`` is this step's part of ``gain``, which ``gains=`` can take to another scan.

    Parameters
    ----------
    ra, dec
        Of the source, in degrees.
    flux, frequency, index, curvature
        Its flux density is ``flux`` Jy × x^(``index`` + ``curvature`` log₁₀ x), where x is a
        channel's frequency over ``frequency``.
    beam_fwhm
        Of a Gaussian beam at ``frequency``, in degrees; it scales with the wavelength. By
        default, the scan's own beam.
    efficiency
        The share of all the response that is in that beam. With 1, the result is the
        brightness temperature of a sky that fills it.
    slew
        Stretches of time that are no more than this many seconds apart share a solution.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan",)

    ra: Annotated[float | None, Number("deg")] = None
    dec: Annotated[float | None, Number("deg", least=-90, most=90)] = None
    flux: Annotated[float | None, Number("Jy", above=0)] = None
    frequency: Annotated[float, Number("Hz", least=1e6)] = 1e9
    index: Real = 0.0
    curvature: Real = 0.0
    beam_fwhm: Annotated[float | None, Number("deg", above=0)] = None
    efficiency: Positive = 1.0
    slew: Seconds = 300.0

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` in K."""
        intervals = Intervals(data, _spans(data, self.slew), pointed=True)
        seen = self._seen(data)
        least = _LEAST_RESPONSE * np.median(seen.at(seen.direction[None]))
        design = Design(
            0, bandpass=True, local=False, has_variances=has_variances(data), least=least
        )
        solutions = intervals.solved(Steps(_moments, summed, fit), design, seen, options=[design])
        found = intervals.applied(solutions)
        return found.assign(bandpass=found.gain)

    def _seen(self, scan: xr.Dataset) -> "_Seen":
        if self.ra is None or self.dec is None or self.flux is None:
            raise InputError("give the source's ra=, dec= and flux=")
        hertz = scan.frequency.values
        x, beam = hertz / self.frequency, response_of(scan)
        if self.beam_fwhm is not None:
            beam = Response.gaussian(hertz, self.beam_fwhm / x)
        if beam is None:
            raise InputError("the scan states no beam; give beam_fwhm= in degrees")
        flux = self.efficiency * self.flux * x ** (self.index + self.curvature * np.log10(x))
        strength = flux * kelvin_per(u.Jy / u.sr, hertz, None)
        return _Seen(to_vectors(self.ra, self.dec), strength, beam)


@dataclass(frozen=True)
class _Seen:
    """A source of ``strength`` K sr in each channel, through a beam that is taken to be round."""

    direction: np.ndarray
    strength: np.ndarray
    beam: Response

    def at(self, directions: np.ndarray) -> np.ndarray:
        chord = np.linalg.norm(directions - self.direction, axis=-1)
        angle = np.degrees(2 * np.arcsin((chord / 2).clip(max=1)))
        seen = self.beam.profile(np.nan_to_num(angle)[None], np.array(np.pi / 4)).T
        return np.where(np.isnan(angle)[:, None], np.nan, seen * self.strength)


def _moments(block: Block, tile: Tile, design: Design, seen: _Seen) -> Moments | None:
    return moments(block, tile, design, seen.at(pointing(tile)))


def _spans(scan: xr.Dataset, slew: float) -> list[slice]:
    seconds, starts = seconds_of(scan), [run.start for run in stretches(scan)[1:]]
    edges = [start for start in starts if seconds[start] - seconds[start - 1] > slew]
    return [slice(*ends) for ends in pairwise([0, *edges, len(seconds)])]
