"""Delay spectra beside hera-pspec; and the memory that reading, averaging and spectra need."""

import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
from astropy.cosmology import Planck18
from asv_runner.benchmarks.mark import SkipNotImplemented

import xska21 as xs
from tests.support.arrays import hexagon, observation
from tests.support.averages import drifting, gaussian_sky
from xska21.io.radio.extra import pyuvdata

from . import threads, unit, worst_percent

HERA = "visibilities/zen.2458101.46106.xx.HH.OCR_53x_54x_only.uvh5"
FWHM = 10.0


def hera_pspec(path, channels=slice(None)):
    """A call that gives (time, baseline, delay) in K² Mpc³, from data already in memory."""
    try:
        with warnings.catch_warnings(action="ignore"):
            import hera_pspec as peer
    except ImportError:
        raise SkipNotImplemented("needs hera-pspec") from None
    with pyuvdata() as module:
        data = module.UVData.from_file(path)
    data.select(freq_chans=np.arange(data.Nfreqs)[channels], ant_str="cross")
    data.reorder_blts()
    matter = {"Om_b": Planck18.Ob0, "Om_c": 1 - Planck18.Ode0 - Planck18.Ob0}
    cosmology = peer.conversions.Cosmo_Conversions(
        Om_L=Planck18.Ode0, H0=Planck18.H0.value, **matter
    )
    beam = peer.PSpecBeamGauss(np.radians(FWHM), np.linspace(90e6, 210e6, 50), cosmo=cosmology)
    times, pairs = np.unique(data.time_array), data.get_antpairs()
    halves = [data.select(times=times[start::2], inplace=False) for start in (0, 1)]
    both = peer.PSpecData(dsets=halves, wgts=[None, None], beam=beam)
    with pyuvdata():
        both.Jy_to_mK()
        both.rephase_to_dset(0)

    def call(**options):
        both.clear_cache()
        with pyuvdata():
            found = both.pspec(
                *(pairs, pairs, (0, 1), [("xx", "xx")]),
                **{"taper": "blackman-harris", "little_h": False, "verbose": False} | options,
            )
        powers = [found.get_data((0, (pair, pair), ("xx", "xx"))).real for pair in pairs]
        return np.stack(powers, axis=1) / 1e6

    return call


def least_cpu_time(function, rounds):
    def once():
        start = time.process_time()
        function()
        return time.process_time() - start

    with threads(1):
        return min(once() for _ in range(rounds))


def noise(side, times, channels, flagged=0.0, polarizations=1, nights=1):
    """A lazy drift scan by a hexagon, with each sample flagged at random."""
    seconds = np.add.outer(86400.0 * np.arange(nights), 10.0 * np.arange(times)).ravel()
    labels = drifting(observation(hexagon(side), time=np.array([1.8e9]), frequency=np.array([1e8])))
    labels = labels.isel(polarization=[0, 3, 1, 2][:polarizations])
    ds = labels.drop_dims(["time", "frequency"]).assign_coords(
        time=1.8e9 + seconds, frequency=140e6 + 97656.25 * np.arange(channels), beam_fwhm=FWHM
    )
    dims, rng = labels.VISIBILITY.dims, da.random.default_rng(0)
    shape = [ds.sizes[dim] for dim in dims]
    real, imaginary, chance = (
        rng.random(shape, np.float32, chunks=(32, 64, -1, -1)) for _ in "abc"
    )
    return ds.assign(
        VISIBILITY=(dims, real + 1j * imaginary, {"units": "Jy"}),
        FLAG=(dims, chance < flagged),
        UVW=labels.UVW.variable[0].set_dims({k: ds.sizes[k] for k in labels.UVW.dims}),
    )


class AgainstHeraPspec:
    """The calibrated HERA file, in the two bands of HERA's first upper limits and one more."""

    params = ["117-133 MHz", "150-168 MHz", "175-190 MHz"]
    param_names = ("band",)

    @unit("%")
    def track_worst_difference(self, band):
        """At any delay, over the rms of the power there; flagged pairs keep their gaps."""
        if "XSKA21_TEST_DATA" not in os.environ:
            raise SkipNotImplemented("needs the public data")
        path = Path(os.environ["XSKA21_TEST_DATA"]) / HERA
        ds = xs.open(path).isel(baseline_id=[1]).squeeze("polarization").compute()
        low, high = (1e6 * float(end) for end in band.split()[0].split("-"))
        channels = slice(*np.searchsorted(ds.frequency, [low, high]))
        ds, theirs = ds.isel(frequency=channels), hera_pspec(path, channels)()[:, 0]
        # hera-pspec gives every time the flags of the first, so only those alike are compared.
        alike = (ds.FLAG[0] == ds.FLAG).all(["baseline_id", "frequency"]).values
        alike = alike.reshape(-1, 2).all(axis=1)
        ours = ds.isel(time=alike.repeat(2)).ska.pspec(by_baseline=True, beam_fwhm=FWHM, dpss=False)
        rms = np.sqrt((theirs[alike] ** 2).mean(axis=0))
        return worst_percent((ours.power[0] - theirs[alike].mean(axis=0)) / rms)


class Speed:
    """Antennas along a side of the hexagon, times and channels; and the share that is flagged."""

    params = ([(2, 20, 64), (2, 60, 256), (3, 60, 128), (2, 600, 128)], [0.0, 0.05])
    param_names = ("shape", "flagged")

    def setup(self, shape, flagged):
        self.ds = noise(*shape, flagged).compute()
        self.ds.ska.pspec()

    def time_delay_spectrum(self, shape, flagged):
        self.ds.ska.pspec()

    @unit("ratio")
    def track_speed_over_hera_pspec(self, shape, flagged):
        """It fits nothing in the gaps, and here keeps no window functions, which speeds it up."""
        peer = hera_pspec(self.ds.ska.save("speed.uvh5", overwrite=True))
        theirs = least_cpu_time(lambda: peer(store_window=False, allow_fft=True), 2)
        return theirs / least_cpu_time(self.ds.ska.pspec, 5)


def red(k):
    return 0.1 / (1 + (k / 0.5) ** 2)


class KnownSpectrum:
    """A Gaussian sky beneath foregrounds with over 10¹⁰ times its power, for 40 seeds."""

    params = ["none", "scattered", "edge", "wide"]
    param_names = ("flags",)

    def setup(self, flags):
        rng, channel = np.random.default_rng(0), xr.Variable("frequency", np.arange(128))
        positions = np.column_stack([rng.uniform(0, 70, (8, 2)), np.zeros(8)])
        seconds = 1.8e9 + np.add.outer(3000.0 * np.arange(8), [0, 20.0]).ravel()
        frequency, found = np.linspace(150e6, 166e6, 128), []
        for seed in range(40):
            ds = gaussian_sky(
                positions, frequency, seconds, red, 8.0, seed, sources=100, count=15000
            )
            values = ds.VISIBILITY.variable + 1e-3 * rng.normal(size=(*ds.FLAG.shape, 2)) @ [1, 1j]
            gaps = {"none": False, "edge": channel < 16, "wide": abs(channel - 60) < 8}
            flag = ds.FLAG | gaps.get(flags, rng.random(ds.FLAG.shape) < 0.05)
            ds = ds.assign(VISIBILITY=ds.VISIBILITY.copy(data=values.data), FLAG=flag)
            found.append(ds.ska.pspec("spherical", bins=np.r_[0, 0.1, np.geomspace(0.17, 1.5, 9)]))
        found = xr.concat(found, "seed").isel(k=slice(2, None))
        self.found = found.assign(wanted=(found.window * red(found.k_2)).sum("k_2"))

    @unit("%")
    def track_worst_bias(self, flags):
        return worst_percent(self.found.power.mean("seed") / self.found.wanted.mean("seed") - 1)

    @unit("ratio")
    def track_scatter_over_error(self, flags):
        return float(((self.found.power - self.found.wanted) / self.found.error).std())


STEPS = {
    "save": lambda ds: ds.ska.save("copy.uvh5", overwrite=True),
    "redundant": lambda ds: ds.ska.stokes("I").ska.average().ska.save("a.zarr", overwrite=True),
    "lst": lambda ds: ds.ska.average("lst", width=240).ska.save("a.zarr", overwrite=True),
    "pspec": lambda ds: ds.ska.pspec(beam_fwhm=FWHM).compute(),
}


def peak_memory(step, files):
    with dask.config.set(num_workers=2):
        STEPS[step](xs.open(files))
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


class Memory:
    """One night of 128 times by 19 antennas, in 512 channels and 2 polarisations; and ten."""

    params = (list(STEPS), [1, 10])
    param_names = ("step", "nights")

    def setup_cache(self):
        ds = noise(3, 128, 512, polarizations=2, nights=10)
        return [
            ds.isel(time=slice(128 * n, 128 * (n + 1))).ska.save(Path(f"{n}.uvh5").absolute())
            for n in range(10)
        ]

    @unit("bytes")
    def track_peak_memory(self, files, step, nights):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(peak_memory, step, files[:nights]).result()
