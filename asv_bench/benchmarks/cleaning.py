"""The cleaning methods on surveys whose truth is known, and beside their peers and floors."""

import os
from functools import partial

import numpy as np

import xska21 as xs
from tests.support import challenges, skies
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import grid_of

from . import ratio, time_ratio, unit

SEEDS = range(4)
BLIND = ["pca", "fastica", "gmca", "ilc", "mpca", "mixgmca", "need-pca", "need-gmca"]
METHODS = [*BLIND, "gnilc", "sdecgmca"]


def worst(errors):
    return 100 * float(max(errors, key=abs))


class RadialSpectrum:
    """The worst radial mode from the fifth up, in the worst seed, against signal plus noise."""

    params = (METHODS, list(challenges.CASES), ["sphere", "masked", "flat"])
    param_names = ("method", "case", "field")
    timeout = 3600

    def setup_cache(self):
        found = {}
        for case in challenges.CASES:
            for field in self.params[2]:
                for seed in SEEDS:
                    cube = challenges.survey(case, field, seed)
                    for method in METHODS:
                        error = challenges.worst_radial(cube, method)
                        found.setdefault((method, case, field), []).append(error)
        return found

    @unit("%")
    def track_worst_error(self, found, *key):
        return worst(found[key])


class Ripple:
    """The same measure, under the rippled beam with sources up to 100 Jy."""

    params = (["sphere", "masked", "flat"],)
    param_names = ("field",)
    timeout = 600

    def errors(self, field, method, width=1.0, ripple=1.0, **options):
        for seed in SEEDS:
            cube = challenges.survey("ripple", field, seed)
            plain = challenges.survey("gaussian", "flat", ra=(0, 4), dec=(-32, -28)).beam_fwhm
            fwhm = width * (plain + ripple * (cube.beam_fwhm - plain))
            yield challenges.worst_radial(cube.assign_coords(beam_fwhm=fwhm), method, **options)

    @unit("%")
    def track_pca_with_three_modes(self, field):
        return worst(self.errors(field, "pca", n_modes=3))

    @unit("%")
    def track_sdecgmca_with_a_beam_one_percent_too_wide(self, field):
        return worst(self.errors(field, "sdecgmca", width=1.01))

    @unit("%")
    def track_sdecgmca_with_no_ripple_in_its_beam(self, field):
        return worst(self.errors(field, "sdecgmca", ripple=0.0))


class PlantedSources:
    params = (["pca", "fastica", "gmca"],)
    param_names = ("method",)

    @unit("correlation")
    def track_worst_source(self, method):
        pairs = map(challenges.planted, range(10))
        return min(challenges.least_match(c.ska.clean(method, n_modes=3), m) for c, m in pairs)


def weighted(shape):
    frequency, bright, signal = skies.bright_sky(shape=shape, rank=4)
    weight = np.full((shape[0], *[1] * len(shape[1:])), skies.SIGNAL_RMS**-2)
    size = {"pixel_size": 30 / shape[1], "beam_fwhm": 1 / shape[1]} if len(shape) == 3 else {}
    return skies.as_cube(bright + signal, frequency, weight=weight, **size)


class Separation:
    """512 × 256 × 256 float64, with four sparse sources."""

    timeout = 600

    def setup(self):
        self.cube = challenges.planted(0, (512, 256, 256), (-3.0, -2.1, -0.8, 0.5))[0]

    def clean(self, method):
        return lambda: self.cube.ska.clean(method, n_modes=4)

    def scikit_learn(self):
        from sklearn.decomposition import FastICA

        spectra = self.cube.SKY.values.reshape(512, -1).T
        model = FastICA(4, whiten_solver="eigh", random_state=0)
        return spectra - model.inverse_transform(model.fit_transform(spectra))

    @unit("times faster")
    def track_fastica_over_scikit_learn(self):
        return ratio(self.scikit_learn, self.clean("fastica"), 7)

    @unit("PCAs")
    def track_gmca_in_pcas(self):
        return ratio(self.clean("gmca"), self.clean("pca"), 7)


class Harmonic:
    """100 channels, against one analysis and one synthesis of each map."""

    params = (["gnilc", "sdecgmca"], [64, 128])
    param_names = ("method", "nside")
    timeout = 600

    @unit("round trips")
    def track_in_transforms(self, method, nside):
        cube = challenges.survey("ripple", "masked", nside=nside).drop_dims("component")
        canvas, maps = canvas_of(grid_of(cube)), cube.SKY.values
        return ratio(
            lambda: cube.ska.clean(method), lambda: canvas.synthesize(canvas.analyse(maps)), 3
        )


class Growth:
    """Both cubes are too large for any cache, and have the most wavelet scales that are chosen."""

    params = (list(xs.foregrounds.METHODS),)
    param_names = ("method",)
    timeout = 600

    @unit("ratio")
    def track_time_for_four_times_the_pixels(self, method):
        small, large = (weighted((24, side, side)) for side in (512, 1024))
        # Their signal is white, so the weights alone are its prior.
        clean = partial(
            xs.clean, method=method, **{"signal": np.zeros_like} if method == "gnilc" else {}
        )
        # The kernel's time to supply fresh pages depends on the machine, not on the method.
        runs = ((partial(clean, cube), 1) for cube in (large, small))
        return time_ratio(*runs, 2, lambda: os.times().user)
