import numpy as np
import pytest

from tests.support import skies
from xska21.geometry.edges import depth_within
from xska21.geometry.grid import grid_of


@pytest.mark.parametrize("pixels", [(768,), (30, 30)])
def test_depth_is_the_angle_to_the_nearest_hole(pixels):
    grid = grid_of(skies.as_cube(np.zeros((2, *pixels)), [9e8, 1e9]))
    has_data = np.random.default_rng(0).random(pixels) > 0.02
    if len(pixels) == 2:
        has_data[[0, -1]] = has_data[:, [0, -1]] = False
    has_data, most = has_data.ravel(), 3 * grid.spacing
    angles = np.arccos((grid.directions @ grid.directions[~has_data].T).max(axis=1).clip(max=1))
    found = depth_within(grid, has_data, most)
    np.testing.assert_allclose(found, angles.clip(max=most), rtol=0.01, atol=1e-6)
