"""Skies for imaging that share no code with the library, and the contract's calls on them."""

from functools import cache

import numpy as np
import xarray as xr
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support.arrays import LIGHT, observation

REST, BOLTZMANN = 1420.405752e6, 1380.649  # Jy m² / K


def scattered(count, radius, seed=0):
    """Antennas in a Gaussian cloud, on slightly uneven ground."""
    return np.random.default_rng(seed).normal(size=(count, 3)) * [radius / 2, radius / 2, 0.5]


def tracked(count=12, radius=150.0, sources=(), *, times=8, channels=4, hours=2.0, **options):
    """Stokes I around the transit."""
    band = options.pop("band", (150e6, 160e6))
    time = 1.8e9 + 3600 * hours * np.linspace(-0.5, 0.5, times)
    options |= {"time": time, "frequency": np.linspace(*band, channels)}
    ds = observation(scattered(count, radius), sources or [(0, 0, 0)], **options)
    return ds.isel(polarization=0, drop=True)


def with_sources(ds, sources):
    """Plus Gaussians of (l, m, Jy at 150 MHz, spectral index, FWHM in radians)."""
    uvw = ds.UVW.values[:, :, None] * (ds.frequency.values / LIGHT)[:, None]
    values, squares = ds.VISIBILITY.values.copy(), np.sum(uvw[..., :2] ** 2, axis=-1)
    for east, north, flux, index, fwhm in sources:
        phase = uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1]
        shape = np.exp(2j * np.pi * phase - (np.pi * fwhm) ** 2 * squares / np.log(16))
        values += flux * (ds.frequency.values / 150e6) ** index * shape
    return ds.assign(VISIBILITY=ds.VISIBILITY.copy(data=values))


def comoving(frequency):
    """Mpc to the middle of a band, and Mpc in a channel."""
    distance = Planck18.comoving_distance(REST / frequency - 1).value
    return distance.mean(), np.ptp(distance) / (len(frequency) - 1)


def diffuse(ds, power, fwhm, seed=0, size=64, beams=3.0):
    """Plus a Gaussian field of P(k⊥, k∥) in K² Mpc³, through a Gaussian beam, without the w-term.

    ``fwhm`` is in degrees in the middle of the band. The sum over pixels is direct.
    """
    frequency = ds.frequency.values
    (distance, depth), step = comoving(frequency), np.radians(beams * fwhm) / size
    across = 2 * np.pi * np.fft.fftfreq(size, step * distance)
    along = 2 * np.pi * np.fft.fftfreq(2 * len(frequency), depth)
    spectrum = power(np.hypot(across[:, None], across), np.abs(along)[:, None, None])
    white = np.random.default_rng(seed).normal(size=(len(along), size, size))
    root = np.sqrt(spectrum / ((step * distance) ** 2 * depth))
    sky = np.fft.ifftn(np.fft.fftn(white) * root).real
    offsets, widths = step * (np.arange(size) - size // 2), fwhm * frequency.mean() / frequency
    values = ds.VISIBILITY.values.copy()
    for n, wavelength in enumerate(LIGHT / frequency):
        beam = 16 ** -((offsets / np.radians(widths[n])) ** 2)
        u, v = ds.UVW.values[..., :2, None].transpose(2, 0, 1, 3) / wavelength
        assert max(abs(u).max(), abs(v).max()) < 0.5 / step
        east, north = (beam * np.exp(2j * np.pi * axis * offsets) for axis in (u, v))
        values[..., n] += (
            ((north @ sky[n]) * east).sum(-1) * 2 * BOLTZMANN * (step / wavelength) ** 2
        )
    ds = ds.assign(VISIBILITY=ds.VISIBILITY.copy(data=values))
    return ds.assign_coords(beam_fwhm=xr.Variable("frequency", widths, {"units": "deg"}))


@cache
def snapshot():
    sources = [(0.02, -0.01, 1e-3), (-0.03, 0.015, 4e-4)]
    ds = tracked(7, 60.0, sources, times=4, channels=3, noise=1e-4)
    ds.FLAG.values = np.random.default_rng(0).random(ds.FLAG.shape) < 0.05
    return ds.assign_coords(antenna_diameter=38.0)


@cache
def spectra():
    ds = tracked(
        4, 30.0, [(0.05, 0.0, 1e-2)], times=3, channels=12, noise=1e-4, band=(150e6, 151e6)
    )
    ds.FLAG.values = np.random.default_rng(0).random(ds.FLAG.shape) < 0.02
    return ds


SMALL = {"size": 16, "accuracy": 1e-8}
SAMPLES = {"snapshot": snapshot, "short baselines": spectra}
CALLS = {
    "image": lambda ds: ds.ska.make_map(robust=0, splits="time", **SMALL),
    "image-pspec": lambda ds: ds.ska.make_map(**SMALL).ska.pspec("angular", bins=2),
    "deconvolve-visibilities": lambda ds: ds.ska.deconvolve(major_cycles=2, sigma=3, **SMALL),
    **{
        f"deconvolve-{m}": lambda ds, m=m: ds.ska.make_map(**SMALL).ska.deconvolve(m, sigma=3)
        for m in xs.mapmaking.DECONVOLVERS
        if m != "multifrequency"
    },
}
CALLS["tge"] = lambda ds: ds.ska.pspec("tge", bins=2)
CASES = [(call, "snapshot") for call in CALLS]
CASES += [(f"clean-{method}", "short baselines") for method in ("wedge", "gpr")]
EXEMPT = {}
