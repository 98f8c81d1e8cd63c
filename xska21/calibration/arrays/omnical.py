"""Kernels: the gains that best make redundant baselines agree.

Each group's visibility is eliminated, and what is left is StEFCal's step. Data are (row, problem),
with each row turned the way of its group, and the rows of a group together.

References
----------
Dillon et al. (2020), MNRAS 499, 5840.
"""

from functools import partial

import numpy as np

from xska21.calibration.arrays.descent import Minimum, Proposal, minimise
from xska21.calibration.arrays.redundancy import Redundancy
from xska21.calibration.arrays.stefcal import scalar_proposal
from xska21.core.compiled import kernel


def solve_redundant(
    array: Redundancy,
    values: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    tolerance: float,
    most: int,
) -> Minimum:
    """From (problem, antenna) gains. The ``misfit`` is χ²."""
    data = np.multiply(values, weight, order="C"), np.ascontiguousarray(weight)
    found = minimise(partial(_step, array), data, np.ascontiguousarray(start), tolerance, most)
    power = np.einsum("rp,rp->p", values.real**2 + values.imag**2, weight)
    return found._replace(misfit=found.misfit + power)


def grown_gains(array: Redundancy, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A start that no wrap of phase can mislead, for any true gains.

    Antennas join one by one. Each is found from the groups that those before it have measured;
    one that no such group reaches is a degeneracy, and has a phase of zero.
    """
    weighted, size = values * weight, values.shape[1]
    gains, (first, second) = np.zeros((array.count, size), complex), array.pairs
    totals = np.zeros((len(array.edges) - 1, size), complex)
    norms = np.zeros(totals.shape)
    for antenna, as_first, as_second in array.growth(weight.max(axis=1) > 0):
        rows = np.r_[as_first, as_second]
        sky = totals[array.group[rows]] / norms[array.group[rows]].clip(1e-300)
        near, far = len(as_first), gains[np.r_[second[as_first], first[as_second]]]
        wanted = weighted[rows] * sky.conj()
        wanted[near:] = wanted[near:].conj()
        total = (wanted * far).sum(axis=0)
        # Errors of amplitude would grow from each antenna to the next.
        gains[antenna] = np.divide(total, abs(total), out=np.ones(size, complex), where=total != 0)
        for side in (as_first, as_second):
            product = gains[first[side]] * gains[second[side]].conj()
            totals[array.group[side]] += weighted[side] * product.conj()
            norms[array.group[side]] += weight[side]
    gains[gains == 0] = 1
    return gains.T.copy()


def _step(
    array: Redundancy, gains: np.ndarray, weighted: np.ndarray, weight: np.ndarray
) -> Proposal:
    across = np.ascontiguousarray(gains.T)
    wanted, normal = np.zeros_like(across), np.zeros(across.shape)
    work = np.empty(len(gains), complex), np.empty(len(gains))
    power = across.real**2 + across.imag**2
    _add_groups(weighted, weight, across, power, array.pairs, array.edges, *work, wanted, normal)
    return scalar_proposal(across, wanted, normal)


@kernel
def _add_groups(
    weighted: np.ndarray,
    weight: np.ndarray,
    gains: np.ndarray,
    power: np.ndarray,
    pairs: np.ndarray,
    edges: np.ndarray,
    sky: np.ndarray,
    norm: np.ndarray,
    wanted: np.ndarray,
    normal: np.ndarray,
) -> None:
    size = len(sky)
    for group in range(len(edges) - 1):
        for i in range(size):
            sky[i], norm[i] = 0, 0
        for row in range(edges[group], edges[group + 1]):
            p, q = pairs[0, row], pairs[1, row]
            for i in range(size):
                sky[i] += weighted[row, i] * gains[p, i].conjugate() * gains[q, i]
            for i in range(size):
                norm[i] += weight[row, i] * power[p, i] * power[q, i]
        for i in range(size):
            sky[i] *= 1 / norm[i] if norm[i] > 0 else 0.0
            norm[i] = sky[i].real ** 2 + sky[i].imag ** 2
        for row in range(edges[group], edges[group + 1]):
            p, q = pairs[0, row], pairs[1, row]
            for i in range(size):
                wanted[p, i] += weighted[row, i] * sky[i].conjugate() * gains[q, i]
            for i in range(size):
                wanted[q, i] += weighted[row, i].conjugate() * sky[i] * gains[p, i]
            for i in range(size):
                normal[p, i] += weight[row, i] * norm[i] * power[q, i]
            for i in range(size):
                normal[q, i] += weight[row, i] * norm[i] * power[p, i]
