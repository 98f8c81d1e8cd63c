import numpy as np
import xarray as xr

import xska21 as xs


def test_the_demo_survey_is_seeded_and_hides_its_signal():
    survey = xs.simulate.demo_survey(3)
    xr.testing.assert_identical(survey, xs.simulate.demo_survey(3))
    assert survey.SKY.mean() / survey.HI.std() > 1e4
    noise = (
        survey.ska.flag().ska.clean().SKY - survey.assign(SKY=survey.HI).ska.clean(n_modes=0).SKY
    )
    assert 0.95 < (noise * np.sqrt(survey.WEIGHT)).std() < 1.15
