"""Gaussian process cleaning: its intervals, its spectrum and its speed."""

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented

from tests.support import processes, skies
from xska21.foregrounds import RBF, Exponential, Matern
from xska21.foregrounds.gram import gram_of
from xska21.numerics.evidence import Search, Term
from xska21.numerics.kernels import Covariance

from . import ratio, unit, worst_percent

SEEDS = range(12)
CASES = [("spherical", None), ("spherical", "split"), ("radial", None), ("radial", "split")]


def study(name, **options):
    pairs = [processes.survey(name, seed) for seed in SEEDS]
    pairs = [(data.ska.clean("gpr", **options), truth) for data, truth in pairs]
    found = {
        case: processes.over_seeds([processes.spectra(*pair, *case, bins=9) for pair in pairs])
        for case in CASES
    }
    modes = processes.radial_modes(pairs[0][1])
    return {
        "spectra": found,
        "coverage": [processes.coverage(cleaned, truth.SKY) for cleaned, truth in pairs],
        "modes": [processes.spectra(*pair, "radial", bins=modes) for pair in pairs],
    }


def worst(found, name):
    return max(worst_percent(case[name]) for case in found["spectra"].values())


class Surveys:
    """Spherical and radial spectra, of one split and of two, over twelve seeds."""

    params = (list(processes.SURVEYS),)
    param_names = ("survey",)
    timeout = 900

    def setup_cache(self):
        return {name: study(name) for name in processes.SURVEYS}

    @unit("%")
    def track_coverage(self, found, name):
        return 100 * float(np.mean(found[name]["coverage"]))

    @unit("%")
    def track_worst_bias(self, found, name):
        return worst(found[name], "bias")

    @unit("%")
    def track_worst_bias_if_uncorrected(self, found, name):
        return worst(found[name], "raw_bias")

    @unit("% of the error")
    def track_worst_bias_against_error(self, found, name):
        return worst(found[name], "bias_over_error")

    @unit("ratio")
    def track_error_against_scatter(self, found, name):
        """Over the same ratio for the truth, whose lognormal signal scatters more."""
        cases = found[name]["spectra"].values()
        return min(float((c.error_over_scatter / c.true_error_over_scatter).min()) for c in cases)

    @unit("%")
    def track_worst_radial_mode_from_the_fifth(self, found, name):
        return worst_percent([one.found / one.true - 1 for one in found[name]["modes"]])

    @unit("%")
    def track_worst_uncorrected_radial_mode_from_the_fifth(self, found, name):
        return worst_percent([one.raw / one.true - 1 for one in found[name]["modes"]])


class WrongSignalKernel:
    """The best length is about 3 MHz."""

    params = (["exponential", "matern(length='1 MHz')", "matern(length='10 MHz')"],)
    param_names = ("signal",)
    timeout = 900

    def setup_cache(self):
        return {kernel: study("200 MHz", signal=kernel) for kernel in self.params[0]}

    @unit("%")
    def track_worst_bias(self, found, kernel):
        return worst(found[kernel], "bias")

    @unit("% of the error")
    def track_worst_bias_against_error(self, found, kernel):
        return worst(found[kernel], "bias_over_error")


def cube(pixels, contrast=1e5):
    frequency, bright, signal = skies.bright_sky(shape=(64, 32, pixels // 32), contrast=contrast)
    return skies.as_cube(bright + signal, frequency)


def likelihood(ds):
    """Of three kernels and noise, each with a new variance at every call."""
    kernels = [(RBF(), 1.0, 5e8), (Matern(), 1e-8, 2e7), (Exponential(), 1e-8, 1e6)]
    terms = [Term(kernel, [(v / 10, v * 10), length], [v]) for kernel, v, length in kernels]
    search = Search(ds.frequency.values, gram_of(ds).root, terms, Covariance.of(1e-8 * np.eye(64)))
    rng = np.random.default_rng(0)
    return lambda: search.log_likelihood(search.start + 0.1 * rng.random())


def peer_likelihood(ds):
    """The same in ps-eor, for as many real spectra, in one bin of baselines."""
    try:
        import torch
        from ps_eor import datacube
        from ps_eor.ml_gpr import kernels, multidata, regressor
    except ImportError:
        raise SkipNotImplemented from None
    torch.set_num_threads(1)
    values = ds.SKY.values.reshape(64, -1).view(complex)
    u = np.linspace(50, 74, values.shape[1])
    data = datacube.CartDataCube(values, u, 0 * u, ds.frequency.values, None)
    families = {"rbf": (1.0, 500.0), "matern32": (1e-8, 20.0), "exponential": (1e-8, 1.0)}
    parts = {name: kernels.UVScaledKernel(name, *numbers) for name, numbers in families.items()}
    model = regressor.MultiGPRegressor(
        multidata.MultiData(data, 1e-8, uv_bins=[(49, 75)], norm_factor=1.0),
        parts | {"noise": kernels.WhiteHeteroscedasticKernel()},
    )

    def call():
        with torch.no_grad():
            model.condition()
            return float(model.log_marginal_likelihood())

    return call


def in_a_row(function):
    """As a fit or a sampler calls it."""
    return lambda: [function() for _ in range(20)]


class Speed:
    @unit("ratio")
    def track_ps_eor_over_likelihood(self):
        ds = cube(2048, contrast=1e3)
        return ratio(in_a_row(peer_likelihood(ds)), in_a_row(likelihood(ds)))

    @unit("ratio")
    def track_likelihood_with_64_times_the_pixels(self):
        return ratio(*(in_a_row(likelihood(cube(pixels))) for pixels in (131072, 2048)))

    @unit("ratio")
    def track_cleaning_with_4_times_the_pixels(self):
        large, small = cube(2**20), cube(2**18)
        return ratio(lambda: large.ska.clean("gpr"), lambda: small.ska.clean("gpr"), rounds=3)

    @unit("ratio")
    def track_cleaning_over_pca(self):
        ds = cube(2**18)
        return ratio(lambda: ds.ska.clean("gpr"), lambda: ds.ska.clean("pca"), rounds=5)
