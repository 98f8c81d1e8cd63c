"""The `window_functions` verb: how a linear cleaning moves power between bins."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve, solve_each
from xska21.core.model import CUBES
from xska21.core.options import require_known
from xska21.core.units import whole_number
from xska21.core.verb import verb
from xska21.geometry.canvas import canvas_of
from xska21.geometry.cone import Cone
from xska21.geometry.line import LineOfSight
from xska21.numerics.random import stream
from xska21.stats.pairing import crossed_dims
from xska21.stats.plan import SpectrumKind
from xska21.validation.bench import Bench
from xska21.validation.experiment import Experiment

Normalisation: TypeAlias = Literal["diagonal", "inverse", "inverse_sqrt"]

_KINDS = ("spherical", "cylindrical", "radial", "angular")
# A bin, or a blend of bins, of which less is left than this is not brought back.
_LEAST_RESPONSE = 0.01
_MOST_NONLINEARITY = 0.01


@verb(*CUBES, whole=crossed_dims)
def window_functions(
    cleaned: xr.Dataset,
    /,
    kind: SpectrumKind = "spherical",
    *,
    normalisation: Normalisation = "diagonal",
    n_mocks: int = 10,
    seed: int = 0,
    cross: Any = None,
    **options: Any,
) -> xr.Dataset:
    """The response of each bin of a cleaned spectrum to the true power in every other.

    With the fit held, the cleaning is a matrix R, and bin a measures q = xᵀRᵀQₐRx. The response is
    Hₐᵦ = tr(RᵀQₐRCᵦ), where Cᵦ is the covariance of unit power in bin b. The trace is taken with
    waves of random phase, so it suits any linear cleaning, with its gaps and weights.

    Parameters
    ----------
    cleaned
        The Dataset that `clean` returned. It is gathered into the memory of each worker.
    kind, cross, **options
        As for `pspec`, but for multipoles.
    normalisation
        The matrix M that makes an estimate Mq: ``"diagonal"``; ``"inverse"``, H⁻¹, which undoes
        the mixing and has the largest errors; or ``"inverse_sqrt"``, which lies between them.
    n_mocks, seed
        How many fields are drawn for each bin, and which.

    Returns
    -------
    xarray.Dataset
        The ``response`` H with its ``response_error``, the ``normalisation`` M, and the
        ``window`` MH, whose rows sum to one. Their second bins have dimensions that end in ``_2``.

    References
    ----------
    Kern & Liu (2021), MNRAS 501, 1463.
    """
    n_mocks, seed = whole_number(n_mocks, "n_mocks", least=1), whole_number(seed, "seed", least=0)
    require_known([normalisation], get_args(Normalisation), "normalisation")
    require_known([kind], _KINDS, "kind of window function")
    if "cleaning" not in cleaned.attrs:
        raise InputError("window_functions needs the Dataset that clean returned; clean the cube")
    experiment = Experiment.of(cleaned, kind, cross, None, options)
    plan, prober = experiment.plan, solve(_Prober, experiment.bench())
    columns = solve_each(_column, [(seed, n, n_mocks) for n in range(len(plan.shells))], prober)
    solution = solve(_normalised, normalisation, plan.shells.norm, *columns)
    ds, like = experiment.labelled(solution, {}), experiment.result.SKY.data
    sizes = experiment.sizes | {f"{dim}_2": experiment.sizes[dim] for dim in plan.axes}
    for name in ("window", "response", "response_error", "normalisation"):
        ds[name] = (tuple(sizes), part_of(solution, name, [*sizes.values()], like), {"units": "1"})
    ds = ds.assign_coords({f"{d}_2": (f"{d}_2", ds[d].values, ds[d].attrs) for d in plan.axes})
    return ds.assign_attrs(cleaning=cleaned.attrs["cleaning"], n_mocks=n_mocks, form=normalisation)


class _Prober:
    """Sends fields through the cleaning of a `Bench`, as small additions to its data."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._plan, self._baseline = bench, bench.plan, bench.filtered(0.0)
        assert bench.plan.grid is not None
        self._canvas = canvas_of(bench.plan.grid) if bench.plan.space.per_channel else None
        self._shape = self._baseline[0].shape
        self._rms = _rms(self._baseline[0]) or 1.0
        field = beside(stream(0, "linearity").standard_normal(self._shape), bench.data)
        once, twice = (self._filtered(field, size)[0] for size in (1.0, -2.0))
        if _rms(twice - once) > _MOST_NONLINEARITY:
            raise InputError("this cleaning is not linear for a fixed fit; use transfer_function")

    def _filtered(self, field: Array, size: float = 1.0) -> list[Array]:
        factor = size * self._rms / _rms(field)
        outputs = zip(self._bench.filtered(factor * field), self._baseline, strict=True)
        return [(output - baseline) / factor for output, baseline in outputs]

    def _draw(self, number: int, rng: np.random.Generator) -> np.ndarray:
        """A field with unit power in one bin, and none in any other mode."""
        plan, table = self._plan, 1.0 * (self._plan.shells.index == number)
        if isinstance(plan.space, Cone):
            return plan.space.draw(table, rng)
        if self._canvas is not None:
            canvas, edges = self._canvas, plan.axes["ell"][0][number : number + 2] * (1 - 1e-9)
            inside = (np.searchsorted(edges, canvas.multipole) == 1) & (canvas.multipole > 0)
            phases = rng.random((self._shape[0], len(canvas.ring)))
            waves = np.sqrt(2) * inside[canvas.ring] * np.exp(2j * np.pi * phases)
            return canvas.read(canvas.from_white(waves))
        modes, distance = np.flatnonzero(table), LineOfSight.of(self._bench.result).distance
        sizes = np.sqrt(2 * plan.modes.count[modes] / plan.modes.volume)
        waves = sizes * np.exp(1j * np.outer(distance, plan.modes.k_par[modes]))
        return (
            waves @ np.exp(2j * np.pi * rng.random((len(modes), np.prod(self._shape[1:]))))
        ).real

    def powers(self, number: int, rng: np.random.Generator) -> np.ndarray:
        """The cleaned spectrum of such a field."""
        bench = self._bench
        field = beside(self._draw(number, rng).reshape(self._shape).astype(float), bench.data)
        if not _rms(field):
            return np.full(bench.meter.deepest.empty.shape, np.nan)
        return bench.meter.power([*self._filtered(field), *[field] * bool(bench.pairing.galaxies)])


def _rms(values: Array) -> float:
    return float(namespace(values).nanmean(values**2)) ** 0.5


def _column(job: tuple[int, int, int], prober: _Prober) -> np.ndarray:
    """The mean response to one bin, and its error."""
    seed, number, count = job
    found = np.array(
        [prober.powers(number, stream(seed, "window", number, n)) for n in range(count)]
    )
    return np.array([found.mean(axis=0), found.std(axis=0) / np.sqrt(count - 1 or np.nan)])


@dataclass(frozen=True)
class _Windows:
    window: np.ndarray
    response: np.ndarray
    response_error: np.ndarray
    normalisation: np.ndarray


def _normalised(form: Normalisation, modes: np.ndarray, *columns: np.ndarray) -> _Windows:
    response, error = np.stack(columns, axis=-1)
    matrices = np.full((2, *response.shape), np.nan)
    for own, window, matrix in zip(response, *matrices, strict=True):
        used = np.isfinite(own.diagonal())
        square = np.ix_(used, used)
        found = _unscaled(form, own[square], modes[used]) if used.any() else own[square]
        total = (found @ own[square]).sum(axis=1)
        matrix[square] = found / np.where(total > _LEAST_RESPONSE, total, np.nan)[:, None]
        window[square] = matrix[square] @ own[square]
    return _Windows(matrices[0], response, error, matrices[1])


def _unscaled(form: Normalisation, response: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """M, before its rows are scaled. The response is symmetric once its rows count modes."""
    if form == "diagonal":
        return np.eye(len(response))
    root = np.sqrt(modes)
    left, values, right = np.linalg.svd(root[:, None] * response / root)
    values = np.where(values > _LEAST_RESPONSE, values, np.inf)
    inverse = right.T / values ** (1.0 if form == "inverse" else 0.5) @ left.T
    return inverse * root / root[:, None]
