"""From a raw simulated survey, with every systematic, to its spectrum."""

import xska21 as xs

FIELD = {"ra": (335, 345), "dec": (-34, -26), "channels": 64}
MODES = {"cross": "split", "bins": [0.05, 0.07, 0.1, 0.14, 0.2]}


def mapped(raw, **options):
    return raw[["SPECTRUM"]].ska.flag().ska.calibrate().ska.make_map(**options)


def against_truth(seed, n_dishes=32, passes=16):
    """The corrected spectrum with its jackknife error, the model, and the survey's own HI."""
    truth = xs.simulate.survey(seed=seed, chunks=None, **FIELD)
    raw = xs.simulate.scan(seed=seed, n_dishes=n_dishes, passes=passes, **FIELD)
    cube = mapped(raw[["SPECTRUM"]].compute(), like=truth, splits="time").ska.flag()
    cleaned = cube.ska.clean(n_modes=4)
    loss = cleaned.ska.transfer_function(n_mocks=20, **MODES)
    spread = cleaned.ska.covariance(method="jackknife", n_patches=16, transfer=loss, **MODES)
    hi = truth.COMPONENTS.sel(component="hi", drop=True).variable + 0 * cube.SKY.variable
    own = cube.assign(SKY=(hi.dims, hi.data, cube.SKY.attrs)).ska.pspec(**MODES)
    spectrum = cleaned.ska.pspec(transfer=loss, **MODES)
    return {
        "power": spectrum.power.values,
        "error": spectrum.error.values,
        "jackknife": spread.covariance.values.diagonal() ** 0.5,
        "model": cleaned.ska.predict(**MODES).power.values,
        "own": own.power.values,
    }
