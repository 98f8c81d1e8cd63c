"""A sky of physical spectra whose parameters are known."""

from typing import NamedTuple

import numpy as np

from tests.support.skies import SIGNAL_RMS


class Sky(NamedTuple):
    frequency: np.ndarray
    x: np.ndarray
    bright: np.ndarray
    signal: np.ndarray
    parameters: dict


def physical_sky(seed=0, band=(900e6, 1400e6), shape=(64, 12, 12)):
    """Curved synchrotron of 10 K, free-free and a constant, over a white signal of 0.1 mK."""
    rng, pixels = np.random.default_rng(seed), shape[1:]
    frequency = np.linspace(*band, shape[0])
    x = np.log(frequency / np.sqrt(band[0] * band[1]))
    p = {
        "synchrotron": 10 * rng.lognormal(0, 0.5, pixels),
        "spectral_index": rng.normal(-2.8, 0.2, pixels),
        "curvature": rng.normal(-0.05, 0.05, pixels),
        "free_free": rng.lognormal(0, 0.5, pixels),
        "constant": np.full(pixels, 2.725),
    }
    log = x.reshape(-1, *[1] * len(pixels))
    bright = p["synchrotron"] * np.exp(p["spectral_index"] * log + p["curvature"] * log**2)
    bright += p["free_free"] * np.exp(-2.1 * log) + p["constant"]
    return Sky(frequency, x, bright, SIGNAL_RMS * rng.standard_normal(shape), p)
