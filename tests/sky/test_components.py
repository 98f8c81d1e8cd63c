import astropy.units as u
import healpy
import numpy as np
import pytest
import xarray as xr
from astropy.coordinates import SkyCoord
from astropy.cosmology import Planck18
from scipy.integrate import quad

import xska21 as xs
from tests.support import simulations, skies
from tests.support.simulations import blank
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.simulate import component
from xska21.sky.fields import LightCone

HERTZ = np.array([500e6, 800e6, 1300e6])
both_grids = pytest.mark.parametrize("grid", ["flat", "healpix"])


def assert_unbiased(ratios, widest_error):
    assert ratios.error.max() < widest_error
    assert np.abs(ratios.bias / ratios.error).max() < 4


@both_grids
@pytest.mark.parametrize("name", simulations.COMPONENTS)
@pytest.mark.slow
def test_each_component_has_the_spectrum_of_its_model(name, grid):
    assert_unbiased(simulations.component_spectra(name, grid, 24), 0.06)


@pytest.mark.parametrize(("where", "seeds"), [("box", 60), ("cone", 20)])
@pytest.mark.slow
def test_the_lognormal_quadrupole_is_kaisers(where, seeds):
    assert_unbiased(simulations.lognormal_multipoles(where, seeds), 0.08)


@both_grids
def test_hi_follows_the_mean_temperature_and_is_never_negative(grid):
    frequency = np.r_[np.linspace(400e6, 1050e6, 10), 1500e6]
    like = blank(grid, frequency)
    sky = np.hstack(
        [component("hi", like=like, seed=n).SKY.values.reshape(11, -1) for n in range(8)]
    )
    z = skies.REST / frequency[:-1] - 1
    omega = 4.8e-4 + 3.9e-4 * z - 6.5e-5 * z**2
    wanted = 0.18 * Planck18.h * omega * (1 + z) ** 2 / Planck18.efunc(z)
    np.testing.assert_allclose(sky[:-1].mean(axis=1), wanted, rtol=0.02)
    assert sky.min() == 0
    assert not sky[-1].any()


def test_the_light_cone_keeps_the_baryon_peak_along_the_line_of_sight():
    """The covariance is summed from the kernels, since draws would need a huge volume."""

    def power(k, *_):
        return xs.sky.linear_power(k, Planck18) * np.exp(-((8 * k) ** 2))

    like = blank("flat", np.arange(900e6, 950e6, 0.25e6), side=100, pixel=0.3)
    canvas, line = canvas_of(grid_of(like)), LineOfSight.of(like)
    cone = LightCone(canvas, line, power)
    kernels, spectra = cone.shapes(slice(None))
    band = np.zeros(len(canvas.density), int)
    band[cone.ring] = np.searchsorted(cone.starts, np.arange(len(cone.ring)), "right") - 1
    found = np.sqrt(spectra[0] * spectra) * np.einsum("bp,cbp->cb", kernels[0], kernels)[:, band]
    k, separation = np.linspace(1e-4, 0.6, 6000), line.distance[0] - line.distance
    wanted = np.trapezoid(power(k) * k**2 * np.sinc(separation[:, None] * k / np.pi), k) / (
        2 * np.pi**2
    )
    far = (separation > 60) & (separation < 190)
    assert wanted[np.abs(separation - 148).argmin()] > wanted[np.abs(separation - 125).argmin()]
    np.testing.assert_allclose((found @ canvas.density)[far], wanted[far], atol=1.5e-4, rtol=0.02)


def test_a_spectrum_that_no_lognormal_field_has_is_refused():
    with pytest.raises(xs.InputError, match="no lognormal field"):
        xs.simulate.box(32, size=100, signal=lambda k: 1e5 * np.exp(-((k - 0.4) ** 2) / 0.01))


def test_a_box_has_the_spectrum_of_a_function():
    def power(k):
        return 2e3 / (1 + (k / 0.1) ** 2)

    for lognormal in (True, False):
        box = xs.simulate.box((64, 75, 81), size=(300, 400, 350), signal=power, lognormal=lognormal)
        spectrum = box.ska.pspec(bins=np.linspace(0.2, 0.6, 9))
        np.testing.assert_allclose(spectrum.power, power(spectrum.k), rtol=0.06)
        assert (box.SKY.min() > -1) == lognormal


def test_every_band_sees_the_same_foregrounds():
    wide, narrow = (
        xs.simulate.sky(like=blank("healpix", frequency, nside=8), hi=None, chunks=None)
        for frequency in (HERTZ, np.array([800e6, 810e6]))
    )
    xr.testing.assert_allclose(*(ds.sel(frequency=800e6) for ds in (wide, narrow)), atol=1e-8)


def test_two_models_of_one_class_are_independent():
    one, like = xs.sky.Synchrotron(beta=0, mean=False), blank("flat", HERTZ)
    single, double = (
        component("synchrotron", like=like, synchrotron=[one] * n).SKY for n in (1, 2)
    )
    assert double.var() / single.var() == pytest.approx(2, rel=0.1)


def test_sources_follow_the_counts_and_a_cut_removes_only_the_brightest():
    like = blank("healpix", np.array([1.4e9, 1.5e9]), nside=256)

    def flux(cut):
        sky = component(xs.sky.PointSources(flux_cut=cut * u.mJy), like=like).SKY.values[0]
        return sky * 4 * np.pi / sky.size * 2.761298e-23 / (1e-26 * (299792458 / 1.4e9) ** 2)

    full, cut = flux(1000), flux(500)
    terms = (0.008506, 0.08995, 0.2488, -0.0004839, 0.09333, 2.593)
    count = 4 * np.pi * quad(lambda s: 10 ** np.polyval(terms, np.log10(s)) * s**-2.5, 0.5, 1)[0]
    removed = full - cut
    assert (removed > 0.4).sum() == pytest.approx(count, abs=4 * np.sqrt(count))
    assert not ((removed > 0.1) & (removed < 0.4)).any()
    mean = (
        component(xs.sky.PointSources(), like=blank("healpix", np.array([1.4e9, 1.5e9])))
        .SKY[0]
        .mean()
    )
    assert mean == pytest.approx(simulations.source_moment(1), rel=0.01)


def test_leakage_decorrelates_faster_where_the_faraday_width_is_larger():
    north = healpy.pix2ang(8, np.arange(768), lonlat=True)[1] > 0
    model = xs.sky.Leakage(faraday_width=np.where(north, 10.0, 60.0))
    like = blank("healpix", np.array([900e6, 1000e6]), nside=16)
    maps = np.array([component(model, like=like, seed=seed).SKY.values for seed in range(8)])
    lag = (299792458 / 900e6) ** 2 - (299792458 / 1000e6) ** 2
    parts = [
        maps[:, :, part].swapaxes(0, 1).reshape(2, -1) for part in (slice(1200), slice(-1200, None))
    ]
    for part, width in zip(parts, (10, 60), strict=True):
        assert np.corrcoef(part)[0, 1] == pytest.approx(np.exp(-((width * lag) ** 2)), abs=0.06)
    assert parts[0].var() / parts[1].var() == pytest.approx(6, rel=0.15)


def smooth_map(nside, frame="galactic"):
    """A function of the equatorial direction, on a map in ``frame``."""
    angles = healpy.pix2ang(nside, np.arange(12 * nside**2), lonlat=True)
    return smooth_sky(SkyCoord(*angles, unit="deg", frame=frame))


def smooth_sky(places):
    return 20 + np.array([3, -5, 7]) @ places.icrs.cartesian.xyz.value


@pytest.mark.parametrize("grid", [{"pixel_size": 0.5}, {"nside": 16}, {"nside": 128}])
def test_a_template_is_turned_to_the_frame_of_the_grid(grid):
    stokes = np.outer([1e6, 0, 0], smooth_map(64)) * u.uK
    model = xs.sky.SynchrotronTemplate(stokes, 408 * u.MHz, index=-3 + smooth_map(32) / 100)
    cube = component(model, channels=5, band=(350e6, 1400e6), **grid)
    places = cube.ska.sky_positions()
    level = smooth_sky(SkyCoord(places.ra.values.ravel(), places.dec.values.ravel(), unit="deg"))
    wanted = level * (cube.frequency.values[:, None] / 408e6) ** (-3 + level / 100)
    np.testing.assert_allclose(
        cube.SKY.values.reshape(5, -1), wanted, rtol=2e-3 if grid.get("nside") == 16 else 3e-4
    )


def test_the_global_sky_model_comes_back_and_its_index_varies(public_data):
    template = xs.open(public_data / "sky/gsm16_1ghz_nside64.fits", frequency=[1e9])
    like = blank("healpix", np.array([1e9, 1e9 / np.e]), nside=64)
    model = xs.sky.SynchrotronTemplate(template)
    first, second = np.array(
        [component(model, like=like, seed=n).SKY.values for n in range(4)]
    ).swapaxes(0, 1)
    np.testing.assert_allclose(first[0], template.SKY[0], rtol=1e-6)
    assert np.log(first / second).mean() == pytest.approx(-2.8, abs=0.005)
    assert np.log(first / second).std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xs.sky.SynchrotronTemplate(np.ones(100), 4e8), "whole-sky HEALPix"),
        (lambda: xs.sky.SynchrotronTemplate(np.ones(48)), "frequency="),
        (lambda: xs.sky.SynchrotronTemplate(np.ones(48), 408), "cannot be in Hz"),
        (lambda: xs.sky.SynchrotronTemplate(np.full(48, healpy.UNSEEN), 4e8), "blank pixels"),
        (lambda: xs.sky.SynchrotronTemplate(blank("healpix", HERTZ)), "one channel"),
        (lambda: xs.sky.PointSources(flux_cut=-1), "flux_cut must be at least"),
        (lambda: xs.sky.Halos([1], [1], [0.4], mass=[12.5]), "not logarithms"),
        (lambda: xs.sky.Halos([1, 2], [1], [0.4], mass=[1e12]), "one finite number for each"),
        (lambda: component(xs.sky.Halos([340], [-30], [2.0], mass=[1e12])), "no halo has its"),
        (
            lambda: component(xs.sky.Halos([40], [30], [0.4], mass=[1e12]), chunks=None),
            "within the field",
        ),
        (lambda: component("hi", band=(150e6, 160e6)), "ends at z = 6"),
        (lambda: component("dust"), "no part of the sky 'dust'"),
    ],
)
def test_a_model_that_cannot_hold_is_refused(make, message):
    with pytest.raises(xs.InputError, match=message):
        make()


@pytest.mark.parametrize("grid", [{"pixel_size": 0.3}, {"nside": 64}])
def test_a_halo_has_the_flux_of_its_hi_where_it_is_seen(grid):
    halos = xs.sky.Halos([341.3, 20], [-31.2, 0], [0.4, 0.4], hi_mass=[1e10, 1], velocity=[900, 0])
    cube = component(halos, channels=60, chunks=None, **grid)
    sky = cube.SKY.values.reshape(60, -1)
    ((channel, pixel),) = np.argwhere(sky)
    seen, width = cube.frequency.values[channel], np.diff(cube.frequency)[0]
    assert abs(skies.REST / (1.4 * (1 + 900 / 299792.458)) - seen) <= width / 2
    assert pixel == simulations.pixels_of(cube, np.array([341.3]), np.array([-31.2]))
    area = np.radians(0.3) ** 2 if "pixel_size" in grid else healpy.nside2pixarea(64)
    flux = sky[channel, pixel] * area * width * 2.761298e-23 * (seen / 299792458) ** 2 / 1e-26
    # M_HI = 49.7 (D_L / Mpc)² S / (Jy Hz), at the distance of the channel.
    assert 49.7 * Planck18.luminosity_distance(
        skies.REST / seen - 1
    ).value ** 2 * flux == pytest.approx(1e10, rel=0.005)


def test_halo_masses_follow_the_published_relation():
    h, place = Planck18.h, ([340], [-30], [1.0])
    hi_mass = 1.5e10 * 10**0.53 * np.exp(-(0.1**0.35)) / h
    by_mass, given = (
        component(xs.sky.Halos(*place, **mass), band=(700e6, 720e6), channels=4).SKY.sum().compute()
        for mass in ({"mass": [6e12 / h]}, {"hi_mass": [hi_mass]})
    )
    assert by_mass > 0
    assert by_mass == pytest.approx(given.item())
