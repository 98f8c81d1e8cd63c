import healpy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

import xska21 as xs
from tests.support import simulations
from tests.support.simulations import BEAMS, LIGHT, NO_SKY

HERTZ = np.array([950e6, 1000e6])


@pytest.mark.parametrize("grid", ["flat", "healpix", "distorted"])
@pytest.mark.parametrize("pattern", [*BEAMS, "table"])
def test_a_point_source_has_the_stated_width(pattern, grid):
    np.testing.assert_allclose(simulations.beam_width_ratio(pattern, grid), 1, atol=0.004)


@pytest.mark.parametrize("pattern", BEAMS)
def test_sidelobes_have_the_height_of_the_formula(pattern):
    cube, directions, middle = simulations.point_source("flat", HERTZ)
    seen = cube.ska.observe(noise=False, beam=pattern)
    u = (
        np.degrees(np.arccos((directions @ directions[middle]).clip(-1, 1)))
        / seen.beam_fwhm.values[0]
    )
    image, near = seen.SKY.values[0].ravel(), u < 3
    np.testing.assert_allclose(image[near] / image[middle], BEAMS[pattern][0](u[near]), atol=5e-4)


def test_the_ripple_follows_the_meerkat_fit():
    frequency = np.array([900e6, 905e6, 915e6, 1000e6, 1400e6])
    cube, directions, middle = simulations.point_source("flat", frequency)

    def factors(**options):
        seen = cube.ska.observe("meerklass-l", noise=False, ripple=True, **options)
        widths = simulations.fitted_widths(seen, directions, middle, BEAMS["cosine"][0])
        return np.radians(widths) * 13.5 * frequency / LIGHT

    smooth = factors(ripple_amplitude=0)
    np.testing.assert_allclose(smooth[[0, 3, 4]], [1.1776, 1.1630, 1.1321], atol=3e-4)
    np.testing.assert_allclose(factors() - smooth, np.array([0, 1, -1, 0, 0]) / 600, atol=3e-5)


@pytest.mark.parametrize(
    ("grid", "frame"),
    [("flat", ""), ("distorted", ""), ("healpix", "icrs"), ("healpix", "galactic")],
)
@pytest.mark.parametrize("flipped", [False, True])
def test_an_elliptical_beam_turns_with_the_parallactic_angle(grid, frame, flipped):
    cube, _, middle = simulations.point_source(grid, HERTZ)
    cube.attrs["frame"] = frame
    angles = [a.values.ravel() for a in cube.ska.sky_positions().values()]
    pixels = SkyCoord(*angles, unit="deg", frame=frame or "icrs").icrs
    if grid == "healpix":
        cube = cube.isel(cell=pixels.separation(pixels[middle]).deg < 14)
    cube = cube.isel(dict.fromkeys(cube.dims, slice(None, None, -1))) if flipped else cube
    site = {"latitude": pixels[middle].dec.deg * 0.7, "diameter": 13.5 if grid == "flat" else 6}
    scan = cube.ska.observe(
        scan=True,
        systematics=False,
        noise=False,
        n_dishes=1,
        beam="gaussian",
        ellipticity=0.15,
        **site,
    )
    aim = SkyCoord(scan.ra.values, scan.dec.values, unit="deg")
    turn = aim.position_angle(pixels[middle]).rad - np.radians(scan.parallactic_angle.values)
    u = aim.separation(pixels[middle]).rad / (1.16 * LIGHT / (HERTZ[0] * site["diameter"]))
    wanted = BEAMS["gaussian"][0](u * np.hypot(np.cos(turn) / 1.15**0.5, np.sin(turn) * 1.15**0.5))
    found = scan.COMPONENTS.sel(component="sky", frequency=HERTZ[0]).values[:, 0]
    near = u < 1.5
    assert np.abs(wanted - BEAMS["gaussian"][0](u)).max() > 0.04
    scale = found[near].sum() / wanted[near].sum()
    np.testing.assert_allclose(found[near] / scale, wanted[near], atol=2e-3)


@pytest.mark.parametrize("grid", [{"pixel_size": 0.3}, {"nside": 128}])
def test_a_cube_has_the_mean_of_the_beams_of_its_scan(grid):
    """Both are read at pixel centres, so the scan's pointing must be snapped to them."""
    from xska21.instrument.strategy import Track

    design = {"channels": 2, "ra": (330, 340), "hours": 3, "n_dishes": 5, "noise": False, **grid}
    design |= NO_SKY | {"point_sources": xs.sky.DiffuseSources(), "beam": "gaussian", "diameter": 9}
    places = xs.simulate.survey(**design).ska.sky_positions()
    centres = healpy.ang2vec(places.ra.values.ravel(), places.dec.values.ravel(), lonlat=True)

    class Snapped:
        def passes(self, *args):
            for track in xs.instrument.Raster().passes(*args):
                yield Track(track.time, centres[(track.direction @ centres.T).argmax(axis=1)])

    design |= {"strategy": Snapped(), "chunks": None}
    shapes = {"ellipticity": 0.1, "scatter": 0.05}
    cube, plain = xs.simulate.survey(**design, **shapes), xs.simulate.survey(**design)
    scan = xs.simulate.scan(systematics=False, **design, **shapes)
    seen = scan.COMPONENTS.sel(component="sky").mean("antenna_name").values[:, 0]
    pixel = simulations.pixels_of(cube, scan.ra.values, scan.dec.values)
    visited = np.unique(pixel)
    binned = np.bincount(pixel, seen)[visited] / np.bincount(pixel)[visited]
    found, other = (ds.SKY.values[0].ravel()[visited] for ds in (cube, plain))
    assert np.std(binned - found) < 0.02 * np.std(other - found)


def test_dishes_scatter_by_the_stated_share():
    telescope = xs.instrument.load_telescope("meerklass-l", scatter=0.02)
    widths = [telescope.dish_response(dish, HERTZ).fwhm()[0] for dish in range(64)]
    assert np.std(widths) / np.mean(widths) == pytest.approx(0.02, rel=1e-6)
    assert np.mean(widths) == pytest.approx(np.degrees(1.16 * LIGHT / (HERTZ[0] * 13.5)))


def test_mixed_dishes_give_their_inverse_variance_mean():
    frequency = np.array([500e6, 600e6])
    cube = simulations.point_source("flat", frequency)[0]
    mixed = cube.ska.observe("ska-mid-band1-aa4", noise=False)
    large, small = (
        cube.ska.observe("ska-mid-band1-aa4", noise=False, dishes=dishes, receiver_band=(3e8, 1e9))
        for dishes in xs.simulate.PRESETS["ska-mid-band1-aa4"].telescope.dishes
    )
    small["WEIGHT"] = small.WEIGHT.where(small.frequency > 544e6, 0)
    np.testing.assert_allclose(mixed.WEIGHT, large.WEIGHT + small.WEIGHT)
    mean = (large.SKY * large.WEIGHT + small.SKY * small.WEIGHT) / mixed.WEIGHT
    np.testing.assert_allclose(mixed.SKY, mean, atol=1e-3 * float(mean.max()))
    assert mixed.beam_fwhm[0] == pytest.approx(large.beam_fwhm[0].item())
    assert large.beam_fwhm[1] < mixed.beam_fwhm[1] < small.beam_fwhm[1]


def test_spectra_and_mocks_know_the_shape_of_the_beam(rng, tmp_path):
    sky = xs.cube(rng.standard_normal((24, 12 * 32**2)), frequency=np.linspace(9e8, 1e9, 24))
    seen = xs.open(
        sky.ska.observe(noise=False, beam="jinc", diameter=5).ska.save(tmp_path / "a.fits")
    )
    before, after = (ds.ska.pspec("angular", bins=[20, 30, 40, 50]).compute() for ds in (sky, seen))
    ratio = (after.power / after.beam_window / before.power).mean("frequency")
    np.testing.assert_allclose(ratio, 1, atol=0.02)
    gaussian = seen.drop_vars("beam_shape").ska.pspec("angular", bins=[20, 30, 40, 50])
    assert (np.abs(gaussian.beam_window / after.beam_window - 1) > 0.2).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ripple": True, "band": (860e6, 1000e6)}, "ripple model holds from 900 to 1400 MHz"),
        ({"band": (800e6, 1000e6)}, "receiver of MeerKAT L band holds from 856 to 1712 MHz"),
        ({"beam": "cosin"}, "did you mean 'cosine'"),
        ({"diameter": 0.135}, "patterns hold up to 20°"),
        ({"ellipticity": 0.5}, "at most 0.2"),
    ],
)
@pytest.mark.parametrize("simulate", [xs.simulate.survey, xs.simulate.scan])
def test_a_beam_outside_its_range_is_refused_at_the_call(simulate, options, message):
    with pytest.raises(xs.InputError, match=message):
        simulate(**options)


def test_a_table_is_never_extrapolated_or_misread():
    angle = np.linspace(0, 5, 50)
    response = BEAMS["gaussian"][0](angle / np.array([[1.5], [1.4]]))
    table = xs.instrument.BeamTable([980e6, 1100e6], angle, response)
    with pytest.raises(xs.InputError, match="beam table holds from 980 to 1100 MHz"):
        xs.simulate.survey(beam=table)
    with pytest.raises(xs.InputError, match="not dB"):
        xs.instrument.BeamTable([980e6, 1100e6], angle, 10 * np.log10(response))
    with pytest.raises(xs.InputError, match=r"give \(frequency, angle\)"):
        xs.instrument.BeamTable([980e6, 1100e6], angle, response.T)
    with pytest.raises(xs.InputError, match="ends above half power"):
        xs.instrument.BeamTable([980e6, 1100e6], angle[:5], response[:, :5])
