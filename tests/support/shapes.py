"""Fields of known shape, and the contract's calls for the statistics beyond the power spectrum."""

from functools import cache

import numpy as np
import scipy.ndimage

import xska21 as xs


def offsets(shape, size=None):
    """From the middle of a box to each cell's centre, along x, y and z."""
    sides = np.broadcast_to(shape if size is None else size, 3)
    return np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * side / n for n, side in zip(shape, sides, strict=True)),
        indexing="ij",
    )


def ball(shape, radius, size=None):
    return np.linalg.norm(offsets(shape, size), axis=0) < radius


def smooth_noise(shape, width, seed=0):
    """A periodic Gaussian field of unit variance, smoothed over ``width`` cells."""
    white = np.fft.rfftn(np.random.default_rng(seed).standard_normal(shape))
    field = np.fft.irfftn(scipy.ndimage.fourier_gaussian(white, width, shape[2]), shape, (0, 1, 2))
    return (field - field.mean()) / field.std()


def patchy(shape, neutral, seed=0, width=2.5):
    """Where a box is ionised, and its brightness in K. ``neutral`` may run along z."""
    ionized = smooth_noise(shape, width, seed) > scipy.special.ndtri(neutral)
    return ionized, 0.025 * ~ionized * np.exp(0.15 * smooth_noise(shape, 0.7, seed + 1))


def fast_box(folder, redshift):
    """A 21cmFAST box of the public data."""
    with np.load(folder / f"reionization/coeval_64_z{redshift}.npz") as run:
        box = xs.box(run["brightness_temp"] / 1e3, size=128, redshift=redshift)
        return box.assign(neutral_fraction=(box.SKY.dims, run["neutral_fraction"], {"units": "1"}))


def _flagged(shape):
    flag = np.random.default_rng(2).random(shape) < 0.03
    flag[5] = True
    return {"flag": flag, "weight": np.full(shape, 1e6)}


@cache
def light_cone():
    shape = (12, 10, 18)
    values = patchy(shape, np.linspace(0.3, 0.7, 18), width=1.2)[1]
    return xs.box(values, size=(30, 20, 36), redshift=np.linspace(7, 7.1, 18), **_flagged(shape))


@cache
def images():
    shape = (18, 10, 12)
    values = patchy(shape, 0.5, width=1.2)[1] + 0.002 * smooth_noise(shape, 0.1, 5)
    values -= values.mean(axis=(1, 2), keepdims=True)
    frequency = 160e6 + 2e5 * np.arange(18)
    return xs.cube(values, frequency=frequency, pixel_size=0.02, **_flagged(shape))


def segmented(ds, method):
    """Without what is given back as it came."""
    return ds.ska.segment(method)[["ionized", "neutral_fraction"]]


def matthews(found, truth):
    """Of two masks; zero if either is uniform."""
    found, truth = (np.asarray(mask, bool).ravel() for mask in (found, truth))
    return float(np.corrcoef(found, truth)[0, 1]) if found.std() and truth.std() else 0.0


SAMPLES = {"light cone": light_cone, "images": images}
CALLS = {
    "bispectrum": lambda ds: ds.ska.bispectrum(bins=3),
    "betti": lambda ds: ds.ska.betti(sigma=[0.5, -0.5]),
    "minkowski": lambda ds: ds.ska.minkowski(0.01),
    "bubbles-mfp": lambda ds: ds.ska.bubble_sizes(threshold=0.01, n_rays=500, bins=5),
    "bubbles-fof": lambda ds: ds.ska.bubble_sizes("fof", threshold=0.01, bins=5),
    "scattering": lambda ds: ds.ska.scattering(max_ell=1),
    "moments": lambda ds: ds.ska.moments(),
}
CASES = [(call, "light cone") for call in CALLS]
CALLS |= {f"segment-{m}": lambda ds, m=m: segmented(ds, m) for m in xs.stats.SEGMENTERS}
CASES += [(call, "images") for call in CALLS if call.startswith(("betti", "moments", "segment"))]
EXEMPT = {}
