"""The posterior of a scan: its intervals, its map beside the map-makers', and its speed."""

import time

import numpy as np

from tests.support import scan_posteriors as studies

from . import threads, unit

USUAL = {"knee": 0.01, "alpha": 1.0, "beta": 1.0}
STEEP = {"knee": 0.03, "alpha": 2.0, "beta": 1.0}
HIGH = {"knee": 0.1, "alpha": 1.4, "beta": 1.0}
CASES = {
    "diode": (STEEP, range(100, 114), {"diode": True, "band": 64}),
    "diode, flagged": (USUAL, range(200, 214), {"diode": True, "flagged": 0.2}),
    "diode, flagged, high knee": (HIGH, range(300, 328), {"diode": True, "flagged": 0.2}),
    "no diode, flagged": (
        STEEP,
        range(400, 414),
        {"flagged": 0.2, "band": 252},
    ),
}
SCANS = {
    "usual": (USUAL | {"beta": 0.25}, {"diode": True}),
    "steep, flagged": (STEEP, {"diode": True, "flagged": 0.2}),
    "no drift": (USUAL | {"beta": 0.25}, {"gain_drift": None}),
    "every systematic": (USUAL | {"beta": 0.25}, {"systematics": True}),
}


class Coverage:
    params = (list(CASES), ["mean gain", "drift", "knee", "alpha", "white", "z"])
    param_names = ("case", "quantity")
    timeout = 1800

    def setup_cache(self):
        return {name: studies.coverage(*case[:2], **case[2]) for name, case in CASES.items()}

    @unit("share, or rms")
    def track_coverage(self, found, case, quantity):
        return found[case][quantity]


class Residuals:
    params = (list(SCANS), ["wiener", "gls", "gibbs", "gibbs, raw"])
    param_names = ("scan", "map")
    timeout = 1800

    def setup_cache(self):
        return {
            name: [
                studies.residuals(*studies.simulated(flicker, seed, band=64, **options))
                for seed in (1, 2, 3)
            ]
            for name, (flicker, options) in SCANS.items()
        }

    @unit("mK")
    def track_rms(self, found, scan, name):
        return 1e3 * np.mean([each.get(name, np.nan) for each in found[scan]])


class Speed:
    """The small field with the default chains, and the whole of `meerklass-l` with short ones."""

    params = (["small field", "whole field"],)
    param_names = ("scan",)
    timeout = 1800

    def setup_cache(self):
        whole = {"band": 252, "channels": 2, "field": {}}
        return {
            "small field": self.timed({"band": 64}, {}),
            "whole field": self.timed(whole, {"draws": 60, "warmup": 5}),
        }

    @staticmethod
    def timed(design, chains):
        scan, sky = studies.simulated(USUAL, 0, diode=True, **design)
        with threads(1):
            start = time.process_time()
            tree = studies.sampled(scan, like=sky, **chains)
        return time.process_time() - start, float(tree.diagnostics.ess.min())

    @unit("seconds")
    def track_time(self, found, scan):
        return found[scan][0]

    @unit("draws")
    def track_fewest_effective_draws(self, found, scan):
        return found[scan][1]
