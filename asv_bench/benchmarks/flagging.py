"""Flagging beside AOFlagger, and inpainting beside hera-filters."""

import os
from pathlib import Path

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented

from tests.support import transmitters
from tests.support.transmitters import Trial, visibilities

from . import ratio, unit

SHAPES = [(2048, 2048), (8192, 256), (1000, 700), (256, 4096), (100, 1024)]
PHASES = ["own", "sky", "random"]
SEEDS = range(100, 104)


def aoflagger(values):
    """A call of its generic strategy, on data that are already in its own arrays."""
    try:
        import aoflagger
    except ImportError:
        raise SkipNotImplemented("needs aoflagger") from None
    flagger = aoflagger.AOFlagger()
    strategy = flagger.load_strategy_file(flagger.find_strategy_file(aoflagger.TelescopeId.Generic))
    images = flagger.make_image_set(*values.shape, 2)
    for number, part in enumerate((values.real, values.imag)):
        images.set_image_buffer(number, np.ascontiguousarray(part.T, float))
    # The strategy dies with its flagger.
    return lambda _=flagger: strategy.run(images)


def flags_of(values, flagger):
    if flagger == "aoflagger":
        return aoflagger(values)().get_buffer().T.astype(bool)
    return visibilities(values).ska.flag().FLAG.values


def mean_percent(shares):
    return {name: 100 * float(np.mean([each[name] for each in shares])) for name in shares[0]}


def study(shape, cycles, flagger):
    trials = (Trial.of(shape, seed, phase, cycles) for seed in SEEDS for phase in PHASES)
    return mean_percent([trial.shares(flags_of(trial.values, flagger)) for trial in trials])


class Fringes:
    """Each case is a shape, and the fastest fringe in cycles a sample."""

    CASES = [(shape, cycles) for shape in SHAPES for cycles in (0.002, 0.02)]
    CASES += [((1000, 700), 0.1), ((1000, 700), 0.3)]
    params = (CASES, ["xska21", "aoflagger"], ["bright", "drifting", "faint", "false"])
    param_names = ("case", "flagger", "kind")

    def setup_cache(self):
        return {(case, who): study(*case, who) for case in self.CASES for who in self.params[1]}

    @unit("%")
    def track_flagged(self, found, case, flagger, kind):
        return found[case, flagger][kind]


class Speed:
    params = (SHAPES,)
    param_names = ("shape",)

    @unit("ratio")
    def track_aoflagger_over_flag(self, shape):
        values = Trial.of(shape, SEEDS[0]).values
        return ratio(aoflagger(values), visibilities(values).ska.flag, rounds=7)


class CleanNoise:
    params = (["complex", "real"], [(2048, 4, 512), (60, 64, 1024), (12, 64, 256)])
    param_names = ("kind", "shape")

    @unit("%")
    def track_flagged(self, kind, shape):
        noise = transmitters.noise(np.random.default_rng(SEEDS[0]), shape)
        ds = visibilities(noise) if kind == "complex" else transmitters.scan_of(1e3 + noise.real)
        return 100 * float(ds.ska.flag().FLAG.mean())


class RawScans:
    params = (
        ["combined", "sumthreshold"],
        ["bright", "faint", "false", "ground left", "satellites left"],
    )
    param_names = ("method", "kind")

    def setup_cache(self):
        shares = transmitters.simulated_shares
        return {
            method: mean_percent([shares(method, seed=seed, n_dishes=8) for seed in SEEDS])
            for method in self.params[0]
        }

    @unit("% of the samples, or of the noise")
    def track_flagged(self, found, method, kind):
        return found[method][kind]


class Hera:
    def setup(self):
        if "XSKA21_TEST_DATA" not in os.environ:
            raise SkipNotImplemented("needs XSKA21_TEST_DATA")

    @unit("%")
    def track_flagged_outside_the_known_bands(self):
        ds = transmitters.hera(Path(os.environ["XSKA21_TEST_DATA"]))
        elsewhere = ~np.any(transmitters.hera_bands(ds), axis=0) & (ds.frequency.values > 100.5e6)
        return 100 * float(ds.ska.flag().FLAG.values[..., elsewhere].mean())


class Inpainting:
    """The peer keeps its cache from call to call, and is timed in the fastest of its modes."""

    params = ([60, 2000], [True, False])
    param_names = ("spectra", "shared_mask")
    DELAY = 290e-9

    def setup(self, spectra, shared):
        self.sky, self.values, self.flags = transmitters.gappy_spectra(100, spectra, shared=shared)
        self.ds, self.cache = visibilities(self.values, FLAG=self.flags), {}
        flags, self.flags, self.shared = self.flags, self.flags[:1].repeat(spectra, 0), True
        self.peer()
        self.flags, self.shared = flags, shared

    def ours(self):
        return self.ds.ska.inpaint(delay=self.DELAY)

    def peer(self, mode="dpss_solve"):
        try:
            from hera_filters import dspec
        except ImportError:
            raise SkipNotImplemented("needs hera-filters") from None
        data = self.ds.frequency.values, self.values, 1.0 * ~self.flags
        options = {"eigenval_cutoff": [1e-12], "max_contiguous_edge_flags": 1024, "mode": mode}
        # It also keeps a factorisation for each mask, which only a shared one would meet again.
        cache = self.cache if self.shared else dict(self.cache)
        return dspec.fourier_filter(*data, [0.0], [self.DELAY], cache=cache, **options)[0]

    @unit("ratio")
    def track_hera_filters_over_dpss(self, spectra, shared):
        modes = ["dpss_solve", "dpss_matrix"] if shared else ["dpss_solve"]
        return min(ratio(lambda mode=mode: self.peer(mode), self.ours, rounds=5) for mode in modes)

    @unit("ratio")
    def track_error_over_that_of_hera_filters(self, spectra, shared):
        result = self.ours().squeeze()
        errors = [fit - self.sky for fit in (result.VISIBILITY.values, self.peer())]
        ours, theirs = (error[result.INPAINTED.values].std() for error in errors)
        return float(ours / theirs)
