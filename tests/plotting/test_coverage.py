import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.support.arrays import hexagon, observation
from xska21.core.errors import InputError
from xska21.plotting.coverage import draw_coverage


def test_each_good_cross_correlation_is_counted_with_its_mirror():
    data = observation(hexagon(), autos=True).isel(polarization=0)
    data.FLAG[:2] = True
    left, right = plt.subplots(1, 2)[1]
    draw_coverage(left, right, data.chunk(time=3), "")
    assert left.collections[0].get_array().sum() == 2 * 6 * 21 * 16
    density, rings, _ = right.patches[0].get_data()
    assert density @ (np.pi * np.diff(rings**2)) == pytest.approx(2 * 6 * 21 * 16)
    with pytest.raises(InputError, match="no unflagged"):
        draw_coverage(left, right, data.assign(FLAG=True), "")
