"""21cmFAST's published runs of Cosmic Dawn, and the contract's calls for global spectra."""

import numpy as np

import xska21 as xs
from xska21.sky.early.history import History


def published_runs(folder):
    """The 100 test runs of 21cmEMU (Breitman et al. 2024), with their cosmology and parameters."""
    from astropy.cosmology import FlatLambdaCDM

    runs = dict(np.load(folder / "inference" / "Test_data_sample.npz"))
    runs["z"] = np.load(folder / "inference" / "emulator_constants.npz")["zs"]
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
