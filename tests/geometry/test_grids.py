import healpy
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xska21 as xs
from tests.support import skies
from xska21.geometry.bands import Reach, bin_edges
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Lattice

HERTZ = np.linspace(900e6, 1000e6, 20)


@pytest.mark.parametrize("projection", ["TAN", "SIN", "ZEA", "CAR"])
@pytest.mark.parametrize("angle", [0, 0.5])
def test_positions_stay_true_under_selection(projection, angle):
    wcs = skies.sky_wcs((9, 12), 1.0, (1.0, -40.0), projection)
    wcs.wcs.pc = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    cube = xs.cube(np.zeros((20, 9, 12)), frequency=HERTZ, wcs=wcs)
    pieces = [cube.isel(x=slice(11, 6, -1)), cube.isel(x=slice(6, 2, -1))]
    found = xr.concat(pieces, "x").isel(y=slice(1, None, 2)).transpose().ska.sky_positions()
    ra, dec = wcs.wcs_pix2world(*np.meshgrid(np.arange(11, 2, -1), np.arange(1, 9, 2)), 0)
    np.testing.assert_allclose([found.ra, found.dec], [ra % 360, dec], atol=1e-9)


def test_pixel_areas_follow_the_projection():
    wcs = skies.sky_wcs((60, 8), 0.5, (10.0, 0.0), "CAR")
    wcs.wcs.crpix[1] = -60
    cube = xs.cube(np.zeros((20, 60, 8)), frequency=HERTZ, wcs=wcs)
    area = np.radians(0.5) ** 2 * np.cos(np.radians(cube.ska.sky_positions().dec.values.ravel()))
    np.testing.assert_allclose(grid_of(cube).pixel_area, area, rtol=1e-4)


def test_healpix_positions_match_healpy_in_either_scheme():
    cube = xs.cube(np.zeros((20, 768)), frequency=HERTZ).isel(cell=[700, 3, 44])
    for nest in (False, True):
        cube.cell_ids.attrs["indexing_scheme"] = "nested" if nest else "ring"
        found = cube.ska.sky_positions()
        np.testing.assert_allclose(
            [found.lon, found.lat], healpy.pix2ang(8, [700, 3, 44], nest, True)
        )


@pytest.mark.parametrize("kept", [slice(None), [0, 1, 2, 7, 11, 12, 19]])
def test_dropped_channels_leave_the_others_their_width(kept):
    line = LineOfSight.of(xs.cube(np.zeros((20, 12)), frequency=HERTZ).isel(frequency=kept))
    half = np.diff(HERTZ)[0] / 2
    np.testing.assert_allclose(
        line.width, (skies.distances(HERTZ - half) - skies.distances(HERTZ + half))[kept], rtol=1e-4
    )


@given(st.tuples(*[st.integers(2, 7)] * 3))
def test_a_lattice_counts_every_mode_and_obeys_parseval(shape):
    field = np.random.default_rng(0).standard_normal(shape)
    lattice, transform = Lattice(shape, (3.0, 3.0, 5.0)), np.fft.rfftn(field)[None]
    table = lattice.average(transform, transform)
    assert lattice.count.sum() == field.size
    assert table[0] @ lattice.count == pytest.approx(field.size * np.sum(field**2))
    no_mask = lattice.window_lags(lattice.volume * np.eye(1, table.size))[0]
    squares = table[0] ** 2 @ lattice.count
    assert lattice.lags(table)[0] ** 2 @ no_mask == pytest.approx(squares, rel=1e-4)


@given(st.integers(1, 60), st.floats(0, 1), st.floats(0.01, 1), st.floats(1.5, 100))
def test_a_count_of_bins_gives_rising_edges_over_the_whole_range(count, lowest, step, highest):
    edges = bin_edges(count, Reach(lowest * (lowest > 1e-6), step, highest), "", 20)
    assert len(edges) == count + 1
    assert (np.diff(edges) > 0).all()
    assert edges[-1] == pytest.approx(highest)
