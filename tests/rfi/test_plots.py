import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.transmitters import noise, scan_of, visibilities


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def shown(ax):
    return ax.collections[0].get_array().filled(np.nan)


def test_a_waterfall_shows_all_values_and_then_the_unflagged(rng):
    data, flag = rng.normal(10, 1, (6, 2, 9)), rng.random((6, 2, 9)) < 0.2
    backwards = scan_of(data, flag=flag).isel(time=slice(None, None, -1))
    left, right = backwards.ska.plot().axes[:2]
    kept = np.where(flag, np.nan, data)[:, 0]
    np.testing.assert_allclose(shown(left), data[:, 0])
    np.testing.assert_allclose(shown(right), kept - np.nanmean(kept, axis=0))
    np.testing.assert_allclose(shown(backwards.ska.plot("flags").axes[0]), 100 * flag.mean(axis=1))


def test_long_waterfalls_are_averaged(rng):
    values = noise(rng, (2999, 8))
    cells = shown(visibilities(values).chunk(time=700).ska.plot().axes[0])
    np.testing.assert_allclose(
        cells[[0, -1]], [abs(values[run]).mean(0) for run in (slice(3), slice(-2, None))], rtol=1e-6
    )


def test_occupancy_is_drawn_for_the_first_polarisation(rng):
    flag = rng.random((6, 3, 9)) < 0.3
    ds = visibilities(noise(rng, flag.shape), FLAG=flag)
    both = xr.concat([ds, ds.assign(FLAG=~ds.FLAG)], "polarization")
    left, middle, right = both.ska.occupancy().ska.plot().axes
    np.testing.assert_allclose(left.lines[0].get_ydata(), 100 * flag.mean(axis=(0, 1)))
    np.testing.assert_allclose(middle.lines[0].get_ydata(), 100 * flag.mean(axis=(1, 2)))
    np.testing.assert_allclose([bar.get_height() for bar in right.patches], 100 * flag.mean((0, 2)))
    with pytest.raises(xs.InputError, match="no 'eigenvalues' view"):
        ds.ska.plot("eigenvalues")
