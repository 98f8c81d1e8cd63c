import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import shapes


def direct(field, sides, shells, slice_means=False):
    """The mean over every closed triangle of modes, one at a time; their number; each P."""
    index = np.array(np.meshgrid(*(np.arange(-((n - 1) // 2), (n + 1) // 2) for n in field.shape)))
    index = index.reshape(3, -1).T
    index = index[index[:, : 2 if slice_means else 3].any(axis=1)]
    volume = np.prod(sides)
    delta = np.fft.fftn(field)[tuple(index.T)] * volume / field.size
    k = np.linalg.norm(2 * np.pi * index / sides, axis=1) * (1 + 1e-9)
    a, b, c = (np.flatnonzero((k >= low) & (k < high)) for low, high in shells)
    third = {tuple(index[i]): delta[i] for i in c}
    terms = [
        delta[i] * delta[j] * third[key]
        for i in a
        for j, key in zip(b, map(tuple, (-index[i] - index[b]).tolist()), strict=True)
        if key in third
    ]
    power = [np.mean(np.abs(delta[part]) ** 2) / volume for part in (a, b, c)]
    return np.mean(terms).real / volume if terms else np.nan, len(terms), power


def shells_of(one):
    return [(float(one[f"k{n}_lower"]), float(one[f"k{n}_upper"])) for n in "123"]


@pytest.mark.parametrize(
    ("shape", "sides", "cone"), [((8, 8, 8), (40, 40, 40), False), ((7, 6, 9), (30, 24, 50), True)]
)
def test_every_triangle_equals_a_direct_sum(shape, sides, cone, rng):
    field = 3 + rng.exponential(size=shape)
    box = xs.box(field, size=sides, redshift=np.linspace(7, 8, shape[2]) if cone else None)
    # The last bin runs past the Nyquist wavenumber, where aliases would close.
    found = box.ska.bispectrum(bins=[0, 0.25, 0.4, 0.55, 0.9])
    assert found.bispectrum.dims == ("k1", "k2", "k3")
    assert found.bispectrum.isnull().any()
    xr.testing.assert_equal(found.bispectrum.isnull(), found.triangle_count == 0)
    np.testing.assert_array_equal(found.bispectrum, found.bispectrum.values.transpose(1, 2, 0))
    assert found.unique.sum() == 20
    for place in np.argwhere(found.unique.values):
        one = found.isel(dict(zip(found.unique.dims, place, strict=True)))
        mean, count, (p1, p2, p3) = direct(field, sides, shells_of(one), cone)
        assert one.triangle_count == count
        k123 = float(one.k1 * one.k2 * one.k3)
        wanted = {
            "bispectrum": mean,
            "reduced": mean / (p1 * p2 + p2 * p3 + p1 * p3),
            "dimensionless": mean * k123**2 / (2 * np.pi**2) ** 2,
            "normalized": mean / np.sqrt(p1 * p2 * p3 / k123),
        }
        for name, value in wanted.items():
            np.testing.assert_allclose(one[name], value, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("shape", "options", "ratios"),
    [
        ("equilateral", {"bins": 2}, (1, 1)),
        ("folded", {"bins": [0.4, 0.6]}, (0.5, 0.5)),
        ("squeezed", {"bins": [0.4, 0.5], "k3": 0.15, "width": 0.1}, (1, 1 / 3)),
        ("isosceles", {"bins": 2}, (1, 1)),
        ("angle", {"k1": 0.4, "k2": 0.3, "angles": [90, 170], "width": 0.12}, (0.75, 1.25)),
    ],
)
def test_named_shapes_equal_a_direct_sum(shape, options, ratios, rng):
    field, sides = rng.exponential(size=(9, 8, 8)), (45, 40, 42)
    found = xs.box(field, size=sides).ska.bispectrum(shape, **options)
    for place in np.ndindex(found.bispectrum.shape):
        one = found.isel(dict(zip(found.bispectrum.dims, place, strict=True)))
        np.testing.assert_allclose(one.bispectrum, direct(field, sides, shells_of(one))[0])
    middles = np.mean(shells_of(found.isel(dict.fromkeys(found.dims, 0))), axis=1)
    np.testing.assert_allclose(middles[1:] / middles[0], ratios)


def test_it_agrees_with_pylians(public_data):
    reference = np.load(public_data / "reionization/pylians_z8_reference.npz")
    box = shapes.fast_box(public_data, 8)
    found = box.ska.bispectrum(k1=0.3, angles=np.degrees(reference["theta"]))
    np.testing.assert_allclose(found.bispectrum * 1e9, reference["B"], rtol=1e-5)
    np.testing.assert_allclose(found.reduced / 1e3, reference["Q"], rtol=1e-5)
    assert found.bispectrum.units == "Mpc6 K3"


@pytest.mark.parametrize(
    "options",
    [{"bins": [0.3, 0.5, 0.7]}, {"k1": 0.5, "k2": 0.56, "angles": [30, 125], "width": 0.2}],
)
def test_errors_are_the_scatter_of_gaussian_fields(options, rng):
    boxes = [xs.box(rng.normal(size=(14, 14, 14)), size=56) for _ in range(60)]
    found = xr.concat(boxes, "realization").ska.bispectrum(**options)
    sigmas = (found.bispectrum / found.error).values
    # Leaving out the reorderings would give 1.4 to 2.4.
    np.testing.assert_allclose(np.sqrt(np.mean(sigmas**2, axis=0)), 1, atol=0.23)


def skewed(shape):
    field = shapes.smooth_noise(shape, 1.2)
    return field + 0.3 * field**2


def test_an_evolving_mean_changes_nothing():
    field, redshift = skewed((16, 16, 40)), np.linspace(7, 9, 40)
    plain, rising = (
        xs.box(field + slope * redshift**2, size=(32, 32, 80), redshift=redshift).ska.bispectrum()
        for slope in (0, 5)
    )
    xr.testing.assert_allclose(plain, rising, rtol=1e-6)


@pytest.mark.parametrize(("gaps", "tolerance"), [("scattered", 0.04), ("half", 0.25)])
def test_missing_voxels_leave_it_near_the_truth(gaps, tolerance, rng):
    field = np.tile(skewed((24, 48, 48)), (2, 1, 1))
    flag = rng.random(field.shape) < 0.05
    flag[..., 7] = True
    flag = flag if gaps == "scattered" else shapes.offsets(field.shape)[0] > 0
    whole, holed = (
        xs.box(field, size=96, flag=f).ska.bispectrum("equilateral", bins=[0.2, 0.4, 0.6])
        for f in (None, flag)
    )
    np.testing.assert_allclose(holed.bispectrum, whole.bispectrum, rtol=tolerance)


def test_a_fully_ionised_box_has_none():
    found = xs.box(np.zeros((8, 8, 8)), size=10).ska.bispectrum("equilateral", bins=2)
    assert (found.bispectrum == 0).all()
    assert found.reduced.isnull().all()


def test_shells_that_never_close_give_nan(rng):
    box = xs.box(rng.normal(size=(8, 8, 8)), size=2 * np.pi)
    found = box.ska.bispectrum("equilateral", bins=[0.9, 1.1])
    assert found.bispectrum.isnull().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": "equilaterl"}, "did you mean 'equilateral'"),
        ({"shape": "angle"}, "needs k1="),
        ({"k1": 0.5, "bins": 3}, "takes k1, k2, angles, width, and not bins"),
        ({"k1": 0.5, "angles": [200]}, "from 0 to 180"),
        ({"k1": 30}, "no mode lies within"),
        ({"bins": 500}, "at most 128 bins"),
        ({"field": "density"}, "no field 'density'; use SKY"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(xs.InputError, match=message):
        xs.box(np.ones((8, 8, 8)), size=40).chunk().ska.bispectrum(**options)
