"""Surveys for the samplers, cut from larger periodic boxes so that no face is special."""

import warnings

import numpy as np
import scipy.fft
from astropy.cosmology import Planck18

import xska21 as xs

REST = 1420.405752e6


def power(k):
    """About the shape of HI's."""
    return 1e-3 / (1 + (k / 0.04) ** 1.6)


def survey(seed, shape=(48, 20, 24), flagged=0.2, beam=True, ratio=1.0, spectrum=power):
    """A cube whose weights vary twofold, with a signal of ``ratio`` times the noise's variance."""
    rng, pixel = np.random.default_rng(seed), np.radians(0.3)
    frequency = 1e9 + np.arange(shape[0]) * min(1e6, 48e6 / shape[0])
    distance = Planck18.comoving_distance(REST / frequency - 1).value
    cell = np.array([np.ptp(distance) / (shape[0] - 1), *[pixel * distance.mean()] * 2])
    whole = [scipy.fft.next_fast_len(int(1.5 * size)) for size in shape]
    axes = [2 * np.pi * np.fft.fftfreq(size, side) for size, side in zip(whole, cell, strict=True)]
    across = np.hypot.outer(*axes[1:])
    amplitude = np.sqrt(spectrum(np.hypot(axes[0][:, None, None], across)) / cell.prod())
    planes = scipy.fft.ifft(scipy.fft.fftn(rng.normal(size=whole)) * amplitude, axis=0)[: shape[0]]
    fwhm = 0.7 * 1e9 / frequency if beam else None
    sigma = np.radians(fwhm if beam else 0 * frequency) * distance.mean() / np.sqrt(8 * np.log(2))

    def seen(modes):
        maps = scipy.fft.ifft2(modes * np.exp(-0.5 * (sigma[:, None, None] * across) ** 2))
        return maps.real[:, : shape[1], : shape[2]]

    signal = seen(planes)
    maps = scipy.fft.fft2(rng.normal(size=(3, *whole[1:]))) * np.hypot(across, 0.02) ** -1.2
    maps = scipy.fft.ifft2(maps).real[:, : shape[1], : shape[2]]
    x = np.log(frequency / frequency.mean())[:, None]
    bright = np.tensordot(
        np.exp(-2.7 * x) * (x / x.std() / 20) ** np.arange(3), maps / maps.std(), 1
    )
    bright = 1e4 * signal.std() * (bright + 10 * np.exp(-2.7 * x)[:, :, None])
    weight = np.linspace(2 / 3, 4 / 3, shape[2]) * np.ones(shape) * ratio / signal.var()
    flag = np.zeros(shape, bool)
    flag[rng.choice(shape[0], round(flagged * shape[0]), replace=False)] = True
    sky = bright + signal + rng.normal(size=shape) / np.sqrt(weight)
    cube = xs.cube(
        sky, frequency=frequency, pixel_size=0.3, beam_fwhm=fwhm, weight=weight, flag=flag
    )
    return cube, signal


def scores(seed, draws=250, **options):
    """For one survey: the quantile of the truth in each band, and the rms z-score of its map."""
    cube, signal = survey(seed, **options)
    with warnings.catch_warnings(action="ignore", category=xs.ConvergenceWarning):
        tree = xs.inference.gibbs(cube, n_modes=3, draws=draws, warmup=30, chains=1, seed=seed)
    found, z = tree.posterior.power, (tree.maps.signal_mean - signal) / tree.maps.signal_std
    return (found < power(found.k)).mean(["chain", "draw"]).values, float((z**2).mean() ** 0.5)
