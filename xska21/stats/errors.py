"""Kernels: the statistical error of band powers, for Gaussian fields."""

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.threads import over_runs
from xska21.geometry.bands import Bins, bin_index, graded_nodes
from xska21.geometry.flat import z_order
from xska21.stats.estimator import Estimator, RawPower
from xska21.stats.plan import Plan

_PATCHES = 32
_FEWEST_PATCHES = 8


def band_errors(estimator: Estimator, raws: list[RawPower], fields: list[Array]) -> np.ndarray:
    """The error of the last of ``raws``, which are the powers of ``fields``."""
    plan = estimator.plan
    if plan.kind == "radial" and fields[0].shape[1] >= _FEWEST_PATCHES:
        variance = _patch_variance(estimator, fields)
    else:
        variance = estimator.unit_variance * _mean_square_power(estimator, raws)
    return np.where(estimator.empty, np.nan, np.sqrt(variance.clip(0)))


def _square(means: list[np.ndarray]) -> np.ndarray:
    """What stands for P² in the variance: itself, or (P₁₁P₂₂ + P₁₂²) / 2 for a cross spectrum."""
    return means[0] ** 2 if len(means) == 1 else (means[0] * means[1] + means[2] ** 2) / 2


def _mean_square_power(estimator: Estimator, raws: list[RawPower]) -> np.ndarray:
    """The mean of P² over each bin.

    A beam or a cleaning puts a bin's power into a few of its modes, and then this is far above
    the square of the mean. It is measured on cells in (k⊥, k∥), and used where it is significant.
    """
    plan = estimator.plan
    shells, cells = len(plan.shells), _cells(plan)

    def by_cell(sums: np.ndarray) -> np.ndarray:
        return sums.reshape(-1, shells, len(cells) // shells)

    modes, sums = by_cell(cells.norm), [by_cell(cells.sums(raw.table)) for raw in raws]
    in_shell = np.maximum(modes.sum(axis=-1), 1)
    independent = np.maximum(2 / np.maximum(estimator.unit_variance[:, :shells], 1e-300), 1)
    in_cell = np.maximum(modes * (independent / in_shell)[..., None], 1)
    plain = _square([total.sum(axis=-1) / in_shell for total in sums])
    squares = _square([total / np.maximum(modes, 1) for total in sums]) / (1 + 2 / in_cell)
    chance = 1 + 2 * np.sqrt(8 * (modes > 0).sum(axis=-1)) / independent

    def for_order(order: int) -> np.ndarray:
        rows = plan.bins.values[order * shells : (order + 1) * shells] if order else None
        weight = modes if rows is None else by_cell(cells.sums(rows.power(2).sum(axis=0)))
        mean = (squares * weight).sum(axis=-1) / np.maximum(weight.sum(axis=-1), 1e-300)
        mean *= 1 + 2 / independent
        return np.where(mean > chance * plain, mean, plain)

    return np.hstack([for_order(order) for order in range(len(plan.orders))])


def _cells(plan: Plan) -> Bins:
    """Each bin, cut into the same number of cells."""

    def axis(k: np.ndarray) -> np.ndarray:
        step = k[1] if len(k) > 1 else 1.0
        return bin_index(k, graded_nodes(0.0, step, k[-1], 1.35))

    across, along = axis(plan.modes.k_perp), axis(plan.modes.k_par)
    size = int((across[-1] + 1) * (along[-1] + 1))
    shell = plan.shells.index.reshape(len(across), len(along))
    cell = np.empty_like(shell)

    def fill(run: slice) -> None:
        cell[run] = shell[run] * size + (across[run, None] * (along[-1] + 1) + along)

    over_runs(fill, len(across), len(along))
    return Bins(cell.ravel(), len(plan.shells) * size, plan.modes)


def _patch_variance(estimator: Estimator, fields: list[Array]) -> np.ndarray:
    """From the scatter between patches of sky, since neighbouring sightlines are correlated."""
    plan, xp = estimator.plan, namespace(fields[0])
    pixels = fields[0].shape[1]
    order = z_order(estimator.shape[1:]) if plan.grid is None else plan.grid.neighbourly_order()
    share = np.full(pixels, estimator.norm[0] / pixels)
    if estimator.weight is not None:
        share = to_host((estimator.weight**2).sum(axis=0, dtype=np.float64))
    order = order[share[order] > 0]
    running = np.cumsum(share[order])
    cuts = np.unique(np.searchsorted(running, running[-1] * np.arange(1, _PATCHES) / _PATCHES))
    patches = np.split(order, cuts[cuts > 0])
    if len(patches) < 2:
        return np.full((1, len(plan.bins)), np.nan)
    parts = np.vstack(
        [
            estimator.power(
                estimator.raw(*(xp.take(f, beside(patch, f), axis=1) for f in fields))[-1]
            )
            for patch in patches
        ]
    )
    expected = np.outer([share[patch].sum() / running[-1] for patch in patches], parts.sum(axis=0))
    return ((parts - expected) ** 2).sum(axis=0)[None] * len(patches) / (len(patches) - 1)
