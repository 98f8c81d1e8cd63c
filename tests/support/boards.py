"""A small survey, and cleanings whose scores are known."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import xarray as xr

import xska21 as xs
from tests.support import skies


@cache
def survey(seed=0, shape=(32, 16, 20)):
    """White HI with a mean that changes along the band, and noise of half its rms."""
    frequency, bright, signal = skies.bright_sky(seed, shape)
    noise = 0.5 * skies.SIGNAL_RMS * np.random.default_rng(seed + 100).standard_normal(shape)
    mean = 1e-3 * np.sin(np.arange(shape[0])).reshape(-1, *[1] * len(shape[1:]))
    parts = np.stack([signal + mean, bright, noise])
    cube = skies.as_cube(parts.sum(axis=0), frequency, beam_fwhm=1.0 if shape[2:] else 10.0)
    cube["COMPONENTS"] = (("component", *cube.SKY.dims), parts, {"units": "K"})
    return cube.assign_coords(component=np.array(["hi", "synchrotron", "noise"], object))


@dataclass(frozen=True)
class Scaled:
    """Keeps a share of everything, in the columns from ``first`` on."""

    share: float
    first: int = 0

    def fit(self, cube):
        return xr.Dataset()

    def separate(self, cube, fit):
        sky = cube.SKY.where(cube.x >= cube.x[self.first])
        return cube.assign(SKY=self.share * sky, FOREGROUND=(1 - self.share) * sky)


class Refusing(Scaled):
    def fit(self, cube):
        raise xs.InputError("it needs a prior; give one")
