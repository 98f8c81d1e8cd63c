import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import skies, studies
from xska21.core.units import parse_unit

MODEL = xs.sky.HI(lognormal=False, dispersion=300)
DESIGN = {"band": (960e6, 1020e6), "channels": 40, "ra": (338, 352), "dec": (-35, -25)}


@pytest.mark.parametrize(
    ("kind", "grid", "options"),
    [
        ("spherical", {"pixel_size": 0.45}, {"bins": 5}),
        ("spherical", {"nside": 32, "diameter": 3, "ra": (320, 10)}, {"bins": 3}),
        (
            "spherical",
            {"pixel_size": 0.45},
            {"bins": [0.06, 0.1, 0.15, 0.2], "k_par": (0.05, None), "taper": "hann"},
        ),
        ("multipoles", {"pixel_size": 0.45}, {"bins": [0.04, 0.08, 0.12, 0.2]}),
        ("cylindrical", {"pixel_size": 0.45}, {"bins": ([0, 0.05, 0.1], [0.02, 0.1, 0.3])}),
        ("radial", {"pixel_size": 0.45}, {"bins": 5}),
        ("angular", {"pixel_size": 0.45}, {"bins": [40, 80, 120, 160]}),
    ],
)
@pytest.mark.slow
def test_a_model_is_the_mean_spectrum_of_surveys_of_it(rng, kind, grid, options):
    only = dict.fromkeys(("synchrotron", "free_free", "point_sources", "leakage", "cmb"))
    spectra = []
    for seed in range(40):
        cube = xs.simulate.survey(
            seed=seed, hi=MODEL, noise=False, hours=6, chunks=None, **DESIGN | grid, **only
        )
        mean = MODEL.mean_temperature(skies.REST / cube.frequency.values - 1, Planck18)
        cube["SKY"] = (cube.SKY - xr.DataArray(mean, dims="frequency")).assign_attrs(units="K")
        cube["FLAG"] = ("frequency", np.isin(np.arange(40), [7, 8, 25]))
        spectra.append(cube.ska.pspec(kind, **options).power.values)
    model = cube.ska.predict(kind, signal=MODEL, **options).power.values
    ratios = np.nanmean(spectra / model, axis=1) if kind == "angular" else spectra / model
    error = np.std(ratios, axis=0) / np.sqrt(40)
    assert np.median(error) < 0.08
    assert (np.abs(np.mean(ratios, axis=0) - 1) < 3.5 * error + 0.02).all()


def test_white_power_comes_through_any_mask_unchanged(rng):
    flag, weight = studies.ragged_mask(rng, (32, 24, 30))
    cube = skies.as_cube(
        np.zeros(flag.shape), np.linspace(950e6, 1e9, 32), flag=flag, weight=weight
    )
    np.testing.assert_allclose(cube.ska.predict(signal=lambda k: 7.0).power, 7, rtol=0.01)


def test_the_built_in_model_has_each_of_its_terms():
    like = skies.as_cube(np.zeros((32, 40, 40)), np.linspace(1012e6, 1017e6, 32), pixel_size=0.04)
    z, hubble = np.array(0.4), Planck18.H(0.4).value
    rate, mean = Planck18.Om(z) ** 0.55, xs.sky.HI(omega_hi=1e-3).mean_temperature(z, Planck18)
    model = xs.sky.HI(omega_hi=1e-3, bias=0.9, shot_noise=150, dispersion=200)
    catalogue = xs.catalogue(
        {"ra": [0], "dec": [0], "z": [0.4]}, selection="uniform", bias=1.7, correlation=0.8
    )

    def matter(k, mu):
        fingers = 1 + (k * mu * 200 * 1.4 / hubble) ** 2
        return xs.sky.linear_power(k, Planck18) * xs.sky.growth(z, Planck18)[0] ** 2, fingers

    def auto(k, mu):
        power, fingers = matter(k, mu)
        return mean**2 * ((0.9 + rate * mu**2) ** 2 * power / fingers + 150)

    def cross(k, mu):
        power, fingers = matter(k, mu)
        return mean * 0.8 * (0.9 + rate * mu**2) * (1.7 + rate * mu**2) * power / np.sqrt(fingers)

    for formula, other, omega_b in ((auto, None, 9e-4), (cross, catalogue, 7.2e-4)):
        built_in, written = (
            like.ska.predict(signal=s, cross=other, bins=5) for s in (model, formula)
        )
        np.testing.assert_allclose(built_in.power, written.power, rtol=0.005)
        assert built_in.omega_b == pytest.approx(omega_b)
        assert "omega_b" not in written


def test_the_pixel_window_is_that_of_averaging(rng):
    fine = rng.standard_normal((2, 1024, 1024))
    k = 2 * np.pi * np.hypot(np.fft.fftfreq(1024)[:, None], np.fft.rfftfreq(1024))
    fine = np.fft.irfft2(np.fft.rfft2(fine) * (k < np.pi / 4))
    frequency, bins = np.array([1e9, 1.01e9]), [1000, 2000, 3000]
    averaged, sampled = (
        skies.as_cube(maps, frequency, pixel_size=0.05).ska.pspec("angular", bins=bins).power
        for maps in (fine.reshape(2, 256, 4, 256, 4).mean(axis=(2, 4)), fine[:, ::4, ::4])
    )
    like = skies.as_cube(np.zeros((2, 256, 256)), frequency, pixel_size=0.05)
    with_window, without = (
        like.ska.predict("angular", bins=bins, signal=lambda k: 1, pixel_window=w).power
        for w in (True, False)
    )
    np.testing.assert_allclose(with_window / without, (averaged / sampled) ** (16 / 15), rtol=0.02)


def test_cuts_keep_just_the_modes_within_them(rng):
    shape, size = (24, 20, 28), (200.0, 180.0, 150.0)
    field = rng.standard_normal(shape)
    kx, ky, kz = np.meshgrid(
        *(2 * np.pi * np.fft.fftfreq(n, s / n) for n, s in zip(shape, size, strict=True)),
        indexing="ij",
    )
    power = np.abs(np.fft.fftn(field)) ** 2 * np.prod(size) / field.size**2
    kept, k = (np.hypot(kx, ky) <= 0.2) & (np.abs(kz) >= 0.1), np.sqrt(kx**2 + ky**2 + kz**2)
    edges = np.array([0.05, 0.15, 0.25, 0.35])
    found = xs.box(field, size=size).ska.pspec(
        bins=edges, k_perp=(None, 0.2), k_par=(0.1 / u.Mpc, None)
    )
    for name, values in (("power", power), ("k", k)):
        np.testing.assert_allclose(
            found[name],
            np.histogram(k[kept], edges, weights=values[kept])[0] / np.histogram(k[kept], edges)[0],
        )
    for options, message in (
        ({"k_par": 0.1}, "least and the most"),
        ({"k_par": (0.2, 0.1)}, "must rise"),
        ({"k_par": (9, None)}, "no mode lies"),
        ({"kind": "radial", "k_perp": (0, 1)}, "takes no cuts"),
    ):
        with pytest.raises(xs.InputError, match=message):
            xs.box(field, size=size).ska.pspec(**options)


def test_conversions_follow_their_definitions(rng):
    cube = skies.as_cube(rng.standard_normal((16, 12, 12)), np.linspace(950e6, 1e9, 16))
    plain, h = cube.ska.pspec(bins=3), Planck18.h
    converted = plain.ska.convert("mK", h=True)
    np.testing.assert_allclose([converted.k, converted.k_lower], [plain.k / h, plain.k_lower / h])
    np.testing.assert_allclose(
        [converted.power, converted.error], [1e6 * h**3 * plain[n] for n in ("power", "error")]
    )
    assert parse_unit(converted.power.units) == parse_unit("mK2 Mpc3 / littleh3")
    forms = {
        "spherical": lambda p: p.k**3 / (2 * np.pi**2),
        "cylindrical": lambda p: (p.k_perp**2 + p.k_par**2) ** 1.5 / (2 * np.pi**2),
        "radial": lambda p: p.k / np.pi,
        "angular": lambda p: p.ell * (p.ell + 1) / (2 * np.pi),
    }
    for kind, factor in forms.items():
        plain = cube.ska.pspec(kind, bins=2)
        per_fold = plain.ska.convert("mK", h=True, delta2=True)
        np.testing.assert_allclose(per_fold.power, 1e6 * plain.power * factor(plain))
        assert per_fold.power.units == "mK2"
    with pytest.raises(xs.InputError, match="converted already"):
        converted.ska.convert(delta2=True)
