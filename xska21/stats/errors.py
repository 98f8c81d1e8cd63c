"""Kernels: the statistical error of band powers, for Gaussian fields."""

import math

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.threads import over_runs
from xska21.geometry.bands import Bins, bin_index, graded_nodes, monopole_of
from xska21.geometry.flat import z_order
from xska21.stats.estimator import Estimator
from xska21.stats.plan import Plan

_PATCHES = 32
_FEWEST_PATCHES = 8


def gaussian_errors(estimator: Estimator, tables: list[np.ndarray], splits: int) -> np.ndarray:
    """The error of the last of the raw ``tables``: a power, or two and their cross."""
    square = _mean_square_power(estimator, tables, splits).clip(0)
    variance = estimator.unit_variance * square
    if estimator.decoupling is not None:
        # Undoing a window brings in the scatter of other bands, which may be far brighter.
        bands, orders = estimator.decoupling.bands, len(estimator.plan.orders)
        means = [monopole_of(bands.mean(table), len(bands) // orders) for table in tables]
        levels = np.sqrt(square), np.sqrt(variance_square(means, splits).clip(0))
        variance = np.maximum(variance, estimator.decoupling.variance_for(*levels))
    return np.sqrt(variance.clip(0))


def variance_square(means: list[np.ndarray], splits: int) -> np.ndarray:
    """What stands for P² in the variance.

    It is (P₁₁P₂₂ + P₁₂²) / 2 for a cross spectrum. More splits average down its noise N.
    """
    if len(means) == 1:
        return means[0] ** 2
    if splits <= 2:
        return (means[0] * means[1] + means[2] ** 2) / 2
    signal, noise = means[2], (means[0] + means[1]) / 2 - means[2]
    return signal**2 + 2 * signal * noise / splits + noise**2 / (splits * (splits - 1))


def _mean_square_power(estimator: Estimator, tables: list[np.ndarray], splits: int) -> np.ndarray:
    """The mean of P² over each bin.

    A beam or a cleaning puts a bin's power into a few of its modes, and then this is far above
    the square of the mean. It is measured on cells in (k⊥, k∥), and used where it is significant.
    """
    plan = estimator.plan
    shells, cells = len(plan.shells), _cells(plan)

    def by_cell(sums: np.ndarray) -> np.ndarray:
        return sums.reshape(-1, shells, len(cells) // shells)

    modes, sums = by_cell(cells.norm), [by_cell(cells.sums(table)) for table in tables]
    in_shell = np.maximum(modes.sum(axis=-1), 1)
    independent = np.maximum(2 / np.maximum(estimator.unit_variance[:, :shells], 1e-300), 1)
    in_cell = np.maximum(modes * (independent / in_shell)[..., None], 1)
    plain = variance_square([total.sum(axis=-1) / in_shell for total in sums], splits)
    squares = variance_square([total / np.maximum(modes, 1) for total in sums], splits) / (
        1 + 2 / in_cell
    )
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


def sky_patches(estimator: Estimator, count: int) -> tuple[list[np.ndarray], np.ndarray]:
    """At most ``count`` compact patches of pixels with like shares of the data, and the shares."""
    plan, pixels = estimator.plan, math.prod(estimator.shape[1:])
    order = z_order(estimator.shape[1:]) if plan.grid is None else plan.grid.neighbourly_order()
    share = np.ones(pixels)
    if estimator.weight is not None:
        share = to_host((estimator.weight**2).sum(axis=0, dtype=np.float64))
    order = order[share[order] > 0]
    running = np.cumsum(share[order])
    cuts = np.unique(np.searchsorted(running, running[-1] * np.arange(1, count) / count))
    patches = np.split(order, cuts[cuts > 0])
    return patches, np.array([share[patch].sum() / running[-1] for patch in patches])


def patch_errors(
    estimators: list[Estimator], fields: list[list[Array]], shares: np.ndarray
) -> np.ndarray | None:
    """Of a radial spectrum, from the scatter between patches of sky; None for other kinds.

    Neighbouring sightlines are correlated, so they cannot be counted as independent.
    """
    if estimators[0].plan.kind != "radial" or fields[0][0].shape[1] < _FEWEST_PATCHES:
        return None
    patches, sizes = sky_patches(estimators[int(shares.argmax())], _PATCHES)
    if len(patches) < 2:
        return np.full((1, len(estimators[0].plan.bins)), np.nan)

    def part(estimator: Estimator, pair: list[Array], patch: np.ndarray) -> np.ndarray:
        picked = [namespace(field).take(field, beside(patch, field), axis=1) for field in pair]
        return estimator.power(estimator.raw(*picked)[-1])[0]

    each = [
        [part(*item, patch) for patch in patches] for item in zip(estimators, fields, strict=True)
    ]
    parts = np.tensordot(shares, each, 1)
    scatter = ((parts - np.outer(sizes, parts.sum(axis=0))) ** 2).sum(axis=0)
    return np.sqrt(scatter[None] * len(patches) / (len(patches) - 1))
