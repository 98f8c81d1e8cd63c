from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from distributed import Client
from scipy import signal, stats

import xska21 as xs
from xska21.inference.chains import Chains, Draw
from xska21.inference.posteriors import labelled_draws, mean_and_deviation, posterior_tree
from xska21.numerics.antithetic import antithetic_step
from xska21.numerics.convergence import effective_size, r_hat
from xska21.numerics.random import stream


@dataclass(frozen=True)
class Walk:
    memory: float = 0.3
    dies_at: int = -1

    def start(self, key):
        return {"x": 3 * stream(*key).normal(size=2)}

    def step(self, state, key, number):
        if number == self.dies_at:
            raise MemoryError
        x = self.memory * state["x"] + np.sqrt(1 - self.memory**2) * stream(*key).normal(size=2)
        return Draw({"x": x}, {"x": x}, {"diverging": False}, {"twice": 2 * x})


def tree_of(records):
    return posterior_tree(labelled_draws(records, {"x": (("side",), "K")}), xr.Dataset())


def test_maps_are_the_moments_of_the_draws_and_good_chains_converge():
    records = Chains(draws=200, warmup=10, chains=3).run(Walk())
    tree, (mean, deviation) = tree_of(records), mean_and_deviation(records, "twice", np.empty(0))
    assert tree.converged
    assert tree.posterior.x.sizes == {"chain": 3, "draw": 200, "side": 2}
    np.testing.assert_allclose(mean, 2 * tree.posterior.x.mean(["chain", "draw"]))
    np.testing.assert_allclose(deviation, 2 * tree.posterior.x.std(["chain", "draw"], ddof=1))
    assert list(tree.diagnostics.parameter) == ["x[0]", "x[1]"]


@pytest.mark.parametrize("memory", [0.999, 1])
def test_chains_that_have_not_converged_say_so(memory):
    with pytest.warns(xs.ConvergenceWarning, match=r"R-hat of x\[.*effective draws") as caught:
        tree = tree_of(Chains(draws=200).run(Walk(memory)))
    assert caught[0].filename == __file__
    assert not tree.converged
    assert tree.attrs["convergence"] == str(caught[0].message)


@pytest.mark.parametrize("step", [5, 90])
def test_a_killed_chain_resumes_with_the_same_draws(step, tmp_path):
    chains = Chains(draws=150, warmup=20, checkpoint=tmp_path / "deep" / "chains")
    with pytest.raises(MemoryError):
        chains.run(Walk(dies_at=step))
    resumed, whole = chains.run(Walk(dies_at=0)), Chains(draws=150, warmup=20).run(Walk())
    xr.testing.assert_identical(tree_of(resumed), tree_of(whole))
    np.testing.assert_array_equal(resumed[1].sums["twice"], whole[1].sums["twice"])
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["chains"]


def test_another_file_is_never_taken_for_a_checkpoint(tmp_path):
    Chains(draws=9, checkpoint=tmp_path / "chains").run(Walk())
    (tmp_path / "notes").write_text("precious")
    np.save(tmp_path / "array.npy", np.ones(3))
    for name, options, message in [
        ("notes", {}, "not a checkpoint"),
        ("array.npy", {}, "not a checkpoint"),
        (".", {}, "not a checkpoint"),
        ("chains", {"seed": 1}, "other data or options"),
        ("chains", {"draws": 8}, "has 9 draws"),
    ]:
        with pytest.raises(xs.InputError, match=message):
            Chains(checkpoint=tmp_path / name, **options).run(Walk())
    assert (tmp_path / "notes").read_text() == "precious"


@pytest.mark.parametrize("memory", [-0.3, 0, 0.8])
def test_effective_size_is_that_of_an_autoregression(memory, rng):
    draws = signal.lfilter([1], [1, -memory], rng.normal(size=(4, 2000, 8)), axis=1)
    wanted = 8000 * (1 - memory) / (1 + memory)
    assert effective_size(np.exp(draws)).mean() == pytest.approx(wanted, rel=0.1)
    assert r_hat(draws).max() < 1.02
    for spoilt in (draws + 3 * np.eye(4, 1)[..., None], draws * (1 + 3 * np.eye(4, 1)[..., None])):
        assert r_hat(spoilt).min() > 1.1


def test_antithetic_steps_keep_any_density(rng):
    def density(x):
        return np.logaddexp(
            stats.norm.logpdf(x, -1, 0.02), np.log(3) + stats.expon.logpdf(x + 1e-9)
        )

    now = np.where(rng.random(3000) < 0.25, rng.normal(-1, 0.02, 3000), rng.exponential(size=3000))
    with np.errstate(invalid="ignore"):
        then = antithetic_step(density, now, np.outer([-1.5, 30], np.ones(3000)), rng)
    assert (
        stats.kstest(then, lambda x: stats.norm.cdf(x, -1, 0.02) / 4 + 0.75 * stats.expon.cdf(x))[1]
        > 0.01
    )
    now = rng.gamma(3, size=500)
    then = antithetic_step(lambda x: 2 * np.log(x) - x, now, np.outer([1e-9, 1e3], now**0), rng)
    assert stats.spearmanr(now, then)[0] < -0.8


@pytest.mark.slow
def test_a_cluster_gives_the_same_draws(tmp_path):
    chains = Chains(draws=150, checkpoint=tmp_path / "chains")
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        found = chains.run(Walk())
    xr.testing.assert_identical(tree_of(found), tree_of(Chains(draws=150).run(Walk())))
