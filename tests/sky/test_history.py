import numpy as np
import pytest
from astropy import constants
from astropy import units as u
from astropy.cosmology import FlatLambdaCDM, Planck18
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import xska21 as xs
from tests.support import device
from tests.support.dawn import errors_of_histories, published_runs
from xska21.core.backend import namespace
from xska21.sky import Astrophysics
from xska21.sky.early import atoms
from xska21.sky.early.fluctuations import gas_in_box
from xska21.sky.early.history import WAVENUMBERS, History

DARK = Astrophysics(photons_per_baryon=0, xray_luminosity=1e30)


@pytest.fixture(scope="module")
def usual():
    return History(Astrophysics(), Planck18)


def test_the_dark_ages_are_those_of_recfast():
    history = History(DARK, Planck18)
    gas = history.gas([300, 100, 30, 10])
    np.testing.assert_allclose(gas.temperature, [767.4, 164.5, 19.25, 2.52], rtol=0.04)
    np.testing.assert_allclose(gas.ionised, [3.8e-4, 2.5e-4, 2.0e-4, 1.8e-4], rtol=0.1)
    z = np.arange(30.0, 300)
    signal = history.brightness(z)
    # Mondal & Barkana (2023) find −40 mK at z = 86.
    assert signal.min() == pytest.approx(-0.040, rel=0.05)
    assert z[signal.argmin()] == pytest.approx(86, abs=4)


def test_hot_gas_has_the_textbook_brightness():
    history = History(Astrophysics(escape_fraction=0, xray_luminosity=1e41), Planck18)
    h2, spin = Planck18.h**2, history.gas(9).spin_temperature()
    expected = 27e-3 * Planck18.Ob0 * h2 / 0.023 * np.sqrt(0.15 / (Planck18.Om0 * h2))
    expected *= history.neutral_fraction(9) * (1 - 27.255 / spin)
    assert history.brightness(9) == pytest.approx(expected, rel=0.02)


def test_without_recombinations_every_photon_ionises():
    history = History(Astrophysics(), Planck18, clumping=0)
    z = np.array([15, 7.77, 10, 5, 0])
    budget = np.minimum(history.sources.ionising_budget(z), 1)
    np.testing.assert_allclose(history.ionised_share(z), np.where(z < 6, 1, budget), rtol=1e-3)


def test_thomson_depth_is_the_integral_of_the_history(usual):
    z = np.linspace(0, 50, 5001)
    hydrogen = Planck18.Ob0 * Planck18.critical_density0 * 0.755 / constants.m_p * (1 + z) ** 2
    electrons = (1 - usual.neutral_fraction(z)) * (1.082 + 0.082 * (z < 3))
    rate = (constants.sigma_T * constants.c * hydrogen / Planck18.H(z)).to_value(u.one) * electrons
    assert usual.thomson_depth() == pytest.approx(np.trapezoid(rate, z), rel=0.005)


def test_soft_xrays_are_all_absorbed_where_they_are_made():
    model = Astrophysics(escape_fraction=0, xray_threshold=60, xray_index=5, xray_luminosity=1e37)
    history = History(model, Planck18)
    now = np.argmin(abs(history._cmb / 2.7255 - 13))
    z = history._cmb[now] / 2.7255 - 1
    emitted = 1e37 * history.sources.star_formation(z) * (1 + z) ** 3 / atoms.MEGAPARSEC**3
    # The mean photon has 5/4 of the lowest energy.
    photons = emitted / atoms.ELECTRON_VOLT / 75 / history._hydrogen[now]
    assert history._light[1][now] == pytest.approx(photons, rel=0.02, abs=0)


def test_hard_xrays_are_the_integral_over_the_light_cone():
    history = History(Astrophysics(escape_fraction=0, xray_threshold=1000), Planck18)
    now = np.argmin(abs(history._cmb / 2.7255 - 11))
    scale = history._cmb[now] / 2.7255 * np.exp(np.linspace(0, 1.2, 1201))
    seconds = 1e-3 / Planck18.H(scale - 1).to_value("1/s")
    energy = np.geomspace(200, 1e4, 600)
    on_the_way = np.outer(scale / scale[0], energy)
    opacity = sum(atom.opacity(on_the_way) for atom in atoms.ABSORBERS)
    column = atoms.LIGHT * seconds * history._today * scale**3
    escaped = np.exp(-np.cumsum(column[:, None] * opacity, axis=0))
    spectrum = 10**40.5 / atoms.ELECTRON_VOLT / np.log(2) / on_the_way
    spectrum *= (on_the_way > 1000) & (on_the_way < 1e4)
    stars = history.sources.star_formation(scale - 1) * seconds / atoms.MEGAPARSEC**3
    photons = np.trapezoid(stars[:, None] * spectrum * escaped, axis=0) * scale[0] ** 3
    rate = np.trapezoid(atoms.LIGHT * photons * opacity[0], np.log(energy))
    assert history._light[1][now] == pytest.approx(rate, rel=0.02, abs=0)


@pytest.mark.parametrize("wavenumber", [None, 24, 33])
def test_starlight_and_its_waves_are_the_sum_over_the_lyman_lines(wavenumber):
    history, z = History(Astrophysics(xray_luminosity=1e30), Planck18), 16.0
    growth = history.sources.collapse.growth

    def contrast(early):
        if wavenumber is None:
            return 1
        radius = (Planck18.comoving_distance(early) - Planck18.comoving_distance(z)).value
        window = np.sinc(WAVENUMBERS[wavenumber] * radius / np.pi)
        return history.sources.bias(early) * growth(early) / growth(z) * window

    def through(level, share, count, low, high, power):
        line, horizon = (4 / 3 * (1 - 1 / n**2) for n in (level, level + 1))

        scale = (1 + z) * np.linspace(1, horizon / line, 200 if level == 2 else 12)
        spectrum = (line * scale / (1 + z)) ** power / quad(lambda x: x**power, low, high)[0]
        stars = history.sources.star_formation(scale - 1) * u.solMass / u.yr / u.Mpc**3
        rate = (stars / constants.m_p * constants.c / Planck18.H(scale - 1)).cgs.value
        emitted = rate * count * 5000 / 4361 * spectrum / 2.466e15
        return share * np.trapezoid(emitted * contrast(scale - 1), scale)

    shares = {4: 0.2609, 5: 0.3078, 6: 0.3259, 7: 0.3353, 8: 0.341, 9: 0.3448}
    shares |= dict.fromkeys(range(10, 24), 0.353)
    total = through(2, 1, 6520, 1, 32 / 27, 0.14)
    total += sum(through(n, share, 3170, 32 / 27, 4 / 3, -8) for n, share in shares.items())
    expected = total * (1 + z) ** 2 / (4 * np.pi)
    wave = 1 if wavenumber is None else history.response(z).intensity[wavenumber]
    assert history.gas(z).intensity * wave == pytest.approx(expected, rel=0.01, abs=0)


def test_long_waves_have_the_bias_of_the_galaxies_and_short_ones_fade(usual):
    response = usual.response(15)
    for transfer in (response.heating, response.intensity):
        assert transfer[0] == pytest.approx(usual.sources.bias(15), rel=0.1)
        assert transfer[-1] < 0.03 * transfer[0]
    # Muñoz (2023) fits 0.58 − 0.006 (z − 10) to the adiabatic index.
    assert History(DARK, Planck18).response(20).adiabatic == pytest.approx(0.52, abs=0.04)


def test_a_slight_wave_in_a_box_follows_the_response(usual):
    wave = 1e-4 * np.cos(2 * np.pi * 2 * np.arange(9) / 9)[:, None] * np.ones((4, 9, 7))
    gas = gas_in_box(usual, wave, (10, 300, 20), 14)
    mean, response = usual.gas(14), usual.response(14)
    heat, light = (
        np.interp(4 * np.pi / 300, WAVENUMBERS, t) for t in (response.heating, response.intensity)
    )
    warmth = response.adiabatic + heat * (1 - response.cold / mean.temperature)
    np.testing.assert_allclose(gas.temperature / mean.temperature - 1, warmth * wave, atol=1e-6)
    np.testing.assert_allclose(gas.intensity / mean.intensity - 1, light * wave, atol=1e-6)


@pytest.mark.parametrize("z", [40, 14, 6])
def test_a_rough_box_stays_positive_and_on_its_device(usual, rng, z):
    density = np.expm1(rng.normal(0, 1.5, (6, 5, 8))).astype(np.float32)
    density[0, 0, 0] = -1
    gas = gas_in_box(usual, density, (30, 25, 40), z)
    spin = gas.spin_temperature()
    assert spin.dtype == gas.contrast().dtype == np.float32
    assert (gas.temperature > 0).all()
    assert ((spin - gas.cmb) * (spin - gas.temperature) < 1e-3 * spin**2).all()
    assert gas.intensity.mean() == pytest.approx(usual.gas(z).intensity, rel=1e-4, abs=0)
    moved = gas_in_box(usual, device.xp.asarray(density), (30, 25, 40), z).spin_temperature()
    assert namespace(moved) is device.xp
    np.testing.assert_allclose(moved.get(), spin, rtol=1e-3)


@settings(max_examples=25)
@given(
    stellar_fraction=st.sampled_from([1e-6, 0.01, 1]),
    stellar_slope=st.sampled_from([-0.9, 0.5, 2]),
    escape_fraction=st.sampled_from([0, 0.1, 1]),
    turnover_mass=st.sampled_from([1e6, 1e9, 1e13]),
    star_formation_time=st.sampled_from([1e-3, 1]),
    photons_per_baryon=st.sampled_from([0, 5e3, 1e6]),
    xray_luminosity=st.sampled_from([1e30, 1e41, 1e45]),
    xray_threshold=st.sampled_from([50, 1900]),
    xray_index=st.sampled_from([-3, 1, 5]),
)
def test_the_corners_of_the_parameters_are_physical(**options):
    history, z = History(Astrophysics(**options), Planck18), np.geomspace(0.01, 1400, 300)
    neutral = history.neutral_fraction(z)
    assert ((neutral >= 0) & (neutral <= 1)).all()
    assert (history.gas(z).temperature > 0).all()
    assert (abs(history.brightness(z[z > 5])) < 0.7).all()
    assert 0 < history.thomson_depth() < 1.5


def test_what_cannot_be_known_is_refused(usual):
    with pytest.raises(xs.InputError, match="redshift must be"):
        usual.brightness(-0.1)
    with pytest.raises(xs.InputError, match="clumping must be"):
        History(DARK, Planck18, clumping=-1)
    with pytest.raises(xs.InputError, match="Tcmb0"):
        History(DARK, FlatLambdaCDM(70, 0.3, Ob0=0.05))


def test_troughs_are_those_of_21cmfast(public_data):
    errors = errors_of_histories(published_runs(public_data))
    limits = {"depth": 0.25, "redshift": 1, "neutral": 0.05, "spin": 0.25, "thomson": 0.05}
    for name, limit in limits.items():
        assert np.nanmedian(abs(errors[name])) < limit, name
