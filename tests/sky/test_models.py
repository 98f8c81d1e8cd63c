import astropy.units as u
import h5py
import healpy
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM, Planck18
from scipy.integrate import quad

import xska21 as xs
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.sky.fields import LightCone, Slab
from xska21.sky.signal import Signal


def test_linear_power_matches_camb(public_data):
    with h5py.File(public_data / "sky/cora_pk_planck18_z1_linear.h5") as file:
        k, power = file["index_map/x_powerspectrum"][:], file["powerspectrum"][0]
    k, power = k * Planck18.h, power / Planck18.h**3
    keep = (k > 1e-3) & (k < 3)
    ours = xs.sky.linear_power(k[keep], Planck18) * xs.sky.growth(np.array(1.0), Planck18)[0] ** 2
    np.testing.assert_allclose(ours, power[keep], rtol=0.06)


def test_growth_matches_the_integral_solution():
    cosmology = FlatLambdaCDM(70, 0.3)

    def exact(z):
        return cosmology.efunc(z) * quad(lambda x: (1 + x) / cosmology.efunc(x) ** 3, z, np.inf)[0]

    z = np.array([0.3, 1.0, 4.0])
    np.testing.assert_allclose(
        xs.sky.growth(z, cosmology)[0], [exact(x) / exact(0) for x in z], rtol=3e-3
    )


def test_hi_has_the_kaiser_ratio_and_the_known_temperature():
    z, model = np.array(0.4), xs.sky.HI(shot_noise=0)
    across, along = model.power(np.array(0.1), np.array([0.0, 1.0]), z, Planck18)
    assert along / across == pytest.approx((1 + Planck18.Om(z) ** 0.55 / 0.7462) ** 2, rel=1e-3)
    assert model.mean_temperature(z, Planck18) == pytest.approx(0.12e-3, rel=0.02)


def mocks_of(cube, power, count):
    canvas = canvas_of(grid_of(cube))
    cone = LightCone(canvas, LineOfSight.of(cube), Signal.of(power, u.K, Planck18))
    slab = Slab(cone, slice(None))
    return [canvas.read(slab.draw((seed,))).reshape(cube.SKY.shape) for seed in range(count)]


def test_mocks_on_the_sphere_have_the_spectrum_of_a_shell():
    cube = xs.cube(np.zeros((6, 12 * 32**2)), frequency=np.linspace(950e6, 1000e6, 6))
    line, mocks = LineOfSight.of(cube), mocks_of(cube, lambda k: np.exp(-((k / 0.05) ** 2)), 20)
    found = np.mean([[healpy.anafast(m)[10:60] for m in mock] for mock in mocks], axis=0)
    for measured, r, width in zip(found, line.distance, line.width, strict=True):
        k = np.linspace(0, 0.3, 999)
        along = np.trapezoid(np.exp(-((k / 0.05) ** 2)) * np.sinc(k * width / (2 * np.pi)) ** 2, k)
        wanted = along / (np.pi * r**2) * np.exp(-((np.arange(10.5, 60) / r / 0.05) ** 2))
        assert np.mean(measured / wanted) == pytest.approx(1, abs=0.02)


def test_flat_mocks_have_the_spectrum_that_they_were_given():
    cube = xs.cube(
        np.zeros((64, 40, 41)), frequency=np.linspace(1000e6, 1015e6, 64), pixel_size=0.05
    )

    def power(k):
        return np.exp(-((k / 0.6) ** 2))

    mocks = [cube.copy(data={"SKY": mock}) for mock in mocks_of(cube, power, 40)]
    spectra = [mock.ska.pspec(bins=np.linspace(0.2, 0.8, 7)) for mock in mocks]
    np.testing.assert_allclose(
        np.mean([p.power for p in spectra], axis=0), power(spectra[0].k), rtol=0.06
    )
