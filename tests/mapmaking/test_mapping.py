import dask.array as da
import numpy as np
import pytest
import xarray as xr
from astropy.wcs import WCS

import xska21 as xs
from tests.support.mappings import rms_error, toy
from tests.support.scheduling import CountedArray
from xska21.geometry.frames import rotated, to_angles, to_vectors
from xska21.geometry.grid import grid_of


def assert_right(scan, sky, **options):
    cube = scan.ska.make_map(like=sky, **options)
    assert cube.converged.all()
    assert rms_error(cube.SKY, sky.SKY) < 0.006
    assert ((cube.WEIGHT > 0) == cube.SKY.notnull()).all()
    return cube


def galactic_grid():
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.cdelt, wcs.wcs.crpix = ["GLON-TAN", "GLAT-TAN"], [-0.5, 0.5], [9, 9]
    wcs.wcs.crval = to_angles(rotated(to_vectors(0, 0), "icrs", "galactic"))
    return xs.cube(np.zeros((1, 17, 17)), frequency=[5e8], wcs=wcs)


@pytest.mark.parametrize("grid", [{}, {"pixel_size": "30 arcmin"}, {"nside": 128}, "galactic"])
def test_a_source_is_where_it_should_be(grid):
    scan = toy(noise=1e-4)[0]
    source, pointing = to_vectors(358.2, 1.1), to_vectors(scan.ra.values, scan.dec.values)
    seen = np.exp(-np.sum(np.degrees(pointing - source) ** 2, axis=1))
    scan = scan.assign(SPECTRUM=scan.SPECTRUM * 1e-4 + xr.Variable("time", seen))
    scan = scan.assign_coords(beam_fwhm=("frequency", [1.7, 1.65, 1.6]))
    cube = scan.ska.make_map(**{"like": galactic_grid()} if grid == "galactic" else grid)
    peak = grid_of(cube).directions[np.nanargmax(cube.SKY[0].values)]
    peak = rotated(peak, "galactic", "icrs") if grid == "galactic" else peak
    assert np.degrees(np.linalg.norm(peak - source)) < 0.5
    xr.testing.assert_identical(cube.beam_fwhm.variable, scan.beam_fwhm.variable)
    assert grid or np.diff(cube.x) == pytest.approx(0.4)


def test_a_wide_scan_goes_on_the_sphere():
    scan = toy()[0]
    cube = scan.assign_coords(ra=scan.ra * 20 % 360, dec=scan.dec * 10).ska.make_map("bin")
    assert cube.SKY.dims == ("frequency", "cell")
    assert cube.SKY.notnull().all()


def spoil(scan, how):
    scan, rng = scan.copy(deep=True), np.random.default_rng(5)
    values, some = scan.SPECTRUM.values, rng.random(scan.SPECTRUM.shape) < 0.02
    if how == "unsorted":
        return scan.isel(time=rng.permutation(scan.sizes["time"]))
    if how == "dates":
        return scan.assign_coords(
            time=np.datetime64("2027-01-01") + scan.time.values.astype("m8[s]")
        )
    if how == "own pointing":
        ra = scan.ra.variable.set_dims(scan.SPECTRUM[..., 0].sizes).where(~some[..., 0])
        values[some[..., 0]] = 1e6
        return scan.assign_coords(ra=ra)
    if how == "diode":
        values[::7] += 10
        return scan.assign_coords(noise_diode=("time", np.arange(len(values)) % 7 == 0))
    if how == "no weights":
        return scan.drop_vars("WEIGHT")
    if how == "lone samples":
        return scan.assign_coords(scan_number=("time", np.r_[-3:0, scan.scan_number[3:]]))
    where, value = {
        "zeros": (some, 0.0),
        "infinities": (some, np.inf),
        "blank dish": (np.s_[:, 0], np.nan),
        "dead dish": (np.s_[:, 1], 0.0),
        "stuck channel": (np.s_[:240, :1, 1], 17.0),
    }[how]
    values[where] = value
    return scan


@pytest.mark.parametrize(
    "how",
    [
        "unsorted",
        "dates",
        "own pointing",
        "diode",
        "no weights",
        "lone samples",
        "zeros",
        "infinities",
        "blank dish",
        "dead dish",
        "stuck channel",
    ],
)
def test_awkward_scans_are_ordinary(how):
    scan, sky = toy()
    assert assert_right(spoil(scan, how), sky).SKY.notnull().all()


def test_a_dead_channel_is_blank():
    scan, sky = toy(8)
    scan.SPECTRUM[..., 3] = 0
    cube = scan.ska.make_map(like=sky)
    assert cube.SKY.notnull().all(["x", "y"]).values.tolist() == [n != 3 for n in range(8)]
    assert not cube.WEIGHT[3].any()


def test_a_calibrated_scan_keeps_its_diode_samples():
    scan, sky = toy()
    scan = scan.assign_coords(noise_diode=scan.time % 4 == 0)
    raw, calibrated = (
        assert_right(ds, sky)
        for ds in (scan, scan.assign(SPECTRUM=scan.SPECTRUM.assign_attrs(calibrated=1)))
    )
    assert float(calibrated.WEIGHT.sum() / raw.WEIGHT.sum()) == pytest.approx(2, rel=0.2)


def test_a_noisy_dish_without_weights_does_not_spoil_the_map():
    scan, sky = toy(dishes=3)
    scan.SPECTRUM[:, 2] += np.random.default_rng(0).normal(0, 30, (480, 3))
    assert rms_error(scan.drop_vars("WEIGHT").ska.make_map(like=sky).SKY, sky.SKY) < 0.03


def test_parts_that_no_scan_links_are_counted():
    scan, sky = toy()
    assert scan.ska.make_map(like=sky).n_patches == 1
    apart = scan.assign_coords(dec=scan.dec + 20 * scan.scan_number)
    assert apart.ska.make_map(pixel_size=1).n_patches == 2


@pytest.mark.parametrize(
    "splits", ["dish", "time", "scan_number", ["a", "b", "a", "b"], np.arange(480) // 30 % 2]
)
def test_splits_have_the_same_sky_and_their_own_noise(splits):
    scan, sky = toy(12, dishes=4)
    cube = scan.ska.make_map(like=sky, splits=splits)
    errors = (cube.SKY - sky.SKY).pipe(lambda e: e - e.mean(["x", "y"]))
    assert cube.SKY.dims == ("split", "frequency", "y", "x")
    assert abs(xr.corr(errors[0], errors[1])) < 0.15
    assert rms_error(cube.ska.coadd().SKY, sky.SKY) < 0.85 * errors.std() < 0.006
    assert np.isfinite(cube.ska.pspec(cross="split", bins=2).power).all()


def test_labels_follow_their_samples_and_an_empty_split_is_blank():
    scan, sky = toy(dishes=3)
    scan = scan.assign(FLAG=("antenna_name", [False, False, True])).isel(antenna_name=[2, 0, 1])
    cube = scan.ska.make_map(like=sky, splits=["dead", "live", "live"])
    assert cube.SKY.sel(split="dead").isnull().all()
    assert cube.SKY.sel(split="live").notnull().all()


def test_the_scan_is_read_twice():
    scan, sky = toy(40)
    counted = CountedArray(scan.SPECTRUM.values)
    lazy = scan.assign(SPECTRUM=scan.SPECTRUM.copy(data=da.from_array(counted, (240, 1, 16))))
    lazy.ska.make_map(like=sky, splits="dish").ska.clean(n_modes=1).ska.pspec(bins=2).compute()
    assert counted.passes == 2


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s.assign(FLAG=True), {}, "every sample"),
        (lambda s: s.drop_vars("ra"), {}, "needs ra and dec"),
        (lambda s: s.assign_coords(ra=s.ra * np.nan), {}, "finite ra"),
        (lambda s: s.assign_coords(dec=s.dec + 100), {}, "between -90"),
        (lambda s: s.assign_coords(ra=0 * s.ra, dec=0 * s.dec), {}, "does not move"),
        (lambda s: s.assign_coords(dec=s.dec + 40), {"like": toy()[1]}, "never points"),
        (None, {"pixel_size": 1, "nside": 8}, "only one"),
        (None, {"pixel_size": 1e-6}, "over the limit"),
        (None, {"splits": "dish", "n_splits": 3}, "need as many dishes"),
        (None, {"splits": "night"}, "splits= must be"),
        (None, {"splits": ["a", "a"]}, "1 labels"),
        (None, {"n_splits": 2}, "goes with"),
        (None, {"method": "destripe", "baseline": 0}, "baseline must be"),
        (None, {"method": "destripe", "baseline": 2}, "baseline"),
        (None, {"noise": {"knee": -1}}, "knee must be"),
    ],
)
def test_bad_input_is_named(change, options, message):
    scan = toy()[0]
    with pytest.raises(xs.InputError, match=message):
        (change(scan) if change else scan).ska.make_map(**options)
