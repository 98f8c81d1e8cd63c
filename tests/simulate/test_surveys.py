import pickle

import dask
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck18
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st

import xska21 as xs
from tests.support import simulations, skies
from tests.support.scheduling import computing_forbidden
from tests.support.simulations import NO_SKY, blank

SMALL = {"channels": 70, "ra": (330, 338), "dec": (-33, -27), "n_dishes": 2}
CALLS = {
    "flat": lambda **k: xs.simulate.survey(**SMALL, ellipticity=0.05, **k),
    "healpix": lambda **k: xs.simulate.survey(**SMALL, nside=16, diameter=2, **k),
    "scan": lambda **k: xs.simulate.scan(
        **SMALL, interval=20, diode={"period": 100, "duration": 20}, **k
    ),
}
every_call = pytest.mark.parametrize("call", CALLS)


@pytest.fixture(scope="module")
def made():
    return {name: call(seed=5, chunks=None) for name, call in CALLS.items()}


@every_call
def test_the_whole_is_the_sum_of_its_parts_and_is_lazy(call, made):
    with computing_forbidden():
        assert dask.is_dask_collection(CALLS[call]())
    ds = made[call]
    assert not dask.is_dask_collection(ds)
    total = ds.COMPONENTS.sum("component", skipna=False)
    xr.testing.assert_allclose(ds.get("SKY", ds.get("SPECTRUM")), total, rtol=1e-13)
    assert (ds.COMPONENTS != 0).any([d for d in ds.COMPONENTS.dims if d != "component"]).all()


@every_call
@settings(max_examples=3)
@given(data=st.data())
def test_chunks_and_threads_change_no_bit(call, made, data):
    sizes = made[call].sizes
    chunks = {dim: data.draw(st.integers(size // 3 + 1, size)) for dim, size in sizes.items()}
    lazy = pickle.loads(pickle.dumps(CALLS[call](seed=5, chunks=chunks)))
    assert all(max(lazy.COMPONENTS.chunksizes[dim]) == size for dim, size in chunks.items())
    with dask.config.set(num_workers=data.draw(st.integers(1, 3))):
        xr.testing.assert_identical(lazy.compute(), made[call])


@pytest.mark.slow
def test_a_cluster_of_processes_changes_no_bit(made):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        for name, call in CALLS.items():
            xr.testing.assert_identical(call(seed=5).compute(), made[name])


@every_call
def test_another_seed_changes_every_random_part_but_not_the_weights(call, made):
    other = CALLS[call](seed=6, chunks=None)
    same = [
        n
        for n in other.component.values
        if other.COMPONENTS.loc[n].equals(made[call].COMPONENTS.loc[n])
    ]
    assert set(same) <= {"cmb", "receiver", "ground", "diode", "satellites"}
    xr.testing.assert_equal(other.WEIGHT, made[call].WEIGHT)


@every_call
@pytest.mark.parametrize("extension", ["zarr", "nc", "fits"])
def test_simulations_survive_files(call, made, extension, tmp_path):
    path = CALLS[call](seed=5).ska.save(tmp_path / f"x.{extension}")
    xr.testing.assert_identical(xs.open(path), made[call])


@pytest.mark.parametrize("name", xs.simulate.PRESETS)
def test_every_preset_covers_its_field(name):
    with computing_forbidden():
        whole = xs.simulate.survey(name)
    design = xs.simulate.preset(name)
    coarse = {"nside": 16, "hours": 300} if design.nside else {}
    cube = xs.simulate.survey(name, channels=3, chunks=None, **coarse)
    assert whole.sizes["frequency"] == design.channels
    assert cube.SKY.notnull().mean() > 0.9
    assert 2.8 < cube.SKY.mean() < 20


@pytest.mark.parametrize(
    "kind",
    simulations.NOISE_CASES,
)
def test_noise_follows_the_radiometer_equation(kind):
    assert simulations.noise_over_radiometer(kind) == pytest.approx(1, abs=0.01)


def test_the_weights_are_those_of_the_binned_scan():
    cube, scan = xs.simulate.survey(hours=9, **SMALL), xs.simulate.scan(hours=9, **SMALL)
    wanted = np.outer(scan.WEIGHT.sum("antenna_name"), simulations.hits(cube, scan))
    np.testing.assert_allclose(cube.WEIGHT.values.reshape(70, -1), wanted)
    assert wanted[0].std() > 0.1 * wanted[0].mean()


@pytest.mark.parametrize("grid", [{}, {"nside": 64, "diameter": 6}])
def test_a_survey_is_its_true_sky_observed(grid):
    design = {"channels": 6, "dec": (-45, -15), "seed": 2, **grid}
    survey = xs.simulate.survey(
        beam="gaussian", strategy="uniform", noise=False, chunks=None, **design
    )
    sky = xs.simulate.sky(chunks=None, **design)
    xr.testing.assert_equal(
        xs.simulate.component("hi", **design).SKY, sky.COMPONENTS.sel(component="hi", drop=True)
    )
    seen = sky.ska.observe("meerklass-l", beam="gaussian", diameter=grid.get("diameter", 13.5))
    places = survey.ska.sky_positions()
    inner = (np.abs(places.ra - 345) < 7) & (np.abs(places.dec + 30) < 8)
    dims = survey.SKY.dims
    error = (seen.COMPONENTS - survey.COMPONENTS).where(inner).std(dims) / (
        survey.COMPONENTS.std(dims) + 1e-6
    )
    assert error.max() < 2e-3
    xr.testing.assert_allclose(seen.WEIGHT, survey.WEIGHT)
    xr.testing.assert_allclose(seen.COMPONENTS.sum("component"), seen.SKY)


def test_like_gives_the_grid_in_its_own_order():
    like = blank("flat", np.linspace(900e6, 950e6, 6), side=20, center=(10, -20), cosmology="WMAP9")
    turned = like.isel(frequency=[5, 0, 3, 1, 2, 4], x=slice(None, None, -1)).transpose(
        "x", "frequency", "y"
    )
    plain, found = xs.simulate.survey(like=like), xs.simulate.survey(like=turned)
    assert found.SKY.dims == turned.SKY.dims
    xr.testing.assert_equal(found.SKY, plain.SKY.reindex_like(turned).transpose(*turned.SKY.dims))
    assert found.cosmology == like.cosmology


def test_each_split_and_each_node_gets_noise_of_its_own():
    sky = blank("flat", np.linspace(900e6, 950e6, 6), side=40)
    splits = sky.assign(SKY=sky.SKY.expand_dims(split=2).assign_attrs(units="mK")).ska.observe()
    tree = xr.DataTree.from_dict({"a": sky, "b": sky}).ska.observe()
    for first, second in (splits.SKY.values, [tree[n].SKY.values for n in "ab"]):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.04
    assert (splits.SKY * splits.WEIGHT**0.5).std() == pytest.approx(1, abs=0.02)
    assert splits.SKY.std() == pytest.approx(1e3 * tree["a"].SKY.std().item(), rel=0.03)


def test_a_default_survey_cleans_to_its_signal_and_is_simulated_once():
    from dask.callbacks import Callback

    survey, keys = xs.simulate.survey(channels=64, hours=2000, interval=20), []
    cleaned = survey.ska.clean(n_modes=6)
    with Callback(pretask=lambda key, *_: keys.append(key)):
        cleaned = cleaned[["SKY"]].compute(optimize_graph=False)
    assert sum(str(key[0]).startswith("observed") for key in keys) == 6
    hi = survey.COMPONENTS.sel(component="hi")
    assert xr.corr(cleaned.SKY, hi - hi.mean(["y", "x"])) > 0.5


@pytest.mark.parametrize("grid", ["flat", "healpix"])
@pytest.mark.slow
def test_galaxies_trace_the_matter_of_the_hi(grid):
    frequency = np.linspace(1000e6, 1040e6, 48) + 300e6 * (grid == "healpix")
    like = blank(grid, frequency, nside=16, side=48, center=(0, 50))
    like.attrs["frame"], r = (
        "galactic",
        skies.distances(np.r_[frequency - 20e6 / 47, frequency[-1] + 20e6 / 47]),
    )
    area = 4 * np.pi if grid == "healpix" else np.radians(48 * 0.3) ** 2
    expected = 0.02 * area * -np.diff(r**3)[:, None] / 3
    model, slopes, totals = xs.sky.HI(bias=0.8, shot_noise=0, redshift_space=False), [], []
    for seed in range(4):
        found = xs.simulate.galaxies(like=like, seed=seed, density=0.02, bias=1.2, hi=model)
        place = angles_on(found, grid)
        channel = np.round((skies.REST / (1 + found.redshift.values) - frequency[0]) / (40e6 / 47))
        voxel = channel.astype(int) * like.SKY[0].size + simulations.pixels_of(like, *place)
        counts = np.bincount(voxel, minlength=like.SKY.size).reshape(48, -1)
        hi = xs.simulate.component(model, like=like, seed=seed).SKY.values.reshape(48, -1)
        hi /= model.mean_temperature(skies.REST / frequency - 1, Planck18)[:, None]
        fields = [
            (x - 1).reshape(6, 8, -1).mean(axis=1)
            for x in (counts / expected * counts.shape[1], hi)
        ]
        slopes.append(np.sum(fields[0] * fields[1]) / np.sum(fields[1] ** 2))
        totals.append(counts.sum() / expected.sum())
    assert np.mean(slopes) == pytest.approx(1.5, rel=0.06)
    assert np.mean(totals) == pytest.approx(1, abs=0.05)


def angles_on(catalogue, grid):
    from astropy.coordinates import SkyCoord

    places = SkyCoord(catalogue.ra.values, catalogue.dec.values, unit="deg")
    return (
        (places.ra.deg, places.dec.deg)
        if grid == "flat"
        else (places.galactic.l.deg, places.galactic.b.deg)
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("meerklas-l", {}, "no preset 'meerklas-l'; did you mean 'meerklass-l'"),
        ("meerklass-l", {"hour": 3}, "did you mean 'hours'"),
        ("meerklass-l", {"dec": (62, 70)}, "declination 70.0° never rises for MeerKAT"),
        ("meerklass-l", {"dec": (62, 70), "strategy": "random"}, "never rises for"),
        ("meerklass-l", {"dec": (62, 70), "strategy": "uniform"}, "never rises for"),
        ("fast", {"dec": (-30, -28)}, "never rises above its limit of 50°"),
        ("meerklass-l", {"dec": (0, 10), "elevation": 60}, "never rises to elevation 60°"),
        ("meerklass-l", {"dec": (-90, -80), "nside": 64}, "too near the pole"),
        ("meerklass-l", {"ra": (0, 120)}, "projection distorts"),
        ("meerklass-l", {"band": (900, 1000)}, "cannot be in Hz"),
        ("meerklass-l", {"hours": -1}, "hours must be over 0"),
        ("meerklass-l", {"hours": 1e7}, "over the limit"),
        ("meerklass-l", {"pixel_size": 1e-5}, "over the limit"),
        ("meerklass-l", {"pixel_size": 1, "nside": 8}, "either pixel_size"),
        ("meerklass-l", {"dishes": 4}, "give n_dishes=4"),
        ("meerklass-l", {"hi": "lognormal"}, "model from xs.sky"),
        ("meerklass-l", {"strategy": "random", "elevation": 40}, "no option of Random"),
        ("meerklass-l", {"chunks": {"z": 4}}, "no dimension 'z'"),
        ("meerklass-l", {"seed": -1}, "seed must be a whole number"),
        ("meerklass-l", NO_SKY | {"noise": False}, "keep at least one"),
    ],
)
def test_an_impossible_survey_is_refused_at_the_call(name, options, message):
    with computing_forbidden(), pytest.raises(xs.InputError, match=message):
        xs.simulate.survey(name, **options)


def test_a_sky_that_cannot_be_observed_is_refused():
    sky = blank("flat", np.array([900e6, 910e6]), side=8)
    with pytest.raises(xs.InputError, match="has a beam already"):
        sky.ska.observe().ska.observe()
    with pytest.raises(xs.InputError, match="no preset receives"):
        sky.assign_coords(frequency=[100e6, 110e6]).ska.observe()
    with pytest.raises(xs.InputError, match="omit channels="):
        sky.ska.observe(channels=4)
    with pytest.raises(xs.InputError, match="never rises"):
        blank("flat", np.array([900e6, 910e6]), side=8, center=(0, 75)).ska.observe()


def test_one_map_can_be_seen_through_a_beam_but_has_no_noise_level():
    cube, directions, middle = simulations.point_source("flat", np.array([1e9]))
    seen = cube.ska.observe(noise=False, beam="gaussian")
    width = simulations.fitted_widths(seen, directions, middle, simulations.BEAMS["gaussian"][0])
    np.testing.assert_allclose(width, seen.beam_fwhm, rtol=1e-3)
    with pytest.raises(xs.InputError, match="width of a lone channel"):
        cube.ska.observe()
