"""Studies of Gaussian process cleaning on simulated surveys, whose truth is kept."""

from functools import cache

import numpy as np
import xarray as xr
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import skies

#: The noise of each split is 0.25 to 0.6 of the signal's rms.
SURVEYS = {
    "200 MHz": {"band": (900e6, 1100e6), "channels": 80, "hours": 2000, "pixel_size": 0.45},
    "53 MHz": {"channels": 64, "hours": 3000, "pixel_size": 0.45},
    "HEALPix": {"band": (950e6, 1250e6), "channels": 64, "hours": 4000, "strategy": "uniform"}
    | {"ra": (300, 10), "dec": (-45, -10), "nside": 64, "pixel_size": None},
}


@cache
def survey(name, seed):
    """Two splits with a Gaussian beam; and their signal and noise, less HI's mean brightness."""
    full = xs.simulate.survey(seed=seed, chunks=None, splits=2, beam="gaussian", **SURVEYS[name])
    truth = full.COMPONENTS.sel(component=["hi", "noise"]).sum("component", skipna=False)
    redshift = (skies.REST / full.frequency - 1).values
    truth -= xr.DataArray(xs.sky.HI().mean_temperature(redshift, Planck18), dims="frequency")
    data = full.drop_dims("component")
    return data, data.assign(SKY=truth.assign_attrs(units="K"))


def coverage(cleaned, truth):
    """The share of the true foregrounds that lie within one standard deviation."""
    inside = abs(cleaned.SKY - truth) < cleaned.foreground_error
    return float(inside.sum() / cleaned.SKY.count())


def spectra(cleaned, truth, kind, cross=None, **options):
    """The default spectrum with its error, the uncorrected one, and the truth's."""
    if cross is None:
        cleaned, truth = cleaned.isel(split=0), truth.isel(split=0)
    options |= {"cross": cross}
    found, true = cleaned.ska.pspec(kind, **options), truth.ska.pspec(kind, **options)
    raw = cleaned.ska.pspec(kind, transfer=False, **options).power
    parts = {"found": found.power, "error": found.error, "raw": raw}
    return xr.Dataset(parts | {"true": true.power, "true_error": true.error})


def over_seeds(studies):
    """For the bins that every seed has: biases, and the part of the error that is added."""
    ds = xr.concat(studies, "seed").dropna("k")
    mean, miss = ds.mean("seed"), ds.found - ds.true
    return xr.Dataset(
        {
            "bias": mean.found / mean.true - 1,
            "bias_error": miss.std("seed", ddof=1) / np.sqrt(len(studies)) / mean.true,
            "raw_bias": mean.raw / mean.true - 1,
            "bias_over_error": miss.mean("seed") / mean.error,
            "error_over_scatter": mean.error / ds.found.std("seed", ddof=1),
            "true_error_over_scatter": mean.true_error / ds.true.std("seed", ddof=1),
        }
    )


def radial_modes(cube, first=5):
    """Edges of bins that each hold one radial mode, from the ``first`` up."""
    edges = cube.isel(split=0).ska.pspec("radial", bins=1)
    step = float(edges.k_lower[0])
    return step * (np.arange(first, int(edges.k_upper[0] / step)) - 0.5)
