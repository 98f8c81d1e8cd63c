"""From a raw simulated survey, with every systematic, to its spectrum."""

import xska21 as xs

FIELD = {"ra": (335, 345), "dec": (-34, -26), "channels": 64}
MODES = {"cross": "split", "bins": [0.05, 0.07, 0.1, 0.14, 0.2]}


def mapped(raw, **options):
    return raw[["SPECTRUM"]].ska.flag().ska.calibrate().ska.make_map(**options)


def surveyed(seed):
    """The true sky, and the map of 16 passes of 32 dishes over it."""
    truth = xs.simulate.survey(seed=seed, chunks=None, **FIELD)
    raw = xs.simulate.scan(seed=seed, n_dishes=32, passes=16, **FIELD)
    return truth, mapped(raw[["SPECTRUM"]].compute(), like=truth, splits="time")


def against_truth(truth, cube, n_modes):
    """The corrected spectrum, its error, and that of the survey's own HI; all over the model."""
    cube = cube.ska.flag()
    cleaned = cube.ska.clean(n_modes=n_modes)
    loss = cleaned.ska.transfer_function(n_mocks=20, **MODES)
    hi = truth.COMPONENTS.sel(component="hi", drop=True).broadcast_like(cube.SKY)
    own = cube.assign(SKY=hi).ska.pspec(**MODES)
    spectrum, model = cleaned.ska.pspec(transfer=loss, **MODES), cleaned.ska.predict(**MODES)
    return [(each / model.power).values for each in (spectrum.power, spectrum.error, own.power)]
