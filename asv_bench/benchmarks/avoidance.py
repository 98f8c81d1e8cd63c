"""The MAPS route and the wedge, against known spectra and simulated surveys."""

import numpy as np

import xska21 as xs
from tests.support import avoidance, skies

from . import ratio, unit

METHODS = ["polynomial", "gp"]
SURVEYS = {
    "flat": {"preset": "meerklass-l", "channels": 96, "hours": 1200, "strategy": "uniform"},
    "healpix": {
        **{"preset": "ska-mid-band2-aa4", "band": (980e6, 1060e6), "channels": 96},
        **{"nside": 32, "strategy": "uniform", "diameter": 3},
    },
}
SURVEYS["ripple"] = SURVEYS["flat"] | {"beam": "airy", "ripple": True}
SURVEYS["gaussian HI"] = SURVEYS["flat"] | {"hi": xs.sky.HI(lognormal=False)}


class _Pulls:
    """Pulls are (measured - true) / error, over every bin of every seed."""

    @unit("ratio")
    def track_rms_pull(self, routes, *case):
        return float(np.sqrt(np.nanmean(routes[case].pulls ** 2)))

    @unit("%")
    def track_within_one_error(self, routes, *case):
        return 100 * float(np.mean(np.abs(routes[case].pulls) < 1))

    @unit("%")
    def track_within_two_errors(self, routes, *case):
        return 100 * float(np.mean(np.abs(routes[case].pulls) < 2))

    @unit("%")
    def track_median_error(self, routes, *case):
        return 100 * float(np.median(np.abs(routes[case].error / routes[case].truth)))


class KnownSpectrum(_Pulls):
    """With 30% of the channels missing, and noise of half the signal's rms."""

    params = ([0, 10, 1e3, 1e5], METHODS)
    param_names = ("contrast", "method")

    def setup_cache(self):
        cubes = avoidance.known_fields(10, (64, 48, 48), 20)
        return {(c, m): avoidance.maps_route(cubes, c, m) for c in self.params[0] for m in METHODS}


class SimulatedSurvey(_Pulls):
    """With 30% of the channels missing. The truth is the mean over seeds of the HI alone."""

    params = ([*SURVEYS], METHODS)
    param_names = ("survey", "method")

    def setup_cache(self):
        routes = {}
        for name in SURVEYS:
            truths, spectra = zip(*(_survey(name, seed) for seed in range(12)), strict=True)
            truth = np.mean([maps.ska.to_cylindrical(bins=7).power for maps in truths], axis=0)
            for method in METHODS:
                residuals = [maps.ska.subtract_foregrounds(method) for maps in spectra]
                planes = [maps.ska.to_cylindrical(bins=7) for maps in residuals]
                routes[name, method] = avoidance.Route.of(planes, truth)
        return routes


def _survey(name, seed):
    """The spectra of the HI and of the data, at multipoles where the noise is the weaker."""
    design = {"beam": "gaussian"} | SURVEYS[name]
    survey = xs.simulate.survey(design.pop("preset"), seed=seed, chunks=None, **design)
    hi, survey = survey.COMPONENTS.sel(component="hi", drop=True), survey.drop_dims("component")
    flag = np.random.default_rng(seed).permutation(96) < 29
    bins = [4, 10, 18, 28, 40] if "nside" in design else [20, 50, 90, 140, 200]
    truth = survey.assign(SKY=hi).ska.pspec("maps", bins=bins)
    data = survey.assign(FLAG=("frequency", flag)).ska.pspec("maps", bins=bins, noise="weight")
    assert (data.noise <= truth.power).isel(lag=0).all()
    return truth, data


class Wedge:
    """128 channels from 900 to 1100 MHz, and 64 × 64 pixels of 0.4°."""

    def setup(self):
        self.frequency, self.bright, self.signal = skies.bright_sky(0, (128, 64, 64))
        self.rng = np.random.default_rng(1)

    def cleaned(self, values, flag=None, **options):
        return skies.as_cube(values, self.frequency, flag=flag).ska.clean("wedge", **options).SKY

    @unit("ratio")
    def track_smooth_leak_over_signal(self):
        """From foregrounds 10⁵ times brighter, with 30% of channels and 10% of voxels flagged."""
        flag = self.rng.random(self.signal.shape) < 0.1
        flag[self.rng.permutation(128)[:38]] = True
        leak = self.cleaned(self.bright + self.signal, flag) - self.cleaned(self.signal, flag)
        return float(leak.std()) / skies.SIGNAL_RMS

    def left_of_a_full_wedge(self, beam, buffer):
        waves = avoidance.wedge_waves(self.rng, self.frequency, (64, 64), 0.4) * beam
        return float(self.cleaned(waves, buffer=buffer).std() / waves.std())

    @unit("ratio")
    def track_full_wedge_left_under_a_primary_beam(self):
        return self.left_of_a_full_wedge(avoidance.primary_beam(64), 0.01)

    @unit("ratio")
    def track_full_wedge_left_with_sharp_edges(self):
        return self.left_of_a_full_wedge(1, 0.01)


class Speed:
    def setup(self):
        frequency, bright, signal = skies.bright_sky(0, (256, 128, 128))
        self.cube = skies.as_cube(bright + signal, frequency)

    def route(self):
        return self.cube.ska.pspec("maps").ska.subtract_foregrounds().ska.to_cylindrical()

    def time_wedge(self):
        self.cube.ska.clean("wedge")

    def time_maps_route(self):
        self.route()

    @unit("ratio")
    def track_maps_route_over_angular_spectrum(self):
        return ratio(self.route, lambda: self.cube.ska.pspec("angular"), rounds=3)
