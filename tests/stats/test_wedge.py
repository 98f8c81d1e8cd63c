import numpy as np
import pytest
from astropy.constants import c
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import avoidance, skies
from xska21.geometry.line import LineOfSight
from xska21.instrument.wedge import WedgeEdge

FREQUENCY = np.linspace(*avoidance.BAND, 48)


def horizon_slope(frequency):
    z = skies.REST / frequency - 1
    return (Planck18.comoving_distance(z) * Planck18.H(z) / (c * (1 + z))).to_value("")


@pytest.fixture(scope="module")
def white():
    return skies.as_cube(np.random.default_rng(0).standard_normal((48, 32, 32)), FREQUENCY)


def test_slope():
    frequency = np.linspace(100e6, 1300e6, 9)
    line = LineOfSight.of(skies.as_cube(np.ones((9, 4, 4)), frequency))
    np.testing.assert_allclose(WedgeEdge(30).slope(line), horizon_slope(frequency) / 2)


def test_only_modes_above_the_edge_are_binned(white):
    bins = (np.linspace(0, 0.24, 13), np.linspace(0, 0.24, 13))
    plain, cut = (
        white.ska.pspec("cylindrical", bins=bins, wedge=w) for w in (None, {"buffer": 0.03})
    )
    slope = horizon_slope(FREQUENCY[0])
    under = plain.k_par_upper < 0.9 * slope * plain.k_perp_lower + 0.03
    above = plain.k_par_lower > slope * plain.k_perp_upper + 0.03
    assert under.sum() > 20
    assert np.isnan(cut.power.values[under.values.T]).all()
    np.testing.assert_allclose(
        cut.power.values[above.values.T], plain.power.values[above.values.T], rtol=0.15
    )


@pytest.mark.parametrize("kind", ["spherical", "cylindrical"])
def test_a_bright_wedge_is_left_out(white, kind):
    waves = avoidance.wedge_waves(np.random.default_rng(1), FREQUENCY, (32, 32), 0.4)
    bright = white.assign(SKY=white.SKY + 10 * waves)
    options = {"bins": 4, "wedge": {"buffer": 0.13}, "taper": "blackmanharris"}
    found, wanted = (cube.ska.pspec(kind, **options).power for cube in (bright, white))
    np.testing.assert_allclose(found, wanted, rtol=0.05)
    assert bright.ska.pspec(kind, bins=4).power.max() > 100 * wanted.max()


def test_gaps_do_not_bias_the_window():
    cubes, options = (
        avoidance.known_fields(2, (48, 48, 48), 2),
        {"bins": [0.1, 0.2, 0.3], "wedge": True},
    )
    flag = ("frequency", np.random.default_rng(3).random(48) < 0.3)
    whole = sum(cube.ska.pspec(**options).power for cube in cubes)
    gappy = sum(cube.assign(FLAG=flag).ska.pspec(**options).power for cube in cubes)
    np.testing.assert_allclose(gappy, whole, rtol=0.08)


def test_every_verb_takes_the_wedge():
    frequency, bright, signal = skies.bright_sky(0, (32, 12, 12))
    cube = skies.as_cube(bright + signal, frequency, weight=np.full(signal.shape, 1e8))
    cleaned, options = cube.ska.clean(n_modes=3), {"bins": 2, "wedge": 30}
    loss = cleaned.ska.transfer_function(n_mocks=2, **options)
    spectrum = cleaned.ska.pspec(transfer=loss, **options | {"wedge": WedgeEdge(30)})
    for other in (cleaned.ska.predict(**options), cleaned.ska.covariance(n_mocks=6, **options)):
        assert other.attrs["estimator"] == spectrum.attrs["estimator"]
    with pytest.raises(xs.InputError, match="another kind"):
        cleaned.ska.pspec(transfer=loss, bins=2, wedge=True)


def test_refusals(white):
    for call, message in [
        (lambda: white.chunk().ska.pspec(wedge={"buffer": 5}), "covers every mode"),
        (lambda: white.ska.pspec("radial", wedge=True), "nor a wedge"),
        (lambda: white.ska.pspec(wedge={"angel": 5}), "did you mean 'angle'"),
        (lambda: white.ska.pspec(wedge="horizon"), "angle"),
        (lambda: xs.box(np.ones((8, 8, 8)), size=10).ska.pspec(wedge=True), "no redshift"),
    ]:
        with pytest.raises(xs.InputError, match=message):
            call()
