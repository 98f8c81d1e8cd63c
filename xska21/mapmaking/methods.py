"""The methods for scans. They differ only in how they filter each series in time."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, get_args

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import Number, Seconds, Switch, built, field_names
from xska21.core.timing import sampling_interval, seconds_of
from xska21.instrument.flicker import Flicker
from xska21.mapmaking.equations import Filter
from xska21.mapmaking.estimation import Noise
from xska21.mapmaking.method import METHODS
from xska21.mapmaking.scanning import ScanMapper
from xska21.numerics.drifts import Drifts

# A term that forgets so much more slowly than the cutoff passes for a random walk.
_SLOW = 1e-4
_FEWEST_SAMPLES = 4


def _flicker(value: Any, name: str) -> Flicker:
    if isinstance(value, xr.Dataset):
        if any(key not in value or value[key].ndim for key in field_names(Flicker)):
            raise InputError(f"{name} must be one result of fit_noise; select one, or fit first")
        fit = value[field_names(Flicker)].compute()
        value = {key: float(number) for key, number in fit.items()}
    return built(Flicker, value, name)


@METHODS.register("gls")
@dataclass(frozen=True, kw_only=True)
class GLS(ScanMapper):
    """Generalised least squares: the unbiased map with the least noise.

    Parameters
    ----------
    noise
        A `~xska21.instrument.Flicker`, a mapping of its options, or the result of `fit_noise`,
        which is computed at once. By default the spectrum is measured, and need be no power law.
    slopes
        Whether the sky is a plane across each pixel, or level. By default the data decide.
    """

    noise: Annotated[Flicker | None, _flicker] = None
    slopes: Annotated[bool | None, get_args(Switch)[1]] = None

    def known_noise(self) -> Flicker | None:
        """The spectrum of the noise, if it is not to be measured."""
        return self.noise

    def filter(self, noise: Noise, resolved: bool) -> Filter:
        """The inverse of the noise's covariance."""
        sloped = noise.needs_slopes(resolved) if self.slopes is None else self.slopes
        return Filter(noise.drifts, sloped=sloped)


@METHODS.register("bin")
@dataclass(frozen=True, kw_only=True)
class Bin(ScanMapper):
    """The weighted mean in each pixel.

    Parameters
    ----------
    offsets
        Whether to fit an offset for each stretch, dish and channel along with the map. Without
        them the map keeps its mean, and any offsets that the data have.
    """

    weighs: ClassVar[bool] = False

    offsets: Switch = True

    def filter(self, noise: Noise, resolved: bool) -> Filter:
        """Weights alone."""
        return Filter(Drifts.none(len(noise.white)), np.inf if self.offsets else None)


@METHODS.register("destripe")
@dataclass(frozen=True, kw_only=True)
class Destripe(ScanMapper):
    """The weighted mean, with a free offset for each ``baseline`` of about so many seconds."""

    baseline: Seconds = 100.0

    def make(self, data: xr.Dataset, pixels: xr.Dataset) -> xr.Dataset:
        """The maps, once each baseline is seen to span some samples."""
        if self.baseline < (least := _FEWEST_SAMPLES * sampling_interval(seconds_of(data))):
            raise InputError(f"baseline must be at least {least:g} s, or it takes the sky too")
        return super().make(data, pixels)

    def filter(self, noise: Noise, resolved: bool) -> Filter:
        """Weights, less each baseline's mean."""
        return Filter(Drifts.none(len(noise.white)), self.baseline)


@METHODS.register("wiener")
@dataclass(frozen=True, kw_only=True)
class Wiener(ScanMapper):
    """A high-pass filter, and then a Wiener filter. It damps what the scans measure poorly.

    Parameters
    ----------
    cutoff
        In Hz. The filter passes a share f² / (f² + cutoff²) of the power.
    prior
        The rms of the sky in a pixel, in the unit of the data. By default, that of the data.
    """

    cutoff: Annotated[float, Number("Hz", above=0)] = 0.003
    prior: Annotated[float | None, Number("K", above=0)] = None

    def filter(self, noise: Noise, resolved: bool) -> Filter:
        """The inverse covariance of white noise and a random walk, which meet at the cutoff."""
        rate = 2 * np.pi * self.cutoff
        walk = _SLOW * rate, rate * noise.interval / (2 * _SLOW)
        variance = noise.variance if self.prior is None else self.prior**2
        # All of the sky's variance may lie in any one mode.
        channels = np.append(np.full(len(noise.modes), len(noise.modes.shapes)), 1)
        prior = 1 / (channels * (variance or np.inf))
        return Filter(Drifts.none(len(noise.white)).plus(*walk), prior=prior)
