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

    params = ([None, 4, 6, 8],)
    param_names = ("n_modes",)
    timeout = 3600

    def setup_cache(self):
        surveys = [chains.surveyed(seed) for seed in range(10, 18)]
        return {
            n: np.stack([chains.against_truth(*survey, n) for survey in surveys], axis=1)
            for n in self.params[0]
        }

    @unit("ratio")
    def track_worst_bin_over_truth(self, found, n_modes):
        power, _, own = found[n_modes]
        return float(np.nanmax(power.mean(axis=0) / own.mean(axis=0)))

    @unit("errors")
    def track_rms_pull(self, found, n_modes):
        power, error, own = found[n_modes]
        return float(np.nanmean(((power - own) / error) ** 2) ** 0.5)


class Memory:
    """The peak of a fresh process on two threads, from a zarr store of 252 channels."""

    params = ([(4, 2), (4, 20), (40, 2)],)
    param_names = ("dishes and passes",)

    @unit("MiB")
    def track_peak(self, size):
        raw = xs.simulate.scan(n_dishes=size[0], passes=size[1])
        raw[["SPECTRUM"]].ska.save("raw.zarr", overwrite=True)
        return int(subprocess.check_output([sys.executable, "-c", PEAK])) / 1024
