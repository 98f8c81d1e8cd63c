from functools import cache

import numpy as np
import pytest

from tests.support.images import BOLTZMANN, LIGHT, comoving, diffuse, tracked
from xska21.core.errors import InputError

EDGES, BAND = np.array([100.0, 350.0, 600.0]), (150e6, 159.5e6)


def power(across, along):
    return 3 / (1 + (along / 1.5) ** 2) * 0.05 / (across + 0.05)


@cache
def observed(noise=0.0):
    ds = tracked(20, 120.0, times=6, channels=96, band=BAND, noise=noise, hours=0.2)
    ds.FLAG.values = np.random.default_rng(0).random(ds.FLAG.shape) < 0.2
    ds.FLAG[..., 40:43] = True
    return diffuse(ds, power, 4.0)


@pytest.mark.parametrize("cross", [None, "time"])
def test_a_known_spectrum_is_recovered_through_noise_and_flags(cross):
    spectrum = observed(noise=0.01).ska.pspec("tge", bins=EDGES, cross=cross)
    plane = spectrum.ska.to_cylindrical(bins=np.array([0.0, 0.6, 1.2, 1.8]))
    across = spectrum.effective_ell.values[:, None] / comoving(observed().frequency.values)[0]
    truth = power(across, plane.k_par.values)
    assert (abs(plane.power - truth) < 3 * plane.error).all()
    assert (plane.error < 0.3 * truth).all()
    assert float((plane.power / truth).mean()) == pytest.approx(1, abs=0.1)
    assert plane.power.attrs["units"] == "Mpc3 K2"


def test_it_is_the_published_sum_over_pairs():
    ds = tracked(7, 40.0, times=3, channels=1, noise=1.0).assign_coords(beam_fwhm=4.0)
    ds.VISIBILITY.values += 3
    found = ds.ska.pspec("tge", bins=np.array([100.0, 200.0]))
    wavelength, beam = LIGHT / 150e6, np.radians(4.0) / np.sqrt(np.log(16))
    places = ds.UVW.values[..., :2].reshape(-1, 2) @ [1, 1j] / wavelength
    values = ds.VISIBILITY.values.ravel() * wavelength**2 / (2 * BOLTZMANN)
    places, values = np.r_[places, -places], np.r_[values, values.conj()]
    axis = np.arange(-20, 21) / (6.4 * beam * np.hypot(1, 0.8))
    cells = (axis + 1j * axis[:, None]).ravel()
    cells = cells[(2 * np.pi * abs(cells) >= 100) & (2 * np.pi * abs(cells) < 200)]
    taper = np.exp(-((np.pi * 0.8 * beam * abs(cells[:, None] - places)) ** 2))
    unit = np.exp(-((np.pi * beam * abs(places[:, None] - places)) ** 2) / 2) * np.pi * beam**2 / 2
    np.fill_diagonal(unit, 0)
    norm = np.einsum("gi,ij,gj->g", taper, unit, taper)
    each = abs(taper @ values) ** 2 - taper**2 @ abs(values) ** 2
    weight = 1 / (norm + norm.mean())
    assert found.power.item() == pytest.approx(weight @ each / (weight @ norm), rel=2e-3)


def test_noise_alone_gives_no_power():
    ds = tracked(20, 120.0, times=6, channels=48, band=BAND, noise=1.0, hours=0.2)
    spectrum = ds.assign_coords(beam_fwhm=4.0).ska.pspec("tge", bins=EDGES)
    scores = (spectrum.power / spectrum.error).values
    assert abs(scores[:, 0]).max() < 3
    assert 0.6 < np.nanstd(scores) < 1.2


def test_foregrounds_are_subtracted_from_it():
    spectrum = observed().ska.pspec("tge", bins=EDGES).ska.subtract_foregrounds()
    plane = spectrum.ska.to_cylindrical(bins=np.array([0.6, 1.8]))
    truth = power(plane.k_perp.values[:, None], plane.k_par.values)
    np.testing.assert_allclose(plane.power, truth, rtol=0.2)


def test_what_it_cannot_measure_is_refused():
    ds = observed().isel(frequency=slice(4))
    for data, options, message in [
        (ds.drop_vars("beam_fwhm"), {}, "needs the primary beam"),
        (ds.assign_coords(phase_ra=("time", np.arange(6.0))), {}, "beam moves"),
        (ds, {"fractoin": 1}, "did you mean 'fraction'"),
    ]:
        with pytest.raises(InputError, match=message):
            data.ska.pspec("tge", **options)
    assert ds.assign(FLAG=True).ska.pspec("tge", bins=EDGES).power.isnull().all()
