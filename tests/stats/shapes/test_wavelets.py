import numpy as np
import pytest
import scipy.special
import xarray as xr

import xska21 as xs
from tests.support import shapes


def modulus(field, sides, width, ell):
    """By complex wavelets that are sampled in real space, with Eickenberg's normalisation."""
    steps = (np.fft.fftfreq(n) * side / width for n, side in zip(field.shape, sides, strict=True))
    x, y, z = np.meshgrid(*steps, indexing="ij")
    r, factorial = np.sqrt(x**2 + y**2 + z**2), scipy.special.factorial
    norm = (
        [
            1 / (2 * np.pi * np.sqrt(ell + 0.5) * scipy.special.factorial2(ell + 1)),
            1 / (2 ** ((ell + 3) / 2) * np.sqrt(np.pi * (2 * ell + 1)) * factorial((ell + 1) / 2)),
        ][ell % 2]
        if ell
        else np.sqrt(4 * np.pi) / (2 * np.pi) ** 1.5
    )
    radial = norm * r**ell * np.exp(-(r**2) / 2) * np.prod(sides) / field.size / width**3
    angles = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    wavelets = [radial * scipy.special.sph_harm_y(ell, m, *angles) for m in range(-ell, ell + 1)]
    parts = np.fft.ifftn(np.fft.fftn(field) * np.fft.fftn(wavelets, axes=(1, 2, 3)), axes=(1, 2, 3))
    return np.linalg.norm(parts, axis=0)


def test_coefficients_equal_direct_convolutions():
    field, sides = np.exp(shapes.smooth_noise((40, 37, 44), 1)), (40, 40, 41)
    found = xs.box(field, size=sides).ska.scattering(smallest=1.8, n_scales=2, exponent=1.5)
    for ell in range(4):
        narrow, wide = (modulus(field - field.mean(), sides, w, ell) for w in (1.8, 3.6))
        wanted = [np.mean(part**1.5) for part in (narrow, wide, modulus(narrow, sides, 3.6, ell))]
        one = found.sel(ell=ell)
        np.testing.assert_allclose([*one.first_order, one.second_order[0, 1]], wanted, rtol=1e-3)
    assert found.second_order.count() == 4
    assert found.first_order.units == "K(3/2)"


def test_turning_the_box_changes_nothing():
    field = np.exp(shapes.smooth_noise((16, 16, 16), 1))
    first, turned = (xs.box(f, size=9).ska.scattering() for f in (field, field.transpose(2, 0, 1)))
    xr.testing.assert_allclose(first, turned)


@pytest.mark.parametrize("case", ["light cone", "masked"])
def test_edges_are_no_features(case, rng):
    field = shapes.smooth_noise((32, 32, 64), 0.7)
    redshift, options = np.linspace(7, 9, 64), {"n_scales": 3, "max_ell": 2}
    if case == "masked":
        twice = np.tile(field + 5, 2)
        flag = (rng.random(twice.shape) < 0.03) | (np.arange(128) >= 64)
        box = xs.box(twice, size=twice.shape, flag=flag)
    else:
        box = xs.box(field + redshift**2, size=field.shape, redshift=redshift)
    whole = xs.box(field, size=field.shape).ska.scattering(**options)
    found = box.ska.scattering(**options)
    for name in ("first_order", "second_order"):
        np.testing.assert_allclose(found[name], whole[name], rtol=0.05)


def test_a_uniform_box_has_no_coefficients():
    found = xs.box(np.ones((8, 8, 8)), size=8).ska.scattering()
    assert not found.first_order.any()
    assert found.ratio.isnull().all()


def test_scales_must_fit():
    box = xs.box(np.ones((16, 16, 16)), size=16)
    with pytest.raises(xs.InputError, match="outgrow"):
        box.ska.scattering(n_scales=5)
    with pytest.raises(xs.InputError, match="half a cell"):
        box.ska.scattering(smallest=0.1)
