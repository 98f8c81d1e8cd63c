import itertools

import astropy.units as u
import numpy as np
import pytest
import scipy.special

import xska21 as xs
from tests.support import shapes

SHAPE = (26, 24, 21)
X, Y, Z = shapes.offsets(SHAPE)
BALL = shapes.ball(SHAPE, 9)


def betti(cells, **options):
    return xs.box(cells, size=cells.shape).ska.betti(0.5, **options).betti.values.tolist()


@pytest.mark.parametrize("connectivity", [6, 26])
@pytest.mark.parametrize(
    ("cells", "closed", "wrapped"),
    [
        (BALL, [1, 0, 0], [1, 0, 0]),
        (BALL & ~shapes.ball(SHAPE, 6), [1, 0, 1], [1, 0, 1]),
        (np.hypot(np.hypot(X, Y) - 7, Z) < 3, [1, 1, 0], [1, 1, 0]),
        (np.roll(BALL, (13, 12, 10), (0, 1, 2)), [8, 0, 0], [1, 0, 0]),
        (np.hypot(X, Y) < 4, [1, 0, 0], [1, 1, 0]),
        (abs(Y) < 3, [1, 0, 0], [1, 2, 1]),
        (~BALL, [1, 0, 1], [1, 3, 3]),
        (X < 99, [1, 0, 0], [1, 3, 3]),
        (X > 99, [0, 0, 0], [0, 0, 0]),
    ],
    ids=["ball", "shell", "torus", "corners", "rod", "slab", "hollow", "full", "empty"],
)
def test_known_shapes(cells, closed, wrapped, connectivity):
    assert betti(cells, periodic=False, connectivity=connectivity) == closed
    assert betti(cells, connectivity=connectivity) == wrapped


def homology(cells, periodic, connectivity):
    """From the ranks of the boundary matrices. A face's odd coordinates are its directions."""
    cells = np.pad(cells, [(0, int(dim not in periodic)) for dim in "xyz"])
    size, steps = 2 * np.array(cells.shape), [*itertools.product((-1, 0, 1), repeat=3)]
    if connectivity == 26:
        faces = {tuple((2 * c + 1 + s) % size) for c in np.argwhere(cells) for s in steps}
    else:
        faces = {
            face
            for face in np.ndindex(*size)
            if cells[np.ix_(*([f // 2, (f + 1) % n // 2] for f, n in zip(face, size)))].all()  # noqa: B905
        }
    by_order = [[f for f in faces if np.sum(np.mod(f, 2)) == n] for n in range(4)]
    ranks = [0]
    for lower, upper in itertools.pairwise(by_order):
        row, matrix = {f: i for i, f in enumerate(lower)}, np.zeros((len(lower), len(upper)))
        for column, face in enumerate(upper):
            for number, axis in enumerate(np.flatnonzero(np.mod(face, 2))):
                for side in (-1, 1):
                    edge = tuple((face + side * np.eye(3, dtype=int)[axis]) % size)
                    matrix[row[edge], column] += side * (-1) ** number
        ranks.append(np.linalg.matrix_rank(matrix) if matrix.size else 0)
    return [len(by_order[n]) - ranks[n] - ranks[n + 1] for n in range(3)]


@pytest.mark.parametrize("periodic", ["", "z", "xy", "xyz"])
@pytest.mark.parametrize(("connectivity", "cuts"), [(26, [0.8, 0.3, 0.6]), (6, [0.1, 0.5, 0.25])])
def test_random_cells_have_the_ranks_of_their_homology(periodic, connectivity, cuts):
    values = np.random.default_rng(len(periodic)).random((4, 3, 5))
    found = xs.box(values, size=1).ska.betti(cuts, periodic=periodic, connectivity=connectivity)
    wanted = [homology(values > cut, periodic, connectivity) for cut in cuts]
    assert found.betti.transpose("threshold", "order").values.tolist() == wanted


def test_a_light_cone_wraps_across_the_sky_alone():
    cone = xs.box(X < 99, size=50, redshift=np.linspace(7, 8, SHAPE[2]))
    for periodic in (None, True):
        assert cone.ska.betti(0.5, periodic=periodic).betti.values.tolist() == [1, 2, 1]


def test_a_cube_does_not_wrap():
    cube = xs.cube(X < 99, frequency=150e6 + 1e5 * np.arange(SHAPE[0]), pixel_size=0.01)
    assert cube.ska.betti(0.5).betti.values.tolist() == [1, 0, 0]


def test_flagged_voxels_are_no_cavities_and_flagged_slices_no_walls(rng):
    flag = rng.random(SHAPE) < 0.05
    flag[..., 9:11] = True
    assert xs.box(BALL, size=9, flag=flag).ska.betti(0.5).betti.values.tolist() == [1, 0, 0]


def test_thresholds_convert_and_follow_an_evolving_mean():
    field, redshift = shapes.smooth_noise(SHAPE, 1), np.linspace(7, 8, SHAPE[2])
    field -= field.mean(axis=(0, 1))
    level = xs.box(field, size=50, redshift=redshift).ska.betti(1e3 * field.std() * u.mK)
    rising = xs.box(9 * redshift - field, size=50, redshift=redshift)
    assert (rising.ska.betti(sigma=-1, below=True).betti == level.betti).all()


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("connectivity", [6, 26])
def test_the_functionals_of_a_ball_in_oblong_cells(periodic, connectivity):
    shape, size, radius = (60, 45, 80), (50, 54, 48), 20.3
    box = xs.box(shapes.ball(shape, radius, size), size=size)
    found = box.ska.minkowski(0.5, periodic=periodic, connectivity=connectivity)
    totals = [found[n] * found.sampled_volume for n in ("volume", "surface", "curvature", "euler")]
    wanted = 4 * np.pi * np.array([radius**3 / 3, radius**2, radius, 1 / (4 * np.pi)])
    np.testing.assert_allclose(totals, wanted, rtol=0.015)


@pytest.mark.parametrize("cut", [False, True])
def test_the_functionals_of_a_gaussian_field(cut):
    """Tomita's formulas. Cut open and masked, the box has edges that must not count."""
    nu, width = np.linspace(-2, 2, 9), 2.5
    field = shapes.smooth_noise((120, 120, 120), width)
    flag = shapes.ball(field.shape, 25) if cut else None
    found = xs.box(field, size=240, flag=flag).ska.minkowski(sigma=nu, periodic=not cut)
    rate, bell = 1 / (2 * width * np.sqrt(2)), np.exp(-(nu**2) / 2)
    wanted = {
        "volume": scipy.special.ndtr(-nu),
        "surface": 2 / np.pi * rate * bell,
        "curvature": rate**2 * nu * bell / np.sqrt(2 * np.pi),
        "euler": rate**3 * (nu**2 - 1) * bell / (2 * np.pi) ** 2,
    }
    for name, curve in wanted.items():
        tolerance = {"euler": 0.2, "curvature": 0.1}.get(name, 0.03) * abs(curve).max()
        np.testing.assert_allclose(found[name], curve, atol=tolerance, err_msg=name)


def test_a_full_box_has_no_surface():
    found = xs.box(X < 99, size=9).ska.minkowski([0.5, 2], periodic=False)
    assert found.volume.values.tolist() == [1, 0]
    assert not found[["surface", "curvature", "euler"]].to_array().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 1, "sigma": 1}, "not both"),
        ({"threshold": np.nan}, "finite number"),
        ({"threshold": 1 * u.m}, "numbers in K"),
        ({"threshold": 1, "periodic": "sky"}, "axes such as 'xy'"),
        ({"threshold": 1, "connectivity": 18}, "6 or 26"),
        ({"field": "SKY"}, "give threshold= or sigma="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(xs.InputError, match=message):
        xs.box(BALL, size=9).chunk().ska.betti(**options)


def test_a_box_with_nothing_in_it_is_refused():
    with pytest.raises(xs.InputError, match="every voxel is missing"):
        xs.box(np.full((4, 4, 4), np.nan), size=9).ska.betti(0.5)
