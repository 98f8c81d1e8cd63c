"""From raw scans to a spectrum: against the truth, and as the scan grows."""

import subprocess
import sys

import numpy as np

import xska21 as xs
from tests.support import chains

from . import unit

PEAK = """
import xska21 as xs
scan = xs.open("raw.zarr")
scan.ska.flag().ska.calibrate().ska.make_map().ska.clean().ska.pspec().compute()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


class Spectrum:
    """Four bins in each of eight surveys, against the spectrum of each one's own HI."""

    timeout = 3600

    def setup_cache(self):
        runs = [chains.against_truth(seed) for seed in range(10, 18)]
        return {key: np.array([run[key] for run in runs]) for key in runs[0]}

    @unit("ratio")
    def track_power_over_truth(self, found):
        weight = (found["model"] / found["error"]) ** 2
        excess = (found["power"] - found["own"]) / found["model"]
        return 1 + float(np.nansum(weight * excess) / np.nansum(weight))

    @unit("errors")
    def track_rms_pull(self, found):
        return float(np.nanmean(((found["power"] - found["own"]) / found["error"]) ** 2) ** 0.5)

    @unit("errors")
    def track_rms_pull_by_jackknife(self, found):
        return float(np.nanmean(((found["power"] - found["own"]) / found["jackknife"]) ** 2) ** 0.5)


class Memory:
    """The peak of a fresh process on two threads, from a zarr store of 252 channels."""

    params = ([(4, 2), (4, 20), (40, 2)],)
    param_names = ("dishes and passes",)

    @unit("MiB")
    def track_peak(self, size):
        raw = xs.simulate.scan(n_dishes=size[0], passes=size[1])
        raw[["SPECTRUM"]].ska.save("raw.zarr", overwrite=True)
        return int(subprocess.check_output([sys.executable, "-c", PEAK])) / 1024
