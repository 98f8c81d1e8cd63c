"""Accuracy against independent truth, over more seeds than the tests can afford."""

import os
import tempfile
from pathlib import Path

from asv_runner.benchmarks.mark import SkipNotImplemented

from tests.support import studies

from . import unit, worst_percent


class PeerFailures:
    params = (studies.PEER_FAILURES,)
    param_names = ("input",)

    @unit("ratio")
    def track_residual_over_signal(self, case):
        return float(studies.peer_failure(case)[0])

    @unit("ratio")
    def track_correlation(self, case):
        return float(studies.peer_failure(case)[1])


class CurvedSurvey:
    def setup_cache(self):
        return studies.curved_survey(4000)

    @unit("%")
    def track_worst_bias(self, study):
        return worst_percent(study.bias)

    @unit("%")
    def track_worst_error_against_scatter(self, study):
        return worst_percent(study.error_over_scatter - 1)


class SignalLoss:
    """Bins in which the transfer function exceeds a half."""

    params = (["3 modes", "7 modes", "5 modes and noise"],)
    param_names = ("cleaning",)

    def setup_cache(self):
        cases = zip(self.params[0], [(3, 0), (7, 0), (5, 2e-4)], strict=True)
        return {name: studies.signal_loss(200, n, noise=noise)[0] for name, (n, noise) in cases}

    @unit("%")
    def track_worst_bias(self, found, name):
        return worst_percent(found[name].bias)

    @unit("%")
    def track_worst_error_against_scatter(self, found, name):
        return worst_percent(found[name].error_over_scatter - 1)


class GlobalSkyModel:
    def setup_cache(self):
        if "XSKA21_TEST_DATA" not in os.environ:
            raise SkipNotImplemented
        with tempfile.TemporaryDirectory() as folder:
            data = Path(os.environ["XSKA21_TEST_DATA"])
            return studies.global_sky_model(data, Path(folder), seeds=12, bins=8)

    @unit("%")
    def track_worst_bias(self, study):
        return worst_percent(study.bias)

    @unit("%")
    def track_worst_single_run_above_ell_12(self, study):
        return worst_percent((study.measured / study.truth - 1)[:, 4:])
