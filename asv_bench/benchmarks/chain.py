"""From raw data to a spectrum: against the truth, and as the scan grows."""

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


class SkaLow:
    """The EoR window of the notebook, over 16 seeds; and with neither sources nor gain errors."""

    params = ([True, False], range(4))
    param_names = ("faults", "bin")
    timeout = 3600
    PLAN = {"max_baseline": 300, "n_times": 8, "interval": 30, "hours": 1000}
    WINDOW = {"wedge": True, "taper": "blackmanharris", "bins": np.geomspace(0.25, 1.2, 5)}

    def over_truth(self, faults, seed):
        vis = xs.simulate.visibilities(n_sources=400 * faults, gains=faults, seed=seed, **self.PLAN)
        vis = vis.compute()
        if faults:
            model = xs.simulate.true_sources(vis).isel(source=slice(200))
            vis = vis.ska.calibrate(sky=model).ska.subtract(model)
        cube = vis.ska.stokes("I").squeeze("polarization").ska.make_map(splits="time")
        found = (cube.ska.clean() if faults else cube).ska.pspec(cross="split", **self.WINDOW)
        true = np.interp(found.k, vis.signal_k, vis.signal_power) * found.beam_window
        return found.power / true, found.error / true

    def setup_cache(self):
        return {
            faults: np.stack([self.over_truth(faults, seed) for seed in range(20, 36)], axis=-1)
            for faults in self.params[0]
        }

    @unit("ratio")
    def track_mean_over_truth(self, found, faults, number):
        return float(found[faults][0, number].mean())

    @unit("errors")
    def track_rms_pull(self, found, faults, number):
        power, error = found[faults][:, number]
        return float(np.mean(((power - 1) / error) ** 2) ** 0.5)


class Memory:
    """The peak of a fresh process on two threads, from a zarr store of 252 channels."""

    params = ([(4, 2), (4, 20), (40, 2)],)
    param_names = ("dishes and passes",)

    @unit("MiB")
    def track_peak(self, size):
        raw = xs.simulate.scan(n_dishes=size[0], passes=size[1])
        raw[["SPECTRUM"]].ska.save("raw.zarr", overwrite=True)
        return int(subprocess.check_output([sys.executable, "-c", PEAK])) / 1024
