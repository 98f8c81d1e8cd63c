"""Cosmic Dawn beside 21cmFAST, and fits of the global signal."""

import numpy as np
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import cells, dawn
from xska21.sky.early.fluctuations import gas_in_box
from xska21.sky.early.history import History

from . import unit
from .reionization import MATCHED, cpu_seconds, needs_peer, public_data


def peer_inputs(**changes):
    """21cmFAST's defaults with spin temperatures, less the heating that we leave out."""
    import py21cmfast as p21

    nodes = tuple(10 * 1.02 ** np.arange(66)[::-1] - 1)
    changes |= {"USE_TS_FLUCT": True, "USE_CMB_HEATING": False, "USE_LYA_HEATING": False}
    return p21.InputParameters.from_template(
        "simple", random_seed=1, node_redshifts=nodes, N_THREADS=1, **changes
    )


class PublishedRuns:
    """The size of our error over 21cmEMU's 100 runs."""

    params = (["depth", "redshift", "neutral", "spin", "thomson"], [50, 90])
    param_names = ("quantity", "percentile")

    def setup_cache(self):
        return dawn.errors_of_histories(dawn.published_runs(public_data()))

    @unit("error")
    def track_error(self, errors, quantity, percentile):
        return float(np.nanpercentile(abs(errors[quantity]), percentile))


class PublishedPower:
    """At each run's trough, in 48³ cells of 4 Mpc, for k of 0.08 to 0.3 per Mpc."""

    params = ([10, 50, 90],)
    param_names = ("percentile",)

    def setup_cache(self):
        runs, ratios = dawn.published_runs(public_data()), []
        for seed, (model, signal, power) in enumerate(
            zip(*map(runs.get, ("models", "Tb", "PS")), strict=True)
        ):
            if (trough := signal.argmin()) < len(power):
                options = {"astrophysics": model, "cosmology": runs["cosmology"], "seed": seed}
                box = xs.simulate.reionization(48, size=192, redshift=runs["z"][trough], **options)
                ours = box.ska.pspec(bins=np.geomspace(0.08, 0.3, 4)).ska.convert("mK", delta2=True)
                theirs = 10 ** np.interp(np.log(ours.k), np.log(runs["k"]), power[trough])
                ratios += list(ours.power.values / theirs)
        return ratios

    @unit("ratio")
    def track_power(self, ratios, percentile):
        return float(np.nanpercentile(ratios, percentile))


class Fluctuations:
    """The rms of the spin temperature's contrast for k under 0.2 per Mpc, over 21cmFAST's.

    Both have its density, in 40³ cells of 4 Mpc. It has two models of the sources.
    """

    params = (["L-INTEGRAL", "E-INTEGRAL"], [17, 15, 13, 10])
    param_names = ("sources", "redshift")

    def setup_cache(self):
        needs_peer()
        import py21cmfast as p21

        history, found = History(xs.sky.Astrophysics(), cells.peer_cosmology(MATCHED)), {}
        for sources in self.params[0]:
            inputs = peer_inputs(HII_DIM=40, DIM=80, BOX_LEN=160.0, SOURCE_MODEL=sources)
            nodes = {
                min(inputs.node_redshifts, key=lambda n: abs(n - z)): z for z in self.params[1]
            }
            for box in p21.run_coeval(inputs=inputs, out_redshifts=[*nodes], write=False):
                ours = gas_in_box(history, box.density, [160] * 3, box.redshift).spin_temperature()
                powers = (
                    xs.box(spin / spin.mean(), size=160).ska.pspec(bins=[0.01, 0.2]).power.item()
                    for spin in (ours, box.spin_temperature)
                )
                found[sources, round(box.redshift)] = np.sqrt(np.divide(*powers))
        return found

    @unit("ratio")
    def track_contrast(self, found, *case):
        return float(found[case])


class Coverage:
    """A new truth and new noise for each seed. Shares are of the constrained parameters."""

    CASES = {
        "edges": ("flattened-gaussian", range(1000, 1200), "edges"),
        "2 hours": ("flattened-gaussian", range(2000, 2200), "linlog", False, 2),
        "ionosphere": ("flattened-gaussian", range(3100, 3140), "log-polynomial", True),
        "physical": ("physical", range(4000, 4040)),
    }
    params = ([*CASES],)
    param_names = ("case",)
    timeout = 1800

    def setup_cache(self):
        return {name: dawn.recoveries(*case) for name, case in self.CASES.items()}

    @unit("%")
    def track_constrained(self, rows, case):
        return 100 * float(rows[case].constrained.mean())

    @unit("%")
    def track_within_one_error(self, rows, case):
        return 100 * float((rows[case].query("constrained").pull.abs() < 1).mean())

    @unit("%")
    def track_within_two_errors(self, rows, case):
        return 100 * float((rows[case].query("constrained").pull.abs() < 2).mean())

    @unit("fits")
    def track_worse_than_the_truth(self, rows, case):
        return rows[case].query("excess > 0").seed.nunique()


class Speed:
    @unit("ms")
    def track_each_of_a_table(self):
        table = {"xray_luminosity": np.geomspace(1e38, 1e42, 256)}
        return 1e3 * cpu_seconds(xs.simulate.global_signal(table=table).compute) / 256

    @unit("ms")
    def track_fluctuations_of_a_history(self):
        return 1e3 * cpu_seconds(lambda: History(xs.sky.Astrophysics(), Planck18).response(15))

    @unit("times faster")
    def track_beside_21cmfast(self):
        needs_peer()
        from py21cmfast import run_global_evolution

        inputs = peer_inputs(SOURCE_MODEL="L-INTEGRAL")
        theirs = cpu_seconds(lambda: run_global_evolution(inputs), 1)
        return theirs / cpu_seconds(xs.simulate.global_signal)

    @unit("seconds")
    def track_fit_of_edges(self):
        spectrum = xs.open(public_data() / "reionization" / "edges_figure1.csv")
        return cpu_seconds(spectrum.ska.fit_signal)

    @unit("seconds")
    def track_physical_fit(self):
        seen = xs.simulate.global_spectrum(xs.simulate.global_signal())
        return cpu_seconds(lambda: seen.ska.fit_signal("physical", foreground="log-polynomial"), 1)
