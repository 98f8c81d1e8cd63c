"""Skies whose truth is known, made without the library's own simulators."""

import ducc0
import healpy
import numpy as np
from astropy.cosmology import Planck18
from astropy.wcs import WCS

import xska21 as xs

SIGNAL_RMS = 1e-4
REST = 1420.405752e6


def foregrounds(rng, frequency, pixels, contrast=1e5, rank=3):
    """Power laws with a varying index and curvature, ``contrast`` times the signal."""
    log = np.log(frequency / frequency.mean())
    maps = [rng.lognormal(size=pixels) / 2, *rng.standard_normal((rank - 1, *pixels))]
    shapes = [np.exp(-2.7 * log) * (0.03 * log / log.std()) ** n for n in range(rank)]
    return contrast * SIGNAL_RMS * sum(map(np.multiply.outer, shapes, maps))


def bright_sky(seed=0, shape=(64, 32, 32), **options):
    """Frequencies, foregrounds, and a white signal."""
    rng = np.random.default_rng(seed)
    frequency = np.linspace(900e6, 1100e6, shape[0])
    bright = foregrounds(rng, frequency, shape[1:], **options)
    return frequency, bright, SIGNAL_RMS * rng.standard_normal(shape)


def as_cube(data, frequency, **options):
    size = {"pixel_size": 0.4} if data.ndim == 3 and "wcs" not in options else {}
    return xs.cube(data, frequency=frequency, **size | options)


def recovery(cleaned, signal):
    """The residual's rms over the signal's, and their correlation."""
    residual = cleaned.SKY.values
    good = np.isfinite(residual)
    residual, signal = residual[good], signal[good]
    return residual.std() / signal.std(), np.corrcoef(residual, signal)[0, 1]


def distances(frequency):
    return Planck18.comoving_distance(REST / frequency - 1).value


def sky_wcs(shape, step=0.35, center=(40.0, -30.0), projection="ZEA"):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = [f"RA---{projection}", f"DEC--{projection}"]
    wcs.wcs.cdelt, wcs.wcs.crval = [-step, step], center
    wcs.wcs.crpix = [(shape[1] + 1) / 2, (shape[0] + 1) / 2]
    return wcs


def wcs_directions(wcs, shape):
    longitude, latitude = wcs.wcs_pix2world(*np.indices(shape)[::-1], 0)
    return healpy.ang2vec(longitude.ravel(), latitude.ravel(), lonlat=True)


def gaussian_box(rng, shape, size, power):
    """A periodic field with the spectrum ``power(k, mu)``."""
    axes = [2 * np.pi * np.fft.fftfreq(n, side / n) for n, side in zip(shape, size, strict=True)]
    kx, ky, kz = np.meshgrid(*axes, indexing="ij", sparse=True)
    k = np.maximum(np.sqrt(kx**2 + ky**2 + kz**2), 1e-12)
    amplitude = np.sqrt(power(k, kz / k) * np.prod(shape) / np.prod(size))
    amplitude[0, 0, 0] = 0
    return np.fft.ifftn(np.fft.fftn(rng.standard_normal(shape)) * amplitude).real


def fields_on_sky(rng, directions, frequency, power, highest):
    """Endless isotropic fields with spectrum ``power(k)`` up to ``highest``, at true positions."""
    positions = (distances(frequency)[:, None, None] * directions).reshape(-1, 3)
    periods = np.ptp(positions, axis=0) + 500
    shape = [2 * int(highest * period / (2 * np.pi)) + 1 for period in periods]
    axes = [2 * np.pi * np.fft.fftfreq(n, p / n) for n, p in zip(shape, periods, strict=True)]
    k = np.sqrt(sum(axis**2 for axis in np.meshgrid(*axes, indexing="ij", sparse=True)))
    amplitude = np.sqrt(power(k) * (k < highest) / periods.prod()).astype(np.float32)
    sampler = ducc0.nufft.plan(
        nu2u=False,
        coord=positions.astype(np.float32),
        grid_shape=shape,
        epsilon=1e-3,
        periodicity=periods.tolist(),
        fft_order=True,
    )
    while True:
        modes = amplitude * rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
        field = sampler.u2nu(forward=False, grid=modes).reshape(len(frequency), -1)
        yield from (field.real, field.imag)


def shell_average(spectrum, power):
    """The mean of ``power(k)`` over the volume of each bin."""
    k = np.linspace(spectrum.k_lower.values, spectrum.k_upper.values, 64)
    return np.average(power(k), weights=k**2, axis=0)
