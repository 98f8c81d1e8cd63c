import numpy as np
import pytest

from tests.test_contract import cleaned, galaxies_of, sample, splits


@pytest.fixture(scope="module")
def cube():
    return cleaned(sample("flat"))


@pytest.mark.parametrize(("kind", "bins"), [("radial", 3), ("cylindrical", 2)])
def test_a_covariance_is_drawn_as_correlations(cube, kind, bins):
    spread = cube.ska.covariance(kind, bins=bins, method="jackknife", n_patches=12)
    ax = spread.ska.plot().axes[0]
    error = spread.error.values.ravel()
    wanted = spread.covariance.values.reshape(len(error), -1) / np.outer(error, error)
    np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), wanted)
    np.testing.assert_allclose(wanted.diagonal(), 1)
    assert "jackknife patches" in ax.get_title()


def test_a_null_test_is_drawn_in_units_of_its_error():
    null = splits(sample("flat")).ska.null_test(kind="radial", bins=2, n_mocks=6)
    ax = null.ska.plot().axes[0]
    points = ax.containers[0][0].get_xydata().T
    np.testing.assert_allclose(points, [null.k, null.null / null.error])
    assert f"χ² = {float(null.chi2):.1f} for 2 bins" in ax.get_title()


def test_a_stack_is_drawn_in_millikelvin_with_east_to_the_left(cube):
    stack = cube.ska.stack(galaxies_of(cube), channels=2)
    left, right = stack.ska.plot().axes[:2]
    image = stack.cutout.sel(offset=0).transpose("north", "east")
    np.testing.assert_allclose(left.collections[0].get_array(), 1e3 * image)
    assert left.xaxis_inverted()
    points = right.containers[0][0].get_xydata().T
    np.testing.assert_allclose(points, [stack.offset / 1e6, 1e3 * stack.spectrum])
