import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from xska21.numerics.random import normal_rows
from xska21.numerics.sequences import MovingAverage


@given(st.integers(0, 9), st.integers(1, 9), st.sampled_from([1, 7, 5000, 40001]))
def test_any_rows_of_the_table_are_the_same_rows(start, count, width):
    whole = normal_rows((3, "test"), slice(0, 18), width)
    part = normal_rows((3, "test"), slice(start, start + count), width)
    np.testing.assert_array_equal(part, whole[start : start + count])


def test_the_table_is_normal_and_its_rows_are_independent():
    rows = normal_rows((0, "test"), slice(0, 20), 50000)
    assert stats.kstest(rows.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(rows) - np.eye(20)).max() < 0.02


@pytest.mark.parametrize("length", [0.5, 4, 60])
def test_kernels_have_the_covariance_of_an_autoregression(length):
    average, step, index = MovingAverage([7, 28]), np.exp(-1 / length), np.r_[0:150, 170:400]
    spectrum = (1 - step**2) / (1 - 2 * step * np.cos(average.theta) + step**2)
    kernels = average.kernels(index, np.tile(np.sqrt(spectrum), (len(index), 1, 1)))[:, 0]
    np.testing.assert_allclose(
        kernels @ kernels.T, step ** np.abs(index - index[:, None]), atol=3e-3
    )


def test_a_stretch_alone_is_that_stretch_of_the_whole():
    average = MovingAverage([5.3, 30])

    def draw(index):
        kernels = average.kernels(index, np.tile(1 / (0.01 + average.theta), (len(index), 1, 1)))
        return kernels[:, 0] @ np.concatenate(average.noise((0,), index, 6))

    np.testing.assert_allclose(draw(np.arange(201, 230)), draw(np.arange(300))[201:230], atol=1e-4)
