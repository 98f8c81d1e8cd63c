from functools import cache

import numpy as np
import pytest

import xska21 as xs
from tests.support.images import tracked, with_sources
from xska21.core.errors import InputError

STEP = np.radians(0.1)
GRID = {"pixel_size": 0.1, "size": 64, "units": "Jy/beam"}
POINTS = [(20 * STEP, -14 * STEP, 2.0, -0.8, 0), (-9 * STEP, 22 * STEP, 0.5, 0.3, 0)]


@cache
def points(level=False):
    ds = tracked(16, noise=0.03)
    if level:
        ds.UVW[..., 2] = 0
    return with_sources(ds, POINTS)


def assert_recovered(cube):
    assert cube.converged.all()
    for east, north, flux, index, _ in POINTS:
        found = cube.SKY.sel(x=np.degrees(east), y=np.degrees(north), method="nearest")
        np.testing.assert_allclose(found, flux * (cube.frequency / 150e6) ** index, rtol=0.01)
    assert float((cube.RESIDUAL.std(["x", "y"]) / cube.noise_rms).max()) < 1.25


@pytest.mark.parametrize("method", [*xs.mapmaking.DECONVOLVERS])
def test_sources_are_recovered_down_to_the_noise(method):
    cube = points().ska.deconvolve(method, **GRID)
    assert_recovered(cube)
    assert (cube.major_cycles > 1).all()
    assert cube.MODEL.attrs["units"] == "Jy / pix"
    assert_recovered(points(level=True).ska.make_map(**GRID).ska.deconvolve(method))


def test_the_residual_is_the_image_of_what_the_model_leaves():
    ds = points().isel(frequency=[0])
    cube = ds.ska.deconvolve("hogbom", threshold="50 mJy", robust=0, **GRID)
    model = cube.MODEL[0].stack(pixel=["y", "x"])
    parts = [(*np.radians([p.x, p.y]), -p.item(), 0, 0) for p in model[model != 0]]
    left = with_sources(ds, parts).ska.make_map(robust=0, **GRID)
    np.testing.assert_allclose(cube.RESIDUAL, left.SKY, atol=1e-5)
    assert 0.03 < np.abs(cube.RESIDUAL).max() <= 0.05


def test_scales_recover_extended_flux_in_fewer_steps():
    ds = with_sources(tracked(30, noise=0.03, channels=1), [(0.01, 0, 5.0, 0, 9 * STEP)])
    wide, narrow = (ds.ska.deconvolve(m, **GRID) for m in ("multiscale", "hogbom"))
    assert float(wide.MODEL.sum()) == pytest.approx(5, rel=0.01)
    assert wide.converged.all()
    assert wide.iterations < narrow.iterations


def test_a_line_in_one_channel_is_not_taken_by_smooth_spectra():
    ds = tracked(16, channels=12, noise=0.03)
    ds.VISIBILITY[..., 5] += 1.0
    cube = ds.ska.deconvolve(terms=2, **GRID)
    assert float(cube.RESIDUAL.sel(x=0, y=0)[5]) == pytest.approx(1 - 1 / 12, abs=0.02)


def test_kelvin_and_parts_of_a_cube_give_the_same_model():
    ds = points(level=True)
    cube = ds.ska.make_map(**GRID | {"units": "K"})
    whole = cube.ska.deconvolve("hogbom")
    expected = ds.ska.make_map(**GRID).ska.deconvolve("hogbom").MODEL.sum(["x", "y"])
    part = cube.isel(x=slice(10, None), y=slice(60, 3, -1)).ska.deconvolve("hogbom")
    for found in (whole, part):
        np.testing.assert_allclose(found.MODEL.sum(["x", "y"]), expected, rtol=0.01)
    with pytest.raises(InputError, match="stride"):
        cube.isel(x=slice(None, None, 2)).ska.deconvolve()


def test_a_cube_with_only_a_psf_is_enough():
    cube = tracked(16, sources=[(0, 0, 1.0)], noise=0.03, channels=1).ska.make_map(**GRID)
    found = cube[["SKY", "PSF"]].ska.deconvolve("hogbom")
    assert float(found.MODEL.sum()) == pytest.approx(1, rel=0.01)


def test_stopping_early_is_reported_and_empty_channels_are_left():
    ds = points().assign(FLAG=points().frequency > 159e6)
    for limit in ({"max_iterations": 5}, {"major_cycles": 1}):
        cube = ds.ska.deconvolve(**limit, **GRID)
        assert cube.converged.values.tolist() == [False, False, False, True]
        assert cube.SKY[3].isnull().all()
    assert ds.assign(FLAG=True).ska.deconvolve(**GRID).SKY.isnull().all()


def test_noise_alone_gets_no_model():
    cube = tracked(16, noise=1.0).ska.deconvolve(**GRID)
    assert cube.converged.all()
    assert not cube.MODEL.any()


def test_bad_input_is_refused():
    cube = points().ska.make_map(**GRID)
    for data, options, message in [
        (cube[["SKY"]], {}, "needs the cube's PSF"),
        (cube, {"robust": 0}, "for visibilities"),
        (cube, {"scales": [-1]}, "none negative"),
        (cube.assign(FLAG=cube.x > 2), {}, "missing pixels"),
        (cube.ska.deconvolve(max_iterations=1), {}, "already"),
    ]:
        with pytest.raises(InputError, match=message):
            data.ska.deconvolve(**options)
