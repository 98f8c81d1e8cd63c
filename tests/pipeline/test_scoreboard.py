from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import device
from tests.support.boards import Refusing, Scaled, survey
from xska21.core.backend import beside
from xska21.pipeline.entrants import entrants


@pytest.fixture(scope="module")
def board():
    return xs.compare(survey(), ["pca", Refusing(1), ("polynomial", {"degree": 3})], n_modes=[2, 3])


def assert_same_scores(found, wanted):
    found, wanted = (b.drop_vars("run_time") for b in (found, wanted))
    xr.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


def test_scores_of_a_cleaning_that_only_scales():
    """With foregrounds twice the truth, SKY is three times it."""
    cube = survey()
    truth = cube.COMPONENTS.sel(component=["hi", "noise"]).sum("component")
    cube = cube.assign(SKY=(3 * truth).assign_attrs(units="K"))
    methods = {"half": Scaled(0.5), "third": Scaled(1 / 3), "cut": Scaled(1 / 3, first=5)}
    found = xs.compare(cube, methods)
    share = np.array([0.5, 1 / 3, 1 / 3])
    for name in ("error", "radial_error", "worst_radial_error", "angular_error"):
        np.testing.assert_allclose(found[name], (3 * share) ** 2 - 1, atol=1e-5)
    np.testing.assert_allclose(found.leakage, (2 * share) ** 2, rtol=1e-5)
    np.testing.assert_allclose(found.loss, 1 - share**2, rtol=1e-5)
    np.testing.assert_allclose(found.kept, [1, 1, 0.75])
    assert found.ranking[0] == 3
    assert found.n_modes.isnull().all()


def test_methods_are_ranked_and_a_refusal_is_listed(board):
    assert list(board.method) == ["pca n_modes=2", "pca n_modes=3", "Refusing", "polynomial"]
    np.testing.assert_array_equal(board.n_modes, [2, 3, np.nan, 4])
    np.testing.assert_array_equal(board.ranking, [3, 1, np.nan, 2])
    assert list(board.reason) == ["", "", "it needs a prior; give one", ""]
    assert board.leakage[0] > 10
    assert (board.run_time.dropna("method") > 0).all()


def test_the_summaries_are_those_of_the_judged_bins(board):
    one = board.sel({"method": "pca n_modes=3"})
    assert one.radial_residual[0] < -0.5
    judged = one.radial_residual.where(one.mode >= 5)
    assert one.worst_radial_error == abs(judged).max() < 0.05
    np.testing.assert_allclose(one.radial_error, np.sqrt((judged**2).mean()))
    # Three of 32 channels' worth of white power is gone from every map.
    np.testing.assert_allclose(one.angular_error, 3 / 32, atol=0.02)
    window = survey().ska.pspec("angular").beam_window.mean("frequency")
    np.testing.assert_array_equal(one.angular_residual.notnull(), window >= 0.1)
    assert 0 < one.angular_residual.count() < one.sizes["ell"]


@pytest.mark.parametrize("extension", ["zarr", "nc", "fits"])
def test_scoreboards_and_surveys_survive_files(board, tmp_path, extension):
    xr.testing.assert_identical(xs.open(board.ska.save(tmp_path / f"b.{extension}")), board)
    saved = xs.open(survey().ska.save(tmp_path / f"s.{extension}"))
    assert_same_scores(xs.compare(saved, "pca"), xs.compare(survey(), "pca"))


def test_order_and_device_change_nothing():
    cube = survey().isel(frequency=slice(None, None, -1)).transpose()
    cube = cube.copy(data={k: beside(v.data, device.xp.empty(0)) for k, v in cube.items()})
    assert_same_scores(cube.ska.compare("pca"), survey().ska.compare("pca"))


def test_several_healpix_surveys_with_gaps_are_ranked_by_their_mean():
    flag = xr.Variable("frequency", np.arange(32) == 9)
    surveys = [survey(seed, (32, 768)).assign(FLAG=flag) for seed in range(2)]
    found = xs.compare(iter(surveys), "pca", n_modes=[6, 3])
    assert found.error.dims == ("realization", "method")
    assert list(found.ranking) == [2, 1]
    np.testing.assert_allclose(found.error[1, 1], xs.compare(surveys[1], "pca", n_modes=3).error)
    with pytest.raises(xs.InputError, match="surveys differ"):
        xs.compare([surveys[0], survey()], "pca")


class Compiling(Scaled):
    clock = 0.0

    def fit(self, cube):
        Compiling.clock += 2 if Compiling.clock else 60
        return xr.Dataset()


def test_the_first_call_is_not_timed(monkeypatch):
    monkeypatch.setattr("xska21.pipeline.scoring.perf_counter", lambda: Compiling.clock)
    assert xs.compare(survey(), Compiling(1)).run_time == 2


def test_modes_along_scales_are_averaged():
    @dataclass(frozen=True)
    class Scales(Scaled):
        def fit(self, cube):
            return xr.Dataset({"n_modes": ("scale", [3, 6])})

    assert xs.compare(survey(), Scales(1)).n_modes == 4.5


def test_a_list_is_a_chain():
    found = xs.compare(survey(), [[("polynomial", {"degree": 0}), "pca"]], n_modes=[1, 3])
    assert list(found.method) == ["polynomial+pca n_modes=1", "polynomial+pca n_modes=3"]
    assert list(found.n_modes) == [2, 4]
    assert found.leakage[1] < 0.05 < found.leakage[0]


def test_n_modes_goes_to_named_methods_that_take_it():
    everyone = entrants(None, 4)
    assert list(everyone) == list(xs.foregrounds.METHODS)
    assert everyone["pca"][0].n_modes == 4
    assert everyone["polynomial"] == [xs.foregrounds.Polynomial()]
    own = entrants({"a": xs.foregrounds.PCA(), "b": ("pca", {"n_modes": 2}), "c": "PCA"}, 4)
    assert [method.n_modes for (method,) in own.values()] == [None, 2, 4]


@pytest.mark.parametrize(
    ("change", "methods", "message"),
    [
        (lambda s: s, ["pca", "pca"], "listed twice"),
        (lambda s: s, ["pac"], "no method 'pac'"),
        (lambda s: s, [], "no method to compare"),
        (lambda s: [], "pca", "no survey"),
        (lambda s: s.drop_dims("component"), "pca", "needs the true signal"),
        (lambda s: s.SKY, "pca", "needs the true signal"),
        (lambda s: s.SKY.values, "pca", "expected xarray data"),
        (lambda s: s.ska.clean(), "pca", "cleaned already"),
        (lambda s: s.expand_dims(split=2), "pca", "split dimension"),
        (lambda s: s.isel(frequency=slice(8)), "pca", "no radial mode past the first 4"),
        (lambda s: s.assign(SKY=s.SKY.assign_attrs(units="mK")), "pca", "units"),
    ],
)
def test_what_cannot_be_compared_is_refused(change, methods, message):
    with pytest.raises(xs.InputError, match=message):
        xs.compare(change(survey()), methods)
