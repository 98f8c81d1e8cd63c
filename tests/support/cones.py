"""Light cones of known content, and the calls on them that the contract test makes."""

import numpy as np
from astropy.cosmology import Planck18

import xska21 as xs

REST = 1420.405752e6
ARRAY = {"telescope": xs.instrument.hexagon(3, 150.0), "track": 2}


def cone(values, cell=4.0, nearest=7.0, **options):
    """Slices that are evenly spaced in distance, from the redshift ``nearest``."""
    table = np.linspace(nearest, 30, 2000)
    distance = Planck18.comoving_distance(table).value
    redshift = np.interp(distance[0] + cell * np.arange(values.shape[2]), distance, table)
    return xs.box(values, size=cell * np.array(values.shape), redshift=redshift, **options)


def gaussian(shape, cell, power, seed):
    k = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n, cell) for n in shape), indexing="ij")
    white = np.fft.fftn(np.random.default_rng(seed).normal(size=shape))
    return np.fft.ifftn(white * np.sqrt(power(np.linalg.norm(k, axis=0)) / cell**3)).real


def sample():
    rng, shape = np.random.default_rng(3), (14, 12, 20)
    flag = rng.random(shape) < 0.03
    flag[:, :, 5] = True
    values = rng.normal(np.linspace(0, 0.02, 20), 0.01, shape)
    return cone(values, 12.0, flag=flag, weight=rng.uniform(0.8, 1.2, shape))


CALLS = {
    "image-foregrounds": lambda ds: ds.ska.observe(**ARRAY, noise=False, foregrounds=True),
    "image-wedge": lambda ds: ds.ska.observe(**ARRAY, wedge=10, components=True),
    "pspec-cone": lambda ds: ds.ska.pspec(bins=3, wedge=10),
    "to_box": lambda ds: ds.ska.to_box(crop=False),
}
CASES = [(call, "flat" if call == "to_box" else "cone") for call in CALLS]
SAMPLES = {"cone": sample}
EXEMPT = {("image-wedge", "test_further_dimensions_are_looped_over"): "each gets its own noise"}
