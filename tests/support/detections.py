"""Whole analyses of many simulated surveys, from splits and galaxies to a significance."""

from dataclasses import dataclass
from functools import cache

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.cosmology import Planck18
from scipy import stats

import xska21 as xs
from tests.support.simulations import NO_SKY
from tests.support.skies import REST

BINS = np.array([0.035, 0.055, 0.08, 0.11, 0.15, 0.2])
DESIGN = {"band": (940e6, 1020e6), "channels": 64, "ra": (335, 355), "dec": (-36, -24)}
DESIGN |= {"pixel_size": 0.45, "strategy": "raster", "interval": 4, "hours": 40}
N_MODES = 4
PCA = xs.foregrounds.PCA(N_MODES)


def survey(seed, ratio, splits=2, **changes):
    """Splits with lost channels. Their joint noise is ``ratio`` times the signal at 0.1 / Mpc."""
    cube = xs.simulate.survey(seed=seed, splits=splits, chunks=None, **DESIGN | changes)
    noise = cube.COMPONENTS.sel(component="noise", drop=True)
    scale = (ratio / noise_over_signal()) ** 0.5
    sky = (cube.SKY + (scale - 1) * noise).assign_attrs(units="K")
    weight = (cube.WEIGHT / (scale**2 or 1)).assign_attrs(cube.WEIGHT.attrs)
    weight[[9, 10, 37]] = 0
    return cube.assign(SKY=sky, WEIGHT=weight).drop_dims("component")


@cache
def noise_over_signal():
    cube = xs.simulate.survey(chunks=None, **DESIGN, **NO_SKY)
    noise = cube.ska.pspec(bins=[0.09, 0.11], noise="weight").noise
    return (noise / cube.ska.predict(bins=[0.09, 0.11]).power).item()


def galaxies(seed):
    return xs.simulate.galaxies(seed=seed, density=1e-3, bias=1.3, **DESIGN)


def cleaned_pair(seed, ratio, cross, method=PCA, **changes):
    """The cleaned cube, and what it is crossed with."""
    cube = survey(seed, ratio, **changes)
    if cross == "galaxies":
        return cube.ska.coadd().ska.clean(method), galaxies(seed)
    return cube.ska.clean(method), "split"


@dataclass
class Fits:
    """The fit of each survey, and the model that it was given."""

    power: np.ndarray
    error: np.ndarray
    model: np.ndarray
    #: The spectrum of each survey's own HI, with no foregrounds, noise or cleaning.
    truth: np.ndarray
    scalars: dict

    @property
    def bias(self):
        return self.power.mean(axis=0) / self.model - 1

    @property
    def bias_against_truth(self):
        return (self.power - self.truth).mean(axis=0) / self.model

    @property
    def bias_over_error(self):
        """In units of one survey's quoted error."""
        return self.bias * self.model / np.sqrt((self.error**2).mean(axis=0))

    @property
    def bias_error(self):
        return self.power.std(axis=0, ddof=1) / self.model / np.sqrt(len(self.power))

    @property
    def error_over_scatter(self):
        return np.sqrt((self.error**2).mean(axis=0)) / self.power.std(axis=0, ddof=1)

    @property
    def amplitude_error_over_scatter(self):
        return np.sqrt(np.mean(self.scalars["amplitude_error"] ** 2)) / self.scalars[
            "amplitude"
        ].std(ddof=1)

    @property
    def chi2_over_dof(self):
        return self.scalars["chi2"].mean() / self.scalars["dof"].mean()

    @property
    def uniformity(self):
        """The probability of the fits' PTEs, were they uniform."""
        return stats.kstest(self.scalars["pte"], "uniform").pvalue


def true_power(seed, cleaned, other):
    only_hi = NO_SKY | {"hi": xs.sky.HI()}
    hi = xs.simulate.survey(seed=seed, noise=False, chunks=None, **DESIGN, **only_hi)
    mean = xs.sky.HI().mean_temperature(REST / hi.frequency.values - 1, Planck18)
    weight = cleaned.WEIGHT.isel(split=0, missing_dims="ignore", drop=True)
    hi = hi.assign(SKY=hi.SKY - mean[:, None, None], WEIGHT=weight)
    return hi.ska.pspec(bins=BINS, cross=None if isinstance(other, str) else other).power.values


def detections(surveys, ratio, cross, *, per_covariance=25, n_mocks=100, first=0, **changes):
    """Each survey has its own transfer function; runs of them share a covariance."""
    fits, truths, noise = [], [], "weight" if ratio else 0 * u.K
    for seed in range(first, first + surveys):
        cleaned, other = cleaned_pair(seed, ratio, cross, **changes)
        options = {"cross": other, "bins": BINS}
        loss = cleaned.ska.transfer_function(n_mocks=10, seed=seed, **options)
        if not len(fits) % per_covariance:
            mocks = {"n_mocks": n_mocks, "seed": seed, "noise": noise, "transfer": loss}
            covariance, model = (
                cleaned.ska.covariance(**mocks, **options),
                cleaned.ska.predict(**options),
            )
        spectrum = cleaned.ska.pspec(transfer=loss, **options)
        fits.append(spectrum.ska.fit_amplitude(model=model, covariance=covariance))
        truths.append(true_power(seed, cleaned, other))
    names = ("amplitude", "amplitude_error", "chi2", "dof", "pte", "significance")
    columns = {name: np.array([fit[name] for fit in fits]) for name in ("power", "error", *names)}
    return Fits(
        columns.pop("power"), columns.pop("error"), model.power.values, np.array(truths), columns
    )


def significances(surveys, cross, ratio, **changes):
    """Of surveys that hold foregrounds and noise, and no HI."""
    return detections(surveys, ratio, cross, first=1000, hi=None, **changes).scalars["significance"]


def null_chances(seed, planted, ratio=10, n_mocks=40):
    """The probability to exceed of each null test, on clean data or with what it should catch."""
    cube, catalogue = survey(seed, ratio), galaxies(seed)
    rng, options = np.random.default_rng(seed), {"n_mocks": n_mocks, "seed": seed}
    level = float(cube.WEIGHT.where(cube.WEIGHT > 0).median()) ** -0.5
    stripes = np.sin(2 * np.pi * cube.x / 4)
    if planted:
        # Stripes along the rows of one split, half as strong as its noise.
        rows = xr.DataArray(rng.standard_normal(cube.SKY.shape[1:3]), dims=("frequency", "y"))
        cube["SKY"] = (cube.SKY + 0.5 * level * rows * (cube.split == 0)).assign_attrs(units="K")
    chances = {"difference": cube.ska.clean(n_modes=N_MODES).ska.null_test(bins=BINS, **options)}
    cleaned = survey(seed, ratio).ska.coadd().ska.clean(n_modes=N_MODES)
    striped, offset = cleaned, cleaned
    if planted:
        # Stripes that are left in the map, and that the catalogue's selection does not know of.
        striped = cleaned.assign(SKY=(cleaned.SKY + 0.2 * level * stripes).assign_attrs(units="K"))
        east = (catalogue.ra - 345) * np.cos(np.radians(catalogue.dec))
        seen = rng.random(len(east)) < 0.75 + 0.25 * np.sin(2 * np.pi * east / 4)
        catalogue = catalogue.isel(galaxy=seen)
        offset = cleaned.assign(SKY=(cleaned.SKY + 0.02 * level).assign_attrs(units="K"))
    chances["shuffled"] = striped.ska.null_test("shuffled", cross=catalogue, bins=BINS, **options)
    chances["random_positions"] = offset.ska.null_test(
        "random_positions", cross=catalogue, channels=3, **options
    )
    return {name: float(null.pte) for name, null in chances.items()}


def gama(data):
    """The MeerKLASS grid with its channels, and GAMA's good redshifts, selected where they lie."""
    frequency = np.load(data / "sky/meerklass_nu.npy") * 1e6
    header = xs.open(data / "sky/meerklass_header_allnan.fits", frequency=frequency[:2])
    one = xr.ones_like(header.SKY.isel(frequency=0, drop=True).compute())
    like = (0 * one).expand_dims(frequency=frequency).to_dataset(name="SKY")
    places = like.ska.sky_positions()
    footprint = one.where((abs(places.ra - 345) < 8) & (abs(places.dec + 32.5) < 3.5))
    path = data / "sky/gama_g23.fits"
    return like, xs.catalogue(path, where=lambda table: table["NQ"] > 2, selection=footprint)


def gama_stacks(like, catalogue, seeds):
    """5 mK at each galaxy, through the MeerKAT beam, under 1 mK of noise and with lost channels."""
    field = catalogue.ska.overdensity(like)
    counts = ((field.SKY + 1) * field.expected).fillna(0)
    signal = like.assign(SKY=(5e-3 * counts).assign_attrs(units="K")).ska.observe(noise=False)
    signal = signal.assign(
        SKY=signal.SKY - signal.SKY.where(field.WEIGHT > 0).mean(["y", "x"])
    ).drop_vars("WEIGHT")
    found = {"pulls": [], "signal over error": [], "random pte": []}
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        truth = signal.assign(FLAG=("frequency", rng.random(252) < 0.1))
        noisy = truth.assign(SKY=truth.SKY + 1e-3 * rng.standard_normal(truth.SKY.shape))
        stack, wanted = (ds.ska.stack(catalogue, radius=0) for ds in (noisy, truth))
        found["pulls"].append(((stack.spectrum - wanted.spectrum) / stack.error).values)
        found["signal over error"].append(float((stack.spectrum / stack.error).sel(offset=0)))
        found["random pte"].append(
            float(noisy.ska.null_test("random_positions", cross=catalogue, seed=seed).pte)
        )
    return found
