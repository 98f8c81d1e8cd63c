import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import xarray as xr
from matplotlib.figure import Figure

import xska21 as xs
from tests.support.device import DeviceArray
from tests.support.scan_posteriors import covered, residuals, sampled, simulated, true_gains
from tests.support.scheduling import computing_forbidden
from xska21.core.model import voxels_of
from xska21.geometry.grid import grid_of
from xska21.inference.scans.likelihood import Evidence
from xska21.inference.scans.noise import Noise, drifts_at, knee_and_alpha
from xska21.inference.scans.posterior import scan_sampler
from xska21.inference.scans.reading import Gains
from xska21.inference.scans.sampler import ScanSampler
from xska21.inference.scans.spectrum import PowerLaw
from xska21.plotting.posterior_maps import draw_posterior_maps

FLICKER = {"knee": 0.03, "alpha": 1.6, "beta": 1.0}
BRIEF = {"draws": 4, "warmup": 1, "chains": 1}
WHITE = 1e-3


@pytest.fixture(scope="module")
def survey():
    field = {"ra": (0, 4), "dec": (-31.5, -28.5)}
    return simulated(FLICKER, 3, flagged=0.2, band=32, channels=2, field=field, diode=True)


@pytest.fixture(scope="module")
def tree(survey):
    return sampled(survey[0], reference=survey[1], draws=40, warmup=5)


def toy(rng, dishes=2, channels=2, times=90):
    """Dishes that wander apart over 3 × 3 level pixels, in two stretches with uneven times."""
    like = xs.cube(
        rng.normal(0, 0.1, (channels, 3, 3)),
        frequency=1e9 + 1e6 * np.arange(channels),
        pixel_size=1,
    )
    pixel = rng.integers(9, size=(2 * times, dishes))
    ra, dec = (angle.ravel()[pixel] for angle in grid_of(like).sky_angles())
    time = np.cumsum(rng.choice([1.0, 1.0, 1.0, 2.5], 2 * times)) + 500 * (
        np.arange(2 * times) >= times
    )
    data = 15 + like.SKY.values.reshape(channels, 9).T[pixel]
    drift = np.cumsum(rng.normal(0, 0.3, data.shape), axis=0)
    data = data * (1 + WHITE * (rng.standard_normal(data.shape) + drift))
    flag, weight = rng.random(data.shape) < 0.2, rng.uniform(0.5, 2, data.shape)
    scan = xs.scan(data, time=time, frequency=like.frequency.values, ra=ra, dec=dec)
    return (
        scan.assign(WEIGHT=(scan.SPECTRUM.dims, weight), FLAG=(scan.SPECTRUM.dims, flag)),
        like,
        pixel,
    )


def toy_sampler(scan, like, degree, error):
    gains = Gains(degree, None, (error, error), 1.0)
    return scan_sampler(scan, voxels_of(like).drop_vars("frequency"), gains, False)[0]


def dense_noise(drifts, column, time, weight):
    lags = np.abs(time[:, None] - time)[..., None]
    return np.exp(-lags * drifts.rates) @ drifts.variances[:, column] + np.diag(1 / weight)


@pytest.mark.parametrize("span", [60.0, 2000.0, 1e5])
def test_the_terms_follow_the_power_law_and_stay_positive(span):
    law, alpha = PowerLaw(2.0, span), np.linspace(0.5, 3, 38)
    frequency, kept = np.geomspace(1e-4 / span, 0.25, 400)[:, None], np.exp(-2 * law.rates)
    terms = (1 - kept**2) / np.abs(1 - kept * np.exp(4j * np.pi * frequency)) ** 2
    ratio = terms @ law.drifts(np.full(38, 0.02), alpha).variances / (0.02 / frequency) ** alpha
    inner = (frequency[:, 0] > 4 / span) & (frequency[:, 0] < 0.2)
    assert ratio.min() > 0
    assert np.abs(ratio[inner] - 1).max() < 0.08
    assert np.std(ratio[inner]) < 0.025


def test_the_likelihood_is_a_dense_choleskys(rng):
    scan, like, _ = toy(rng)
    sampler = toy_sampler(scan, like, 3, 0.01)
    drifts = drifts_at(sampler.noise.law, rng.normal(0, 1.5, (3, 4, 2)))
    white = WHITE * rng.uniform(0.5, 2, (3, 4))
    for line in sampler.lines:
        stretch, found = line.stretch, sum(Evidence.of(line, line.columns[-1], drifts).at(white))
        for trial, series in np.ndindex(3, 4):
            good = stretch.weight[:, series] > 0
            noise = dense_noise(
                drifts, 4 * trial + series, stretch.clock[good], stretch.weight[good, series]
            )
            slopes, residual = line.columns[:-1, good, series].T, line.columns[-1, good, series]
            spread = slopes * stretch.width[series]
            root = np.linalg.cholesky(white[trial, series] ** 2 * noise + spread @ spread.T)
            left = np.linalg.solve(root, residual - slopes @ (stretch.mean - line.terms)[series])
            exact = left @ left + 2 * np.log(root.diagonal()).sum()
            assert found[trial, series] == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize(("degree", "error"), [(0, 1e-9), (2, 0.003)], ids=["known", "free"])
def test_draws_under_a_known_noise_match_the_dense_posterior(rng, degree, error):
    scan, like, pixel = toy(rng, channels=1)
    sampler, count = toy_sampler(scan, like, degree, error), 1500
    drifts = sampler.noise.law.drifts(np.array([0.05, 0.2]), np.array([2.0, 1.2]))
    weightings = sampler.weightings(drifts, np.full(2, WHITE))
    draws = [sampler.fields(weightings, rng)[:2] for _ in range(count)]
    draws = np.array([np.r_[(sampler.best + x)[:, 0], terms.ravel()] for x, terms in draws])

    # The same model, differentiated numerically: modes, then the terms of each series.
    modes, size = sampler.modes.shape[1], degree + 2
    centre = np.r_[np.zeros(modes), *(line.stretch.mean.ravel() for line in sampler.lines)]
    width = np.r_[sampler.power[:, 0] ** 0.5, *(ln.stretch.width.ravel() for ln in sampler.lines)]
    point, precision, pull = draws.mean(axis=0), np.diag(width**-2), 0.0
    for number, (half, dish) in enumerate(np.ndindex(2, 2)):
        run = np.arange(90) + 90 * half
        time, good = scan.time.values[run], ~scan.FLAG.values[run, dish, 0]
        across = 2 * (time - time[0]) / np.ptp(time) - 1

        def model(x, number=number, pixels=pixel[run, dish], across=across, good=good):
            terms = x[modes + size * number :][:size]
            gain = np.polynomial.legendre.legval(across, np.r_[1, terms[1:-1]])
            return (gain * (terms[0] * (sampler.modes @ x[:modes])[pixels] + terms[-1]))[good]

        steps = 1e-4 * np.eye(len(point))
        slopes = (
            np.array([model(point + h) - model(point - h) for h in steps]) / 2e-4 / model(point)
        )
        weight = scan.WEIGHT.values[:, dish, 0]
        weight = weight[run][good] / np.median(weight[~scan.FLAG.values[:, dish, 0]])
        noise = WHITE**2 * dense_noise(drifts, dish, time[good], weight)
        weighed = np.linalg.solve(noise, slopes.T).T
        precision += weighed @ slopes.T
        pull += weighed @ (scan.SPECTRUM.values[run, dish, 0][good] / model(point) - 1)
    root = scipy.linalg.cho_factor(precision)
    mean = point + scipy.linalg.cho_solve(root, pull + (centre - point) / width**2)
    scores = (draws - mean) @ np.triu(root[0]).T
    assert np.abs(scores.mean(axis=0)).max() < 4 / count**0.5
    assert np.abs(np.cov(scores.T) - np.eye(len(mean))).max() < 5.5 / count**0.5


def test_draws_of_the_noise_match_a_sum_over_a_grid(rng):
    scan, like, _ = toy(rng, dishes=1, channels=1, times=60)
    law, lines = (sampler := toy_sampler(scan, like, 1, 0.01)).noise.law, sampler.lines
    places = np.stack(np.meshgrid(*[np.linspace(-7, 7, 36)] * 2), axis=-1).reshape(-1, 1, 2)
    found = [Evidence.of(ln, ln.columns[-1], drifts_at(law, places)) for ln in lines]
    whites = WHITE * np.geomspace(0.05, 2, 50)
    energy = np.array([sum(sum(e.at(np.array([w]))) for e in found) for w in whites])[..., 0]
    density = np.exp((energy.min() - energy) / 2) * scipy.stats.logistic.pdf(places[:, 0]).prod(1)
    density /= density.sum()

    # The same series many times over, as so many chains.
    many = scan.isel(antenna_name=[0] * 150).drop_vars("antenna_name")
    lines = [
        line.stretch.about(ln.terms.repeat(150, axis=0), sampler.modes @ sampler.best)
        for line, ln in zip(toy_sampler(many, like, 1, 0.01).lines, lines, strict=True)
    ]
    fields = (sampler.noise.centre, sampler.noise.root, sampler.noise.white, sampler.noise.count)
    noise, kept = Noise(law, *(a.repeat(150, axis=0) for a in fields)), []
    state = noise.scattered(rng)
    for _ in range(30):
        state = noise.draw(state, lines, [line.columns[-1] for line in lines], rng)[0]
        kept.append(np.log([*knee_and_alpha(law, state["place"]), state["white"]]))
    grid = [*np.log(knee_and_alpha(law, places[:, 0])), np.log(whites)[:, None]]
    for values, draws in zip(grid, np.hstack(kept[10:]), strict=True):
        mean = np.sum(density * values)
        spread = np.sum(density * (values - mean) ** 2) ** 0.5
        assert abs(draws.mean() - mean) < 0.1 * spread
        assert draws.std() == pytest.approx(spread, rel=0.12)


def test_it_recovers_a_flagged_scan(survey, tree):
    scan, posterior = survey[0], tree.posterior
    assert posterior.gain.dims[2:] == ("stretch", "antenna_name", "frequency", "degree")
    assert 0.45 < covered(posterior.gain, true_gains(scan)).mean() < 0.9
    assert posterior.gain.std(("chain", "draw")).max() < 0.003
    for name in ("knee", "alpha"):
        logs = np.log(posterior[name] / FLICKER[name])
        assert (abs(logs.mean(("chain", "draw"))) < 3.5 * logs.std(("chain", "draw"))).all()
        assert logs.std(("chain", "draw")).max() < 0.6
    assert 0.75 < float((tree.maps.z_score**2).mean()) ** 0.5 < 1.25
    level = (scan.SPECTRUM / scan.GAIN).where(~scan.noise_diode).mean()
    assert posterior.system_temperature.mean() == pytest.approx(float(level), rel=0.005)
    assert abs(tree.maps.sky_mean.mean(("y", "x"))).max() < 1e-9


def test_its_map_beats_high_pass_and_wiener(survey):
    found = residuals(*survey, draws=20)
    assert max(found["gibbs"], found["gibbs, raw"]) < 0.8 * found["wiener"]


def test_a_killed_chain_resumes_with_the_same_draws(rng, tmp_path, monkeypatch):
    scan, like, _ = toy(rng)
    options, step = {"like": like, "draws": 12, "warmup": 2, "seed": 4}, ScanSampler.step
    whole, taken = sampled(scan, **options), []

    def counted(self, state, key, number):
        taken.append(number)
        if number == 10 and taken[0] == 0:
            raise KeyboardInterrupt
        return step(self, state, key, number)

    monkeypatch.setattr(ScanSampler, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        sampled(scan, checkpoint=tmp_path / "chains", **options)
    taken[:] = [-1]
    resumed = sampled(scan, checkpoint=tmp_path / "chains", **options)
    assert 0 not in taken
    for group in ("posterior", "sample_stats", "maps"):
        xr.testing.assert_equal(resumed[group].dataset, whole[group].dataset)
    with pytest.raises(xs.InputError, match="other data"):
        sampled(scan, checkpoint=tmp_path / "chains", degree=2, **options)


def test_flagged_values_order_chunks_and_devices_do_not_matter(rng):
    scan, like, _ = toy(rng)
    first = sampled(scan, like=like, **BRIEF)
    spoilt = scan.assign(SPECTRUM=scan.SPECTRUM.where(~scan.FLAG, -1e30))
    back = {"frequency": slice(None, None, -1)}
    turned = spoilt.isel(time=slice(None, None, -1), **back).transpose("frequency", ...)
    second = sampled(turned.chunk(time=50), like=like, **BRIEF)
    third = sampled(scan.map(lambda a: a.copy(data=DeviceArray(a.data))), like=like, **BRIEF)
    for group in ("posterior", "maps"):
        xr.testing.assert_allclose(first[group].to_dataset(), second[group].to_dataset().isel(back))
    np.testing.assert_allclose(third.maps.sky_mean.data.get(), first.maps.sky_mean)


def test_series_without_data_are_nan_and_leave_the_rest_to_converge(rng):
    scan, like, _ = toy(rng, channels=3)
    scan.FLAG[:, :, 1] = scan.FLAG[:90, 0, 0] = scan.FLAG[:, 1, 2] = True
    found = xs.inference.gibbs(scan, like=like, draws=250, warmup=10)
    dead = np.array([[0, 1, 0], [0, 1, 1]], bool)
    assert (found.posterior.knee.isnull() == dead).all()
    dead = np.array([dead | np.eye(2, 3, dtype=bool) * [1, 0, 0], dead])
    assert (found.posterior.system_temperature.isnull() == dead).all()
    assert found.maps.sky_std.isnull().all(("y", "x")).values.tolist() == [False, True, False]
    assert found.converged


def test_a_scan_that_states_no_beam_is_seen_to_be_smooth(survey):
    scan, sky = survey
    scan = scan.drop_vars(["beam_fwhm", "beam_shape"]).isel(frequency=[0])
    usual, smooth, level = (
        sampled(scan, reference=sky, smooth=choice, **BRIEF).maps.residual
        for choice in (None, True, False)
    )
    xr.testing.assert_equal(usual, smooth)
    assert smooth.std() < level.std()


def test_a_diode_turns_any_unit_into_kelvin(survey):
    scan, sky = survey
    counts = scan.assign(SPECTRUM=(4096 * scan.SPECTRUM).assign_attrs(units="count"))
    first, second = (sampled(each, like=sky, **BRIEF) for each in (scan, counts))
    np.testing.assert_allclose(second.maps.sky_mean, first.maps.sky_mean, atol=1e-6)
    np.testing.assert_allclose(second.posterior.gain / 4096, first.posterior.gain, atol=1e-7)
    assert second.posterior.gain.units == "ct / K"


def test_without_a_diode_the_mean_gain_keeps_its_prior(rng):
    scan, like, _ = toy(rng, dishes=1, channels=1)
    milli = scan.assign(SPECTRUM=(1e3 * scan.SPECTRUM).assign_attrs(units="mK"))
    found = sampled(milli, reference=like, gain_error=0.04, draws=200, warmup=5, chains=1)
    mean = found.posterior.gain.sel(degree=0).mean("stretch") / 1e3
    assert float(mean.mean()) == pytest.approx(1, abs=0.007)
    assert float(mean.std()) == pytest.approx(0.04 / 2**0.5, rel=0.2)
    assert abs(found.maps.z_score).max() < 4


def test_the_tree_is_saved_and_drawn(survey, tree, tmp_path):
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "tree.nc", engine="h5netcdf") as again:
        xr.testing.assert_equal(again, tree)
        maps = again.maps.to_dataset().load()
    for shown, titles in [
        (maps, ["Residual", "Uncertainty", "Z-score"]),
        (maps[["sky_mean", "sky_std"]], ["Mean", "Uncertainty", "Significance"]),
    ]:
        axes = Figure().subplots(1, 3)
        draw_posterior_maps(axes, shown)
        assert [ax.get_title().split(",")[0] for ax in axes] == titles
        drawn = axes[1].collections[0].get_array().filled(np.nan)
        np.testing.assert_allclose(drawn, 1e3 * maps.sky_std[1])


def test_a_scan_that_is_too_large_is_refused_unread():
    scan = xs.simulate.scan(n_dishes=4, systematics=False)
    with computing_forbidden():
        with pytest.raises(xs.InputError, match="limit of 2,097,152"):
            xs.inference.gibbs(scan)
        with pytest.raises(xs.InputError, match="limit of 4,096"):
            xs.inference.gibbs(scan.isel(frequency=[0]), pixel_size=0.02)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s.assign(SPECTRUM=s.SPECTRUM - 15), {}, "total power"),
        (lambda s: s.assign(SPECTRUM=s.SPECTRUM.assign_attrs(units="count")), {}, "the scale"),
        (lambda s: s.assign(FLAG=s.FLAG | True), {}, "check the flags"),
        (lambda s: s.isel(time=slice(8)), {}, "long enough"),
        (lambda s: s.expand_dims(polarization=2), {}, "one scan"),
        (lambda s: s, {"n_modes": 3}, "no option"),
        (lambda s: s, {"degree": 50}, "at most 12"),
        (lambda s: s, {"gain_error": 0}, "gain_error"),
    ],
)
def test_bad_input(rng, change, options, message):
    scan, like, _ = toy(rng)
    with pytest.raises(xs.InputError, match=message):
        xs.inference.gibbs(change(scan), like=like, **options)


def test_a_reference_must_have_the_pixels_and_channels(rng):
    scan, like, _ = toy(rng)
    with pytest.raises(xs.InputError, match="other pixels"):
        xs.inference.gibbs(scan, reference=like, pixel_size=0.7)
    with pytest.raises(xs.InputError, match="along frequency"):
        xs.inference.gibbs(scan, reference=like.isel(frequency=[0]))
