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
    start: np.ndarray | None,
    limits: tuple[float, int],
) -> Minimum:
    """From (problem, antenna) gains; or, with no ``start``, from `grown_gains`."""
    weighted, weight = np.multiply(values, weight, order="C"), np.ascontiguousarray(weight)
    start = grown_gains(array, weighted, weight) if start is None else np.ascontiguousarray(start)
    totals = weighted_power(values, weight), np.count_nonzero(weight, axis=0)
    return minimise(partial(_step, array), (weighted, weight), start, totals, limits)


def weighted_power(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Σ w |V|² of each problem."""
    real, imaginary = (np.einsum("rp,rp,rp->p", a, a, weight) for a in (values.real, values.imag))
    return real + imaginary


def grown_gains(array: Redundancy, weighted: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A start that no wrap of phase can mislead, for any true gains.

    Antennas join one by one. Each is found from the groups that those before it have measured;
    one that no such group reaches is a degeneracy, and has a phase of zero.
    """
    gains, (first, second) = np.ones((array.count, weight.shape[1]), complex), array.pairs
    totals = np.zeros((len(array.edges) - 1, weight.shape[1]), complex)
    for antenna, as_first, as_second in array.growth(weight.max(axis=1) > 0):
        # What each row says of this gain times its group's visibility; conjugated, as second.
        one = weighted[as_first] * gains[second[as_first]]
        other = weighted[as_second] * gains[first[as_second]].conj()
        near, far = array.group[as_first], array.group[as_second]
        total = np.vecdot(totals[near].T, one.T) + np.vecdot(other.T, totals[far].T)
        # Errors of amplitude would grow from each antenna to the next.
        np.divide(total, abs(total), out=gains[antenna], where=total != 0)
        totals[near] += one * gains[antenna].conj()
        totals[far] += other * gains[antenna]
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
