import numpy as np
import pytest

from xska21.geometry.gridding import Field, degrid, grid

FIELDS = [Field((32, 48), (0.004, 0.003)), Field((9, 35), (0.01, 0.004), (0.1, -0.2))]


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize(("accuracy", "real"), [(1e-9, np.float64), (1e-4, np.float32)])
def test_both_directions_are_the_direct_sum(field, accuracy, real):
    draw = np.random.default_rng(0)
    uvw, frequency = 30 * draw.normal(size=(20, 3)), np.array([150e6, 170e6])
    north, east = field.cosines()
    towards = np.stack(np.broadcast_arrays(east, north, np.sqrt(1 - east**2 - north**2) - 1))
    path = np.einsum("rk,kyx,f->rfyx", uvw, towards, frequency / 299792458)
    fringes = np.exp(2j * np.pi * path)
    image = draw.normal(size=field.shape).astype(real)
    expected = (fringes * image).sum((2, 3))
    values = degrid(uvw, frequency, image, field, accuracy=accuracy)
    assert abs(values - expected).max() < 5 * accuracy * abs(expected).max()
    weight = draw.random(values.shape)
    expected = np.einsum("rf,rfyx->yx", weight * values, fringes.conj()).real
    found = grid(uvw, frequency, values, field, weight=weight, accuracy=accuracy)
    assert found.dtype == real
    assert abs(found - expected).max() < 5 * accuracy * abs(expected).max()
