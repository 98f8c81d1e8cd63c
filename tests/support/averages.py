"""The contract's calls for the averaging and delay spectra of visibilities."""

from functools import cache

import numpy as np

import xska21 as xs
from tests.support.arrays import LATITUDE, LIGHT, hexagon, observation


def drifting(ds):
    """``ds`` as a drift scan, whose values are no longer those of any sky."""
    local = np.column_stack([ds.antenna_east, ds.antenna_north, ds.antenna_up])
    first, second = (
        ds.indexes["antenna_name"].get_indexer(ds[f"baseline_antenna{n}_name"].values) for n in "12"
    )
    uvw = ds.UVW.copy(data=np.broadcast_to(local[second] - local[first], ds.UVW.shape).copy())
    return ds.assign(UVW=uvw).drop_vars(["phase_ra", "phase_dec"])


@cache
def two_nights():
    time = 1.8e9 + np.add.outer([0, 86167.0], 10.0 * np.arange(4)).ravel()
    frequency = np.linspace(150e6, 160e6, 32)
    ds = observation(
        hexagon()[[2, 0, 3, 1]], [(0.1, 0.05, 2.0)], time=time, frequency=frequency, noise=0.1
    )
    rng = np.random.default_rng(3)
    flag = ds.FLAG.copy(data=rng.random(ds.FLAG.shape) < 0.03)
    weight = ds.WEIGHT.copy(data=ds.WEIGHT.values * rng.uniform(0.8, 1.2, flag.shape))
    return drifting(ds.assign(FLAG=flag, WEIGHT=weight))


SAMPLES = {"two nights": two_nights, "one feed": cache(lambda: two_nights().isel(polarization=[0]))}
CALLS = {
    "stokes": lambda ds: ds.ska.stokes("IV"),
    **{f"average-{m}": lambda ds, m=m: ds.ska.average(m) for m in xs.averaging.METHODS},
}
CASES = [(call, "two nights") for call in CALLS]
SPECTRA = {
    "pspec-delay": lambda ds: ds.ska.pspec(beam_fwhm=10),
    "pspec-delay-spherical": lambda ds: ds.ska.pspec("spherical", beam_fwhm=10, bins=2),
}
CALLS |= SPECTRA
CASES += [(call, "one feed") for call in SPECTRA]
EXEMPT = {}


def gaussian_sky(positions, frequency, time, power, fwhm, seed, sources=0, count=1500):
    """A drift scan of a field whose P(k∥) is ``power``, in K² Mpc³, by a sum over random cells.

    It is white across the sky. ``sources`` is the rms in K of a smooth foreground in each
    cell. The beam is a Gaussian of ``fwhm`` degrees. A ``count`` of cells that leaves few in
    the beam adds scatter.
    """
    from astropy.cosmology import Planck18

    rng, ds = np.random.default_rng(seed), observation(positions, time=time, frequency=frequency)
    ds = drifting(ds).isel(polarization=0)
    latitude, sigma, redshift = (
        np.radians(LATITUDE),
        np.radians(fwhm) / 2.3548,
        1420.405752e6 / frequency - 1,
    )
    hours = 2 * np.pi * (time - time[0]) / 86164.0905
    ranges = np.array(
        [
            [-3.5 * sigma / np.cos(latitude), hours[-1] + 3.5 * sigma / np.cos(latitude)],
            np.sin(latitude + 3.5 * sigma * np.array([-1, 1])),
        ]
    )
    depth = Planck18.comoving_distance(redshift).value
    ra, height = (rng.uniform(*limits, count) for limits in ranges)
    cell, width = np.ptp(ranges, axis=1).prod() / count, abs(np.gradient(depth))
    k = 2 * np.pi * np.fft.rfftfreq(len(frequency), width.mean())
    white = np.fft.rfft(rng.normal(size=(count, len(frequency))))
    kelvin = np.fft.irfft(white * np.sqrt(power(k)), len(frequency)) / np.sqrt(
        cell * depth**2 * width
    )
    kelvin += (
        sources
        * rng.normal(size=(count, 1))
        * (frequency / 150e6) ** rng.normal(-2.6, 0.2, (count, 1))
    )
    flux = kelvin * cell * 2 * 1.380649e-23 * (frequency / LIGHT) ** 2 / 1e-26
    values = np.empty(ds.VISIBILITY.shape, complex)
    for now, hour in enumerate(hours):
        ring = np.sqrt(1 - height**2) * np.exp(1j * (ra - hour))
        north = height * np.cos(latitude) - ring.real * np.sin(latitude)
        up = height * np.sin(latitude) + ring.real * np.cos(latitude)
        beam = np.exp(-0.5 * (np.arccos(up) / sigma) ** 2)
        path = ds.UVW.values[now] @ [ring.imag[beam > 1e-3], north[beam > 1e-3], up[beam > 1e-3]]
        turn, step = (
            np.exp(2j * np.pi * path * hertz / LIGHT)
            for hertz in (frequency[0], frequency[1] - frequency[0])
        )
        for channel, seen in enumerate((flux * beam[:, None])[beam > 1e-3].T):
            values[now, :, channel], turn = turn @ seen, turn * step
    return ds.assign(VISIBILITY=ds.VISIBILITY.copy(data=values)).assign_coords(beam_fwhm=fwhm)
