"""Studies of map-making, and the dense solutions that it is held to."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

import xska21 as xs
from xska21.core.model import measured
from xska21.geometry.frames import to_vectors
from xska21.geometry.grid import grid_of
from xska21.instrument.strategy import Raster, Track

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


def against_exact(flicker, gls=None, channels=16, compared=4, seed=0, **options):
    """The errors of the default map, of binning and of exact GLS, in some of the channels."""
    options = SMALL | {"n_dishes": 1, "passes": 4, "band": (1e9, 1e9 + 2e5 * channels)} | options
    scan, sky = simulated(0.03, seed, flicker=flicker, channels=channels, **options)
    some = np.linspace(0, channels - 1, compared).astype(int)
    methods = {"gls": xs.mapmaking.GLS(**gls or {}), "bin": "bin"}
    maps = {name: scan.ska.make_map(method, like=sky).SKY[some] for name, method in methods.items()}
    maps["exact"] = [exact_map(scan, sky, n, flicker["knee"], flicker["alpha"]) for n in some]
    return {name: rms_error(values, sky.SKY[some]) for name, values in maps.items()}


def signal_kept(flicker, seed=0):
    """The share of the HI's amplitude that is in the default map, and in one of level pixels."""
    options = SMALL | FOREGROUNDS | {"n_dishes": 1, "channels": 8, "band": (1e9, 1.016e9)}
    scan, sky = simulated(0.03, seed, flicker=flicker, passes=4, **options)
    signal = simulated(0, seed, noise=False, passes=4, **options)[0].SPECTRUM
    shares = {}
    for name, slopes in (("default", None), ("level", False)):
        once, twice = (
            ds.ska.make_map(like=sky, slopes=slopes, noise=flicker).SKY
            for ds in (scan, scan.assign(SPECTRUM=scan.SPECTRUM + signal))
        )
        true = sky.SKY.where(once.notnull())
        true -= true.mean(["x", "y"])
        shares[name] = float(((twice - once) * true).sum() / (true**2).sum())
    return shares


def pulls(flicker, seeds, flagged=0.05, remove_sky=True, **options):
    """(seed, parameter): each fit's miss over its error, and that error over the truth."""
    options = SMALL | {"n_dishes": 2, "channels": 32, "band": (1e9, 1.0064e9)} | options
    names, found = [*flicker, "white"], []
    for seed in seeds:
        scan = xs.simulate.scan(seed=seed, systematics=False, flicker=flicker, **options)
        flag = np.random.default_rng(seed).random(scan.SPECTRUM.shape) < flagged
        flag[300:400] = flag[700:1200, :, 10:14] = True
        white = scan.COMPONENTS.sel(component="noise", drop=True)
        scan = measured(scan).assign(FLAG=(white.dims, flag), white=white).compute()
        fit = scan.ska.fit_noise(remove_sky=remove_sky)
        truth = flicker | {"white": 4.0 * float(scan.white.var())}
        errors = np.array([float(fit[f"{name}_error"]) for name in names])
        true = np.array([truth[name] for name in names])
        found.append([([float(fit[name]) for name in names] - true) / errors, errors / true])
    return np.moveaxis(found, 1, 0)


@dataclass(frozen=True)
class Hops:
    """A sample at each of some random places, for as long as a raster takes, and none in slews."""

    speed: float = 2.0

    def passes(self, telescope, field, interval):
        rng = np.random.default_rng(0)
        for raster in Raster().passes(telescope, field, interval):
            count = len(raster.time)
            places = to_vectors(rng.uniform(*field.ra, count), rng.uniform(*field.dec, count))
            slews = np.degrees(np.linalg.norm(np.diff(places, axis=0), axis=1)) / self.speed
            steps = np.cumsum(np.r_[0, 1 + np.ceil(slews / interval).astype(int)])
            yield Track(raster.time[steps[steps < count]], places[steps < count])


def stripe_power(strategy, flicker, seed=0, bins=6, **options):
    """By method: the spherical spectrum of the noise in a map, less that of its white part."""
    options = {"n_dishes": 1, "channels": 32} | FOREGROUNDS | options
    time = {"hours": 17.7} if strategy == "random" else {"passes": 8}
    scan = xs.simulate.scan(
        seed=seed, systematics=False, flicker=flicker, strategy=strategy, **time, **options
    )
    like = xs.simulate.survey(**options)
    parts = scan.COMPONENTS.sel(component=["noise", "flicker"]).compute()

    def power(values, method):
        noise = measured(scan).assign(SPECTRUM=values.assign_attrs(units="K"))
        return noise.ska.make_map(method, like=like).ska.pspec(bins=bins).power

    white = power(parts.isel(component=0, drop=True), "bin")
    return {name: power(parts.sum("component"), name) - white for name in ("bin", "gls")}


def toy(channels=3, dishes=2, seed=0, noise=0.01, count=240, uneven=False):
    """A scan of a sky that is level in each pixel, in two stretches that cross; and that sky."""
    rng, frequency = np.random.default_rng(seed), 1e9 + 1e6 * np.arange(channels)
    sky = xs.cube(rng.normal(size=(channels, 6, 7)), frequency=frequency, pixel_size=1.0)
    quick, slow = np.abs(np.arange(count) * 0.087 % 2 - 1), np.linspace(0, 1, count)
    x, y = np.concatenate([[quick, slow], [slow, quick]], axis=1) - 0.5
    steps = rng.uniform(0.5, 3.5, 2 * count) if uneven else np.full(2 * count, 2.0)
    number = np.repeat([0, 1], count)
    pointing = {"time": np.cumsum(steps) + 1e4 * number, "ra": 6.9 * x % 360, "dec": 5.9 * y}
    values = noise * rng.normal(size=(2 * count, dishes, channels))
    values += 20 + rng.normal(size=(2, dishes, channels))[number]
    scan = xs.scan(values, frequency=frequency, weight=np.array((noise or 1) ** -2.0), **pointing)
    seen = sky.SKY.values.reshape(channels, -1).T[pixels_of(scan, sky), None]
    scan["SPECTRUM"] = scan.SPECTRUM.copy(data=values + seen)
    return scan.assign_coords(scan_number=("time", number)), sky


def leakage(seed=0, noise=1e-3, **options):
    """After cleaning, over the HI's rms: what flags add to the map, with and without modes.

    The reference is the same sky binned with no flags, offsets or noise. The noise is scaled down.
    """
    scan = xs.simulate.scan(seed=seed, systematics=False, rfi=True, flicker=True, **options)
    like, rng = xs.simulate.survey(**options), np.random.default_rng(seed)
    parts = scan[["COMPONENTS", "RFI_MASK"]].compute()
    sky, *noises = (
        parts.COMPONENTS.sel(component=n, drop=True) for n in ("sky", "noise", "flicker")
    )
    offsets = rng.normal(20, 1, (int(scan.scan_number.max()) + 1, *sky.shape[1:]))
    values = sky + noise * sum(noises) + offsets[scan.scan_number.values]
    flag = parts.RFI_MASK | (rng.random(sky.shape) < 0.03)
    ideal = measured(scan).assign(SPECTRUM=sky.assign_attrs(units="K"))
    data = ideal.assign(SPECTRUM=values.assign_attrs(units="K"), FLAG=flag)
    reference = ideal.ska.make_map("bin", like=like, offsets=False, max_modes=0).SKY
    found = {}
    for name, modes in (("default", {}), ("no modes", {"max_modes": 0})):
        cube = data.ska.make_map(like=like, **modes)
        true = cube.assign(SKY=reference.where(cube.SKY.notnull())).ska.clean(n_modes=3)
        cleaned = cube.ska.clean(n_modes=3)
        found[name] = float((cleaned.SKY - true.SKY).std() / true.SKY.std())
        found[f"{name} power"] = (
            cleaned.ska.pspec(bins=6).power / true.ska.pspec(bins=6).power
        ).values
    return found
