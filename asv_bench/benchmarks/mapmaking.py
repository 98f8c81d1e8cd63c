"""Maps from scans, and their 1/f noise: accuracy, speed and memory."""

import time
import tracemalloc
from tempfile import TemporaryDirectory

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented

import xska21 as xs
from tests.support import mappings
from tests.support.mappings import FOREGROUNDS, SMALL, rms_error
from xska21.core.model import measured

from . import threads, unit, worst_percent

NOISES = {
    "default": {"knee": 0.01, "alpha": 1.0, "beta": 0.25},
    "high knee": {"knee": 0.5, "alpha": 1.2, "beta": 0.4},
    "steep": {"knee": 0.08, "alpha": 1.6, "beta": 0.8},
    "walk": {"knee": 0.03, "alpha": 2.0, "beta": 0.3},
}


def processor_seconds(function):
    with threads(1):
        start = time.process_time()
        result = function()
        return time.process_time() - start, result


class AgainstExact:
    """One dish, four crossing passes, 48 channels, 3% flagged; the mean of three seeds."""

    params = (list(NOISES), ["foregrounds", "no foregrounds, level pixels", "no foregrounds"])
    param_names = ("noise", "sky")
    timeout = 900

    def setup(self, noise, sky):
        gls = {"slopes": False} if "level" in sky else {}
        options = {"channels": 48, "compared": 8} | (FOREGROUNDS if "no" in sky else {})
        found = [
            mappings.against_exact(NOISES[noise], gls, seed=n, **options) for n in (11, 12, 13)
        ]
        self.errors = {name: np.mean([each[name] for each in found]) for name in found[0]}

    @unit("ratio")
    def track_error_over_exact(self, noise, sky):
        return self.errors["gls"] / self.errors["exact"]

    @unit("ratio")
    def track_error_over_binned(self, noise, sky):
        return self.errors["gls"] / self.errors["bin"]


class Signal:
    timeout = 900

    def setup_cache(self):
        kept = {name: mappings.signal_kept(NOISES[name] | {"beta": 1}, 11) for name in NOISES}
        return mappings.leakage(seed=11, n_dishes=4), kept

    @unit("of the HI's rms")
    def track_change_by_flags(self, found):
        return found[0]["default"]

    @unit("of the HI's rms")
    def track_change_by_flags_without_modes(self, found):
        return found[0]["no modes"]

    @unit("%")
    def track_worst_change_in_power(self, found):
        return worst_percent(found[0]["default power"] - 1)

    @unit("%")
    def track_worst_loss_of_amplitude(self, found):
        return worst_percent([each["default"] - 1 for each in found[1].values()])

    @unit("%")
    def track_worst_loss_of_amplitude_with_level_pixels(self, found):
        return worst_percent([each["level"] - 1 for each in found[1].values()])


class Parameters:
    """Knee, alpha, beta and the white level over 40 seeds, with 5% flagged and two wide gaps."""

    params = (list(NOISES), ["dishes", "map"])
    param_names = ("noise", "sky removed by")
    timeout = 900

    def setup(self, noise, removal):
        options = {"n_dishes": 1, "passes": 4} if removal == "map" else {}
        self.pulls, self.errors = mappings.pulls(NOISES[noise], range(200, 240), **options)

    @unit("errors")
    def track_rms_pull(self, noise, removal):
        return float(np.sqrt(np.mean(self.pulls**2)))

    @unit("errors")
    def track_worst_bias(self, noise, removal):
        return float(np.abs(self.pulls.mean(axis=0)).max())


class Strategies:
    """The power that 1/f noise adds to a map in equal time. A number is the speed of hops."""

    params = (["raster", "random", 2, 1, 0.5], ["bin", "gls"], list(range(5)))
    param_names = ("strategy", "method", "bin")
    timeout = 900

    def setup_cache(self):
        edges, flicker = [0.03, 0.05, 0.08, 0.12, 0.18, 0.3], {"knee": 0.1, "alpha": 1, "beta": 0.5}
        strategies = {s: s if isinstance(s, str) else mappings.Hops(s) for s in self.params[0]}
        return {
            name: [mappings.stripe_power(strategy, flicker, seed, edges) for seed in range(3)]
            for name, strategy in strategies.items()
        }

    @unit("K² Mpc³")
    def track_power(self, found, strategy, method, number):
        return float(np.mean([each[method][number] for each in found[strategy]]))


def peer_maps(scan, sky, flicker):
    """Limtod's, given the noise and the same pointing matrix. Its channels share one covariance."""
    try:
        from limTOD import GLS_mapmaking
    except ImportError:
        raise SkipNotImplemented from None
    pixel = mappings.pixels_of(scan, sky)
    seen = np.unique(pixel[pixel >= 0])
    runs = [(scan.scan_number.values == n) & (pixel >= 0) for n in np.unique(scan.scan_number)]
    noise = flicker["knee"], flicker["alpha"]
    covariances = [mappings.flicker_covariance(scan.time.values[run], 2.0, *noise) for run in runs]
    # Its constructor would build pointing matrices from a beam, which is not what is compared.
    peer = object.__new__(GLS_mapmaking)
    peer.Tsys_operators = [1.0 * (pixel[run, None] == seen) for run in runs]
    vars(peer).update(num_tods=len(runs), nsky_params=len(seen), npol=1, Tsys_others=False)

    def call():
        inverses = [np.linalg.inv(covariance + 1e6) for covariance in covariances]
        maps = np.full((scan.sizes["frequency"], sky.SKY[0].size), np.nan)
        for row, values in zip(maps, scan.SPECTRUM.values[:, 0].T, strict=True):
            data = [values[run] - values[run].mean() for run in runs]
            row[seen] = peer(TOD_group=data, noise_inv_cov_group=inverses, noise_model="additive")[
                0
            ]
        return maps.reshape(-1, *sky.SKY.shape[1:])

    return call


class Limtod:
    """One dish and two passes, with level pixels in both. Ours is not told the noise."""

    params = (["small", "meerklass-l"], [1, 16])
    param_names = ("field", "channels")
    timeout = 900

    def setup(self, field, channels):
        options = (SMALL if field == "small" else {}) | {"channels": 16, "band": (1e9, 1.0032e9)}
        flicker = NOISES["steep"]
        both = mappings.simulated(seed=11, n_dishes=1, flicker=flicker, **options, **FOREGROUNDS)
        scan, sky = (ds.isel(frequency=slice(channels)) for ds in both)
        calls = peer_maps(scan, sky, flicker), lambda: scan.ska.make_map(like=sky, slopes=False).SKY
        runs = [[processor_seconds(call) for call in calls] for _ in range(2)]
        self.seconds = np.min([[seconds for seconds, _ in run] for run in runs], axis=0)
        self.errors = [rms_error(maps, sky.SKY) for _, maps in runs[0]]

    @unit("ratio")
    def track_time_over_ours(self, field, channels):
        return self.seconds[0] / self.seconds[1]

    @unit("ratio")
    def track_our_error_over_its(self, field, channels):
        return self.errors[1] / self.errors[0]


def survey_scan(dishes, passes):
    """Simulated sky and 1/f noise, with its interference flagged."""
    scan = xs.simulate.scan(
        n_dishes=dishes, passes=passes, systematics=False, flicker=True, rfi=True
    )
    return measured(scan.assign(FLAG=scan.RFI_MASK))


class Speed:
    """Of a scan in memory, on one thread. Four dishes and two passes are 8 million values."""

    params = ([(4, 2), (16, 4)], ["gls", "destripe", "wiener", "bin", "fit_noise"])
    param_names = ("dishes and passes", "job")
    timeout = 900

    def setup(self, size, job):
        self.scan = survey_scan(*size).compute()

    @unit("million values per second")
    def track_rate(self, size, job):
        ska = self.scan.ska
        call = ska.fit_noise if job == "fit_noise" else lambda: ska.make_map(job)
        return self.scan.SPECTRUM.size / 1e6 / min(processor_seconds(call)[0] for _ in range(2))


class Memory:
    """Of a scan that is read from a zarr store, on one thread."""

    params = ([(4, 2), (40, 2), (4, 20)],)
    param_names = ("dishes and passes",)
    timeout = 1800

    @unit("bytes")
    def track_peak(self, size):
        with TemporaryDirectory() as folder, threads(1):
            cube = xs.open(survey_scan(*size).ska.save(f"{folder}/scan.zarr")).ska.make_map()
            tracemalloc.start()
            cube.compute()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak
