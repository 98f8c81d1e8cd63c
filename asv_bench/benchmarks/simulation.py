"""The simulators: against their models, beside their peers, and as they grow."""

import subprocess
import sys
import tempfile

import healpy
import numpy as np

import xska21 as xs
from tests.support import simulations

from . import ratio, two_core_gain, unit, worst_percent


class ComponentSpectra:
    """Ten bins over 400 seeds."""

    params = (simulations.COMPONENTS, ["flat", "healpix"])
    param_names = ("component", "grid")

    def setup_cache(self):
        names, grids = self.params
        return {(n, g): simulations.component_spectra(n, g, 400) for n in names for g in grids}

    @unit("%")
    def track_worst_bias(self, found, *case):
        return worst_percent(found[case].bias)

    @unit("standard errors")
    def track_worst_significance(self, found, *case):
        return float(np.abs(found[case].bias / found[case].error).max())


class Kaiser:
    """The lognormal quadrupole in four bins from 0.03 to 0.15 / Mpc, over 600 seeds."""

    params = (["box", "cone"],)
    param_names = ("field",)

    def setup_cache(self):
        return {where: simulations.lognormal_multipoles(where, 600) for where in self.params[0]}

    @unit("%")
    def track_worst_monopole_bias(self, found, where):
        return worst_percent(found[where].bias[:4])

    @unit("%")
    def track_worst_quadrupole_bias(self, found, where):
        return worst_percent(found[where].bias[4:])

    @unit("standard errors")
    def track_worst_significance(self, found, where):
        return float(np.abs(found[where].bias / found[where].error).max())


class Instrument:
    @unit("%")
    def track_worst_noise_error(self):
        kinds = simulations.NOISE_CASES
        return worst_percent([simulations.noise_over_radiometer(kind) - 1 for kind in kinds])

    @unit("%")
    def track_worst_beam_width_error(self):
        patterns, grids = [*simulations.BEAMS, "table"], ("flat", "healpix", "distorted")
        return worst_percent(
            [simulations.beam_width_ratio(p, g) - 1 for p in patterns for g in grids]
        )


def power(k):
    return 2e3 / (1 + (k / 0.1) ** 2)


class LognormalBox:
    """256³ float64, 1,000 Mpc wide, from the same P(k)."""

    def ours(self):
        xs.simulate.box(256, size=1000, signal=power)

    def powerbox(self):
        import powerbox

        powerbox.LogNormalPowerBox(
            N=256, dim=3, pk=power, boxlength=1000, seed=0, nthreads=1
        ).delta_x()

    @unit("times faster")
    def track_over_powerbox(self):
        return ratio(self.powerbox, self.ours, rounds=4)

    @unit("times faster")
    def track_two_cores(self):
        return two_core_gain(self.ours, rounds=8)


class Smoothing:
    """Whole skies in float64, from the beam of a 13.5 m dish to that at 900 MHz, or 20% wider."""

    params = ([(64, 128), (256, 16)], [1.0, 1.2])
    param_names = ("nside and channels", "widening")

    def setup(self, size, widening):
        nside, channels = size
        frequency = np.linspace(900e6, 1100e6, channels)
        self.widths = np.degrees(1.16 * simulations.LIGHT / (frequency * 13.5))
        maps = np.random.default_rng(0).standard_normal((channels, 12 * nside**2))
        self.cube = xs.cube(maps, frequency=frequency, beam_fwhm=self.widths)
        self.fwhm = widening * self.widths[0]

    def ours(self):
        self.cube.ska.smooth(self.fwhm)

    def loop(self, **options):
        kernels = np.radians(np.sqrt(self.fwhm**2 - self.widths**2))
        pairs = zip(self.cube.SKY.values, kernels, strict=True)
        return np.array([healpy.smoothing(sky, kernel, **options) for sky, kernel in pairs])

    @unit("times faster")
    def track_over_healpy(self, *_):
        return ratio(self.loop, self.ours, rounds=3)

    @unit("times faster")
    def track_over_healpy_without_iteration(self, *_):
        return ratio(lambda: self.loop(iter=0), self.ours, rounds=5)

    @unit("times faster")
    def track_two_cores(self, *_):
        return two_core_gain(self.ours, rounds=5)


CALLS = {
    "survey, flat": lambda: xs.simulate.survey("meerklass-l").compute(),
    "survey, HEALPix": lambda: xs.simulate.survey("bingo").compute(),
    "scan": lambda: xs.simulate.scan("meerklass-l", n_dishes=16).SPECTRUM.mean().compute(),
    "galaxies": lambda: xs.simulate.galaxies("meerklass-uhf"),
}


class EverySimulator:
    params = (list(CALLS),)
    param_names = ("call",)
    number, repeat, rounds, warmup_time = 1, 2, 1, 0

    def setup(self, call):
        xs.simulate.survey(channels=2, chunks=None)

    def time_call(self, call):
        CALLS[call]()


#: Each call, and the smaller of the two sizes at which it is run.
GROWTH = {
    "flat survey, channels": ("survey(pixel_size=0.1, channels={})", 250),
    "HEALPix survey, channels": (
        "survey('ska-mid-band1-aa4', nside=64, hours=999, channels={})",
        200,
    ),
    "survey, dishes": ("survey(pixel_size=0.1, scatter=0.02, n_dishes={})", 64),
    "scan, channels": ("scan(n_dishes=2, channels={})", 500),
    "scan, dishes": ("scan(n_dishes={})", 6),
    "scan, unlike dishes": ("scan(scatter=0.02, n_dishes={})", 4),
}

SAVING = """
import xska21 as xs
data = xs.simulate.{}
data.drop_dims("component").ska.save("simulated.zarr")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def peak_memory(call):
    with tempfile.TemporaryDirectory() as folder:
        return 1024 * int(
            subprocess.check_output([sys.executable, "-c", SAVING.format(call)], cwd=folder)
        )


class Growth:
    """The peak memory of a fresh process that saves a simulation to zarr, on two threads."""

    params = (list(GROWTH),)
    param_names = ("what grows tenfold",)

    def setup_cache(self):
        return {
            name: [peak_memory(call.format(size)) for size in (small, 10 * small)]
            for name, (call, small) in GROWTH.items()
        }

    @unit("bytes")
    def track_peak_when_small(self, found, name):
        return found[name][0]

    @unit("bytes")
    def track_peak_when_large(self, found, name):
        return found[name][1]
