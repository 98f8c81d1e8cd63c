"""Studies of map-making, and the dense solutions that it is held to."""

from functools import cache

import numpy as np
import scipy.linalg
import scipy.sparse
import xarray as xr

import xska21 as xs
from xska21.core.model import measured
from xska21.geometry.frames import to_vectors
from xska21.geometry.grid import grid_of

SMALL = {"ra": (0, 8), "dec": (-33, -27), "pixel_size": 0.4}
FOREGROUNDS = dict.fromkeys(("synchrotron", "free_free", "point_sources", "leakage", "cmb"))


def simulated(flagged=0.0, seed=0, **options):
    """A scan with offsets, 1/f noise and no other systematic; and its noiseless sky."""
    design = {k: v for k, v in options.items() if k not in ("flicker", "passes", "noise", "rfi")}
    scan = xs.simulate.scan(seed=seed, systematics=False, **options)
    flag = np.random.default_rng(seed).random(scan.SPECTRUM.shape) < flagged
    scan = measured(scan.assign(FLAG=scan.RFI_MASK | flag)).compute()
    sky = xs.simulate.survey(seed=seed, noise=False, chunks=None, **design)
    return scan, measured(sky)


def pixels_of(scan, cube):
    return grid_of(cube).locate(to_vectors(scan.ra.values, scan.dec.values))


def flicker_covariance(time, interval, knee, alpha):
    """Of 1/f noise and unit white noise, by summing cosines."""
    steps = np.round((time - time[0]) / interval).astype(int)
    frequency = np.fft.rfftfreq(2 * steps[-1] + 2, interval)
    lags = np.fft.irfft(np.r_[1, 1 + (knee / frequency[1:]) ** alpha])
    return lags[np.abs(steps[:, None] - steps)]


def dense_gls(parts, count):
    """From (pixel, values, covariance) of series that each have a free offset; NaN if unseen."""
    normal, right = np.zeros((count, count)), np.zeros(count)
    for pixel, values, covariance in parts:
        inverse = scipy.linalg.inv(covariance)
        inverse -= np.outer(inverse.sum(axis=0), inverse.sum(axis=0)) / inverse.sum()
        point = scipy.sparse.csr_array(
            (np.ones(len(pixel)), (pixel, range(len(pixel)))), (count, len(pixel))
        )
        normal += point @ (point @ inverse).T
        right += point @ (inverse @ (values - values.mean()))
    seen = np.isin(np.arange(count), np.concatenate([part[0] for part in parts]))
    found, normal = np.full(count, np.nan), normal[np.ix_(seen, seen)]
    found[seen] = np.linalg.solve(normal + normal.diagonal().mean() / count, right[seen])
    return found


def exact_map(scan, cube, channel, knee, alpha):
    """Of one channel, given its true noise."""
    pixel, parts = pixels_of(scan, cube), []
    for number in np.unique(scan.scan_number):
        for dish in range(scan.sizes["antenna_name"]):
            one = scan.isel(antenna_name=dish, frequency=channel)
            good = (scan.scan_number.values == number) & (pixel >= 0) & ~one.FLAG.values
            covariance = flicker_covariance(scan.time.values[good], 2.0, knee, alpha)
            parts.append((pixel[good], one.SPECTRUM.values[good], covariance / float(one.WEIGHT)))
    return dense_gls(parts, cube.SKY[0].size).reshape(cube.SKY.shape[1:])


def rms_error(maps, truth):
    """About each map's own mean, which no scan measures."""
    error = np.reshape(np.asarray(maps) - np.asarray(truth), (len(maps), -1))
    return float(np.sqrt(np.nanmean(np.nanvar(error, axis=1))))


def against_exact(flicker, channels=16, compared=4, seed=0, **options):
    """The errors of the default map, of binning and of exact GLS, in some of the channels."""
    options = SMALL | {"n_dishes": 1, "passes": 4, "band": (1e9, 1e9 + 2e5 * channels)} | options
    scan, sky = simulated(0.03, seed, flicker=flicker, channels=channels, **options)
    some = np.linspace(0, channels - 1, compared).astype(int)
    maps = {name: scan.ska.make_map(name, like=sky).SKY[some] for name in ("gls", "bin")}
    maps["exact"] = [exact_map(scan, sky, n, flicker["knee"], flicker["alpha"]) for n in some]
    return {name: rms_error(values, sky.SKY[some]) for name, values in maps.items()}
