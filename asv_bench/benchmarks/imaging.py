"""Imaging beside bare ducc0 and WSClean, its memory, and the truth of its spectra.

WSClean must be on the path, and the radio extra writes its Measurement Set.
"""

import resource
import shutil
import subprocess
import time
import tracemalloc
from functools import cache

import ducc0
import numpy as np
from astropy.io import fits

import xska21 as xs
from tests.support import arrays, images
from xska21.core.celestial import offline
from xska21.instrument.layouts import layout

from . import ratio, threads, unit, worst_percent

ACCURACY = 1e-4


def ska_low(radius, times, channels, sources=(), noise=1.0, every=1):
    """The inner stations for two hours, in single precision."""
    positions = layout("ska-low-aastar").within(radius).positions[::every]
    options = {
        "time": 1.8e9 + np.linspace(-3600, 3600, times),
        "frequency": np.linspace(150e6, 160e6, channels),
    }
    ds = arrays.observation(positions, [(0, 0, 0)], noise=noise, **options).isel(polarization=[0])
    ds = images.with_sources(ds.squeeze("polarization"), sources)
    single = {"VISIBILITY": np.complex64, "WEIGHT": np.float32}
    return ds.assign({name: ds[name].astype(dtype, order="C") for name, dtype in single.items()})


@cache
def gridded(case):
    radius, times, channels, planes, size, pixel = {
        "one plane of 1024²": (2000, 16, 16, 1, 1024, 0.007),
        "16 planes of 256²": (500, 8, 16, 16, 256, 0.028),
    }[case]
    return ska_low(radius, times, channels), planes, size, pixel


def bare(ds, planes, size, pixel, accuracy, psf=True):
    """The arrays are made ready first, as they are for no user."""
    real = np.float32 if accuracy > 2e-5 else np.float64
    uvw, step = ds.UVW.values.reshape(-1, 3), np.radians(pixel)
    calls = []
    for run in np.split(np.arange(ds.sizes["frequency"]), planes):
        values, weight = (
            ds[k].values[..., run].reshape(len(uvw), -1) for k in ("VISIBILITY", "WEIGHT")
        )
        values = np.ascontiguousarray(values, np.result_type(real, 1j))
        given = {"freq": ds.frequency.values[run], "wgt": np.ascontiguousarray(weight, real)}
        calls += [given | {"vis": vis} for vis in (values, np.ones_like(values))[: 1 + psf]]
    shared = {"npix_x": size, "npix_y": size, "pixsize_x": step, "pixsize_y": step}
    shared |= {"uvw": uvw, "epsilon": accuracy, "do_wgridding": True, "divide_by_n": False}
    return lambda: [ducc0.wgridder.vis2dirty(**call, **shared) for call in calls]


class Gridding:
    params = (["one plane of 1024²", "16 planes of 256²"], [ACCURACY, 1e-7])
    param_names = ("case", "accuracy")
    timeout = 600

    def _ratio(self, case, accuracy, chunks=None, psf=True):
        ds, planes, size, pixel = gridded(case)
        data = ds if chunks is None else ds.chunk(chunks)
        options = {"channels": planes, "size": size, "pixel_size": pixel, "accuracy": accuracy}
        peer = bare(ds, planes, size, pixel, accuracy, psf)
        return ratio(lambda: data.ska.make_map(**options).compute(), peer, rounds=3)

    @unit("times ducc0's image and PSF")
    def track_in_memory(self, case, accuracy):
        return self._ratio(case, accuracy)

    @unit("times ducc0's image and PSF")
    def track_lazy(self, case, accuracy):
        return self._ratio(case, accuracy, {"time": 2})

    @unit("times ducc0's image without a PSF")
    def track_beside_image_alone(self, case, accuracy):
        return self._ratio(case, accuracy, psf=False)


class Memory:
    params = ["make_map", "deconvolve", "clean", "tge"]
    timeout = 600

    def _peak(self, call, times):
        options = {"n_sources": 2, "signal": None, "max_baseline": 200.0, "polarization": ["XX"]}
        ds = xs.simulate.visibilities(
            n_times=times, frequency=150e6 + 1e5 * np.arange(16), interval=2.0, **options
        )
        grid = {"size": 64, "accuracy": 1e-3}
        result = {
            "make_map": lambda: ds.ska.make_map(robust=0, **grid),
            "deconvolve": lambda: ds.ska.deconvolve(major_cycles=1, **grid),
            "clean": lambda: ds.ska.clean("wedge").VISIBILITY.mean(),
            "tge": lambda: ds.ska.pspec("tge", bins=3),
        }[call]
        with threads(1):
            result = result()
            tracemalloc.start()
            result.compute()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak

    @unit("peak memory over that for a tenth of the times")
    def track_tenfold(self, call):
        self._peak(call, 2)
        return self._peak(call, 2000) / self._peak(call, 200)


def field(extended):
    rng = np.random.default_rng(0)
    widths = np.radians(rng.uniform(0.1, 0.5, 60)) * (np.arange(60) % 10 == 9) * extended
    places, fluxes = (
        rng.uniform(-0.045, 0.045, (2, 60)),
        0.3 * rng.pareto(1.2, 60) + 0.1 + 500 * widths,
    )
    sources = zip(*places, fluxes, rng.normal(-0.8, 0.2, 60), widths, strict=True)
    return ska_low(2000, 12, 8, [*sources], every=2)


def write_ms(ds, name):
    from pyuvdata import UVData

    ds = (
        ds.drop_vars("UVW").expand_dims("polarization").assign(UVW=ds.UVW.drop_vars("polarization"))
    )
    path = ds.ska.save(f"{name}.uvh5", overwrite=True)
    with offline():
        UVData.from_file(path, run_check=False).write_ms(name, clobber=True, run_check=False)


def wsclean(path, name, *options):
    """Its CPU seconds."""
    command = ["wsclean", "-j", "1", "-quiet", "-use-wgridder", "-no-update-model-required"]
    command += ["-pol", "xx", "-channels-out", "8", "-no-mf-weighting", "-name", name]
    command += ["-size", "512", "512", "-scale", "0.012deg", *options, path]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def planes_of(name, part):
    """With x to the east, from the second column: the first has no partner."""
    found = [fits.getdata(f"{name}-{n:04}-{part}.fits")[0, 0] for n in range(8)]
    return np.array(found)[..., :0:-1]


class BesideWSClean:
    timeout = 900
    grid = {"size": 512, "pixel_size": 0.012, "units": "Jy/beam", "accuracy": ACCURACY}
    flags = {
        "hogbom": [],
        "multiscale": ["-multiscale"],
        "multifrequency": ["-multiscale", "-join-channels", "-fit-spectral-pol", "3"],
    }

    def setup_cache(self):
        if not shutil.which("wsclean"):
            raise NotImplementedError
        for name, extended in {"points.ms": False, "extended.ms": True}.items():
            write_ms(field(extended), name)
        return {method: self._contest(method) for method in self.flags} | self._agreement()

    def _contest(self, method):
        path = "points.ms" if method == "hogbom" else "extended.ms"
        stops = ["-niter", "1000000", "-mgain", "0.85", "-auto-mask", "5", "-auto-threshold", "1"]
        theirs = wsclean(path, method, "-weight", "briggs", "0", *stops, *self.flags[method])
        options = self.grid | {"robust": 0}
        with threads(1):
            xs.open(path).isel(frequency=[0]).ska.deconvolve(max_iterations=9, **options).compute()
            start = time.process_time()
            cube = xs.open(path).ska.deconvolve(method, **options).compute().squeeze()
            ours = time.process_time() - start
        assert cube.converged.all()
        residual = cube.RESIDUAL.values[..., 1:].std() / planes_of(method, "residual").std()
        return theirs / ours, residual

    def _agreement(self):
        found = {}
        for name, options in {"natural": {}, "uniform": {}, "briggs": {"robust": 0}}.items():
            plain = "-no-small-inversion", "-padding", "1"
            wsclean("points.ms", name, *plain, "-weight", name, *map(str, options.values()))
            cube = xs.open("points.ms").ska.make_map(weighting=name, **options, **self.grid)
            theirs = planes_of(name, "dirty")
            difference = (cube.SKY.squeeze().values[..., 1:] - theirs) / theirs.max()
            found[name] = worst_percent(difference), worst_percent(difference.flat[theirs.argmax()])
        return found

    @unit("times as fast")
    def track_speed(self, found, method):
        return found[method][0]

    @unit("of its residual's rms")
    def track_residual(self, found, method):
        return found[method][1]

    @unit("% of the peak, at worst")
    def track_dirty_difference(self, found, weighting):
        return found[weighting][0]

    @unit("%, at the brightest source")
    def track_flux_difference(self, found, weighting):
        return found[weighting][1]

    @unit("of the thermal noise")
    def track_residual_by_psf_alone(self, found):
        ds = xs.open("extended.ms").compute()
        ds.WEIGHT.attrs["units"] = "Jy-2"
        cube = ds.ska.make_map(robust=0, **self.grid).ska.deconvolve()
        return float(cube.RESIDUAL.std() / cube.noise_rms.mean())

    track_speed.params = track_residual.params = [*flags]
    track_dirty_difference.params = track_flux_difference.params = ["natural", "uniform", "briggs"]


class Truth:
    """The worst bias at any k⊥, over 40 white skies with noise and flags."""

    params = ["natural", "uniform", "tge"]
    timeout = 600

    @unit("%")
    def track_bias(self, route):
        edges, along = np.linspace(0.01, 0.07, 5), np.array([0.1, 0.9, 1.7])
        found = []
        for seed in range(40):
            options = {"times": 6, "channels": 48, "band": (150e6, 154.7e6), "hours": 0.3}
            ds = images.tracked(24, 120.0, noise=0.003, seed=seed, **options)
            ds.FLAG.values = np.random.default_rng(seed).random(ds.FLAG.shape) < 0.1
            ds = images.diffuse(ds, lambda across, along: 1 + 0 * across * along, 4.0, seed)
            if route == "tge":
                ells = edges * images.comoving(ds.frequency.values)[0]
                spectrum = ds.ska.pspec("tge", bins=ells).ska.to_cylindrical(bins=along)
            else:
                cube = ds.ska.make_map(weighting=route, splits="time", accuracy=ACCURACY)
                spectrum = cube.ska.pspec("cylindrical", bins=(edges, along), cross="split")
            found.append((spectrum.power / spectrum.beam_window).values)
        return worst_percent(np.mean(found, axis=(0, 2)) - 1)


class Cleaning:
    """Forty sources, 10⁵ times the noise, near the centre or down to the horizon; 8% is flagged."""

    params = (["wedge", "gpr"], [0.05, 0.3])
    param_names = ("method", "spread")

    def setup(self, method, spread):
        rng = np.random.default_rng(0)
        noise = images.tracked(10, 200.0, channels=128, band=(150e6, 162.7e6), noise=1e-4)
        places = np.clip(rng.normal(size=(40, 2)) * spread, -0.68, 0.68)
        sources = [(*p, rng.exponential(2), rng.normal(-0.8, 0.2), 0) for p in places]
        ds = images.with_sources(noise, sources)
        ds.FLAG.values = rng.random(ds.FLAG.shape) < 0.05
        ds.FLAG[..., 20:24] = True
        left = ds.ska.clean(method).VISIBILITY
        self.kept = float((left * noise.VISIBILITY.conj()).real.mean()) / 1e-8
        self.left = float((abs(left) ** 2).mean()) / 1e-8

    @unit("of the noise's power")
    def track_kept(self, method, spread):
        return self.kept

    @unit("of the noise's power")
    def track_left(self, method, spread):
        return self.left
