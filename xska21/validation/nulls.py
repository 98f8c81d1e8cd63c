"""The `null_test` verb: measurements in which the signal must vanish."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from xska21.core.backend import beside
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve, solve_each
from xska21.core.model import CUBES, ascending, measured, voxels_of
from xska21.core.options import by_name, require_known
from xska21.core.units import label, unit_of, whole_number
from xska21.core.verb import verb
from xska21.numerics.random import Key, stream
from xska21.numerics.wishart import Goodness, require_enough
from xska21.stats.galaxies import Galaxies, Points
from xska21.stats.power import spectrum_unit
from xska21.stats.stacking import Stacker, Stencil
from xska21.validation.experiment import Experiment, repeated_dims
from xska21.validation.mocks import Mocks, mock_maker

Test = Literal["difference", "shuffled", "random_positions"]


def _whole(options: Mapping[str, Any]) -> list[str]:
    return repeated_dims({"cross": "split", **options})


@verb(*CUBES, whole=_whole)
def null_test(
    cube: xr.Dataset,
    /,
    test: Test = "difference",
    *,
    n_mocks: int = 100,
    seed: int = 0,
    **options: Any,
) -> xr.Dataset:
    """A measurement that should be empty, and the probability of one as far from empty.

    Parameters
    ----------
    cube
        A cleaned cube.
    test
        ``"difference"``: the spectrum of half the difference of each pair of splits, less that
        of mocks. It catches what differs between splits, and a wrong noise level. It takes
        `covariance`'s ``signal``, ``noise`` and ``through``, and `pspec`'s options.

        ``"shuffled"``: the cross spectrum with the catalogue ``cross=``, whose redshifts are
        shuffled, less that of mocks. It catches residuals that follow errors in the galaxies'
        selection, and takes the same options.

        ``"random_positions"``: a `stack`, with its options, on as many random positions as
        ``cross=`` has galaxies. It catches a residual that does not average to zero.
    n_mocks, seed
        The mocks, or further positions, from which the covariance comes.

    Returns
    -------
    xarray.Dataset
        ``null`` and its ``error``; ``chi2``, with Hartlap's factor; ``dof``; and ``pte``, the
        probability to exceed. Clean data give a ``pte`` that is uniform from 0 to 1.
    """
    run = by_name(
        test,
        {"difference": _difference, "shuffled": _shuffled, "random_positions": _random},
        "null test",
    )
    count, seed = whole_number(n_mocks, "n_mocks", least=1), whole_number(seed, "seed", least=0)
    return run(cube, [(seed, "null", n) for n in range(count + 1)], options).assign_attrs(
        test=test.lower()
    )


def _against_mocks(
    measure: Callable[[Key, bool, Mocks], np.ndarray],
    cube: xr.Dataset,
    cross: Any,
    keys: list[Key],
    options: dict[str, Any],
) -> xr.Dataset:
    """``measure(key, is_mock, mocks)`` of the data, less its mean over whole mock surveys."""
    signal, noise = options.pop("signal", None), options.pop("noise", "weight")
    experiment = Experiment.of(
        cube, options.pop("kind", "spherical"), cross, options.pop("through", None), options
    )
    require_enough(len(keys) - 1, math.prod(experiment.sizes.values()), "n_mocks")
    mocks = mock_maker(experiment, signal, noise, cube.frequency.values.argsort())
    samples = [solve(measure, keys[0], False, mocks), *solve_each(measure, keys[1:], True, mocks)]
    solution = solve(_judge, True, *samples)
    unit = spectrum_unit(experiment.plan, experiment.pairing, [experiment.result])
    return _with_verdict(experiment.labelled(solution, {"null": unit, "error": unit}), solution)


def _difference(cube: xr.Dataset, keys: list[Key], options: dict[str, Any]) -> xr.Dataset:
    if not isinstance(cross := options.pop("cross", "split"), str):
        raise InputError("the difference is between splits; cross= may only name their dimension")
    return _against_mocks(_difference_power, cube, cross, keys, options)


def _difference_power(key: Key, is_mock: bool, mocks: Mocks) -> np.ndarray:
    meter = mocks.bench.meter
    return meter.difference_power(
        mocks.analysed(key, with_signal=True) if is_mock else meter.values
    )


def _catalogue_in(options: dict[str, Any]) -> Any:
    if not isinstance(catalogue := options.pop("cross", None), xr.Dataset):
        raise InputError("this null test needs a catalogue as cross=")
    return catalogue


def _shuffled(cube: xr.Dataset, keys: list[Key], options: dict[str, Any]) -> xr.Dataset:
    # Every shuffle keeps the same pattern on the sky, so their scatter would lack its variance.
    return _against_mocks(_shuffled_power, cube, _catalogue_in(options), keys, options)


def _shuffled_power(key: Key, is_mock: bool, mocks: Mocks) -> np.ndarray:
    meter, real = mocks.bench.meter, mocks.bench.pairing.galaxies
    assert real is not None
    if is_mock:
        counts = mocks.galaxy_counts(key)
        points = Points.of_counts(counts).shuffled(stream(*key))
        (field,) = mocks.analysed(key, with_signal=True)
        contrast = mocks.contrast(points.counts(real.shape))
    else:
        field, contrast = meter.values[0], real.contrast(real.points.shuffled(stream(*key)))
    return meter.power([field, beside(contrast, field)])


def _random(cube: xr.Dataset, keys: list[Key], options: dict[str, Any]) -> xr.Dataset:
    ds = ascending(cube)
    galaxies = Galaxies(_catalogue_in(options), voxels_of(ds))
    galaxies.require_selection()
    require_known(options, ("aperture", "channels", "weighted"), "option")
    stencil = Stencil.of(ds, galaxies.grid, 0, options.get("aperture"), options.get("channels"))
    offsets = stencil.offsets(ds.frequency.values)
    require_enough(len(keys) - 1, offsets.size, "n_mocks")
    solution = solve(
        _random_stacks, galaxies, stencil, bool(options.get("weighted", True)), keys, measured(ds)
    )
    unit = {"units": label(unit_of(ds.SKY))}
    parts = {
        k: ("offset", part_of(solution, k, offsets.shape, ds.SKY.data), unit)
        for k in ("null", "error")
    }
    return _with_verdict(xr.Dataset(parts, {"offset": offsets}), solution)


def _random_stacks(
    galaxies: Galaxies, stencil: Stencil, weighted: bool, keys: list[Key], cube: xr.Dataset
) -> "_Verdict":
    stacker, running = Stacker(cube, galaxies.grid, stencil, weighted), np.cumsum(galaxies.expected)

    def stacked(key: Key) -> np.ndarray:
        weight = galaxies.points.weight
        voxel = np.searchsorted(running, stream(*key).uniform(0, running[-1], len(weight)))
        return stacker.spectrum(Points(*np.divmod(voxel, galaxies.shape[1]), weight))

    return _judge(False, *map(stacked, keys))


def _with_verdict(ds: xr.Dataset, solution: Solution) -> xr.Dataset:
    dtypes, like = {"chi2": float, "dof": int, "pte": float}, ds["null"].data
    return ds.assign(
        {k: ((), part_of(solution, k, [], like, t), {"units": "1"}) for k, t in dtypes.items()}
    )


@dataclass(frozen=True)
class _Verdict:
    null: np.ndarray
    error: np.ndarray
    chi2: float
    dof: int
    pte: float


def _judge(less_mean: bool, measured: np.ndarray, *samples: np.ndarray) -> _Verdict:
    """``measured`` against zero, or against the mean of the samples, which has its own error."""
    rows = np.reshape(samples, (len(samples), -1))
    null = measured.ravel() - less_mean * rows.mean(axis=0)
    matrix = np.atleast_2d(np.cov(rows.T)) * (1 + less_mean / len(rows))
    if not len(used := np.flatnonzero(np.isfinite(null) & (matrix.diagonal() > 0))):
        raise InputError("the mocks do not scatter, so nothing can be judged; give their noise")
    goodness = Goodness.of(null[used], matrix[np.ix_(used, used)], len(rows))
    return _Verdict(null, np.sqrt(matrix.diagonal()), **vars(goodness))
