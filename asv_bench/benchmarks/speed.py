"""Each verb through the accessor, beside its peer or its floor in the same run."""

import numpy as np
import scipy.fft
from asv_runner.benchmarks.mark import SkipNotImplemented

import xska21 as xs
from tests.support import skies, studies
from xska21.core.backend import dataset_to_gpu

from . import ratio, threads, two_core_gain, unit

MEERKLASS = (252, 73, 133)


def survey(shape, gaps):
    frequency, bright, signal = skies.bright_sky(shape=shape)
    frequency = np.linspace(971e6, 1024e6, shape[0])
    flag, weight = studies.ragged_mask(np.random.default_rng(0), shape) if gaps else (None, None)
    size = 40 / max(shape[1:])
    return skies.as_cube(
        bright + signal, frequency, flag=flag, weight=weight, pixel_size=size, beam_fwhm=4 * size
    )


class PCA:
    """512 × 256 × 256 float64, four modes."""

    def setup(self):
        self.cube = survey((512, 256, 256), gaps=False)
        self.clean()

    def clean(self):
        self.cube.ska.clean("pca", n_modes=4)

    def scikit_learn(self):
        from sklearn.decomposition import PCA

        spectra, model = self.cube.SKY.values.reshape(512, -1).T, PCA(4)
        return spectra - model.inverse_transform(model.fit_transform(spectra))

    def time_one_thread(self):
        with threads(1):
            self.clean()

    @unit("times faster")
    def track_over_scikit_learn(self):
        return ratio(self.scikit_learn, self.clean)

    @unit("times faster")
    def track_two_cores(self):
        return two_core_gain(self.clean)


class BoxSpectrum:
    """256³ float64."""

    def setup(self):
        self.field = np.random.default_rng(0).standard_normal((256, 256, 256))
        self.box = xs.box(self.field, size=500)
        self.pspec()

    def pspec(self):
        self.box.ska.pspec()

    def time_one_thread(self):
        with threads(1):
            self.pspec()

    @unit("FFTs")
    def track_in_ffts(self):
        return ratio(self.pspec, lambda: scipy.fft.rfftn(self.field))

    @unit("times faster")
    def track_over_tools21cm(self):
        import tools21cm

        return ratio(
            lambda: tools21cm.power_spectrum_1d(self.field, kbins=20, box_dims=500),
            self.pspec,
            rounds=6,
        )

    @unit("times faster")
    def track_over_powerbox(self):
        import powerbox

        return ratio(lambda: powerbox.get_power(self.field, 500, bins=20), self.pspec, rounds=6)

    @unit("times faster")
    def track_two_cores(self):
        return two_core_gain(self.pspec)


class TransferFunction:
    """252 × 73 × 133. A mock's time is a hundredth of the default call, with its setting up."""

    params = (False, True)
    param_names = ("gaps and weights",)

    def setup(self, gaps):
        self.cleaned = survey(MEERKLASS, gaps).ska.clean(n_modes=4)
        self.cleaned.ska.transfer_function(n_mocks=1)

    def hundred(self):
        self.cleaned.ska.transfer_function()

    @unit("FFTs of 256³")
    def track_mock_in_ffts(self, gaps):
        field = np.random.default_rng(0).standard_normal((256, 256, 256))
        return ratio(
            self.hundred, lambda: [scipy.fft.rfftn(field).size for _ in range(100)], rounds=2
        )

    @unit("times faster")
    def track_two_cores(self, gaps):
        return two_core_gain(self.hundred, rounds=2)


CALLS = {
    "flag": lambda ds: ds.ska.flag().FLAG.sum(),
    "clean": lambda ds: ds.ska.clean().SKY.sum(),
    **{
        kind: lambda ds, kind=kind: ds.ska.pspec(kind).power
        for kind in ("spherical", "cylindrical", "multipoles", "radial", "angular")
    },
}


class EveryVerb:
    """Shapes that nothing was tuned for, with gaps and weights."""

    params = (list(CALLS), [(37, 29, 31), (301, 127, 211)], ["memory", "dask", "gpu"])
    param_names = ("call", "shape", "place")
    number, repeat, rounds, warmup_time = 1, 2, 1, 0

    def setup(self, call, shape, place):
        cube = survey(shape, gaps=True)
        try:
            self.cube = dataset_to_gpu(cube) if place == "gpu" else cube
        except xs.InputError:
            raise SkipNotImplemented from None
        self.cube = self.cube.chunk(y=32) if place == "dask" else self.cube
        CALLS[call](self.cube.isel(x=slice(0, None, 3), y=slice(0, None, 3))).compute()

    def time_call(self, call, shape, place):
        float(CALLS[call](self.cube).compute().sum())


def timeraw_import():
    return "import xska21", "import xarray"
