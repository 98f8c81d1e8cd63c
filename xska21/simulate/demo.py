"""The small survey behind ``xska21 demo``."""

import numpy as np
import xarray as xr

from xska21.core.cosmology import cosmology_of
from xska21.core.units import REST_FREQUENCY
from xska21.numerics.random import stream
from xska21.simulate.cubes import survey
from xska21.sky.foregrounds import DiffuseSources
from xska21.sky.hi import HI

_LOST_CHANNELS = slice(36, 39)
_JAMMED_CHANNELS = [70, 101]


def demo_survey(seed: int = 0) -> xr.Dataset:
    """A deep MeerKAT `survey` in memory, with a lost band and hidden interference.

    It covers 28° by 16° from 900 to 1050 MHz. ``HI`` is the true signal as the beam sees it,
    less its mean.
    """
    cube = survey(
        "meerklass-l",
        seed=seed,
        chunks=None,
        band=(900e6, 1050e6),
        channels=128,
        dec=(-38, -22),
        pixel_size=0.25,
        hours=1200,
        beam="gaussian",
        point_sources=DiffuseSources(),
        leakage=None,
    )
    cube.WEIGHT[_LOST_CHANNELS] = 0
    sky = cube.SKY.where(cube.WEIGHT > 0) + _interference(
        stream(seed, "interference"), cube.SKY.shape
    )
    mean = HI().mean_temperature(REST_FREQUENCY / cube.frequency.values - 1, cosmology_of(cube))
    hi = cube.COMPONENTS.sel(component="hi", drop=True) - mean[:, None, None]
    cube = cube.drop_dims("component").assign(
        SKY=sky.assign_attrs(units="K"), HI=hi.assign_attrs(units="K")
    )
    return cube.drop_attrs(deep=False).assign_attrs(object="Simulated survey")


def _interference(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Far below the foregrounds, and far above the signal: two channels, and scattered spikes."""
    rfi = np.where(rng.random(shape) < 5e-4, rng.uniform(2e-3, 5e-2, shape), 0.0)
    rfi[_JAMMED_CHANNELS] += rng.exponential(2e-3, (len(_JAMMED_CHANNELS), *shape[1:]))
    return rfi
