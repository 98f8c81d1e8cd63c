import numpy as np
import pytest
import scipy.ndimage

import xska21 as xs
from tests.support import shapes


def sizes(cells, method="mfp", *, size=None, flag=None, n_rays=100_000, **options):
    box = xs.box(cells, size=cells.shape if size is None else size, flag=flag)
    return box.ska.bubble_sizes(method, threshold=0.5, n_rays=n_rays, **options)


def test_rays_in_a_ball_that_wraps_round_oblong_cells():
    shape, size, radius = (70, 50, 90), (50, 54, 48), 20.0
    found = sizes(np.roll(shapes.ball(shape, radius, size), (30, 20, 50), (0, 1, 2)), size=size)
    reach = (found.radius_upper / radius).clip(max=2)
    np.testing.assert_allclose(found.share_below, 3 * reach / 4 - reach**3 / 16, atol=0.02)
    assert found.mean_radius == pytest.approx(0.75 * radius, rel=0.025)
    steps = np.log(found.radius_upper / found.radius_lower)
    assert (found.distribution * steps).sum() == pytest.approx(1, abs=0.01)


def test_rays_in_a_slab_are_isotropic_and_exact():
    for axis in range(3):
        found = sizes(np.moveaxis(abs(shapes.offsets((30, 30, 30))[0]) < 2, 0, axis))
        r = found.radius_upper / 4
        np.testing.assert_allclose(
            found.share_below, np.where(r < 1, r / 2, 1 - 0.5 / r), atol=5e-3
        )


def test_rays_that_leave_the_data_do_not_shorten_the_rest():
    cells = shapes.smooth_noise((64, 64, 64), 1.5) > -0.6
    whole = sizes(cells)
    thin = sizes(cells, flag=np.broadcast_to(np.arange(64) % 32 >= 20, cells.shape), periodic=False)
    assert thin.mean_radius == pytest.approx(float(whole.mean_radius), rel=0.05)
    np.testing.assert_allclose(thin.share_below, whole.share_below, atol=0.02)


def test_friends_of_friends_are_scipy_s_labels(rng):
    cells = rng.random((20, 17, 23)) < 0.3
    volumes = 8 * np.bincount(scipy.ndimage.label(cells)[0].ravel())[1:]
    radii, edges = np.cbrt(volumes * 3 / (4 * np.pi)), np.geomspace(1, 20, 9)
    found = sizes(cells, "fof", size=(40, 34, 46), periodic=False, bins=edges)
    assert found.bubble_count.values.tolist() == np.histogram(radii, edges)[0].tolist()
    shares = np.histogram(radii, edges, weights=volumes / volumes.sum())[0]
    np.testing.assert_allclose(found.distribution, shares / np.diff(np.log(edges)), atol=1e-12)
    assert found.largest_share == volumes.max() / volumes.sum()
    assert found.filling_fraction == cells.mean()


def test_friends_meet_across_the_faces_of_a_periodic_box():
    cells = np.roll(shapes.ball((20, 20, 20), 7), 10, (0, 1, 2))
    assert sizes(cells, "fof").mean_radius == pytest.approx(7, rel=0.01)
    assert sizes(cells, "fof", periodic="xy").bubble_count.sum() == 2


@pytest.mark.parametrize("method", ["mfp", "fof"])
def test_fully_neutral_and_fully_ionised_boxes(method):
    neutral, ionized = (sizes(np.full((8, 8, 8), value), method) for value in (0.0, 1.0))
    assert not neutral.distribution.any()
    assert neutral.mean_radius.isnull()
    assert (neutral.filling_fraction, ionized.filling_fraction) == (0, 1)
    whole = np.inf if method == "mfp" else np.cbrt(512 * 3 / (4 * np.pi))
    assert ionized.mean_radius == pytest.approx(whole)


def test_the_seed_fixes_the_rays():
    cells = shapes.ball((12, 12, 12), 5)
    first, again, other = (sizes(cells, n_rays=999, seed=seed).mean_radius for seed in (1, 1, 2))
    assert first == again != other
