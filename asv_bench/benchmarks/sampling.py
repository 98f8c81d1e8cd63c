"""The Gibbs sampler of a cube."""

import resource
import time

import dask
import numpy as np

import xska21 as xs
from tests.support.posteriors import power, scores, survey

from . import unit


class Calibration:
    """Surveys of 48 × 20 × 24 voxels, with a beam that varies along the band."""

    params = ([0.0, 0.2],)
    param_names = ("flagged",)

    def setup_cache(self):
        return {
            flagged: dask.compute(
                *(dask.delayed(scores)(100 * n + seed, flagged=flagged) for seed in range(20))
            )
            for n, flagged in enumerate(self.params[0])
        }

    @unit("%")
    def track_within_68_percent(self, found, flagged):
        return 100 * np.mean(np.abs(np.concatenate([q for q, _ in found[flagged]]) - 0.5) < 0.34)

    @unit("ratio")
    def track_rms_z_score(self, found, flagged):
        return np.sqrt(np.mean([z**2 for _, z in found[flagged]]))


class ThreeMillion:
    """184 × 128 × 128 voxels, with a tenth of the channels flagged, on two threads."""

    def setup_cache(self):
        cube, signal = survey(1, (184, 128, 128), flagged=0.1)
        start, work = time.perf_counter(), time.process_time()
        with dask.config.set(num_workers=2):
            tree = xs.inference.gibbs(cube, n_modes=3, draws=250, warmup=20)
        found, maps = tree.posterior.power, tree.maps
        pulls = (found.mean(["chain", "draw"]) - power(found.k)) / found.std(["chain", "draw"])
        return {
            "minutes": (time.perf_counter() - start) / 60,
            "CPU minutes": (time.process_time() - work) / 60,
            "GiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
            "fewest effective draws": float(tree.diagnostics.ess.min()),
            "highest R-hat": float(tree.diagnostics.r_hat.max()),
            "rms pull": float((pulls**2).mean() ** 0.5),
            "rms z-score": float(
                (((maps.signal_mean - signal) / maps.signal_std) ** 2).mean() ** 0.5
            ),
        }

    setup_cache.timeout = 3600
    params = (
        [
            "minutes",
            "CPU minutes",
            "GiB",
            "fewest effective draws",
            "highest R-hat",
            "rms pull",
            "rms z-score",
        ],
    )
    param_names = ("figure",)

    @unit("as named")
    def track_figure(self, found, figure):
        return found[figure]
