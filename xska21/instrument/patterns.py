"""The shapes of power beams, as functions of u = θ / FWHM, and their windows in q = k × FWHM.

Sidelobes fade out between 16 and 32 widths from the axis.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.optimize import brentq

from xska21.core.compiled import kernel
from xska21.core.errors import InputError
from xska21.core.units import FWHM_PER_SIGMA, checked_frequency, in_units

#: The u past which there is no response, and the q past which there are no waves.
REACH, HIGHEST = 32.0, 20.0

_STEP = 1 / 128
_PANELS, _NODES_PER_PANEL = 64, 16


class Pattern:
    """A beam that is 1 on its axis. Arrays of u and q are (channel, point)."""

    #: The FWHM that the shape has on its own aperture, in wavelengths over the diameter.
    factor = 1.0

    def _shapes(self, u: np.ndarray) -> np.ndarray:
        """(shape, u): the shapes of which each channel's is a blend."""
        raise NotImplementedError

    def _blend(self, frequency: np.ndarray) -> np.ndarray:
        return np.ones((1, 1))

    def profile(self, u: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """The response."""
        return _interpolate(self._blend(frequency) @ self._profiles, u / _STEP)

    def solid_angle(self, frequency: np.ndarray) -> np.ndarray:
        """The integral of the response, over the square of the FWHM."""
        return self._blend(frequency) @ self._transforms[:, 0]

    def window(self, q: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """The factor on each wave: 1 for a constant."""
        tables = self._blend(frequency) @ self._transforms
        return _interpolate(tables / tables[:, :1], q / _STEP)

    @cached_property
    def _profiles(self) -> np.ndarray:
        u = np.arange(0, REACH, _STEP)
        return self._shapes(u) * _fade(u / REACH, 0.5)

    @cached_property
    def _transforms(self) -> np.ndarray:
        u, hankel = _hankel()
        return self._shapes(u) @ hankel


class Analytic(Pattern):
    """``power(x)``, with x = π θ D / λ."""

    def __init__(self, power: Callable[[np.ndarray], np.ndarray]) -> None:
        self._power = power
        self._half = brentq(lambda x: power(np.array([x]))[0] - 0.5, 1, 3)
        self.factor = 2 * self._half / np.pi

    def _shapes(self, u: np.ndarray) -> np.ndarray:
        return self._power(2 * self._half * u)[None]


class Gaussian(Pattern):
    """A beam with no sidelobes."""

    factor = 1.16

    def _shapes(self, u: np.ndarray) -> np.ndarray:
        return np.exp(-4 * math.log(2) * u**2)[None]

    def window(self, q: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """The factor on each wave."""
        return np.exp(q * q * (-0.5 / FWHM_PER_SIGMA**2))


def _cosine(x: np.ndarray) -> np.ndarray:
    """[cos x / (1 - 4x²/π²)]², in a form that has no pole."""
    return (np.pi / 4 * (np.sinc(x / np.pi + 0.5) + np.sinc(x / np.pi - 0.5))) ** 2


def _jinc(x: np.ndarray) -> np.ndarray:
    return (special.j0(x) + special.jv(2, x)) ** 2


def _tapered_airy(x: np.ndarray) -> np.ndarray:
    """A round aperture, lit by a Gaussian whose standard deviation is its radius."""
    nodes, weights = special.roots_legendre(96)
    radius = (nodes + 1) / 2
    light = weights * radius * np.exp(-(radius**2) / 2)
    return (special.j0(np.outer(x, radius)) @ light / light.sum()) ** 2


PATTERNS: dict[str, Pattern] = {
    "gaussian": Gaussian(),
    "jinc": Analytic(_jinc),
    "cosine": Analytic(_cosine),
    "airy": Analytic(_tapered_airy),
}


@dataclass(frozen=True, eq=False, repr=False)
class BeamTable(Pattern):
    """A measured, round power beam. Between frequencies, its width and shape are cubic splines.

    Parameters
    ----------
    frequency
        Two or more. The beam cannot be used outside their range.
    angle
        Degrees from the axis, rising from zero. Past the last, the response is zero.
    response
        Power on a linear scale, as (frequency, angle). Each row is divided by its first value.
    """

    frequency: Any
    angle: Any
    response: Any

    def __post_init__(self) -> None:
        frequency, angle = checked_frequency(self.frequency), in_units(self.angle, "deg", "angle")
        response = in_units(self.response, "", "response")
        if angle.ndim != 1 or len(angle) < 4 or angle[0] or not (np.diff(angle) > 0).all():
            raise InputError("a beam table needs four or more angles that rise from zero")
        if len(frequency) < 2 or response.shape != (len(frequency), len(angle)):
            raise InputError(
                f"the beam table's response has shape {response.shape}; give (frequency, angle), "
                "with two or more frequencies"
            )
        if not (np.isfinite(response) & (response >= 0)).all() or not response[:, 0].all():
            raise InputError("a beam table must hold finite power, not dB or voltage; convert it")
        if (response[:, -1] >= 0.5 * response[:, 0]).any():
            raise InputError("the beam table ends above half power; extend it to wider angles")
        order = frequency.argsort()
        vars(self).update(frequency=frequency[order], angle=angle, response=response[order])

    def __repr__(self) -> str:
        return f"BeamTable({self.frequency[0] / 1e6:g} to {self.frequency[-1] / 1e6:g} MHz)"

    def fwhm(self, frequency: np.ndarray) -> np.ndarray:
        """The width in degrees."""
        return self._blend(frequency) @ (self._widths * self.frequency) / frequency

    def _blend(self, frequency: np.ndarray) -> np.ndarray:
        return self._weights(frequency)

    @cached_property
    def _weights(self) -> Any:
        count = len(self.frequency)
        return make_interp_spline(self.frequency, np.eye(count), k=min(3, count - 1))

    @cached_property
    def _splines(self) -> list[CubicSpline]:
        ends = ("clamped", "not-a-knot")
        return [CubicSpline(self.angle, row / row[0], bc_type=ends) for row in self.response]

    @cached_property
    def _widths(self) -> np.ndarray:
        return 2 * np.array([row.solve(0.5, extrapolate=False)[0] for row in self._splines])

    def _shapes(self, u: np.ndarray) -> np.ndarray:
        pairs = zip(self._splines, self._widths, strict=True)
        return np.nan_to_num([row(u * width, extrapolate=False) for row, width in pairs]).clip(0)


def _fade(x: np.ndarray, start: float) -> np.ndarray:
    """From 1 at ``start`` smoothly to 0 at 1."""
    return np.cos(np.pi / 2 * ((x - start) / (1 - start)).clip(0, 1)) ** 2


@cache
def _hankel() -> tuple[np.ndarray, np.ndarray]:
    """Nodes in u, and the matrix that takes a shape at them to its transform at even q."""
    nodes, weights = special.roots_legendre(_NODES_PER_PANEL)
    half = REACH / _PANELS / 2
    u = (half * (2 * np.arange(_PANELS)[:, None] + 1 + nodes)).ravel()
    area = 2 * np.pi * u * half * np.tile(weights, _PANELS) * _fade(u / REACH, 0.5)
    q = np.arange(0, HIGHEST, _STEP)
    return u, area[:, None] * special.j0(np.outer(u, q)) * _fade(q / HIGHEST, 0.8)


@kernel
def _interpolate(tables: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Cubic interpolation in even functions that end at zero: one for each row, or one for all.

    Straight lines would put kinks into the spectra of foregrounds, at the level of the signal.
    """
    values = np.zeros(places.shape)
    for row in range(len(places)):
        table = tables[row % len(tables)]
        for point in range(places.shape[1]):
            if places[row, point] < len(table) - 2:
                i = int(places[row, point])
                t = places[row, point] - i
                outer = (table[i + 2] * (t + 1) - table[abs(i - 1)] * (t - 2)) * t * (t - 1) / 6
                inner = (table[i] * (t - 1) - table[i + 1] * t) * (t + 1) * (t - 2) / 2
                values[row, point] = outer + inner
    return values
