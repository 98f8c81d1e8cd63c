"""21cmFAST's published runs of Cosmic Dawn, and the contract's calls for global spectra."""

from functools import cache

import numpy as np
import pandas as pd

import xska21 as xs
from xska21.sky.early.history import History


def published_runs(folder):
    """The 100 test runs of 21cmEMU (Breitman et al. 2024), with their cosmology and parameters."""
    from astropy.cosmology import FlatLambdaCDM

    runs = dict(np.load(folder / "inference" / "Test_data_sample.npz"))
    axes = np.load(folder / "inference" / "emulator_constants.npz")
    runs |= {"z": axes["zs"], "k": axes["ks"][1:-3]}
    meta = {"n": 0.97, "sigma8": 0.82}
    runs["cosmology"] = FlatLambdaCDM(67.74, 0.3075, Tcmb0=2.7255, Ob0=0.0486, meta=meta)
    runs["models"] = [
        xs.sky.Astrophysics(
            *(10 ** p[0], p[1], 10 ** p[2], p[3], 10 ** p[4], p[5]),
            xray_luminosity=10 ** p[6],
            xray_threshold=1e3 * p[7],
            xray_index=p[8],
        )
        for p in runs["limits"][:, 0] + runs["X_test"] * np.ptp(runs["limits"], axis=1)
    ]
    return runs


def errors_of_histories(runs):
    """Ours less theirs: relative for the depths and the spin temperature."""
    z, histories = runs["z"], [History(model, runs["cosmology"]) for model in runs["models"]]
    signal = 1e3 * np.array([history.brightness(z) for history in histories])
    neutral = np.array([history.neutral_fraction(z) for history in histories])
    spin = np.array([history.gas(z).spin_temperature() for history in histories])
    return {
        "depth": signal.min(axis=1) / runs["Tb"].min(axis=1) - 1,
        "redshift": z[signal.argmin(axis=1)] - z[runs["Tb"].argmin(axis=1)],
        "neutral": (neutral - runs["xHI"])[abs(runs["xHI"] - 0.5) < 0.45],
        "spin": (spin / 10 ** runs["Ts"] - 1)[(z < 20) & (runs["xHI"] > 0.05)],
        "thomson": np.array([history.thomson_depth() for history in histories]) / 10 ** runs["tau"]
        - 1,
    }


def random_trough(rng):
    limits = {"amplitude": (0.15, 0.8), "centre": (65e6, 90e6), "width": (8e6, 25e6)}
    truth = {name: rng.uniform(*pair) for name, pair in limits.items()}
    return truth | {"flattening": rng.uniform(2, 10)}


def random_galaxies(rng):
    limits = {"stellar_fraction": (-2, -0.7), "escape_fraction": (-1.5, -0.7)}
    limits |= {"turnover_mass": (8.2, 9.5), "xray_luminosity": (39, 41.5)}
    return {name: 10 ** rng.uniform(*pair) for name, pair in limits.items()}


def recoveries(model, seeds, form="log-polynomial", ionosphere=False, hours=100):
    """For each seed a new truth and new noise: a row for each parameter of the fit.

    ``excess`` is the fit's χ² less the truth's, which is positive only if the search has failed.
    """
    is_physical, rows = model == "physical", []
    frequency = np.linspace(50e6, 200e6 if is_physical else 100e6, 128)
    sky = xs.sky.SmoothForeground()
    if form != sky.form:
        sky = xs.sky.SmoothForeground(form, (1750, -90, -85))
    for seed in seeds:
        truth = (random_galaxies if is_physical else random_trough)(np.random.default_rng(seed))
        signal = xs.simulate.global_signal(model, frequency=frequency, **truth)
        options = {"foreground": sky, "ionosphere": ionosphere, "hours": hours}
        seen, clean = (
            xs.simulate.global_spectrum(signal, seed=seed, noise=noise, **options)
            for noise in (True, False)
        )
        fit = seen.ska.fit_signal(model, foreground=form, ionosphere=ionosphere)
        excess = float(fit.chi2 - ((seen.SPECTRUM - clean.SPECTRUM) ** 2 * seen.WEIGHT).sum())
        for name, value in truth.items():
            name, value = (f"log10_{name}", np.log10(value)) if is_physical else (name, value)
            pull = float((fit[name] - value) / fit[f"{name}_error"])
            states = bool(fit.constrained.sel(parameter=name)), bool(fit.converged)
            rows.append((seed, name, pull, *states, excess))
    columns = ["seed", "name", "pull", "constrained", "converged", "excess"]
    return pd.DataFrame(rows, columns=columns)


@cache
def one_antenna():
    rng = np.random.default_rng(5)
    signal = xs.simulate.global_signal("flattened-gaussian", frequency=np.linspace(55e6, 99e6, 48))
    seen = xs.simulate.global_spectrum(signal, hours=1000).drop_vars("signal")
    flag = ("frequency", rng.random(48) < 0.1, {"units": "1"})
    return seen.assign(FLAG=flag)


SAMPLES = {"one antenna": one_antenna}
CALLS = {"fit_signal": lambda ds: ds.ska.fit_signal(free=["amplitude", "width"])}
CASES = [("fit_signal", "one antenna")]
EXEMPT = {}
