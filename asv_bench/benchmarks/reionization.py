"""The simulator of reionization: beside 21cmFAST, and over tables of parameters."""

import os
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import cells
from xska21.sky.early.history import History

from . import threads, unit, worst_percent

simulate = xs.simulate.reionization

# Our names for 21cmFAST's parameters, and whether theirs are logarithms.
NAMES = {
    "stellar_fraction": ("F_STAR10_ACG", True),
    "stellar_slope": ("ALPHA_STAR_ACG", False),
    "escape_fraction": ("F_ESC10_ACG", True),
    "escape_slope": ("ALPHA_ESC", False),
    "turnover_mass": ("M_TURN_STELLAR_FEEDBACK", True),
    "bubble_radius": ("R_BUBBLE_MAX", False),
}
# The seed, the cells and the side of each run, and its parameters in the order of NAMES.
RUNS = {
    "another seed": (2, 64, 128, ()),
    "4 Mpc, heavy halos": (3, 48, 192, (0.1, 0.3, 0.063, 0.2, 2e9)),
    "1 Mpc, light halos": (4, 64, 64, (0.025, 0.5, 0.08, -0.8, 2e8)),
    "3 Mpc, far photons": (5, 50, 150, (0.05, 0.5, 0.13, 0.0, 5e8, 30.0)),
}
# With this σ₈, our σ(10⁹ M☉) is that of 21cmFAST's transfer function.
MATCHED = 0.799


def needs_peer():
    if not find_spec("py21cmfast"):
        raise NotImplementedError


def public_data():
    if "XSKA21_TEST_DATA" not in os.environ:
        raise NotImplementedError
    return Path(os.environ["XSKA21_TEST_DATA"])


def cpu_seconds(function, rounds=3):
    best = np.inf
    with threads(1):
        for _ in range(rounds):
            start = time.process_time()
            function()
            best = min(best, time.process_time() - start)
    return best


def peer(seed, count, side, parameters, redshifts, nodes=()):
    """21cmFAST's initial density, its boxes, and the CPU seconds that each took."""
    import py21cmfast as p21

    changes = {NAMES[k][0]: np.log10(v) if NAMES[k][1] else v for k, v in parameters.items()}
    inputs = p21.InputParameters.from_template("simple", random_seed=seed, node_redshifts=nodes)
    inputs = inputs.evolve_input_structs(
        HII_DIM=count, DIM=3 * count, BOX_LEN=side, N_THREADS=1, USE_TS_FLUCT=bool(nodes), **changes
    )
    with tempfile.TemporaryDirectory() as folder:
        options = {"inputs": inputs, "write": False, "cache": p21.OutputCache(folder)}
        times = [time.process_time()]
        start = p21.compute_initial_conditions(**options)
        times.append(time.process_time())
        initial = start.get("lowres_density").copy()
        boxes = p21.run_coeval(out_redshifts=redshifts, initial_conditions=start, **options)
        times.append(time.process_time())
    boxes = sorted(boxes, key=lambda box: box.redshift)
    kept = ("neutral_fraction", "brightness_temp")
    return initial, [{k: np.array(getattr(box, k)) for k in kept} for box in boxes], np.diff(times)


class Agreement:
    """The worst of z = 7, 8 and 9, from 21cmFAST's initial density and parameters."""

    params = (["stored", *RUNS], [0.8102, MATCHED])
    param_names = ("run", "sigma8")

    def setup_cache(self):
        needs_peer()
        initial, theirs = cells.stored_run(public_data())
        runs = {"stored": (initial, 128, theirs, {})}
        for name, (seed, count, side, values) in RUNS.items():
            changes = dict(zip(NAMES, values, strict=False))
            initial, theirs, _ = peer(seed, count, side, changes, list(cells.REDSHIFTS))
            runs[name] = (initial, side, theirs, changes)
        return {
            (name, sigma8): cells.compared(*run, cosmology=cells.peer_cosmology(sigma8), **changes)
            for name, (*run, changes) in runs.items()
            for sigma8 in self.params[1]
        }

    @unit("of the volume")
    def track_neutral_fraction(self, found, *case):
        return float(np.abs(found[case][0]).max())

    @unit("correlation")
    def track_correlation(self, found, *case):
        return float(found[case][1].min())

    @unit("%")
    def track_spectrum(self, found, *case):
        return worst_percent(found[case][2] - 1)


class Dawn:
    """Beside a run of 48³ cells of 3 Mpc with spin temperatures, at its nearest steps."""

    params = ([8, 10, 12, 14, 16, 18],)
    param_names = ("redshift",)

    def setup_cache(self):
        needs_peer()
        nodes = tuple(9 * 1.02 ** np.arange(72)[::-1] - 1)
        redshifts = [min(nodes, key=lambda node: abs(node - z)) for z in self.params[0]]
        initial, theirs, _ = peer(6, 48, 144, {}, redshifts, nodes)
        ratios = cells.compared(initial, 144, theirs, redshifts, saturated=False)[2]
        options = {"size": 144, "redshift_space": False, "cosmology": cells.peer_cosmology()}
        ours = simulate(initial_density=initial, redshift=redshifts, **options).SKY.values * 1e3
        rows = zip(
            self.params[0], ours, (b["brightness_temp"] for b in theirs), ratios, strict=True
        )
        return {
            z: (a.mean(), b.mean(), np.corrcoef(a.flat, b.flat)[0, 1], np.median(ratio))
            for z, a, b, ratio in rows
        }

    @unit("mK")
    def track_our_mean(self, found, redshift):
        return float(found[redshift][0])

    @unit("mK")
    def track_their_mean(self, found, redshift):
        return float(found[redshift][1])

    @unit("correlation")
    def track_correlation(self, found, redshift):
        return float(found[redshift][2])

    @unit("ratio")
    def track_median_power(self, found, redshift):
        return float(found[redshift][3])


class Speed:
    """128³ at z = 8 on one core. 21cmFAST's run is saturated, and in real space."""

    params = (["like for like", "default"],)
    param_names = ("physics",)

    def setup_cache(self):
        needs_peer()
        initial, _, (before, after) = peer(1, 128, 256, {}, [8])
        found = {}
        for name, plain in zip(self.params[0], (True, False), strict=True):
            options = {"size": 256, "saturated": plain, "redshift_space": not plain}
            whole = cpu_seconds(lambda o=options: simulate(128, **o))
            later = cpu_seconds(lambda o=options: simulate(initial_density=initial, **o))
            found[name] = (whole, (before + after) / whole, after / later)
        return found

    @unit("seconds")
    def track_ours(self, found, physics):
        return found[physics][0]

    @unit("times faster")
    def track_in_total(self, found, physics):
        return float(found[physics][1])

    @unit("times faster")
    def track_after_initial_conditions(self, found, physics):
        return float(found[physics][2])


class Tables:
    """CPU time for each of 24 realizations, in cells of 2 Mpc."""

    params = ([32, 64], ["box", "saturated box", "cone", "box to zarr"])
    param_names = ("cells", "kind")

    @unit("ms")
    def track_each(self, count, kind):
        options = {"light_cone": (6, 12)} if kind == "cone" else {"saturated": "sat" in kind}
        runs = simulate(count, table={"escape_fraction": np.linspace(0.05, 0.2, 24)}, **options)
        with tempfile.TemporaryDirectory() as folder:
            names = (f"{folder}/{number}.zarr" for number in range(2))
            work = (lambda: runs.ska.save(next(names), resume=True)) if "zarr" in kind else None
            return 1e3 * cpu_seconds(work or runs.compute, 2) / 24


class Means:
    @unit("dex")
    def track_worst_luminosity_function(self):
        return float(np.abs(cells.luminosity_errors(public_data())).max())

    @unit("chi-square for each point")
    def track_observed_luminosity_function(self):
        return float(np.mean(cells.observed_luminosity_pulls(public_data()) ** 2))

    @unit("%")
    def track_worst_galaxy_bias(self):
        boxes = simulate(128, redshift=[6, 8, 10], saturated=True)
        cases = [(boxes.sel(redshift=z), limit) for z in (6, 8, 10) for limit in (-15, -18)]
        return worst_percent(np.array([cells.galaxy_bias_ratio(*case) for case in cases]) - 1)

    @unit("optical depth")
    def track_worst_thomson_depth_against_the_global_signals(self):
        found = []
        for *_, values in RUNS.values():
            model = xs.sky.Astrophysics(**dict(zip(NAMES, values, strict=False)))
            own = simulate(astrophysics=model).thomson_depth.item()
            found.append(abs(own - History(model, Planck18).thomson_depth()))
        return max(found)
