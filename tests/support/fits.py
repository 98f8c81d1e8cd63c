"""Fits to the spectra of many simulated surveys."""

import numpy as np
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import detections
from tests.support.simulations import NO_SKY
from tests.support.skies import REST

DEEP = {"band": (680e6, 980e6), "channels": 128, "ra": (330, 360), "dec": (-15, 15)}
DEEP |= {"pixel_size": 0.7, "strategy": "uniform", "hours": 2e4, "splits": 2, "chunks": None}
# A quarter of the real beam, so that baryon oscillations are seen across the sky too.
DEEP |= {"beam": xs.instrument.Beam(factor=0.3)}
OSCILLATIONS = {"kind": "multipoles", "cross": "split", "bins": np.linspace(0.02, 0.1, 9)}
CLUSTERING = ("amplitude", "growth_rate", "bao_scale")


def pulls(fit, truth):
    return [float((fit[name] - true) / fit[f"{name}_error"]) for name, true in truth.items()]


def deep_survey(seed):
    hi = xs.sky.HI()
    cube = xs.simulate.survey("meerklass-uhf", seed=seed, **DEEP, **NO_SKY | {"hi": hi})
    mean = hi.mean_temperature(REST / cube.frequency.values - 1, Planck18)
    cube = cube.assign(SKY=(cube.SKY - mean[:, None, None]).assign_attrs(units="K"))
    cube["WEIGHT"] = cube.WEIGHT.where(cube.frequency.isin(cube.frequency[9::11]) == 0, 0)
    return cube.drop_dims("component")


def drawn_pulls(model, covariance, spectrum, count=300):
    """Of Gaussian spectra about the model itself, each with its own truth and sample covariance."""
    rng, found, like = np.random.default_rng(0), [], covariance.covariance
    root = np.linalg.cholesky(like.values.reshape(spectrum.power.size, -1))
    for _ in range(count):
        values = rng.uniform([0.7, 0.5, 0.75], [1.3, 1.1, 1.25])
        truth = dict(zip(CLUSTERING, values, strict=True))
        noise, *mocks = rng.normal(size=(covariance.n_samples + 1, len(root))) @ root.T
        power = model(**truth).power.values + noise.reshape(spectrum.power.shape)
        matrix = like.copy(data=np.cov(np.transpose(mocks)).reshape(like.shape))
        given = {"model": model, "covariance": covariance.assign(covariance=matrix)}
        drawn = spectrum.assign(power=spectrum.power.copy(data=power))
        found.append(pulls(xs.inference.fit(drawn, free=CLUSTERING, **given), truth))
    return np.array(found)


def clustering_pulls(surveys, per_covariance=40, n_mocks=55):
    """Errors over their estimates, for the multipoles of HI and noise under a beam and gaps.

    They are (survey, range, parameter): up to the Nyquist wavenumber, and then 25% past it.
    """
    found = []
    for seed in range(surveys):
        cube = deep_survey(seed)
        if not seed:
            model = xs.inference.SpectrumModel(cube, **OSCILLATIONS)
        if not seed % per_covariance:
            covariance = cube.ska.covariance(n_mocks=n_mocks, seed=seed, **OSCILLATIONS)
        spectrum = cube.ska.pspec(**OSCILLATIONS)
        given = {"model": model, "covariance": covariance, "free": CLUSTERING}
        fits = [xs.inference.fit(spectrum, k_range=(0, k), **given) for k in (spectrum.nyquist, 1)]
        truth = {name: model.parameters[name] for name in CLUSTERING}
        found.append([pulls(fit, truth) for fit in fits])
    return np.array(found)


def cleaned_pulls(surveys, per_covariance=50, n_mocks=50):
    """The amplitude of cleaned surveys against galaxies, with a loss model's slope left free."""
    found = []
    for seed in range(surveys):
        cleaned, galaxies = detections.cleaned_pair(seed, 10, "galaxies")
        options = {"cross": galaxies, "bins": detections.BINS}
        if not seed % per_covariance:
            transfer = cleaned.ska.transfer_function(n_mocks=20, seed=seed, **options)
            loss = xs.stats.BrokenLoss.fit(transfer, high_slope=0)
            model = xs.inference.SpectrumModel(cleaned, loss=loss, **options)
            covariance = cleaned.ska.covariance(n_mocks=n_mocks, seed=seed, **options)
        spectrum, free = cleaned.ska.pspec(**options), ["amplitude", "loss_slope"]
        fit = xs.inference.fit(spectrum, model=model, covariance=covariance, free=free)
        found.append(pulls(fit, {"amplitude": 1}))
    return np.array(found)
