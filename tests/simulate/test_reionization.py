import pickle
from functools import cache

import astropy.constants as constants
import astropy.units as u
import dask.array
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.cosmology import WMAP9, Planck18
from hypothesis import given, settings
from hypothesis import strategies as st

import xska21 as xs
from tests.support import cells, device
from tests.support.scheduling import computing_forbidden
from xska21.core.backend import dataset_to_host, namespace
from xska21.simulate.early.mesh import Mesh
from xska21.simulate.early.moving import deposited, stretched
from xska21.sky.early.history import History
from xska21.sky.early.sources import Sources

simulate = xs.simulate.reionization
EVERY_FIELD = ["density", "neutral_fraction", "velocity", "spin_temperature", "kinetic_temperature"]
DARK = {"escape_fraction": 0, "saturated": True}
shapes = st.tuples(*[st.integers(2, 13)] * 3)


@cache
def boxes():
    return simulate(32, size=96, redshift=[9, 7, 14, 8])


@cache
def cone():
    return simulate(32, size=96, light_cone=(15, 7))


def growth(redshift):
    return [value.item() for value in xs.sky.growth(np.array([redshift]), Planck18)]


def waves(*numbers, amplitude, cells=32):
    place = 2 * np.pi / cells * np.indices((cells,) * 3)
    return amplitude * sum(np.cos(np.tensordot(number, place, 1)) for number in numbers)


def amplitude_of(field, number):
    return 2 * np.fft.fftn(field.values)[number].real / field.size


def test_the_stored_run_of_21cmfast_is_matched(public_data):
    initial, theirs = cells.stored_run(public_data)
    excess, correlation, ratio = cells.compared(initial, 128, theirs)
    assert np.abs(excess).max() < 0.05
    assert correlation.min() > 0.8
    assert np.abs(ratio - 1).max() < 0.25


@given(shape=shapes, reach=st.floats(0, 9))
@settings(max_examples=15)
def test_moving_loses_nothing_and_is_the_same_on_a_device(shape, reach):
    x, y, z, values = np.random.default_rng(0).normal(0, reach, (4, *shape)).astype("f4")
    for move, given_, total in (
        (deposited, (x, y, z), x.size),
        (stretched, (values, z), values.sum()),
    ):
        found = move(*given_)
        assert found.sum() == pytest.approx(total, abs=1e-2)
        np.testing.assert_allclose(move(*map(device.xp.asarray, given_)).get(), found, atol=1e-2)


@given(shape=shapes)
@settings(max_examples=15)
def test_skipping_empty_modes_changes_no_field(shape):
    mesh, cuts = Mesh(shape, (20, 31, 17), np.empty(0)), [9, 1.1, 0.7, 0.35, 0.01]
    modes = mesh.modes(np.random.default_rng(0).normal(size=shape).astype("f4"))
    k = np.sqrt(sum(axis**2 for axis in mesh.k))
    for cut, field in zip(cuts, mesh.low_passes(modes, cuts), strict=True):
        wanted = np.fft.irfftn(modes * (k <= cut), shape, (0, 1, 2), norm="forward")
        np.testing.assert_allclose(field, wanted, atol=1e-5)


def test_density_grows_as_perturbation_theory_says():
    """Two waves at right angles make their sum with the kernel F₂ = 5/7; Zel'dovich gives 1/2."""
    initial, factor = waves((1, 0, 0), (0, 1, 0), amplitude=0.4), growth(8)[0]
    density = simulate(initial_density=initial, size=64, **DARK).density
    assert amplitude_of(density, (1, 0, 0)) == pytest.approx(0.4 * factor, rel=0.015)
    assert amplitude_of(density, (1, 1, 0)) == pytest.approx(5 / 7 * (0.4 * factor) ** 2, rel=0.03)


def test_a_seed_draws_the_linear_spectrum():
    box = simulate((48, 40, 56), size=(480, 440, 500), redshift=30, **DARK)
    found = box.density.rename("SKY").ska.pspec(bins=[0.04, 0.06, 0.08])
    k = found.k.values
    # The mean over a cell, and then a triangular cloud's smoothing.
    window = np.exp(-((k * 10) ** 2) * 3.6 / 12)
    wanted = xs.sky.linear_power(k, Planck18) * growth(30)[0] ** 2 * window
    np.testing.assert_allclose(found.power, wanted, rtol=0.15)


def test_neutral_hot_gas_has_the_textbook_brightness():
    box = simulate(initial_density=np.zeros((4, 5, 6)), size=20, redshift=9, **DARK)
    baryons, matter = Planck18.Ob0 * Planck18.h**2, Planck18.Om0 * Planck18.h**2
    np.testing.assert_allclose(box.SKY, 0.027 * baryons / 0.023 * (0.15 / matter) ** 0.5, rtol=0.02)
    assert (box.neutral_fraction == 1).all()
    assert box.thomson_depth < 1e-6


@pytest.mark.parametrize(("number", "mu2"), [((0, 0, 1), 1), ((1, 0, 1), 0.5), ((0, 2, 0), 0)])
def test_distortions_are_those_of_kaiser(number, mu2):
    initial, rate = waves(number, amplitude=0.05), growth(8)[1]
    box = simulate(initial_density=initial, size=200, fields=["density", "velocity"], **DARK)
    contrast = amplitude_of(box.density, number)
    seen = amplitude_of(box.SKY / box.SKY.mean(), number)
    assert seen / contrast == pytest.approx(1 + rate * mu2, rel=5e-3)
    # The equation of continuity.
    slope = np.gradient(box.velocity.values, 200 / 32, axis=2)[..., 1:-1]
    wanted = -rate * mu2 * Planck18.H(8).value / 9 * box.density.values[..., 1:-1]
    np.testing.assert_allclose(slope, wanted, atol=0.04 * contrast * Planck18.H(8).value / 9)


def test_an_even_universe_has_the_global_signal():
    history, redshifts = History(xs.sky.Astrophysics(), Planck18), np.array([12.0, 16.0, 30.0])
    box = simulate(initial_density=np.zeros((4, 4, 4)), size=20, redshift=redshifts)
    np.testing.assert_allclose(box.SKY[:, 0, 0, 0], history.brightness(redshifts), rtol=0.03)


def test_a_fully_ionised_box_is_dark():
    box = simulate(12, redshift=5, escape_fraction=0.5)
    assert not box.SKY.any()
    assert not box.neutral_fraction.any()


def test_redshifts_keep_their_order_and_do_not_affect_each_other():
    assert boxes().redshift.values.tolist() == [9, 7, 14, 8]
    alone = simulate(32, size=96, redshift=7)
    xr.testing.assert_identical(alone.SKY, boxes().SKY.sel(redshift=7))


def test_the_history_is_that_of_the_boxes_and_gives_the_thomson_depth():
    ds = boxes()
    means = ds.neutral_fraction.mean(["x", "y", "z"])
    np.testing.assert_allclose(ds.mean_neutral_fraction.sel(epoch=ds.redshift), means, atol=1e-3)
    z = np.linspace(0, 35, 3501)
    ionised = 1 - np.interp(z, ds.epoch, ds.mean_neutral_fraction)
    hydrogen = Planck18.Ob0 * Planck18.critical_density0 * 0.755 / constants.m_p
    rate = constants.sigma_T * constants.c * hydrogen * (1 + z) ** 2 / Planck18.H(z)
    wanted = np.trapezoid(rate.to_value(u.one) * ionised * (1.081 + 0.081 * (z < 3)), z)
    assert ds.thomson_depth == pytest.approx(wanted, rel=0.01)
    early = simulate(32, size=96, redshift=25)
    assert early.thomson_depth == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("index", [0, 101, 250, 420, -1])
def test_each_slice_of_a_cone_is_that_of_a_box_at_its_redshift(index):
    ds = cone()
    redshift = float(ds.redshift[index])
    assert ds.z[index] == pytest.approx(Planck18.comoving_distance(redshift).value)
    box = simulate(32, size=96, redshift=redshift).isel(z=index % ds.sizes["z"] % 32)
    for name in ("SKY", "density", "neutral_fraction"):
        assert np.std(ds[name].values[..., index] - box[name].values) < 0.12 * box[name].std()
    assert ds.redshift[0] == 7
    assert ds.redshift[-2] < 15 <= ds.redshift[-1]


def test_threads_change_only_the_rounding_of_ffts():
    found = []
    for count in (1, 3):
        with dask.config.set(num_workers=count):
            found.append(simulate((56, 50, 48), seed=3, bubble_radius=3))
    for name, values in found[0].items():
        np.testing.assert_allclose(
            found[1][name], values, rtol=0, atol=1e-5 * abs(values).max().item()
        )


@pytest.mark.parametrize("when", [{"redshift": [12, 8]}, {"light_cone": (8, 8.4)}])
@pytest.mark.parametrize("place", ["stand-in", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_given_density_may_be_lazy_flipped_or_on_a_device(when, place, rng):
    xp = device.xp if place == "stand-in" else pytest.importorskip("cupy")
    initial, options = rng.normal(0, 2, (9, 12, 15)), {"fields": EVERY_FIELD, **when}
    initial.flags.writeable = False
    wanted = simulate(initial_density=initial, size=(20, 30, 25), **options)
    moved = simulate(initial_density=xp.asarray(initial), size=(20, 30, 25), **options)
    assert all(namespace(values.data) is xp for values in moved.data_vars.values())
    xr.testing.assert_allclose(dataset_to_host(moved), wanted, rtol=1e-3, atol=1e-4)
    box = xs.box(initial, size=(20, 30, 25)).isel(y=slice(None, None, -1)).transpose().chunk(4)
    with computing_forbidden():
        lazy = simulate(initial_density=box, **options)
    xr.testing.assert_equal(lazy.compute(), wanted)


@pytest.mark.gpu
def test_a_seed_gives_the_same_universe_on_the_gpu():
    found = dataset_to_host(simulate(32, size=96, redshift=8, gpu=True))
    np.testing.assert_allclose(found.density, boxes().density.sel(redshift=8), atol=1e-4)


def test_the_cosmology_travels():
    ds = simulate(8, cosmology=WMAP9)
    assert ds.cosmology == xs.box(np.ones((2, 2, 2)), size=1, cosmology=WMAP9).cosmology
    assert ds.thomson_depth != simulate(8).thomson_depth


@given(
    turnover_mass=st.sampled_from([1e6, 1e9, 1e13]),
    stellar_slope=st.sampled_from([-0.99, 2]),
    escape_slope=st.sampled_from([-3, 3]),
    stellar_fraction=st.sampled_from([1e-6, 1]),
    xray_luminosity=st.sampled_from([1e30, 1e45]),
    bubble_radius=st.sampled_from([0.01, 1000]),
    size=st.sampled_from([0.8, 16, 800]),
)
@settings(max_examples=12)
def test_extreme_parameters_give_finite_fields(**options):
    ds = simulate(8, redshift=[3, 50], fields=EVERY_FIELD, **options)
    assert all(np.isfinite(values).all() for values in ds.data_vars.values())
    assert 0 <= ds.neutral_fraction.min() <= ds.neutral_fraction.max() <= 1


COLUMNS = {"escape_fraction": [0.05, 0.1, 0.2], "turnover_mass": [1e9, 3e8, 5e8]}


@pytest.mark.parametrize("form", [dict, pd.DataFrame, lambda c: pd.DataFrame(c).to_xarray()])
def test_each_row_of_a_table_is_a_lazy_realization(form):
    with computing_forbidden():
        runs = simulate((8, 6, 10), table=form(COLUMNS), redshift=[9, 8], xray_index=2)
    assert len(set(runs.seed.values)) == 3
    last = pickle.loads(pickle.dumps(runs)).isel(realization=2).compute()
    row = {name: column[2] for name, column in COLUMNS.items()}
    alone = simulate((8, 6, 10), redshift=[9, 8], xray_index=2, seed=int(last.seed), **row)
    xr.testing.assert_equal(last.drop_vars("realization"), alone)


def test_seeds_follow_the_labels_of_rows():
    table = pd.DataFrame(COLUMNS)
    seeds = simulate(table=table).seed
    xr.testing.assert_equal(simulate(table=table[1:]).seed, seeds[1:])
    assert not np.isin(simulate(table=table, seed=1).seed, seeds).any()
    assert simulate(table={"seed": [7, 7]}).seed.values.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"escape_fracton": 0.1}, "did you mean 'escape_fraction'"),
        ({"turnover_mass": 8.7}, "turnover_mass"),
        ({"redshift": [8, 8]}, "twice"),
        ({"redshift": [8, np.nan]}, "redshift must be"),
        ({"redshift": []}, "redshift must be"),
        ({"redshift": 8, "light_cone": (6, 9)}, "either"),
        ({"light_cone": 8}, "two redshifts"),
        ({"size": 0.3}, "each cell"),
        ({"seed": -1}, "seed"),
        ({"saturated": "no"}, "saturated must be"),
        ({"fields": "spin_temperature", "saturated": True}, "no spin_temperature"),
        ({"fields": ["densty"]}, "did you mean 'density'"),
        ({"initial_density": np.ones((4, 4, 4))}, "size="),
        ({"initial_density": np.full((4, 4, 4), np.nan), "size": 8}, "missing"),
        ({"table": {"escape_fraction": [0.1, np.nan]}}, "escape_fraction"),
        ({"table": {"escape_fraction": [0.1], "xray_index": [1, 2]}}, "every row"),
        ({"table": {"F_STAR10": [0.1]}}, "no parameter 'F_STAR10'"),
        ({"table": {"seed": [0.5]}}, "seed"),
        ({"table": {}}, "every row"),
        ({"table": COLUMNS, "escape_fraction": 0.1}, "once"),
    ],
)
def test_bad_input_is_refused_by_name(options, cause):
    with pytest.raises(xs.InputError, match=cause):
        simulate(**options)


def test_galaxies_have_the_luminosity_function_and_the_bias_of_their_halos():
    box = simulate(64, size=256, saturated=True)
    galaxies = xs.simulate.first_galaxies(box, faintest=-17.25)
    counts = np.histogram(galaxies.magnitude, np.arange(-20.25, -17, 0.5))[0]
    wanted = box.luminosity_function.sel(epoch=8, magnitude=slice(-20, -17.5)) * 0.5 * 256**3
    np.testing.assert_allclose(counts, wanted, rtol=0.08)
    assert cells.galaxy_bias_ratio(box, -17) == pytest.approx(1, abs=0.15)
    near_galaxies = np.average(box.neutral_fraction, weights=cells.gridded(galaxies, box))
    assert near_galaxies < box.neutral_fraction.mean() / 2


def test_the_galaxies_of_a_cone_thin_out_with_redshift():
    galaxies = xs.simulate.first_galaxies(cone())
    sources, z = Sources(xs.sky.Astrophysics(), Planck18), cone().redshift.values
    expected = sources.luminosity_function(np.arange(-17.01, -26, -0.02), z[:, None]).sum(axis=1)
    assert galaxies.sizes["galaxy"] == pytest.approx(expected.sum() * 0.02 * 96**2 * 3, rel=0.03)
    assert galaxies.redshift.mean() == pytest.approx(np.average(z, weights=expected), abs=0.05)
    with pytest.raises(xs.InputError, match="select one redshift"):
        xs.simulate.first_galaxies(boxes())


def test_galaxies_lie_in_the_bubbles_of_an_observed_cube():
    part = cone().isel(z=slice(40, 104))
    cube = part.ska.observe("ska-low-aa4", noise=False)
    galaxies = xs.simulate.first_galaxies(part, faintest=-15, like=cube)
    prior = galaxies.ska.overdensity(like=cube).SKY
    assert xr.corr(prior, cube.neutral_fraction) < -0.3
    with pytest.raises(xs.InputError, match="like="):
        xs.simulate.first_galaxies(part).ska.overdensity(like=cube)


@pytest.mark.parametrize("faintest", [-17, -27])
def test_results_and_catalogues_are_saved_and_drawn(faintest, tmp_path):
    box = boxes().sel(redshift=8)
    for name, ds in {"box": box, "all": xs.simulate.first_galaxies(box, faintest=faintest)}.items():
        xr.testing.assert_identical(xs.open(ds.ska.save(tmp_path / f"{name}.nc")), ds)
        figure = ds.ska.plot("history" if name == "box" else None)
        assert all(ax.has_data() or faintest == -27 for ax in figure.axes)
        plt.close(figure)
