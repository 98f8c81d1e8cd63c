import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology import Planck18
from scipy.integrate import quad

import xska21 as xs
from tests.support import cells
from xska21.sky.early.sources import Sources

SOURCES = Sources(xs.sky.Astrophysics(), Planck18)
HALOS = SOURCES.collapse


def test_sigma_is_that_of_camb():
    """CAMB's cold matter and baryons at z = 8, for Planck18 with σ₈ = 0.8102."""
    found = HALOS.sigma(np.array([1e8, 1e9, 1e10, 1e12])) * HALOS.growth(8)
    np.testing.assert_allclose(found, [0.8398, 0.6930, 0.5561, 0.3190], rtol=0.012)
    assert HALOS.sigma(HALOS.mass(8 / Planck18.h)) == pytest.approx(0.8102, rel=1e-3)


def test_the_bias_is_the_response_of_the_mass_function_to_its_barrier():
    """A lower barrier is a larger growth factor, so the response is a slope in time."""
    mass, z = np.array([1e8, 1e10, 1e12]), np.array([[8.01], [7.99]])
    slope = np.diff(np.log(HALOS.mass_function(mass, z)), axis=0) / np.diff(
        np.log(HALOS.growth(z)), axis=0
    )
    np.testing.assert_allclose(1 + slope[0] / 1.686, HALOS.bias(mass, 8), rtol=1e-3)


def test_the_luminosity_function_holds_all_the_star_formation():
    def light(magnitude):
        rate = 1.15e-28 * 10 ** (0.4 * (51.63 - magnitude))
        return rate * SOURCES.luminosity_function(magnitude, 7)

    total = quad(light, -28, -3, epsrel=1e-3)[0]
    assert total == pytest.approx(SOURCES.star_formation(7), rel=3e-3)


def test_luminosity_functions_are_those_of_21cmfast_and_of_the_sky(public_data):
    errors = np.abs(cells.luminosity_errors(public_data))
    assert np.median(errors) < 0.01
    assert errors.max() < 0.1
    assert np.mean(cells.observed_luminosity_pulls(public_data) ** 2) < 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stellar_fraction", -1.3),
        ("escape_fraction", 1.5),
        ("turnover_mass", 8.7),
        ("xray_luminosity", 40.5),
        ("xray_threshold", 0.5),
        ("star_formation_time", 0),
        ("stellar_slope", np.nan),
        ("bubble_radius", -1),
    ],
)
def test_unphysical_parameters_and_logarithms_are_refused_by_name(name, value):
    with pytest.raises(xs.InputError, match=name):
        xs.sky.Astrophysics(**{name: value})


def test_quantities_convert():
    assert xs.sky.Astrophysics(xray_threshold=0.7 * u.keV).xray_threshold == pytest.approx(700)
