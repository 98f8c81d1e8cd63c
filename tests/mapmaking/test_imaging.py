import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.wcs import WCS

import xska21 as xs
from tests.support import arrays
from tests.support.images import BOLTZMANN, LIGHT, scattered, tracked
from xska21.core.celestial import offline
from xska21.core.errors import InputError

STEP = 0.1
GRID = {"pixel_size": STEP, "size": 48, "units": "Jy/beam"}
SOURCE = (*np.radians([17 * STEP, -11 * STEP]), 2.0)


def place_of(east, north, centre=(351.0, -30.0)):
    angle, away = np.arctan2(east, north), np.arcsin(np.hypot(east, north))
    return SkyCoord(*centre, unit="deg").directional_offset_by(angle * u.rad, away * u.rad)


def brightest(cube):
    plane = cube.SKY.mean("frequency")
    where = plane.argmax(...)
    found = cube.ska.sky_positions().isel(where)
    return float(plane.isel(where)), SkyCoord(found.ra.item(), found.dec.item(), unit="deg")


def direct(ds, cube, weight):
    east, north = np.radians(np.meshgrid(cube.x, cube.y))
    towards = np.stack([east, north, np.sqrt(1 - east**2 - north**2) - 1])
    path = np.einsum("tbk,kyx->tbyx", ds.UVW.values, towards) * ds.frequency.item() / LIGHT
    values = (weight * ds.VISIBILITY).values[..., 0]
    return np.einsum("tb,tbyx->yx", values, np.exp(-2j * np.pi * path)).real / float(weight.sum())


@pytest.mark.parametrize("turned", ["none", "all", "some"])
def test_an_off_centre_source_has_its_place_and_flux(turned):
    ds = tracked(sources=[SOURCE], autos=True)
    flip = {"none": False, "all": True, "some": ds.baseline_id % 3 == 0}[turned]
    ds["UVW"] = xr.where(flip, -ds.UVW, ds.UVW)
    ds["VISIBILITY"] = xr.where(flip, ds.VISIBILITY.conj(), ds.VISIBILITY).assign_attrs(units="Jy")
    cube = ds.ska.make_map(**GRID)
    flux, place = brightest(cube)
    assert flux == pytest.approx(2.0, rel=1e-6)
    assert place.separation(place_of(*SOURCE[:2])).arcsec < 0.01
    assert (cube.sample_count == 8 * 66).all()
    np.testing.assert_allclose(cube.PSF.sel(x=0, y=0), 1, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"weighting": "uniform"}, {"robust": -0.5}])
def test_the_image_is_the_weighted_direct_sum(options, rng):
    ds = tracked(sources=[SOURCE], channels=1, noise=0.5, times=20)
    ds["WEIGHT"] = ds.WEIGHT * rng.uniform(0.5, 2, ds.WEIGHT.shape)
    cube, weight = ds.ska.make_map(**GRID, **options), ds.WEIGHT
    cells = np.rint(ds.UVW.values[..., :2] * 150e6 / LIGHT * np.radians(48 * STEP)) @ [1, 1j]
    near = (cells[..., None, None] == cells) | (cells[..., None, None] == -cells)
    density = np.tensordot(near, weight.values, 2)
    if "robust" in options:
        weight = weight / (1 + density * 250 * float(weight.sum() / (weight * density).sum()))
    elif options:
        weight = weight / density
    np.testing.assert_allclose(cube.SKY[0], direct(ds, cube, weight), atol=1e-6)


@pytest.mark.parametrize("weighting", ["natural", "uniform"])
def test_the_noise_is_as_stated(weighting):
    cube = tracked(20, noise=3.0, channels=8).ska.make_map(weighting=weighting, size=48)
    assert float((cube.SKY.std(["x", "y"]) / cube.noise_rms).mean()) == pytest.approx(1, abs=0.06)


def test_kelvin_follow_the_fitted_beam_smoothly():
    ds = tracked(40, sources=[(0, 0, 1.0)], channels=6, times=4)
    cube = ds.ska.make_map(pixel_size=0.08, size=32)
    area = np.pi * np.radians(cube.beam_major) * np.radians(cube.beam_minor) / np.log(16)
    expected = (LIGHT / cube.frequency) ** 2 / (2 * BOLTZMANN * area)
    np.testing.assert_allclose(cube.SKY.sel(x=0, y=0), expected, rtol=1e-6)
    half = (cube.PSF > 0.5).sum(["x", "y"]) * np.radians(0.08) ** 2
    assert float((half / area).mean()) == pytest.approx(np.log(2), rel=0.06)
    assert np.abs(np.diff(np.log(expected), 3)).max() < 1e-5
    in_millikelvin = ds.ska.make_map(pixel_size=0.08, size=32, units="mK")
    np.testing.assert_allclose(in_millikelvin.SKY, 1e3 * cube.SKY)


def test_a_drift_scan_is_phased_to_one_place():
    positions, time = scattered(10, 100.0), 1.6e9 + 240.0 * np.arange(5)
    ds = arrays.observation(positions, time=time, frequency=np.array([150e6, 160e6]))
    ds = ds.isel(polarization=0).drop_vars(["phase_ra", "phase_dec"])
    vectors = np.subtract(*positions[np.triu_indices(10, 1)[::-1], :])
    ds.UVW.values = np.broadcast_to(vectors, ds.UVW.shape)
    blank = ds.ska.make_map(**GRID)
    star = SkyCoord(
        *(v.item() for v in blank.ska.sky_positions().isel(x=40, y=9).values()), unit="deg"
    )
    with offline():
        site = EarthLocation(arrays.LONGITUDE, arrays.LATITUDE, 365.0)
        seen = star.transform_to(AltAz(obstime=Time(time, format="unix"), location=site))
    north, east, up = seen.cartesian.xyz.value
    path = np.stack([east, north, up], axis=-1) @ vectors.T
    ds.VISIBILITY.values = 2 * np.exp(2j * np.pi * path[..., None] * ds.frequency.values / LIGHT)
    flux, place = brightest(ds.ska.make_map(**GRID))
    assert flux == pytest.approx(2, rel=1e-3)
    assert place.separation(star).arcsec < 0.01


@pytest.mark.parametrize(
    ("kinds", "turn"),
    [(("RA---SIN", "DEC--SIN"), 0), (("RA---SIN", "DEC--SIN"), 30), (("GLON-ZEA", "GLAT-ZEA"), 0)],
)
def test_like_gives_any_flat_grid(kinds, turn):
    star, wcs = place_of(*SOURCE[:2]), WCS(naxis=2)
    on_grid = (star.galactic if "GLON" in kinds[0] else star).spherical
    cosine, sine = np.cos(np.radians(turn)), np.sin(np.radians(turn))
    wcs.wcs.ctype, wcs.wcs.crval = kinds, [on_grid.lon.deg, on_grid.lat.deg]
    wcs.wcs.crpix, wcs.wcs.cdelt, wcs.wcs.pc = (
        [4, 9],
        [-0.1, 0.1],
        [[cosine, -sine], [sine, cosine]],
    )
    like = xs.cube(np.zeros((1, 21, 17)), frequency=[1e9], wcs=wcs)
    ds = tracked(sources=[SOURCE], channels=2)
    cube = ds.ska.make_map(like=like, units="Jy/beam")
    np.testing.assert_allclose(cube.SKY.sel(x=0, y=0), 2, rtol=1e-6)
    corner = cube.isel(x=-1, y=-1, frequency=0)
    there = SkyCoord(
        *(v.item() for v in cube.ska.sky_positions().isel(x=-1, y=-1).values()),
        unit="deg",
        frame="galactic" if "GLON" in kinds[0] else "icrs",
    ).icrs
    middle = SkyCoord(351, -30, unit="deg")
    away, angle = middle.separation(there).rad, middle.position_angle(there).rad
    point = {"x": [np.sin(away) * np.sin(angle)], "y": [np.sin(away) * np.cos(angle)]}
    first = ds.isel(frequency=[0])
    expected = direct(
        first, np.degrees(xr.Dataset({k: ("p", v) for k, v in point.items()})), first.WEIGHT
    )
    assert corner.SKY.item() == pytest.approx(expected.item(), abs=1e-5)


def test_splits_interleave_and_channels_combine():
    ds = tracked(sources=[SOURCE], noise=1.0)
    split = ds.ska.make_map(splits="time", **GRID)
    odd = ds.isel(time=slice(1, None, 2)).ska.make_map(**GRID)
    np.testing.assert_allclose(split.SKY.sel(split=1), odd.SKY, atol=1e-6)
    by_row = ds.ska.make_map(splits=ds.baseline_id % 3, **GRID)
    two = ds.ska.make_map(channels=2, **GRID)
    expected = by_row.SKY.mean("split").coarsen(frequency=2).mean()
    xr.testing.assert_allclose(two.SKY.variable, expected.variable, atol=1e-6)
    np.testing.assert_allclose(two.frequency, expected.frequency)


def test_many_tiles_add_up(monkeypatch):
    ds = tracked(sources=[SOURCE], noise=1.0)
    whole = ds.ska.make_map(robust=0, **GRID)
    for name, value in {"_MOST_SAMPLES": 40, "_SLAB_SAMPLES": 4000}.items():
        monkeypatch.setattr(f"xska21.geometry.planes.{name}", value)
    xr.testing.assert_allclose(ds.chunk(time=3).ska.make_map(robust=0, **GRID), whole, atol=1e-6)


def test_the_default_grid_holds_the_beam_and_the_fringes():
    ds = tracked(sources=[SOURCE]).assign_coords(beam_fwhm=3.0)
    cube = ds.ska.make_map()
    assert 6 <= np.ptp(cube.x.values) < 7
    assert (cube.sample_count == 8 * 66).all()
    assert 2.5 < float(cube.beam_minor.min() / cube.x.diff("x")[0]) < 6
    assert "beam_fwhm" not in cube.coords
    short = ds.ska.make_map(uv_range=(20, 60))
    lengths = np.hypot(ds.UVW[..., 0], ds.UVW[..., 1]) * ds.frequency / LIGHT
    assert (
        short.sample_count == ((lengths > 20) & (lengths < 60)).sum(["time", "baseline_id"])
    ).all()


def test_missing_rows_and_channels():
    ds = tracked(sources=[SOURCE])
    ds.UVW[2, :9], ds.VISIBILITY[2, :9], ds.FLAG[..., 1] = np.nan, np.nan, True
    cube = ds.ska.make_map(robust=0, **GRID)
    assert cube.SKY[1].isnull().all()
    np.testing.assert_allclose(cube.SKY[[0, 2, 3]].max(["x", "y"]), 2, rtol=1e-6)
    assert ds.assign(FLAG=True).ska.make_map(size=16).SKY.isnull().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": "robust"}, "no weighting"),
        ({"weighting": "uniform", "robust": 0}, "Briggs"),
        ({"units": "Hz"}, "give no map"),
        ({"pixel_size": 3, "size": 64}, "horizon"),
        ({"size": 10**6}, "at most"),
        ({"nside": 8}, "for scans"),
        ({"splits": "dish"}, "must be 'time'"),
        ({"channels": 9}, "at most the data's 4"),
        ({"method": "gls"}, "needs a scan"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        xs.make_map(tracked(), **options)


def test_autocorrelations_alone_are_refused():
    with pytest.raises(InputError, match="only autocorrelations"):
        tracked(autos=True).isel(baseline_id=[0]).ska.make_map()
