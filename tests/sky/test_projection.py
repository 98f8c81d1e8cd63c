import numpy as np
from astropy.cosmology import Planck18

import xska21 as xs
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.instrument.record import response_of
from xska21.sky.projection import channel_covariances


def test_the_covariance_between_channels_is_that_of_a_survey():
    design = {"band": (950e6, 990e6), "channels": 32, "strategy": "uniform", "beam": "gaussian"}
    design |= {"ra": (330, 10), "dec": (-45, -15), "pixel_size": 0.4, "chunks": None}
    cube = xs.simulate.survey(hi=xs.sky.HI(lognormal=False), **design)
    maps = cube.COMPONENTS.sel(component="hi").values.reshape(32, -1)
    measured = np.cov(maps[:, np.isfinite(maps[0])])
    canvas = canvas_of(grid_of(cube))
    (model,) = channel_covariances(
        lambda *place: xs.sky.HI().power(*place, Planck18),
        LineOfSight.of(cube),
        canvas.wavenumber,
        canvas.density[None],
        response_of(cube).window,
    )
    found, wanted = ([m.diagonal(lag).mean() for lag in range(6)] for m in (measured, model))
    np.testing.assert_allclose(found, wanted, atol=0.06 * wanted[0])
