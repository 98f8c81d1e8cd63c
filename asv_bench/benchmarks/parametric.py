"""The parametric methods: their speed beside NumPy and SciPy, and what they leave."""

import numpy as np
from scipy.optimize import least_squares

import xska21 as xs
from tests.support import skies
from tests.support.spectra import physical_sky

from . import ratio, unit

METHODS = {"polynomial": {"degree": 5}, "powerlaw": {}}


def cube_of(sky, **options):
    return skies.as_cube(sky.bright + sky.signal, sky.frequency, **options)


class Speed:
    """256 channels. A peer that takes one spectrum at a time is timed on 100 and scaled."""

    timeout = 300

    def setup(self):
        self.sky = physical_sky(shape=(256, 200, 200))
        self.cube = cube_of(self.sky)
        self.spectra = self.cube.SKY.values.reshape(256, -1)
        self.few = self.spectra.T[:100]

    def polynomial(self):
        self.cube.ska.clean("polynomial", degree=5)

    @unit("ratio")
    def track_unweighted_polyfit_over_polynomial(self):
        def polyfit():
            x, t = self.sky.x, self.spectra
            return t - np.exp(np.vander(x, 6) @ np.polyfit(x, np.log(t), 5))

        return ratio(polyfit, self.polynomial, 7)

    @unit("ratio")
    def track_weighted_polyfit_over_polynomial(self):
        def polyfit():
            x = self.sky.x
            return [t - np.exp(np.polyval(np.polyfit(x, np.log(t), 5, w=t), x)) for t in self.few]

        return 400 * ratio(polyfit, self.polynomial, 7)

    @unit("ratio")
    def track_least_squares_over_powerlaw(self):
        x = self.sky.x

        def misfit(p, t):
            return p[0] * np.exp(p[1] * x + p[2] * x**2) + p[3] * np.exp(-2.1 * x) + p[4] - t

        def scipy():
            for t in self.few:
                least_squares(misfit, [t.mean(), -2.7, 0, 0, 0], method="lm", args=(t,))

        return 400 * ratio(scipy, lambda: self.cube.ska.clean("powerlaw"), 3)


class Growth:
    params = (list(METHODS),)
    param_names = ("method",)

    @unit("ratio")
    def track_time_for_four_times_the_pixels(self, method):
        large, small = (cube_of(physical_sky(shape=(128, side, side))) for side in (320, 160))
        options = METHODS[method]
        return ratio(
            lambda: large.ska.clean(method, **options),
            lambda: small.ska.clean(method, **options),
            3,
        )


class Accuracy:
    params = (list(METHODS),)
    param_names = ("method",)

    @unit("ratio")
    def track_worst_leakage_over_signal_rms(self, method):
        """Foregrounds 10⁵ times the signal, three bands, three seeds, 20% of voxels flagged."""
        left = []
        for band in [(971e6, 1024e6), (900e6, 1400e6), (350e6, 1050e6)]:
            for seed in range(3):
                sky = physical_sky(seed, band, (128, 48, 48))
                flag = np.random.default_rng(seed).random(sky.signal.shape) < 0.2
                cleaned = cube_of(sky, flag=flag).ska.clean(method)
                alone = skies.as_cube(sky.bright, sky.frequency, flag=flag)
                left.append(float(alone.ska.clean(like=cleaned).SKY.std()))
        return max(left) / skies.SIGNAL_RMS

    @unit("%")
    def track_worst_radial_error_with_a_gaussian_beam(self, method):
        design = xs.simulate.SCENARIOS["gaussian"]
        surveys = (xs.simulate.survey(design, seed=seed) for seed in range(3))
        return 100 * float(xs.compare(surveys, method).worst_radial_error.max())
