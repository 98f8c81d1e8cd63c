import numpy as np
import pytest
from astropy.cosmology import WMAP9, Planck18

import xska21 as xs
from tests.support.cones import REST, cone, gaussian
from xska21.core.cosmology import cosmology_of
from xska21.geometry.line import redshift_at


def cube_of(function):
    frequency = np.linspace(120e6, 180e6, 90)
    r = Planck18.comoving_distance(REST / frequency - 1).value[:, None, None]
    y, x = (np.radians(0.1 * (np.arange(n) - (n - 1) / 2)) for n in (31, 40))
    values = function(r * x, r * y[:, None], r) * np.ones((90, 31, 40))
    return xs.cube(values, frequency=frequency, pixel_size=0.1)


def test_distance_turns_back_into_redshift():
    redshift = np.array([0.01, 0.4, 8, 30, 300])
    found = redshift_at(WMAP9.comoving_distance(redshift).value, WMAP9)
    np.testing.assert_allclose(found, redshift, rtol=1e-7)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("crop", [True, False])
def test_each_cell_holds_what_lies_within_half_a_voxel_of_it(axis, crop):
    box = cube_of(lambda *place: place[axis]).ska.to_box(crop=crop)
    place = box["xyz"[axis]] - (box["xyz"[axis]].mean() if axis < 2 else 0)
    assert abs(box.SKY - place).max() < 0.63 * float(place[1] - place[0])
    assert (box.SKY.isnull() == box.FLAG).all()
    assert float(box.FLAG.mean()) == pytest.approx(0 if crop else 0.11, abs=0.03)
    np.testing.assert_allclose(Planck18.comoving_distance(box.redshift.values).value, box.z)


def test_dropped_channels_are_flagged_and_the_beam_is_not_denied():
    box = cube_of(lambda x, y, z: x).drop_isel(frequency=range(40, 49)).ska.to_box()
    assert float(box.FLAG.mean()) == pytest.approx(0.1, abs=0.015)
    assert box.ska.pspec(bins=2).attrs["beam"] == "unknown"


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("kind", ["spherical", "cylindrical", "radial"])
def test_the_evolving_mean_of_a_light_cone_is_not_power(kind, gaps):
    values = gaussian((16, 16, 64), 4.0, lambda k: 1e-2 + 0 * k, 0)
    flag = np.random.default_rng(1).random(values.shape) < gaps
    rising = cone(values + np.linspace(-1, 1, 64) ** 3, flag=flag).ska.pspec(kind, bins=3)
    np.testing.assert_allclose(rising.power, cone(values, flag=flag).ska.pspec(kind, bins=3).power)
    level = 1e-2 / (16 if kind == "radial" else 1)
    assert (abs(rising.power - level) / rising.error).max() < 3.5


def test_a_box_has_the_wedge_of_its_redshift():
    box = xs.box(np.random.default_rng(0).normal(size=(16, 16, 64)), size=100, redshift=8)
    slope = (Planck18.comoving_distance(8) / Planck18.hubble_distance).value * Planck18.efunc(8) / 9
    k = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n, 100 / n) for n in box.SKY.shape), indexing="ij")
    kept = (np.abs(k[2]) > slope * np.hypot(k[0], k[1])) & (np.linalg.norm(k, axis=0) < 1.5)
    assert box.ska.pspec(bins=[0.01, 1.5], wedge=True).mode_count == kept.sum()


def test_a_cosmology_keeps_its_amplitude():
    box = xs.box(np.ones((2, 2, 2)), size=1, cosmology=Planck18.clone(meta={"sigma8": 0.7}))
    assert cosmology_of(box).meta["sigma8"] == 0.7


@pytest.mark.parametrize("redshift", [-1, [7, 9, 8], [7, 8], np.nan])
def test_impossible_redshifts_are_refused(redshift):
    with pytest.raises(xs.InputError, match="redshift"):
        xs.box(np.ones((2, 2, 3)), size=1, redshift=redshift)
