"""The `covariance` verb."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import beside, to_host
from xska21.core.errors import InputError
from xska21.core.graph import Solution, computed, part_of, solve, solve_each
from xska21.core.model import CUBES, measured
from xska21.core.options import require_known
from xska21.core.units import label, whole_number
from xska21.core.verb import verb
from xska21.geometry.bands import monopole_of
from xska21.numerics.wishart import hartlap, inverse, require_enough
from xska21.stats.errors import sky_patches
from xska21.stats.filters import recorded_filters
from xska21.stats.loss import cleaning_choices, corrected, on_bins, require_suitable
from xska21.stats.pairing import Pairing
from xska21.stats.plan import Plan, SpectrumKind
from xska21.stats.power import spectrum_unit
from xska21.stats.restoration import Restoration
from xska21.stats.setup import Setup
from xska21.stats.spectrometer import Spectrometer
from xska21.validation.bench import Chain
from xska21.validation.experiment import Experiment, repeated_dims
from xska21.validation.mocks import Mocks, mock_maker


@verb(*CUBES, whole=repeated_dims)
def covariance(
    cube: xr.Dataset,
    /,
    kind: SpectrumKind = "spherical",
    *,
    method: Literal["mocks", "jackknife"] = "mocks",
    n_mocks: int = 100,
    n_patches: int = 32,
    seed: int = 0,
    signal: Any = None,
    noise: Any = "weight",
    cross: Any = None,
    transfer: xr.Dataset | Literal[False] | None = None,
    through: Chain | None = None,
    **options: Any,
) -> xr.Dataset:
    """The covariance of the `pspec` that has the same options.

    Each mock is the data's bright foreground modes, with new signal, noise and galaxies. It is
    cleaned as the data were, measured, and corrected with ``transfer``.

    Parameters
    ----------
    cube
        The Dataset that `clean` returned; or, with ``through``, the cube that the chain takes.
    method
        ``"mocks"``; or ``"jackknife"``, which leaves out each of ``n_patches`` patches of sky in
        turn, needs no model, and does not repeat the cleaning.
    n_mocks, seed, signal, through
        As for `transfer_function`. An HI model is lognormal unless it says not.
    noise
        ``"weight"``, or the rms of a voxel with its unit, as it was before the chain.
    kind, cross, transfer, **options
        As for `pspec`.

    Returns
    -------
    xarray.Dataset
        ``covariance``, on the bins and on a copy of them whose dimensions end in ``_2``; its
        inverse ``precision``, times the ``hartlap`` factor; the ``error`` and the ``mean``; and,
        from mocks, the ``null_covariance`` that the spectrum would have with no signal.
    """
    require_known([method], ("mocks", "jackknife"), "method of covariance")
    experiment = Experiment.of(cube, kind, cross, through, options)
    result, sizes, plan = experiment.result, experiment.sizes, experiment.plan
    option, count = ("n_mocks", n_mocks) if method == "mocks" else ("n_patches", n_patches)
    require_enough(count := whole_number(count, option, least=1), math.prod(sizes.values()), option)
    filters = recorded_filters([result]) if transfer is None else []
    transfer = None if transfer is False else transfer
    if transfer is not None:
        require_suitable(transfer, result, experiment.setup.record())
        transfer = on_bins(transfer, "transfer", sizes, plan.coords())
        transfer = transfer if is_dask_collection(result) else computed(transfer)
    if method == "mocks":
        mocks = mock_maker(experiment, signal, noise, cube.frequency.values.argsort())
        keys = [(whole_number(seed, "seed", least=0), "covariance", n) for n in range(count)]
        samples = solve_each(_mock_spectra, keys, mocks, solve(_gauge, mocks, *filters))
    else:
        samples = _jackknife(experiment, count, filters)
    solution = solve(_summarise, len(plan.shells), transfer, cleaning_choices(result), *samples)
    ds = _labelled(experiment, solution, method == "mocks")
    is_corrected = transfer is not None or bool(filters)
    return ds.assign_attrs(method=method, n_samples=count, corrected=int(is_corrected))


def _labelled(experiment: Experiment, solution: Solution, has_null: bool) -> xr.Dataset:
    unit = spectrum_unit(experiment.plan, experiment.pairing, [experiment.result])
    ds, like = (
        experiment.labelled(solution, {"error": unit, "mean": unit}),
        experiment.result.SKY.data,
    )
    both = experiment.sizes | {f"{dim}_2": size for dim, size in experiment.sizes.items()}
    matrices = {"covariance": unit**2, "precision": unit**-2} | (
        {"null_covariance": unit**2} if has_null else {}
    )
    for name, own in matrices.items():
        ds[name] = (
            tuple(both),
            part_of(solution, name, [*both.values()], like),
            {"units": label(own)},
        )
    ds["hartlap"] = ((), part_of(solution, "hartlap", [], like), {"units": label(u.one)})
    return ds.assign_coords(
        {f"{d}_2": (f"{d}_2", ds[d].values, ds[d].attrs) for d in experiment.sizes}
    )


def _gauge(mocks: Mocks, *filters: xr.Dataset) -> Spectrometer | Restoration:
    bench = mocks.bench
    if not filters:
        return bench.meter
    return Restoration(bench.meter, bench.pairing, bench.pairing.fields(bench.result), filters)


def _mock_spectra(
    key: tuple[int, str, int], mocks: Mocks, gauge: Spectrometer | Restoration
) -> np.ndarray:
    """The spectrum of a mock, and one that has no signal to find.

    For galaxies, that is the data themselves against the mock catalogue.
    """
    meter, galaxies = mocks.bench.meter, mocks.galaxies(key)
    empty = meter.values[:1] if galaxies else mocks.analysed(key, with_signal=False)
    full = mocks.analysed(key, with_signal=True)
    return np.array([gauge.power([*fields, *galaxies]) for fields in (full, empty)])


class _Patches:
    """The data's fields, from which any one patch of sky can be left out."""

    def __init__(
        self,
        setup: Setup,
        plan: Plan | None,
        pairing: Pairing,
        count: int,
        cube: xr.Dataset,
        *filters: xr.Dataset,
    ) -> None:
        self._pairing, self._filters = pairing, filters
        self._setup, self._plan, self._fields = setup, plan or setup.plan(), pairing.fields(cube)
        self._pairs = pairing.pairs(len(self._fields))
        whole = Spectrometer(setup, self._plan, self._fields, self._pairs)
        self._patches = sky_patches(whole.deepest, count)[0]
        if len(self._patches) < count:
            raise InputError(f"the data have too few pixels for {count} patches; lower n_patches")

    def without(self, number: int) -> np.ndarray:
        """The spectrum of the rest."""
        assert self._plan.grid is not None
        gap = np.zeros(self._plan.grid.shape, bool)
        gap.flat[self._patches[number]] = True
        flag = xr.Variable(self._plan.grid.dims, beside(gap, self._fields[0].SKY.data))
        fields = [
            f.assign(FLAG=f.FLAG.variable | flag if "FLAG" in f else flag) for f in self._fields
        ]
        meter = Spectrometer(self._setup, self._plan, fields, self._pairs)
        gauge = Restoration(meter, self._pairing, fields, self._filters) if self._filters else meter
        return gauge.power(meter.values)[None]


def _jackknife(experiment: Experiment, count: int, filters: list[xr.Dataset]) -> list[Solution]:
    data, setup = measured(experiment.result), experiment.setup
    patches = solve(
        _Patches,
        setup,
        setup.shared(experiment.plan, data),
        experiment.pairing,
        count,
        data,
        *filters,
    )
    return solve_each(_without, range(count), patches)


def _without(number: int, patches: _Patches) -> np.ndarray:
    return patches.without(number)


@dataclass(frozen=True)
class _Covariance:
    covariance: np.ndarray
    precision: np.ndarray
    null_covariance: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    hartlap: float


def _summarise(
    shells: int, transfer: xr.Dataset | None, choices: xr.Dataset, *samples: np.ndarray
) -> _Covariance:
    """Each sample is a mock's two spectra, or the one of a jackknife."""

    def flat(power: np.ndarray) -> np.ndarray:
        if transfer is not None:
            power = corrected(power, 0 * power, 0 * power, transfer, choices, shells)[0]
        return power.ravel()

    count, sets = len(samples), np.array([[flat(power) for power in sample] for sample in samples])
    mean, matrices = (
        sets[:, 0].mean(axis=0),
        [np.atleast_2d(np.cov(s.T)) for s in sets.swapaxes(0, 1)],
    )
    matrix = matrices[0] * (1 if len(matrices) > 1 else (count - 1) ** 2 / count)
    if transfer is not None:
        # Every sample has the same transfer function, whose own error their scatter lacks.
        scatter, kept = (
            to_host(transfer[k].data).reshape(samples[0][0].shape) for k in ("scatter", "transfer")
        )
        signal = mean - (sets[:, 1].mean(axis=0) if len(matrices) > 1 else 0)
        share = monopole_of(signal.reshape(kept.shape) / kept, shells) * np.nan_to_num(scatter)
        matrix = matrix + np.diag(np.nan_to_num(share).ravel() ** 2 / transfer.attrs["n_mocks"])
    usable = np.ix_(*[np.flatnonzero(matrix.diagonal() > 0)] * 2)
    factor, precision = hartlap(count, len(usable[0])), np.full_like(matrix, np.nan)
    precision[usable] = factor * inverse(matrix[usable])
    return _Covariance(matrix, precision, matrices[-1], mean, np.sqrt(matrix.diagonal()), factor)
