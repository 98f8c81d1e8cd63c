import numpy as np
import pytest
from distributed import Client

import xska21 as xs
from tests.support import chains
from tests.support.scheduling import computing_forbidden
from tests.support.waterfalls import FIELD


def test_a_raw_scan_goes_to_its_spectrum_in_one_lazy_graph():
    raw = xs.simulate.scan(n_dishes=2, **FIELD)
    with computing_forbidden():
        lazy = chains.mapped(raw).ska.clean().ska.pspec(bins=3)
    at_once = chains.mapped(raw[["SPECTRUM"]].compute()).ska.clean().ska.pspec(bins=3)
    assert at_once.power.notnull().all()
    np.testing.assert_allclose(lazy.power, at_once.power, rtol=1e-3)


def test_a_map_is_modelled_with_its_pixel_window():
    cube = chains.mapped(xs.simulate.scan(n_dishes=1, **FIELD).compute(), method="bin")
    default, sharp = (cube.ska.predict(bins=3, pixel_window=w).power for w in (None, False))
    np.testing.assert_array_equal(default, cube.ska.predict(bins=3, pixel_window=True).power)
    assert (default < sharp).all()


@pytest.mark.slow
def test_a_cluster_of_processes_makes_the_same_map():
    raw = xs.simulate.scan(n_dishes=4, **FIELD)[["SPECTRUM"]].compute()
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        found = chains.mapped(raw.chunk(antenna_name=1)).compute()
    np.testing.assert_allclose(found.SKY, chains.mapped(raw).SKY, atol=1e-6)
