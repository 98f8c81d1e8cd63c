"""The generalised needlet internal linear combination."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any

import astropy.units as u
import numpy as np
import scipy.linalg
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.options import Model, Number, Whole
from xska21.core.units import unit_of, variance_per_weight
from xska21.foregrounds.domains import (
    Local,
    fit_domains,
    measure_domains,
    pixels_with_data,
    without_local_modes,
)
from xska21.foregrounds.method import METHODS, Cleaner
from xska21.foregrounds.scales import Scalewise, wavelet_name
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.geometry.wavelets import Ladder
from xska21.instrument.record import response_of
from xska21.numerics.eigen import with_fixed_signs
from xska21.sky.projection import channel_covariances
from xska21.sky.signal import Signal

# A mode lowers Akaike's criterion if its eigenvalue has μ - ln μ - 1 > 2.
_AKAIKE = 4.505
# The data's floor may be this many times above or below the prior.
_MOST_MISMATCH = 30.0


@METHODS.register("gnilc")
@dataclass(frozen=True)
class GNILC(Scalewise, Model):
    """In each needlet scale and part of the sky, remove the modes that a prior cannot explain.

    The local covariance is whitened by that of HI plus noise, and Akaike's criterion counts the
    modes. Only the prior's shape matters, since its level is matched to the median eigenvalue.

    Parameters
    ----------
    signal
        As for `~xska21.transfer_function`. It is seen through the cube's beam, if it states one.
    noise
        The rms of a voxel, in K or as a quantity. By default it comes from ``WEIGHT``.
    bias
        The channels over the independent values in a domain. Less makes the domains larger.
    wavelet, scales
        As for `Multiscale`; with no scales, the maps stay whole.

    References
    ----------
    Remazeilles, Delabrouille & Cardoso (2011), MNRAS 418, 467; Olivari, Remazeilles & Dickinson
    (2016), MNRAS 456, 2749.
    """

    signal: Any = None
    noise: Annotated[float | None, Number("K", least=0)] = None
    bias: Annotated[float, Number(above=0, most=1)] = 0.05
    wavelet: Annotated[str, wavelet_name] = "needlet"
    scales: Annotated[int | None, Whole(0)] = None

    def _cleaners(self, cube: xr.Dataset, ladder: Ladder) -> list[Cleaner]:
        # A fit that is reused needs no prior, so none is made until a scale asks.
        priors = cache(partial(self._priors, cube, ladder))
        return [_Scale(priors, number) for number in range(ladder.scales + 1)]

    def _priors(self, cube: xr.Dataset, ladder: Ladder) -> list["_Prior"]:
        rms, per_weight = self._noise(cube)
        signal = Signal.of(self.signal, unit_of(cube.SKY), cosmology_of(cube))
        line, beam, canvas = LineOfSight.of(cube), response_of(cube), ladder.canvas
        shares = ladder.bands**2 * canvas.density
        window = beam.window if beam else None
        hi = channel_covariances(signal, line, canvas.wavenumber, shares, window)
        white, modes = ladder.white_variance(), ladder.modes_per_pixel
        fixed = hi + np.multiply.outer(white * rms**2, np.eye(hi.shape[1]))
        return [
            _Prior(*parts, self.bias)
            for parts in zip(fixed, white * per_weight, modes, strict=True)
        ]

    def _noise(self, cube: xr.Dataset) -> tuple[float, float]:
        """A voxel's rms, or else the factor from 1 / ``WEIGHT`` to its variance."""
        sky = unit_of(cube.SKY)
        if self.noise is not None and sky.is_equivalent(u.K):
            return u.K.to(sky, self.noise), 0.0
        if self.noise is not None or (factor := variance_per_weight(cube)) is None:
            raise InputError(
                "GNILC needs a prior on the noise; give noise= as a voxel's rms for a cube in K, "
                "or a WEIGHT that is an inverse variance, with its units"
            )
        return 0.0, factor


@dataclass(frozen=True)
class _Scale:
    """The method for one scale."""

    priors: Callable[[], list["_Prior"]]
    number: int

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        prior, order = self.priors()[self.number], grid_of(cube).neighbourly_order()
        label = solve(prior.domains, order, pixels_with_data(cube))
        measured = measure_domains(cube, label)
        return fit_domains(cube, label, measured, prior.choose, prior.domain_count(len(order)))

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        return without_local_modes(cube, fit)


@dataclass(frozen=True)
class _Prior:
    """At one scale, signal and noise have the covariance ``fixed + per_weight / WEIGHT``."""

    fixed: np.ndarray
    per_weight: float
    modes_per_pixel: float
    bias: float

    def domain_count(self, pixels: int) -> int:
        return max(1, int(pixels * self.modes_per_pixel * self.bias / len(self.fixed)))

    def domains(self, order: np.ndarray, has_data: Array) -> np.ndarray:
        label, order = np.full(len(order), np.nan), order[to_host(has_data).ravel()[order]]
        label[order] = np.arange(len(order)) * self.domain_count(len(order)) // max(len(order), 1)
        return label

    def choose(self, local: Local) -> tuple[np.ndarray, np.ndarray]:
        """With P⁻¹ R v = μ v, the ILC weights come to removing P v vᵀ for each bright mode."""
        live = np.flatnonzero(np.isfinite(local.noise))
        prior = self.fixed[np.ix_(live, live)] + np.diag(self.per_weight * local.noise[live])
        prior += (1e-9 * prior.diagonal().mean() + 1e-100) * np.eye(len(live))
        values, duals = scipy.linalg.eigh(local.covariance[np.ix_(live, live)], prior)
        count = _akaike_count(values[::-1], local.pixels * self.modes_per_pixel)
        matrices = np.zeros((2, len(local.noise), count))
        matrices[1, live] = with_fixed_signs(duals[:, ::-1][:, :count])
        matrices[0, live] = prior @ matrices[1, live]
        return matrices[0], matrices[1]


def _akaike_count(values: np.ndarray, samples: float) -> int:
    """Of descending eigenvalues. With few samples, it allows for how far chance spreads them."""
    spread = len(values) / samples
    # This is close to the median of Marchenko and Pastur's law.
    level = np.median(values) / max(1 - spread / 3, 0.1)
    if not 1 / _MOST_MISMATCH < level < _MOST_MISMATCH:
        raise InputError(
            f"the data's faint modes have {level:.2g} times the variance of GNILC's prior; check "
            "the beam, signal= and noise=, or use fewer scales"
        )
    return int(np.sum(values > level * max(_AKAIKE, 1.3 * (1 + np.sqrt(spread)) ** 2)))
