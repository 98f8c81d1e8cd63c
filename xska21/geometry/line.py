"""The line of sight: where each channel lies in redshift and comoving distance."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import xarray as xr

from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.units import REST_FREQUENCY

if TYPE_CHECKING:
    from astropy.cosmology import FLRW


@dataclass(frozen=True)
class LineOfSight:
    """Each channel's redshift, comoving distance and comoving width (Mpc)."""

    redshift: np.ndarray
    distance: np.ndarray
    width: np.ndarray
    #: Its `lattice_index`.
    index: np.ndarray

    @classmethod
    def of(cls, cube: xr.Dataset) -> Self:
        """The line of sight of a cube whose frequencies ascend."""
        frequency = cube.frequency.values
        if len(frequency) < 2:
            raise InputError("one channel has no depth; select more, or use pspec('angular')")
        if frequency.max() >= REST_FREQUENCY:
            raise InputError(
                f"channels reach {frequency.max() / 1e6:g} MHz, above the 21-cm line at "
                f"{REST_FREQUENCY / 1e6:.1f} MHz; select those below it"
            )
        return cls.at(frequency, channel_spacing(frequency), cosmology_of(cube))

    @classmethod
    def at(cls, frequency: np.ndarray, width: np.ndarray, cosmology: "FLRW") -> Self:
        """The line of sight through ascending channels below the line, ``width`` Hz wide."""
        redshift = REST_FREQUENCY / frequency - 1
        per_hertz = cosmology.hubble_distance.value * cosmology.inv_efunc(redshift)
        per_hertz *= (1 + redshift) ** 2 / REST_FREQUENCY
        distance = cosmology.comoving_distance(redshift).value if len(redshift) else redshift
        return cls(redshift, distance, per_hertz * width, lattice_index(frequency, width))

    @property
    def depth(self) -> float:
        """From the near face of the cube to the far one."""
        return float(np.ptp(self.distance) + (self.width[0] + self.width[-1]) / 2)


def channel_spacing(frequency: np.ndarray) -> np.ndarray:
    """The band that each ascending channel stands for. Dropped channels leave gaps."""
    if len(frequency) < 2:
        raise InputError("the width of a lone channel is not known; give two or more")
    steps = np.diff(frequency)
    multiples = steps / steps.min()
    if np.allclose(multiples, multiples.round(), rtol=0.02):
        return np.full(len(frequency), np.mean(steps / multiples.round()))
    before, after = np.r_[steps[0], steps], np.r_[steps, steps[-1]]
    narrow = np.minimum(before, after)
    return np.where(np.maximum(before, after) > 1.5 * narrow, narrow, (before + after) / 2)


def lattice_index(frequency: np.ndarray, width: np.ndarray | None = None) -> np.ndarray:
    """Each ascending channel's place among even steps; dropped channels leave places empty."""
    width = channel_spacing(frequency) if width is None else width
    steps = 2 * np.diff(frequency) / (width[1:] + width[:-1])
    return np.r_[0, np.cumsum(np.maximum(steps.round(), 1))][: len(frequency)]


def channel_at(seen: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The ascending channel that holds each ``seen`` frequency; -1 where none does."""
    half = channel_spacing(frequency) / 2
    channel = np.searchsorted(frequency - half, seen, "right") - 1
    return np.where(seen < (frequency + half * (1 + 1e-9))[channel], channel, -1)


def redshift_at(distance: np.ndarray, cosmology: "FLRW") -> np.ndarray:
    """The redshift at each comoving ``distance`` in Mpc; NaN outside 0 to 1000."""
    from scipy.interpolate import CubicSpline

    expansion = np.linspace(0, np.log(1001), 1024)
    rate = cosmology.hubble_distance.value * cosmology.inv_efunc(np.expm1(expansion))
    reached = CubicSpline(expansion, rate * np.exp(expansion)).antiderivative()(expansion)
    return np.expm1(CubicSpline(reached, expansion, extrapolate=False)(distance))
