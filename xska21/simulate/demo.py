"""The small survey behind ``xska21 demo``."""

from functools import partial

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.constructors import cube
from xska21.core.cosmology import cosmology_of
from xska21.geometry.grid import Grid, grid_of
from xska21.geometry.line import LineOfSight
from xska21.instrument.beam import dish_fwhm, gaussian_window
from xska21.numerics.random import stream
from xska21.sky.fields import LightCone
from xska21.sky.foregrounds import SANTOS
from xska21.sky.signal import Signal

_SHAPE = (128, 64, 112)
_NOISE = 6e-5


def demo_survey(seed: int = 0) -> xr.Dataset:
    """A MeerKAT-like cube with foregrounds, uneven noise, gaps and hidden interference.

    It covers 28° by 16° from 900 to 1050 MHz. ``HI`` is the true signal, as the beam sees it.
    """
    frequency = np.linspace(900e6, 1050e6, _SHAPE[0])
    fwhm = dish_fwhm(frequency, 13.5)
    weight = _weight(stream(seed, "weight"))
    survey = cube(
        np.zeros(_SHAPE),
        frequency=frequency,
        pixel_size=0.25,
        center=(345, -30),
        beam_fwhm=fwhm,
        weight=weight,
    )
    grid, beam = grid_of(survey), partial(gaussian_window, fwhm=fwhm[:, None])
    signal = Signal.of(None, u.K, cosmology_of(survey))
    hi = (
        LightCone(grid, LineOfSight.of(survey), signal, beam)
        .draw(stream(seed, "hi"))
        .reshape(_SHAPE)
    )
    foregrounds = _foregrounds(grid, frequency, fwhm, stream(seed, "foregrounds")).reshape(_SHAPE)
    noise = stream(seed, "noise").standard_normal(_SHAPE) / np.sqrt(
        np.where(weight > 0, weight, np.nan)
    )
    sky = foregrounds + hi + noise + _interference(stream(seed, "interference"))
    dims, attrs = survey.SKY.dims, survey.SKY.attrs
    return survey.assign(SKY=(dims, sky, attrs), HI=(dims, hi, attrs)).assign_attrs(
        object="Simulated survey"
    )


def _weight(rng: np.random.Generator) -> np.ndarray:
    """Deepest in the middle, striped by the scan, empty in the corners and in a lost band."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in _SHAPE[1:]), indexing="ij")
    depth = (1.2 - 0.4 * x**2 - 0.4 * y**2) * (1 + 0.15 * np.sin(25 * (x + 0.4 * y)))
    weight = depth * (x**4 + y**4 < 1.2) * rng.uniform(0.8, 1.2, _SHAPE) / _NOISE**2
    weight[36:39] = 0
    return weight


def _foregrounds(
    grid: Grid, frequency: np.ndarray, fwhm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    multipole = grid.coefficient_multipoles()
    coefficients = np.zeros((len(frequency), len(multipole)), complex)
    for component in SANTOS.values():
        shapes = component.spectral_shapes(frequency)
        draws = rng.standard_normal((shapes.shape[1], 2 * len(multipole))).view(complex)
        coefficients += shapes @ (draws * np.sqrt(component.angular_power(multipole)))
    mean = 2.73 + 25 * (408e6 / frequency) ** 2.75
    return grid.synthesize(coefficients * gaussian_window(multipole, fwhm[:, None])) + mean[:, None]


def _interference(rng: np.random.Generator) -> np.ndarray:
    """Far below the foregrounds, and far above the signal: two channels, and scattered spikes."""
    rfi = np.where(rng.random(_SHAPE) < 5e-4, rng.uniform(2e-3, 5e-2, _SHAPE), 0.0)
    rfi[[70, 101]] += rng.exponential(2e-3, (2, *_SHAPE[1:]))
    return rfi
