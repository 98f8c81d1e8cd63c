import pickle

import astropy.units as u
import healpy as hp
import numpy as np
import pytest
import xarray as xr
from scipy.integrate import quad, solve_ivp

import xska21 as xs
from tests.support.scheduling import computing_forbidden
from xska21.instrument import LayeredIonosphere
from xska21.simulate import global_signal, global_spectrum
from xska21.sky import FlattenedGaussian, SmoothForeground

BAND = np.linspace(50e6, 100e6, 11)


@pytest.fixture(scope="module")
def nothing():
    return global_signal("flattened-gaussian", amplitude=0, frequency=BAND)


@pytest.mark.parametrize("flattening", [0, 0.5, 7, 800])
def test_a_trough_has_its_depth_and_its_width(flattening):
    trough = FlattenedGaussian("300 mK", "70 MHz", 10 * u.MHz, flattening)
    np.testing.assert_allclose(trough([70e6, 65e6, 75e6, 2e8]), [-0.3, -0.15, -0.15, 0], atol=1e-9)


def test_foregrounds_are_their_formulas():
    x, log = BAND / 75e6, np.log(BAND / 75e6)
    edges = x**-2.5 * (1 + 2 * log + 3 * log**2) + 4 * x**-4.5 + 5 * x**-2
    np.testing.assert_allclose(SmoothForeground("edges", (1, 2, 3, 4, 5))(BAND), edges)
    np.testing.assert_allclose(SmoothForeground("linlog", (9, 2))(BAND), x**-2.5 * (9 + 2 * log))
    np.testing.assert_allclose(SmoothForeground(coefficients=(0, -2.6))(BAND), x**-2.6)


def test_redshifts_in_any_order_give_the_same_signal():
    ds = global_signal(redshift=[20, 6.5, 12, 90])
    same = global_signal(frequency=np.sort(ds.frequency) / 1e6 * u.MHz)
    xr.testing.assert_allclose(ds.sortby("frequency"), same)
    coupling = ds.lyman_coupling + ds.collisional_coupling
    inverse = (1 / ds.cmb_temperature + coupling / ds.kinetic_temperature) / (1 + coupling)
    np.testing.assert_allclose(inverse * ds.spin_temperature, 1)
    assert (np.sign(ds.SPECTRUM) == np.sign(ds.spin_temperature - ds.cmb_temperature)).all()


def test_a_table_is_a_lazy_dimension(tmp_path):
    with computing_forbidden():
        ds = global_signal(table={"xray_luminosity": [1e39, 1e40, 1e41]}, escape_fraction=0.05)
        seen = global_spectrum(ds)
    one = global_signal(xray_luminosity=1e40, escape_fraction=0.05)
    row = pickle.loads(pickle.dumps(ds)).sel(realization=1, drop=True)
    xr.testing.assert_allclose(row, one.drop_vars("xray_luminosity"))
    xr.testing.assert_identical(xs.open(ds.ska.save(tmp_path / "a.zarr")), ds)
    part = global_spectrum(ds.isel(realization=[2], frequency=slice(None, None, -1)))
    xr.testing.assert_allclose(part.sortby("frequency"), seen.isel(realization=[2]), rtol=1e-12)
    assert len(ds.ska.plot().axes[0].lines) == 3


def test_noise_follows_the_radiometer_equation():
    signal = global_signal("flattened-gaussian", frequency=np.arange(5000, 10000) * 1e4)
    seen, clean = (global_spectrum(signal, hours=4, noise=noise) for noise in (True, False))
    np.testing.assert_allclose(clean.SPECTRUM, signal.SPECTRUM + SmoothForeground()(seen.frequency))
    sigma = (clean.SPECTRUM + 100) / np.sqrt(1e4 * 4 * 3600)
    np.testing.assert_allclose(seen.WEIGHT, sigma**-2)
    assert ((seen.SPECTRUM - clean.SPECTRUM) / sigma).std() == pytest.approx(1, abs=0.03)


def test_refraction_is_that_of_a_traced_ray():
    layers, hertz, angle, edge = LayeredIonosphere(tec=20), 50e6, 1.2, 0.3
    plasma = 80.616 * 20e16 / 2e5 / hertz**2

    def bend(_, state):
        place, radius = state[:2], np.hypot(*state[:2])
        rise = [np.cosh(np.clip((radius - 6371 - h) / edge, -30, 30)) ** -2 for h in (200, 400)]
        return [*state[2:], *(-plasma / (4 * edge) * (rise[0] - rise[1]) * place / radius)]

    start = [0, 6371, np.sin(angle), np.cos(angle)]
    east, up = solve_ivp(bend, (0, 1200), start, max_step=0.5, rtol=1e-8).y[2:, -1]
    assert layers.refraction(hertz, angle) == pytest.approx(np.arctan2(east, up) - angle, rel=0.01)


def test_absorption_and_emission_are_the_integral_over_the_beam(nothing):
    seen = global_spectrum(nothing, ionosphere={"opacity": 0.02}, beam_fwhm=70, noise=False)
    sky = SmoothForeground()(BAND)[0]

    def beam(angle):
        return np.sin(angle) * 0.5 ** (2 * angle / np.radians(70)) ** 2

    def received(angle):
        kept = np.exp(-0.08 / np.sqrt(1 - (np.sin(angle) * 6371 / 6446) ** 2))
        return beam(angle) * (sky * kept + 800 * (1 - kept))

    expected = quad(received, 0, np.pi / 2)[0] / quad(beam, 0, np.pi / 2)[0]
    assert seen.SPECTRUM[0] == pytest.approx(expected, rel=1e-5)


def test_the_ground_is_all_that_is_seen_below_the_plasma_frequency():
    signal = global_signal(frequency=[3e6, 5e6])
    np.testing.assert_allclose(global_spectrum(signal, ionosphere=True, noise=False).SPECTRUM, 300)


@pytest.mark.parametrize("tec", [0, 30])
def test_a_map_is_seen_along_the_bent_rays(nothing, tec):
    height = hp.ang2vec(40, -25, lonlat=True) @ hp.pix2vec(16, np.arange(3072))
    cube = xs.cube(np.ones((len(BAND), 1)) * (1000 + 500 * height), frequency=BAND)
    layers = LayeredIonosphere(tec=tec, opacity=0)
    seen = global_spectrum(
        nothing, foreground=cube, zenith=(40, -25), ionosphere=layers, noise=False
    )
    angle = (np.arange(2000) + 0.5) * np.pi / 4000
    beam = np.sin(angle) * 0.5 ** (4 * angle / np.pi) ** 2
    sky = 1000 + 500 * np.cos(angle + layers.refraction(BAND[:, None], angle))
    np.testing.assert_allclose(seen.SPECTRUM, sky @ beam / beam.sum(), atol=0.1)
    assert (seen.SPECTRUM[-1] - seen.SPECTRUM[0] > 1) == (tec > 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: global_signal(stellar_fraction=-1.3), "stellar_fraction must be over 0"),
        (lambda _: global_signal(amplitude=1), "no parameter 'amplitude'"),
        (lambda _: global_signal(frequency=[50, 100]), "cannot be in Hz"),
        (lambda _: global_signal(frequency=[2e9]), "below 1420 MHz"),
        (lambda _: global_signal(redshift=[-1]), "redshift must be"),
        (lambda _: global_signal("flattened-gaussian", centre=78), "centre must be at least"),
        (lambda ds: global_spectrum(ds, hours=0), "hours must be over 0"),
        (lambda ds: global_spectrum(ds, foreground="edges"), "foreground must be"),
        (
            lambda ds: global_spectrum(ds, foreground=xs.cube(np.ones((11, 12)), frequency=BAND)),
            "zenith=",
        ),
        (lambda _: SmoothForeground("edges", range(6)), "from 1 to 5"),
    ],
)
def test_bad_input_is_refused_by_name(nothing, call, message):
    with pytest.raises(xs.InputError, match=message):
        call(nothing)
