"""From splits and galaxies to a significance, over many simulated surveys."""

import os
from pathlib import Path

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented
from scipy import stats

import xska21 as xs
from tests.support import detections

from . import unit, worst_percent

SURVEYS = 200


def two_sigma(cross, ratio, **changes):
    found = detections.significances(SURVEYS, cross, ratio, **changes)
    return 100 * float(np.mean(np.abs(found) > 2))


class _Surveys:
    params = ([0, 10, 100],)
    param_names = ("noise over signal",)
    timeout = 3600

    @unit("%")
    def track_worst_bias_against_model(self, found, ratio):
        return worst_percent(found[ratio].bias)

    @unit("%")
    def track_worst_bias_against_own_signal(self, found, ratio):
        return worst_percent(found[ratio].bias_against_truth)

    @unit("errors of one survey")
    def track_worst_bias_over_error(self, found, ratio):
        return float(np.abs(found[ratio].bias_over_error).max())

    @unit("%")
    def track_worst_error_against_scatter(self, found, ratio):
        return worst_percent(found[ratio].error_over_scatter - 1)

    @unit("ratio")
    def track_mean_amplitude(self, found, ratio):
        return float(found[ratio].scalars["amplitude"].mean())

    @unit("ratio")
    def track_amplitude_error_over_scatter(self, found, ratio):
        return float(found[ratio].amplitude_error_over_scatter)

    @unit("ratio")
    def track_chi2_over_dof(self, found, ratio):
        return float(found[ratio].chi2_over_dof)

    @unit("probability")
    def track_uniformity_of_pte(self, found, ratio):
        return float(found[ratio].uniformity)


class Splits(_Surveys):
    def setup_cache(self):
        return {ratio: detections.detections(SURVEYS, ratio, "split") for ratio in self.params[0]}


class SplitsWithPolynomial(_Surveys):
    """Where PCA leaves modes that lie under the noise, a method that need not see them."""

    params = ([10],)
    method = xs.foregrounds.Polynomial(degree=5)

    def setup_cache(self):
        return {10: detections.detections(SURVEYS, 10, "split", method=self.method)}

    @unit("%")
    def track_two_sigma_detections(self, found, ratio):
        return two_sigma("split", ratio, method=self.method)


class Galaxies(_Surveys):
    def setup_cache(self):
        return {
            ratio: detections.detections(SURVEYS, ratio, "galaxies") for ratio in self.params[0]
        }


class NoSignal:
    params = (["split", "galaxies"], [10, 100])
    param_names = ("cross", "noise over fiducial signal")
    timeout = 3600

    @unit("%")
    def track_two_sigma_detections(self, cross, ratio):
        return two_sigma(cross, ratio)


class NullTests:
    """60 clean surveys, and 10 with each systematic."""

    params = (["difference", "shuffled", "random_positions"],)
    param_names = ("test",)

    def setup_cache(self):
        return [
            [detections.null_chances(seed, planted) for seed in range(count)]
            for planted, count in ((False, 60), (True, 10))
        ]

    @unit("probability")
    def track_uniformity_when_clean(self, found, test):
        return float(stats.kstest([chances[test] for chances in found[0]], "uniform").pvalue)

    @unit("probability")
    def track_largest_pte_when_planted(self, found, test):
        return max(chances[test] for chances in found[1])


class Gama:
    def setup_cache(self):
        if "XSKA21_TEST_DATA" not in os.environ:
            raise SkipNotImplemented
        return detections.gama_stacks(
            *detections.gama(Path(os.environ["XSKA21_TEST_DATA"])), seeds=40
        )

    @unit("errors")
    def track_rms_departure_from_injected(self, found):
        return float(np.sqrt(np.mean(np.square(found["pulls"]))))

    @unit("errors")
    def track_peak(self, found):
        return float(np.median(found["signal over error"]))

    @unit("probability")
    def track_uniformity_at_random_positions(self, found):
        return float(stats.kstest(found["random pte"], "uniform").pvalue)
