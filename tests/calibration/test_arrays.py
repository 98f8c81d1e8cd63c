"""The calibration of visibilities, against known gains and against HERA's own."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import arrays, solutions
from tests.support.solutions import FOUR, FREQUENCY, HEXAGON, SKY, error, observed
from xska21.instrument import prediction
from xska21.plotting.gains import draw_gains

LEAKY = {"gains": {"leakage": 0.05}, "polarization": FOUR}
POLARISED = SKY.assign(flux_q=SKY.flux * [0.3, -0.4, 0, 0.5], flux_u=SKY.flux * [0, 0.4, 0.6, 0])


def touching(ds, name):
    return (ds.baseline_antenna1_name == name) | (ds.baseline_antenna2_name == name)


def reversed_pairs(ds, which):
    one, other = (ds[f"baseline_antenna{n}_name"].variable for n in (1, 2))
    turned = xr.Variable("baseline_id", which)
    return ds.assign(
        VISIBILITY=ds.VISIBILITY.where(~turned, ds.VISIBILITY.conj()),
        UVW=ds.UVW.where(~turned, -ds.UVW),
    ).assign_coords(
        baseline_antenna1_name=one.where(~turned, other),
        baseline_antenna2_name=other.where(~turned, one),
    )


def other_sign(ds):
    return ds.assign(VISIBILITY=ds.VISIBILITY.copy(data=ds.VISIBILITY.values.conj()), UVW=-ds.UVW)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("faults", "options"),
    [
        ({"gains": {"delay": 3e-7}}, {}),
        ({"polarization": "I", "drift": True}, {}),
        (LEAKY, {"jones": "full"}),
        (LEAKY | {"sky": POLARISED}, {"jones": "full", "sky": POLARISED}),
        ({}, {"method": "redundant"}),
    ],
)
def test_the_true_sky_comes_back(faults, options, smooth):
    found = observed(**faults).ska.calibrate(**{"sky": SKY} | options, smooth=smooth)
    assert error(found, observed(**faults | {"gains": False})) < 2e-5
    assert found.converged.all()
    assert not found.FLAG.any()


def test_an_independent_simulation_is_calibrated_for_either_sign_and_order(rng):
    east, north = 0.05, -0.03
    truth = arrays.observation(arrays.hexagon(), [(east, north, 3.0)]).sel(polarization="XX")
    centre, up = np.radians(-30), np.sqrt(1 - east**2 - north**2)
    dec = np.arcsin(north * np.cos(centre) + up * np.sin(centre))
    sky = xs.sky.point_sources(351 + np.degrees(np.arcsin(east / np.cos(dec))), np.degrees(dec), 3)
    truth = reversed_pairs(truth, rng.random(21) < 0.5)
    gain = xr.DataArray(rng.normal(size=(7, 2)) @ [1, 1j], {"antenna_name": truth.antenna_name})
    one, other = (
        gain.sel(antenna_name=truth[f"baseline_antenna{n}_name"]).variable for n in (1, 2)
    )
    for ds in (truth, other_sign(truth)):
        raw = ds.assign(VISIBILITY=(ds.VISIBILITY * one * other.conj()).assign_attrs(units="Jy"))
        for options in ({"sky": sky}, {"sky": sky, "method": "redundant"}, {"gains": gain}):
            assert error(raw.ska.calibrate(**options), ds) < 1e-5
        assert abs(ds.ska.subtract(sky).VISIBILITY).max() < 1e-9


@pytest.mark.parametrize("options", [{"sky": SKY, "channels": 2}, {"method": "redundant"}])
def test_weights_and_chi_squared_describe_the_noise(options):
    raw = observed(noise=True, sefd=3e3, gains={"delay": 0, "phase": 10, "amplitude": 0.3})
    found = raw.ska.calibrate(**options)
    assert found.chi_squared.mean() == pytest.approx(1, abs=0.06)
    noise = found.VISIBILITY - observed(gains=False).VISIBILITY
    if "sky" in options:
        assert (abs(noise) ** 2 * found.WEIGHT).mean() == pytest.approx(1, abs=0.08)
    xr.testing.assert_allclose(raw.ska.calibrate(gains=found).VISIBILITY, found.VISIBILITY)


def test_redundant_gains_lose_only_the_degeneracies():
    array = xs.instrument.hexagon(3)
    raw = observed(array, gains={"delay": 2e-8, "phase": 180})
    gain = raw.ska.calibrate().gain
    np.testing.assert_allclose(np.log(abs(gain)).mean("antenna_name"), 0, atol=1e-5)
    assert solutions.redundant_chi_squared(raw.ska.calibrate()).max() < 1e-5
    assert abs(gain.diff("time")).max() < 0.02
    # Gains that are near to 1 leave the sky where it is.
    raw = observed(array, gains={"delay": 1e-10, "phase": 5})
    design, phases = np.c_[np.ones(19), array.positions[:, :2]], np.angle(raw.true_gain[0, :, 0, 0])
    wanted = phases - design @ np.linalg.lstsq(design, phases)[0]
    np.testing.assert_allclose(np.angle(raw.ska.calibrate().gain[0, :, 0, 0]), wanted, atol=5e-3)


def test_smooth_gains_keep_foregrounds_out_of_the_window():
    smooth, rough = (solutions.leaked_power(each, every=6) for each in (True, False))
    assert rough > 10
    assert smooth < 0.1


@pytest.mark.parametrize("options", [{"sky": SKY}, {"method": "redundant"}])
def test_intervals_stop_at_gaps_whatever_the_tiles(options, monkeypatch):
    raw = observed(n_times=9, gains={"drift": 0.1}, noise=True, sefd=300)
    raw = raw.assign_coords(time=raw.time + 600 * (np.arange(9) >= 6))
    whole = raw.ska.calibrate(**options, interval=np.inf)
    assert np.flatnonzero(whole.gain.diff("time").values[:, 1, 0, 0]).tolist() == [5]
    pairs = raw.ska.calibrate(**options, interval="20 s")
    assert np.flatnonzero(pairs.gain.diff("time").values[:, 1, 0, 0]).tolist() == [1, 3, 5, 6]
    monkeypatch.setattr(prediction, "_TILE_VALUES", 600)
    tiled = raw.chunk(time=2).ska.calibrate(**options, interval=np.inf).compute()
    np.testing.assert_allclose(tiled.gain, whole.gain, atol=1e-4)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("options", [{"sky": SKY}, {"method": "redundant"}])
def test_failed_solutions_are_flagged(options, smooth):
    array, quiet = xs.instrument.hexagon(3), {"noise": True, "sefd": 1e3, "n_times": 2}
    raw = observed(array, **quiet)
    dead, lost = touching(raw, "09"), touching(raw, "00") | (raw.frequency == FREQUENCY[3])
    noise = observed(array, sky=SKY.assign(flux=0 * SKY.flux), **quiet).VISIBILITY
    raw = raw.assign(VISIBILITY=raw.VISIBILITY.where(~dead, noise), FLAG=raw.FLAG | lost)
    found = raw.ska.calibrate(**options, smooth=smooth)
    assert ((dead | lost) == found.FLAG).mean() > 0.999
    assert (found.converged == (raw.frequency != FREQUENCY[3])).all()
    assert solutions.redundant_chi_squared(found).mean() < 1.1 * (17 * 16 / 2 - 17 - 24)
    for spoilt, limit in ((raw.assign(FLAG=raw.FLAG | True), 500), (raw, 2)):
        found = spoilt.ska.calibrate(**options, smooth=smooth, max_iterations=limit)
        assert found.FLAG.all()
        assert not found.converged.any()


def test_a_faint_sky_is_solved_without_bias_or_not_at_all():
    options = {"noise": True, "n_times": 2, "frequency": 150e6 + 125e3 * np.arange(64)}
    raw = observed(xs.instrument.hexagon(3), sefd=1.2e5, **options)
    found = raw.ska.calibrate(sky=SKY)
    assert found.FLAG.mean() < 0.05
    assert abs(found.gain / raw.true_gain).mean() == pytest.approx(1, abs=0.025)
    assert observed(sefd=1e8, **options).ska.calibrate(sky=SKY).FLAG.all()


def test_a_cube_of_each_feed_is_subtracted_from_it(rng):
    cube = xs.cube(rng.normal(size=(24, 4, 4)), frequency=FREQUENCY, pixel_size=1, center=(0, -30))
    raw = observed(sky=cube, gains=False, n_times=1)
    feeds = xr.concat([cube, 0 * cube], xr.DataArray(["YY", "XX"], dims="polarization"))
    found = raw.ska.subtract(feeds).VISIBILITY
    np.testing.assert_allclose(found, raw.VISIBILITY * [1, 0], atol=1e-6)
    with pytest.raises(xs.InputError, match="has no XX"):
        raw.ska.subtract(feeds.isel(polarization=[0]))


def test_far_clusters_that_fit_badly_take_no_solution_from_the_core():
    options = {"max_baseline": 120, "n_times": 1, "hours": 1000, "frequency": FREQUENCY[:8]}
    raw = xs.simulate.visibilities(gains=True, n_sources=400, signal=None, seed=2, **options)
    found = raw.compute().ska.calibrate(sky=xs.simulate.true_sources(raw).isel(source=slice(200)))
    assert found.converged.all()
    assert found.FLAG.mean() < 0.05


def test_separate_parts_of_an_array_are_each_solved_or_flagged():
    places = np.vstack([HEXAGON.positions, HEXAGON.positions[:4] + np.array([900, 0, 0])])
    array = xs.instrument.layout(places, site=HEXAGON.site, diameter=14)
    found = observed(array, max_baseline=50).ska.calibrate(sky=SKY)
    assert not found.FLAG.any()
    assert error(found, observed(array, max_baseline=50, gains=False)) < 2e-5
    found = observed(array).ska.calibrate(sky=SKY, max_baseline=50)
    assert (
        np.isnan(found.gain).all(("time", "frequency", "jones")).values.tolist()
        == [0] * 7 + [1] * 4
    )


@pytest.mark.parametrize("change", [lambda ds: ds, other_sign])
def test_reflections_are_removed(change, rng):
    options = {"frequency": 150e6 + 1e5 * np.arange(128), "autos": True, "noise": True, "sefd": 3e3}
    raw, truth = (change(observed(reflections=each, **options)) for each in (True, False))
    raw["FLAG"] = raw.FLAG | (rng.random(raw.FLAG.shape) < 0.05)
    found = raw.ska.calibrate("reflections", n_reflections=2)
    assert error(found, truth) < 0.02 * error(raw, truth)
    np.testing.assert_allclose(found.reflection_amplitude[:, :, 0], 0.01, rtol=0.02)
    assert not found.reflection_amplitude[:, :, 1].any()
    given = raw.ska.calibrate("reflections", delay=found.reflection_delay[0, :, 0, 0] + 2e-8)
    np.testing.assert_allclose(given.gain, found.gain, atol=1e-4)
    assert not found.VISIBILITY[:, 0].imag.any()
    both = found.ska.calibrate(sky=SKY)
    np.testing.assert_allclose(raw.ska.calibrate(gains=both).VISIBILITY, both.VISIBILITY, rtol=1e-4)


def test_jones_matrices_multiply_in_order():
    raw = observed(**LEAKY).drop_dims("jones")
    twice = raw.ska.calibrate(sky=SKY).ska.calibrate(sky=SKY, jones="full")
    once = raw.ska.calibrate(gains=twice)
    np.testing.assert_allclose(once.VISIBILITY, twice.VISIBILITY, atol=1e-3)


def test_gains_that_cover_intervals():
    raw = observed(gains={"drift": 0})
    table = raw.true_gain.isel(time=[0, 2]).to_dataset(name="gain")
    table = table.assign_coords(time_lower=table.time - 5, time_upper=table.time + 15)
    for gains in (table, table.isel(time=0, drop=True), table.isel(antenna_name=np.s_[::-1])):
        assert error(raw.ska.calibrate(gains=gains), observed(gains=False)) < 1e-6
    with pytest.raises(xs.InputError, match="no time at 2027"):
        raw.ska.calibrate(gains=table.isel(time=[0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"antenna_name": slice(1, None)}, "no antenna 0: theirs are 1, 2"),
        ({"frequency": slice(2, None)}, "no frequency at 150 MHz, nor at 1 more"),
        ({"time": slice(2)}, "no time"),
        ({"jones": [0]}, "for XX, and the data need XX, YY"),
    ],
)
def test_gains_that_do_not_match_are_refused(change, message):
    raw = observed()
    with pytest.raises(xs.InputError, match=message):
        raw.ska.calibrate(gains=raw.true_gain.isel(change))


def test_data_whose_gains_were_dropped_are_calibrated_again():
    raw = observed(gains=True).drop_vars("true_gain")
    once = raw.ska.calibrate(sky=SKY).drop_vars("gain")
    np.testing.assert_allclose(abs(once.ska.calibrate(sky=SKY).gain), 1, atol=0.01)


def test_it_says_what_it_needs():
    raw = observed(xs.instrument.layout("ska-low-aa4").within(100), autos=True)
    autos = (raw.baseline_antenna1_name == raw.baseline_antenna2_name).values
    absent = {f"antenna_{k}": raw[f"antenna_{k}"].copy() for k in ("east", "north", "up")}
    for position in absent.values():
        position[::2] = 2e4
    for ds, options, message in [
        (raw, {}, "give a model as sky="),
        (raw.assign_coords(absent), {}, "no redundant array"),
        (raw, {"method": "redundant"}, "too few baselines"),
        (raw, {"method": "diode"}, "needs a scan"),
        (raw, {"sky": SKY, "jones": "full"}, "needs XY, YX"),
        (raw, {"method": "reflections", "delay": 800}, "in seconds"),
        (raw.isel(baseline_id=autos), {"sky": SKY}, "only autocorrelations"),
        (raw.isel(baseline_id=~autos), {"method": "reflections"}, "autocorrelations"),
    ]:
        with pytest.raises(xs.InputError, match=message):
            ds.ska.calibrate(**options)
    with pytest.raises(xs.InputError, match="calibrate them first"):
        raw.assign(VISIBILITY=raw.VISIBILITY.assign_attrs(units="1")).ska.subtract(SKY)


def test_subtraction_leaves_the_rest_with_its_weights():
    raw, rest = (observed(sky=sky, gains=False, noise=True) for sky in (SKY, SKY.isel(source=[0])))
    raw.UVW[0, 0] = np.nan
    found = raw.ska.subtract(SKY.isel(source=slice(1, None)))
    assert error(found, rest) < 1e-6
    assert not found.FLAG[1:].any()
    xr.testing.assert_identical(found.WEIGHT, raw.WEIGHT)


def test_gains_are_drawn():
    found = observed().ska.calibrate(sky=SKY)
    for ds, length in ((found, 24), (found.isel(frequency=[0]), 4)):
        figure, (left, right) = plt.subplots(1, 2)
        draw_gains(left, right, ds, "")
        assert [len(line.get_xdata()) for line in left.lines] == [length] * 7
        plt.close(figure)


@pytest.mark.radio
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "names",
    [solutions.HERA, ("zen.2458116.30448.HH.uvh5", "zen.2458116.30448.HH.flagged_abs.calfits")],
)
def test_hera_gains_are_applied_as_by_pyuvdata(names, public_data, tmp_path):
    from xska21.io.radio.extra import pyuvdata

    paths = [public_data / "visibilities" / name for name in names]
    raw, gains = map(xs.open, paths)
    found = raw.ska.calibrate(gains=gains.assign_coords(antenna_name=raw.antenna_name.values))
    with pyuvdata() as module:
        data, table = module.UVData.from_file(paths[0]), module.UVCal.from_file(paths[1])
        known = dict(zip(data.telescope.antenna_numbers, data.telescope.antenna_names, strict=True))
        table.telescope.antenna_names = [
            known.get(n, str(n)) for n in table.telescope.antenna_numbers
        ]
        module.utils.uvcalibrate(data, table, inplace=True)
        data.write_uvh5(tmp_path / "theirs.uvh5", fix_autos=True)
    theirs = xs.open(tmp_path / "theirs.uvh5")
    np.testing.assert_array_equal(found.FLAG, theirs.FLAG)
    good = ~theirs.FLAG.values
    np.testing.assert_allclose(found.VISIBILITY.values[good], theirs.VISIBILITY.values[good], 1e-6)
    np.testing.assert_array_equal(found.WEIGHT, theirs.WEIGHT)


@pytest.mark.radio
def test_redundant_calibration_of_hera_is_no_worse_than_its_own(public_data):
    ours, theirs, share = solutions.hera_chi_squared(public_data, smooth=False, min_snr=0)
    assert (ours <= theirs * (1 + 1e-5)).all()
    assert share > 0.99
