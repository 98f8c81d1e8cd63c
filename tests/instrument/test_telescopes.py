import astropy.units as u
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.simulations import BEAMS, NO_SKY
from xska21.instrument import Beam, Dishes, Telescope, load_telescope

WHOLE = """\
name = "Two designs"
latitude = -33.0
longitude = "148.26 deg"
lowest_elevation = 30

[beam]
pattern = "Airy"
scatter = 0.01

[[dishes]]
n_dishes = 2
diameter = "64 m"
receiver_band = ["0.7 GHz", "1400 MHz"]
receiver_temperature = 20

[[dishes]]
n_dishes = 1
diameter = 12
receiver_band = [7e8, 1.4e9]
receiver_temperature = "35 K"
"""


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "dish.toml").write_bytes(text.encode(encoding))
    return tmp_path / "dish.toml"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_describes_a_whole_telescope(tmp_path, encoding, end):
    dishes = Dishes(2, 64, (7e8, 1.4e9), 20), Dishes(1, 12 * u.m, [700, 1400] * u.MHz, 35)
    wanted = Telescope(dishes, -33, 148.26, Beam("airy", scatter=0.01), 3, 30, "Two designs")
    assert load_telescope(written(tmp_path, WHOLE.replace("\n", end), encoding)) == wanted


def test_a_file_may_change_a_preset_or_be_flat(tmp_path):
    changed = load_telescope(
        written(tmp_path, 'preset = "FAST"\nn_dishes = 1\n[beam]\npattern = "jinc"')
    )
    assert changed == load_telescope("fast", n_dishes=1, beam="jinc")
    assert changed.beam.factor == 1.22
    text = "latitude = 1\nn_dishes = 3\ndiameter = 6\nreceiver_band = [1e9, 2e9]"
    wanted = Telescope(Dishes(3, 6, (1e9, 2e9), 9), 1, beam=Beam(ripple=True), name="dish")
    assert (
        load_telescope(written(tmp_path, f"{text}\nreceiver_temperature = 9\nripple = true"))
        == wanted
    )


def test_a_file_with_a_table_observes_and_the_cube_remembers_the_table(tmp_path):
    angle = np.linspace(0, 8, 160)
    response = BEAMS["cosine"][0](angle / np.array([[2.0], [1.5]]))
    np.savez(tmp_path / "beam.npz", frequency=[9e8, 1.2e9], angle=angle, response=response)
    path = written(tmp_path, 'preset = "meerklass-l"\n[beam]\npattern = "beam.npz"')
    survey = xs.simulate.survey(telescope=str(path), channels=4, **NO_SKY)
    np.testing.assert_allclose(survey.beam_fwhm, 1.8e9 / survey.frequency, rtol=1e-5)
    again = xs.open(survey.ska.save(tmp_path / "cube.zarr"))
    xr.testing.assert_allclose(again.ska.smooth().SKY, survey.ska.smooth().SKY)
    sky = survey.drop_vars(["beam_fwhm", "beam_shape"])
    xr.testing.assert_equal(sky.ska.observe(path).beam_fwhm, survey.beam_fwhm)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("latitude", "lattitude", "did you mean 'latitude'"),
        ("latitude = -33.0", "", "lacks latitude"),
        ("scatter", "scater", "did you mean 'scatter'"),
        ('"64 m"', '"64 K"', "diameter must be numbers in m"),
        ('"64 m"', "true", "diameter must be a number"),
        ("[7e8, 1.4e9]", "[700, 1400]", "cannot be in Hz"),
        ("[7e8, 1.4e9]", "[1.4e9, 7e8]", "lowest frequency and then"),
        ("n_dishes = 1", "n_dishes = 0", "whole number"),
        ("-33.0", "-33,0", "line 2"),
        ('"Airy"', '"none.npz"', "none.npz cannot be read"),
    ],
)
def test_a_fault_in_a_file_is_named(tmp_path, old, new, message):
    with pytest.raises(xs.InputError, match=f"dish.toml.*{message}"):
        load_telescope(written(tmp_path, WHOLE.replace(old, new)))


@pytest.mark.parametrize("name", xs.simulate.PRESETS)
def test_every_default_beam_holds_over_the_whole_receiver(name):
    telescope = load_telescope(name)
    edges = [edge for dishes in telescope.dishes for edge in dishes.receiver_band]
    frequency = np.linspace(min(edges), max(edges), 50)
    factor = np.radians(telescope.response(frequency).fwhm()) * frequency / 299792458
    sizes = [dishes.diameter for dishes in telescope.dishes]
    assert (factor * max(sizes) > 0.999 * telescope.beam.factor).all()
    assert (factor * min(sizes) < 1.001 * telescope.beam.factor).all()


def test_the_presets_have_their_published_figures():
    def of(name, frequency):
        telescope = load_telescope(name)
        arcmin = 60 * telescope.response(np.array([frequency])).fwhm()[0]
        return (
            len(telescope.designs),
            arcmin,
            telescope.system_temperature(np.array([frequency]))[0, 0],
        )

    assert of("fast", 1420e6) == pytest.approx((19, 2.95, 20), rel=0.03)
    assert of("bingo", 1100e6) == pytest.approx((28, 40, 70), rel=0.01)
    assert [of(f"ska-mid-band{n}-{a}", 1e9)[0] for n in "12" for a in ("aastar", "aa4")] == [
        144,
        197,
    ] * 2
    assert len(load_telescope("ska-mid-band1-aa4", n_dishes=10).designs) == 10


def test_the_meerklass_channels_are_the_real_ones(public_data):
    real = np.load(public_data / "sky/meerklass_nu.npy") * 1e6
    np.testing.assert_allclose(xs.simulate.survey("meerklass-l").frequency, real, rtol=1e-9)
