"""Statistics beyond the power spectrum: speed beside tools21cm, and how well `segment` does."""

import contextlib
import io

import numpy as np
import scipy.fft
import scipy.ndimage

import xska21 as xs
from tests.support.shapes import matthews

from . import ratio, threads, unit

SIGMAS = np.linspace(-2, 2, 25)


def quietly(function):
    def call():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return function()

    return call


class BesideTools21cm:
    """128³ cells of 2 Mpc, late, midway and early in reionization."""

    params = (7, 8, 9)
    param_names = ("redshift",)

    def setup(self, redshift):
        self.box = xs.simulate.reionization(128, redshift=redshift, saturated=True)
        self.ionized = 1 - self.box.neutral_fraction.values

    def over(self, peer, own):
        own()
        return ratio(quietly(peer), own, rounds=4)

    @unit("times faster")
    def track_bispectrum(self, redshift):
        """Ten angles between two sides of 0.3/Mpc, in shells of the same width."""
        from tools21cm.bispectrum import Bispectrum

        width = 4 * np.pi / 256
        return self.over(
            lambda: Bispectrum(self.box.SKY.values, 256).bispectrum_k1k2(0.3, 0.3, width, 10),
            lambda: self.box.ska.bispectrum(k1=0.3, angles=10, width=width),
        )

    @unit("times faster")
    def track_mean_free_path(self, redshift):
        import tools21cm

        return self.over(
            lambda: tools21cm.mfp(self.ionized, boxsize=256, iterations=10**6, verbose=False),
            lambda: self.box.ska.bubble_sizes(n_rays=10**6, field="neutral_fraction"),
        )

    @unit("times faster")
    def track_friends_of_friends(self, redshift):
        import tools21cm

        return self.over(
            lambda: tools21cm.fof(self.ionized),
            lambda: self.box.ska.bubble_sizes("fof", field="neutral_fraction"),
        )

    @unit("times faster")
    def track_betti(self, redshift):
        import tools21cm

        return self.over(
            lambda: tools21cm.betti1(self.ionized),
            lambda: self.box.ska.betti(field="neutral_fraction"),
        )


CALLS = {
    "all triangles": lambda ds: ds.ska.bispectrum(),
    "equilateral": lambda ds: ds.ska.bispectrum("equilateral"),
    "betti": lambda ds: ds.ska.betti(sigma=SIGMAS),
    "minkowski": lambda ds: ds.ska.minkowski(sigma=SIGMAS),
    "bubble_sizes": lambda ds: ds.ska.bubble_sizes(),
    "scattering": lambda ds: ds.ska.scattering(),
    "moments": lambda ds: ds.ska.moments(),
    "segment": lambda ds: ds.ska.segment(),
}


class Defaults:
    """A box of 128³, and noisy images of a light cone of 75 × 90 × 336 with 2% flagged."""

    params = (list(CALLS), ["box", "images"])
    param_names = ("verb", "data")

    def setup(self, verb, data):
        if data == "box":
            self.data = xs.simulate.reionization(128, saturated=True)
        else:
            cone = xs.simulate.reionization((75, 90, 64), light_cone=(6.8, 9), saturated=True)
            seen = cone.ska.observe("ska-low-aa4")
            flag = np.random.default_rng(0).random(seen.SKY.shape) < 0.02
            self.data = seen.assign(FLAG=seen.SKY.copy(data=flag))
        CALLS[verb](self.data)

    def time_one_thread(self, verb, data):
        with threads(1):
            CALLS[verb](self.data)


def superpixels(images):
    """tools21cm's method. Its own call of SLIC takes a cube for a colour image, so this is ours."""
    import tools21cm
    from skimage.segmentation import slic

    options = {"compactness": 0.1, "max_num_iter": 20, "slic_zero": True, "start_label": 0}
    labels = slic(images.astype(float), 5000, channel_axis=None, **options)
    return tools21cm.stitch_superpixels(images, labels, verbose=False)


class Segmentation:
    """AA4's images of a light cone from redshift 7 to 9 that no constant was set on.

    The truth is the voxels that are under half neutral. Each rival gets the best of four widths
    of smoothing, and the plain threshold none.
    """

    params = ("1000 hours", "200 hours", "cleaned")
    param_names = ("images",)

    def setup(self, images):
        sources = {"turnover_mass": 2e8, "escape_fraction": 0.08, "escape_slope": -0.3}
        cone = xs.simulate.reionization(100, light_cone=(7, 9), saturated=True, seed=77, **sources)
        hours = 200 if images == "200 hours" else 1000
        seen = cone.ska.observe("ska-low-aa4", hours=hours, foregrounds=images == "cleaned")
        self.seen = seen.ska.clean(n_modes=5) if images == "cleaned" else seen
        self.truth = seen.neutral_fraction < 0.5

    def best(self, method):
        widths = (0, 1.5, 2.5, 4)
        smoothed = (scipy.ndimage.gaussian_filter(self.seen.SKY.values, w) for w in widths)
        return max(matthews(method(images), self.truth) for images in smoothed)

    @unit("Matthews coefficient")
    def track_histogram(self, images):
        return matthews(self.seen.ska.segment().ionized > 0.5, self.truth)

    @unit("Matthews coefficient")
    def track_threshold(self, images):
        return matthews(self.seen.ska.segment("threshold").ionized, self.truth)

    @unit("Matthews coefficient")
    def track_smoothed_threshold(self, images):
        return self.best(lambda smoothed: smoothed < 0)

    @unit("Matthews coefficient")
    def track_superpixels(self, images):
        return self.best(superpixels)

    @unit("rms")
    def track_error_of_neutral_fraction(self, images):
        error = self.seen.ska.segment().neutral_fraction - 1 + self.truth.mean(["x", "y"])
        return float(np.sqrt((error**2).mean()))
