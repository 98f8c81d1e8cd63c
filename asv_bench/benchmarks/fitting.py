"""Fits of spectra and of visibilities: how often their intervals hold the truth, and how fast."""

import time
import warnings

import numpy as np

import xska21 as xs
from tests.support import detections, fits, forward

from . import ratio, unit


def coverage(pulls):
    return 100 * float(np.mean(np.abs(pulls) < 1))


class Clustering:
    params = (list(fits.CLUSTERING),)
    param_names = ("parameter",)
    timeout = 3600

    def setup_cache(self):
        return dict(zip(fits.CLUSTERING, fits.clustering_pulls(200).T, strict=True))

    @unit("%")
    def track_coverage(self, pulls, name):
        return coverage(pulls[name][0])

    @unit("%")
    def track_coverage_past_nyquist(self, pulls, name):
        return coverage(pulls[name][1])

    @unit("errors")
    def track_bias(self, pulls, name):
        return float(pulls[name][0].mean())


class Drawn:
    params, param_names, timeout = Clustering.params, Clustering.param_names, 600

    def setup_cache(self):
        cube, options = fits.deep_survey(0), fits.OSCILLATIONS
        model = xs.inference.SpectrumModel(cube, **options)
        covariance = cube.ska.covariance(n_mocks=60, **options)
        pulls = fits.drawn_pulls(model, covariance, cube.ska.pspec(**options))
        return dict(zip(fits.CLUSTERING, pulls.T, strict=True))

    @unit("%")
    def track_coverage(self, pulls, name):
        return coverage(pulls[name])


class Cleaned:
    timeout = 3600

    def setup_cache(self):
        return fits.cleaned_pulls(100)

    @unit("%")
    def track_coverage(self, pulls):
        return coverage(pulls)

    @unit("errors")
    def track_bias(self, pulls):
        return float(pulls.mean())


class Model:
    def setup(self):
        self.cube = detections.survey(0, 10)
        self.options = {"kind": "multipoles", "cross": "split", "bins": detections.BINS}
        self.model = xs.inference.SpectrumModel(self.cube, **self.options)

    def time_making(self):
        xs.inference.SpectrumModel(self.cube, **self.options)

    @unit("times")
    def track_speed_over_predict(self):
        return ratio(lambda: self.cube.ska.predict(**self.options), self.model, rounds=3)


class Joint:
    """Seven dishes, with 171 free numbers."""

    params = (["flux", "spectral_index", "pixel_factor", "beam_width", "gain"],)
    param_names = ("parameter",)
    timeout = 3600

    def setup_cache(self):
        found = []
        for seed in range(40):
            model, vis, truth = forward.joint_problem(seed)
            with warnings.catch_warnings(action="ignore", category=xs.ConvergenceWarning):
                tree = model.sample(chains=1, warmup=50, draws=150, seed=seed)
            found.append(forward.scores(model, vis, truth, tree.posterior.to_dataset(), every=3))
        return found

    @unit("%")
    def track_coverage(self, found, name):
        return coverage([each[name] for each in found])

    @unit("errors")
    def track_rms_score(self, found, name):
        return float(np.sqrt(np.mean(np.square([each[name] for each in found]))))


class Forward:
    timeout = 600

    def setup(self):
        self.model = forward.joint_problem(0)[0]
        self.model.fit()

    def time_fit(self):
        self.model.fit()

    @unit("effective draws/s")
    def track_nuts(self):
        self.model.sample(chains=1, progress=False)
        start = time.process_time()
        tree = self.model.sample(progress=False)
        return float(tree.diagnostics.ess.min()) / (time.process_time() - start)

    @unit("relative")
    def track_gradient_error(self):
        return max(map(forward.gradient_error, ("gaussian", "airy")))


class Structure:
    """19 dishes, with ripples of 1% in amplitude and in phase."""

    params = (["before", "after"],)
    param_names = ("calibration",)

    def setup_cache(self):
        rippled, clean = forward.rippled(sefd=300)
        fixed = rippled.ska.calibrate(gains=xs.inference.least_structure(rippled))
        powers = {"before": rippled, "after": fixed}
        return {k: forward.window_power(v) / forward.window_power(clean) for k, v in powers.items()}

    @unit("times that with no ripples")
    def track_window_power(self, found, when):
        return float(found[when])
