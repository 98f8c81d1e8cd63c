"""Calibration of scans: its accuracy on seeds that it was not tuned to, its time and its memory."""

import subprocess
import sys
from itertools import islice

import dask.array as da
import numpy as np
from astropy.io import fits

import xska21 as xs
from tests.support import calibrations, dishes

from . import ratio, unit, worst_percent

SEEDS = (31, 32, 33)
DESIGNS = {
    "meerklass-l": {"channels": 64, "ra": (340, 355), "dec": (-35, -27)},
    "meerklass-uhf": {"channels": 100, "ra": (150, 170)},
    "fast": {"band": (1300e6, 1400e6), "channels": 64, "pixel_size": 1 / 40},
    "bingo": {"ra": (0, 40)},
    "ska-mid-band1-aastar": {"channels": 70, "nside": 64, "ra": (240, 300), "dec": (-45, -15)},
}


def scans(preset, strategy, n_dishes):
    options = DESIGNS[preset] | ({"strategy": strategy} if strategy == "random" else {})
    return (calibrations.simulated(preset, seed, n_dishes=n_dishes, **options) for seed in SEEDS)


class Accuracy:
    params = (list(DESIGNS), ["raster", "random"])
    param_names = ("preset", "strategy")
    timeout = 1200

    @unit("%")
    def track_worst_gain_error(self, preset, strategy):
        """Of any sample, as simulated and through a real bandpass."""
        return max(
            worst_percent(calibrations.gain_errors(each.ska.calibrate()))
            for scan in scans(preset, strategy, 2)
            for each in (scan, calibrations.in_counts(scan))
        )

    @unit("errors")
    def track_worst_shift_of_the_spectrum(self, preset, strategy):
        """Of any bin. The wide surveys take minutes to map, and have only the first seed."""
        seeds = len(SEEDS) if preset.startswith("meerklass") else 1
        raw = map(calibrations.in_counts, islice(scans(preset, strategy, 2), seeds))
        return max(float(np.abs(calibrations.spectrum_shifts(scan, 4)).max()) for scan in raw)


class SkyModel:
    params = list(DESIGNS)
    param_names = ("preset",)
    timeout = 600

    def errors(self, preset, **options):
        for seed, scan in zip(SEEDS, scans(preset, "raster", 2), strict=True):
            model = calibrations.sky_model(preset, seed=seed, n_dishes=2, **DESIGNS[preset])
            yield calibrations.gain_errors(scan.ska.calibrate(sky=model, **options))

    @unit("%")
    def track_worst_gain_error(self, preset):
        return max(map(worst_percent, self.errors(preset)))

    @unit("%")
    def track_rms_gain_error_with_the_scale_from_the_sky(self, preset):
        return 100 * np.sqrt(np.mean([np.mean(e**2) for e in self.errors(preset, bandpass=True)]))


def long_scan(times, channels, rng):
    on = np.arange(times) % 10 == 4
    values = (20 + 10 * on[:, None]) * rng.normal(1, 1e-3, (times, channels))
    time, hertz = np.arange(float(times)), np.linspace(1e9, 1.1e9, channels)
    scan = xs.scan(values, time=time, frequency=hertz, ra=time / 1e4, dec=0 * time, noise_diode=on)
    return scan.assign_attrs(diode_temperature=10.0)


class Speed:
    params = [(32768, 256), (2048, 4096)]
    param_names = ("shape",)

    def setup(self, shape):
        rng = np.random.default_rng(0)
        scan = long_scan(*shape, rng)
        self.scan = scan.assign(
            FLAG=scan.SPECTRUM.copy(data=rng.random(scan.SPECTRUM.shape) < 0.04)
        )

    def floor(self):
        """Two reads, and the writing of values, weights, gains and flags."""
        values, flag = self.scan.SPECTRUM.values, self.scan.FLAG.values
        return values.sum(), 2 * values, np.full_like(values, 1), np.full_like(values, 1), ~flag

    def time_calibrate(self, shape):
        self.scan.ska.calibrate()

    def time_calibrate_lazily(self, shape):
        self.scan.chunk(time=shape[0] // 8).ska.calibrate().compute()

    @unit("ratio")
    def track_time_over_its_floor(self, shape):
        return ratio(self.scan.ska.calibrate, self.floor, rounds=5)


class Sdfits:
    def setup_cache(self):
        data = np.random.default_rng(0).random((16384, 4096), np.float32)
        return str(dishes.write("rows.fits", dishes.table(data, np.arange(16384.0), CDELT1=-1e4)))

    @unit("ratio")
    def track_reading_over_astropy(self, path):
        plain = lambda: fits.getdata(path)["DATA"].astype(np.float32)  # noqa: E731
        return ratio(lambda: xs.open(path).compute(), plain, rounds=5)


PEAK = """
import sys, xska21 as xs
found = xs.open(sys.argv[1]).ska.calibrate()
(found.SPECTRUM * found.WEIGHT).sum().compute(num_workers=1)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


class Memory:
    """One unbroken stretch of 1024 channels in zarr: 0.25 GiB, and then 2.5 GiB."""

    params = [2**15, 10 * 2**15]
    param_names = ("times",)
    timeout = 600

    @unit("MiB")
    def track_peak(self, times):
        rng = da.random.default_rng(0)
        long_scan(times, 1024, rng).chunk(time=4096).ska.save("long.zarr", overwrite=True)
        run = subprocess.run(
            [sys.executable, "-c", PEAK, "long.zarr"], capture_output=True, check=True
        )
        return int(run.stdout) / 1024
