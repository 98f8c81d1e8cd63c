import numpy as np
import pytest
import scipy.stats

import xska21 as xs

NAMES = ["mean_value", "variance", "skewness", "kurtosis"]


def described(values):
    return scipy.stats.describe(values[np.isfinite(values)], ddof=0)[2:]


@pytest.fixture
def values(rng):
    values = 1e4 + rng.exponential(size=(9, 7, 6)) + np.arange(6)
    return np.where(rng.random(values.shape) < 0.1, np.nan, values)


def test_a_box_has_scipy_s_moments(values):
    found = xs.box(values, size=9).ska.moments()
    np.testing.assert_allclose(found[NAMES].to_array(), described(values))
    assert found.voxel_count == np.isfinite(values).sum()


def test_a_light_cone_has_them_at_each_redshift(values):
    cone = xs.box(values, size=9, redshift=np.linspace(9, 7, 6))
    found = cone.ska.moments()
    np.testing.assert_allclose(found[NAMES].to_array().T, [*map(described, values.T)])
    assert (found.redshift == cone.redshift).all()


def test_pooled_slices_keep_their_own_means(values):
    found = xs.box(values, size=9, redshift=np.linspace(9, 7, 6)).ska.moments(bins=2)
    first = (values - np.nanmean(values, axis=(0, 1)))[..., :3]
    np.testing.assert_allclose(found[NAMES[1:]].to_array()[:, 0], described(first)[1:])
    np.testing.assert_allclose(found.redshift, [8.6, 7.4])


def test_uniform_and_flagged_channels_have_no_shape():
    values = np.ones((3, 48)) * [[0.0], [0.1], [np.nan]]
    found = xs.cube(values, frequency=[142.04e6, 150e6, 160e6]).ska.moments()
    np.testing.assert_allclose(found.variance, [0, 0, np.nan], atol=1e-30)
    assert found.skewness.isnull().all()
    assert found.redshift[0] == pytest.approx(9, abs=1e-3)
