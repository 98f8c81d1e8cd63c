"""Kernels: the gains that best take a model to the data, for diagonal and full Jones matrices.

The data enter as sums over each solution interval, so no iteration depends on its length. The
problems, one for each interval, channel and feed, run along the last axis.

References
----------
Salvini and Wijnholds (2014), A&A 571, A97.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from xska21.calibration.arrays.descent import Minimum, Proposal, minimise
from xska21.core.compiled import kernel


class Sums(NamedTuple):
    """With matrices V and M of side n, and (i, k) as one index of n² values.

    ``cross`` is Σ w Vᵢⱼ M*ₖₗ as (row, ik, jl, ...), and ``model`` is Σ w Mₖₗ M*ₘₙ as
    (row, km, ln, ...). ``data`` is Σ w |V|² as (island, ...), and ``size`` counts its terms.
    """

    cross: np.ndarray
    model: np.ndarray
    data: np.ndarray
    size: np.ndarray


def products(
    values: np.ndarray, model: np.ndarray, weight: np.ndarray, islands: list[np.ndarray]
) -> Sums:
    """The `Sums` of single samples: values and model (row, n, n, ...), and weights (row, ...).

    ``islands`` lists the rows of each part of the array that no baseline joins to another.
    """
    rows, side, _, *rest = values.shape
    weighted = model.conj() * weight[:, None, None]

    def outer(left: np.ndarray) -> np.ndarray:
        product = left[:, :, None, :, None] * weighted[:, None, :, None, :]
        return product.reshape(rows, side**2, side**2, *rest)

    def totals(island: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, shares = (array[island] if islands[1:] else array for array in (values, weight))
        power = np.einsum("rij...,r...->...", own.real**2 + own.imag**2, shares)
        return power, side**2 * np.count_nonzero(shares, axis=0)

    squares = outer(model).real if side == 1 else outer(model)
    return Sums(outer(values), squares, *map(np.array, zip(*map(totals, islands), strict=True)))


def solve_gains(
    sums: Sums, pairs: np.ndarray, islands: list[np.ndarray], count: int, limits: tuple[float, int]
) -> Minimum:
    """For ``count`` antennas; the problems are flattened.

    Each island is iterated alone, so a small one that fails takes no other with it. A problem
    has converged if the first island has.
    """
    problems, entries = sums.data[0].size, sums.cross.shape[1]
    gains, precision = np.ones((problems, count, entries), complex), np.zeros((problems, count))
    found = []
    for rows, data, size in zip(islands, sums.data, sums.size, strict=True):
        antennas, own = np.unique(pairs[:, rows], return_inverse=True)
        cross, model = (array[rows] if islands[1:] else array for array in sums[:2])
        part = Sums(cross, model, data, size)
        found.append(one := _solve_island(part, own.reshape(2, -1), len(antennas), limits))
        gains[:, antennas] = one.gains.reshape(problems, -1, entries)
        precision[:, antennas] = one.precision * one.converged[:, None]
    misfit = found[0].misfit + sum(np.where(one.converged, one.misfit, 0) for one in found[1:])
    return Minimum(gains.reshape(problems, -1), precision, misfit, found[0].converged)


def _solve_island(sums: Sums, pairs: np.ndarray, count: int, limits: tuple[float, int]) -> Minimum:
    cross, model = (np.ascontiguousarray(a).reshape(*a.shape[:3], -1) for a in sums[:2])
    side, data = round(cross.shape[1] ** 0.5), sums.data.ravel()
    total = model[:, :: side + 1, :: side + 1].real.sum(axis=(0, 1, 2))
    scale = np.divide(data, total, out=np.ones(len(data)), where=total > 0) ** 0.25
    start = np.outer(scale, np.tile(np.eye(side, dtype=complex).ravel(), count))
    totals = data, sums.size.ravel()
    return minimise(partial(_step, pairs, side), (cross, model), start, totals, limits)


def baseline_counts(sums: Sums, pairs: np.ndarray, count: int) -> np.ndarray:
    """(problem, antenna): how many of its baselines have both data and a model."""
    lit = (sums.model[:, :1, :1].real > 0).reshape(len(sums.model), 1, 1, -1).astype(float)
    return _product(lit, np.ones((count, 1, lit.shape[-1])), pairs)[:, 0].T


def _step(
    pairs: np.ndarray, side: int, gains: np.ndarray, cross: np.ndarray, model: np.ndarray
) -> Proposal:
    across = np.ascontiguousarray(gains.T).reshape(-1, side**2, len(gains))
    wanted = _product(cross, across, pairs)
    if side == 1:
        power = across.real**2 + across.imag**2
        return scalar_proposal(across[:, 0], wanted[:, 0], _product(model, power, pairs)[:, 0])
    jones = across.reshape(-1, 2, 2, len(gains))
    normal = _product(model, _times(_adjoint(jones), jones).reshape(across.shape), pairs)
    wanted, normal = wanted.reshape(jones.shape), normal.reshape(jones.shape)
    (a, b), (c, d) = normal.transpose(1, 2, 0, 3)
    determinant, trace = (a * d - b * c).real, (a + d).real
    sound = determinant > 1e-12 * trace**2
    inverse = np.array([[d, -b], [-c, a]]) / np.where(sound, determinant, np.inf)
    fitted = _times(jones, normal)
    change = _times(wanted - fitted, inverse.transpose(2, 0, 1, 3))
    misfit = (jones.conj() * (fitted / 2 - wanted)).real.sum(axis=(0, 1, 2))
    return Proposal(change.reshape(-1, len(gains)).T.copy(), (sound * trace / 2).T, misfit)


def scalar_proposal(gains: np.ndarray, wanted: np.ndarray, normal: np.ndarray) -> Proposal:
    """From (antenna, problem) sums, by which each gain should be ``wanted`` / ``normal``."""
    fitted = gains * normal
    change = (wanted - fitted) * np.divide(1, normal, out=0 * normal, where=normal > 0)
    misfit = (gains.conj() * (fitted / 2 - wanted)).real.sum(axis=0)
    return Proposal(change.T.copy(), normal.T, misfit)


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(1, 2)


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[:, :, :1] * right[:, None, 0] + left[:, :, 1:] * right[:, None, 1]


def _product(blocks: np.ndarray, vector: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    out = np.zeros_like(vector)
    _add_hermitian_product(blocks, vector, pairs, out)
    return out


@kernel
def _add_hermitian_product(
    blocks: np.ndarray, vector: np.ndarray, pairs: np.ndarray, out: np.ndarray
) -> None:
    """Each baseline's block lies between its two antennas, and its adjoint the other way."""
    for row in range(len(blocks)):
        first, second = pairs[0, row], pairs[1, row]
        for i in range(blocks.shape[1]):
            for j in range(blocks.shape[2]):
                block, left, right = blocks[row, i, j], vector[first, i], vector[second, j]
                to_left, to_right = out[first, i], out[second, j]
                for problem in range(len(block)):
                    to_left[problem] += block[problem] * right[problem]
                for problem in range(len(block)):
                    to_right[problem] += block[problem].conjugate() * left[problem]
