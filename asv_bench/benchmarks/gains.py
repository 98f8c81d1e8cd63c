"""The measurement equation and calibration: speed beside hera-calibration, memory and science."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented

import xska21 as xs
from tests.support import solutions
from xska21.core.visibilities import pairs_of

from . import threads, unit


def seconds(function, rounds=3):
    """The least CPU time on one thread."""
    times = []
    with threads(1):
        for _ in range(rounds):
            start = time.process_time()
            function()
            times.append(time.process_time() - start)
    return min(times)


def omnical(raw):
    """Calls of hera-calibration: of its firstcal and logcal, and of omnical from where they end."""
    try:
        from hera_cal import redcal
        from hera_cal.datacontainer import DataContainer
    except ImportError:
        raise SkipNotImplemented("needs hera-calibration") from None
    _, first, second = pairs_of(raw)
    places = np.c_[raw.antenna_east, raw.antenna_north, raw.antenna_up]
    keys = [(int(one), int(other), "ee") for one, other in zip(first, second, strict=True)]
    data, weights = (
        DataContainer(dict(zip(keys, raw[name].values[..., 0].swapaxes(0, 1), strict=True)))
        for name in ("VISIBILITY", "WEIGHT")
    )
    solver = redcal.RedundantCalibrator(redcal.get_reds(dict(enumerate(places)), pols=["ee"]))

    def prepare():
        return solver.logcal(data, solver.firstcal(data, raw.frequency.values)[1])[1]

    start = prepare()

    def run(**options):
        usual = {"gain": 0.4, "maxiter": 500, "check_every": 10, "check_after": 50}
        gains = solver.omnical(data, start, wgts=weights, **usual | options)[1].gains
        return np.stack([gains[number, "Jee"] for number in range(len(places))], axis=1)

    return prepare, run


class Redundant:
    """Hexagons of 37 and 127 antennas. Ours is the whole verb, from raw data to smooth gains."""

    params = [4, 7]
    param_names = ["side"]
    timeout = 900

    def setup(self, side):
        self.raw = xs.simulate.visibilities(
            xs.instrument.hexagon(side),
            frequency=150e6 + 97656.25 * np.arange(256),
            n_times=8 if side == 4 else 1,
            polarization="XX",
            signal=None,
            gains=True,
            sefd=5e3,
            chunks=None,
        )
        self.prepare, self.omnical = omnical(self.raw)

    def chi_squared(self, gains):
        table = self.raw.true_gain.copy(data=gains[..., None])
        return solutions.redundant_chi_squared(self.raw.ska.calibrate(gains=table)).mean()

    @unit("times as fast")
    def track_speed_over_omnical(self, side):
        return seconds(self.omnical, 1) / seconds(self.raw.ska.calibrate)

    @unit("times as fast")
    def track_speed_over_the_chain_stopped_early(self, side):
        """Firstcal, logcal, and only as much omnical as brings χ² within 0.01% of ours."""
        goal = 1.0001 * solutions.redundant_chi_squared(self.raw.ska.calibrate(smooth=False)).mean()
        counts = (2, 5, 10, 15, 20, 30, 40, 60, 100, 500)
        enough = next(n for n in counts if self.chi_squared(self.omnical(maxiter=n)) < goal)
        theirs = seconds(self.prepare, 1) + seconds(lambda: self.omnical(maxiter=enough))
        return theirs / seconds(self.raw.ska.calibrate)

    @unit("ratio")
    def track_chi_squared_over_omnical(self, side):
        ours = solutions.redundant_chi_squared(self.raw.ska.calibrate(smooth=False)).mean()
        return float(ours / self.chi_squared(self.omnical()))

    @unit("solves/s")
    def track_rate(self, side):
        return self.raw.sizes["time"] * 256 / seconds(self.raw.ska.calibrate)


class Hera:
    params = [False, True]
    param_names = ["smooth"]

    @unit("ratio")
    def track_median_chi_squared_over_stored(self, smooth):
        if "XSKA21_TEST_DATA" not in os.environ:
            raise SkipNotImplemented("needs the public data")
        folder = Path(os.environ["XSKA21_TEST_DATA"])
        ours, theirs, _ = solutions.hera_chi_squared(folder, smooth=smooth, min_snr=0)
        return float(np.median(ours) / np.median(theirs))


class SkaLow:
    """One time of AA4's 130,816 baselines, in 32 channels, with 200 sources."""

    params = ["simulate", "gains", "diagonal", "full", "subtract"]
    param_names = ["job"]

    @unit("Mvis/s")
    def track_rate(self, job):
        lazy = xs.simulate.visibilities(
            "ska-low-aa4",
            frequency=150e6 + 125e3 * np.arange(32),
            n_times=1,
            polarization=solutions.FOUR if job == "full" else ["XX", "YY"],
            signal=None,
            gains=True,
        )
        raw, sky = lazy.compute(), xs.simulate.true_sources(lazy)
        calls = {
            "simulate": lambda: lazy.compute(scheduler="synchronous"),
            "gains": lambda: raw.ska.calibrate(gains=raw.true_gain),
            "subtract": lambda: raw.ska.subtract(sky),
        }
        call = calls.get(job, lambda: raw.ska.calibrate(sky=sky, jones=job))
        return raw.VISIBILITY.size / seconds(call, 2) / 1e6


MEMORY = """
import sys, dask, numpy as np, xska21 as xs
raw = xs.simulate.visibilities(
    xs.instrument.hexagon(5), frequency=150e6 + 1e5 * np.arange(128), n_times=int(sys.argv[1]),
    interval=2, n_sources=10, signal=None, gains=True, sefd=1e3,
)
sky = xs.simulate.true_sources(raw)
with dask.config.set(num_workers=2):
    raw.ska.calibrate(**{}).VISIBILITY.mean().compute()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


class Memory:
    """Peak memory for 400 times over that for 40, of 61 antennas in 128 channels: 2.4 GB."""

    params = ["{'sky': sky}", "{'sky': sky, 'interval': np.inf}", "{}", "{'gains': raw.true_gain}"]
    param_names = ["options"]
    timeout = 900

    @unit("ratio")
    def track_growth(self, options):
        call = [sys.executable, "-c", MEMORY.format(options)]
        short, long = (int(subprocess.check_output([*call, count])) for count in ("40", "400"))
        return long / short


class Science:
    @unit("times the signal")
    def track_leakage_with_smooth_gains(self):
        return float(solutions.leaked_power(smooth=True))

    @unit("times the signal")
    def track_leakage_without(self):
        return float(solutions.leaked_power(smooth=False))

    @unit("%")
    def track_screen_within_one_sigma(self):
        return 100 * float(np.mean(np.abs(solutions.screen_pulls(range(30))[0]) < 1))

    @unit("%")
    def track_screen_within_two_sigma(self):
        return 100 * float(np.mean(np.abs(solutions.screen_pulls(range(30))[0]) < 2))
