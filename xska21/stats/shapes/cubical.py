"""Betti numbers and Minkowski functionals of nested sets of cells on a 3-torus.

A cell of ``levels`` is in the sets 1 to its level. With ``diagonal``, cells are closed cubes, which
touch at edges and corners; without, they touch at faces alone, and the cells outside do the former.

References
----------
Schmalzing & Buchert (1997), ApJ 482, L1.
"""

from collections.abc import Sequence

import numpy as np

from xska21.core.compiled import kernel
from xska21.core.threads import in_parallel, over_runs
from xska21.stats.shapes.clusters import clusters


def betti_numbers(levels: np.ndarray, sets: Sequence[int], *, diagonal: bool) -> np.ndarray:
    """(set, order): the parts, tunnels and cavities of each set."""
    eulers = _euler(_tally(levels, None, sets, diagonal), diagonal)

    def numbers(index: int) -> tuple[int, int, int]:
        inside = levels >= sets[index]
        parts = len(clusters(inside, diagonal=diagonal)[0])
        outside, ways_round = clusters(~inside, diagonal=not diagonal)
        # By duality, a closed surface either parts the outside or blocks one of its ways round.
        surfaces = max(len(outside) - 1, 0) + 3 - ways_round
        return parts, parts + surfaces - (not len(outside)) - eulers[index], surfaces

    return np.array(in_parallel(numbers, range(len(sets))))


def minkowski_sums(
    levels: np.ndarray,
    known: np.ndarray,
    sets: Sequence[int],
    cell: Sequence[float],
    *,
    diagonal: bool,
) -> tuple[float, np.ndarray]:
    """The volume sampled; and in it each set's volume, area, mean curvature and Euler number.

    Only blocks of 2 × 2 × 2 ``known`` cells are sampled, so the edge of the data is no surface.
    By Crofton's formulas, area follows from crossings along lines, and curvature from the Euler
    numbers of planes.
    """
    for axis in range(3):
        known = known & np.roll(known, -1, axis)
    n = _tally(levels, known, [0, *sets], diagonal)
    sides, size = np.array(cell), np.prod(cell)
    crossings = 2 * np.abs(n[[4, 2, 1]] - n[0])
    planes = n[0] + n[[3, 5, 6]] - n[[2, 4, 4]] - n[[1, 1, 2]]
    area, curvature = 2 / 3 * (size / sides) @ crossings, 2 * np.pi / 3 * sides @ planes
    sums = np.array([size * n[0], area, curvature, _euler(n, diagonal)])
    return sums[0, 0], sums[:, 1:]


def _euler(tally: np.ndarray, diagonal: bool) -> np.ndarray:
    return np.array([1, -1, -1, 1, -1, 1, 1, -1]) @ tally * (-1 if diagonal else 1)


def _tally(
    levels: np.ndarray, sampled: np.ndarray | None, sets: Sequence[int], diagonal: bool
) -> np.ndarray:
    """(kind, set): the blocks with any cell in a set or, if not ``diagonal``, with every cell.

    The bits of the kind say whether a block is two cells long along x, y and z.
    """
    # The least of some levels is the greatest, once they are turned over.
    wrapped = np.pad(levels if diagonal else ~levels, (0, 1), mode="wrap")
    sampled = np.ones(levels.shape, bool) if sampled is None else sampled
    parts = over_runs(
        lambda run: _count_blocks(wrapped[run.start : run.stop + 1], sampled[run]),
        len(levels),
        levels[0].size,
    )
    counts = np.sum(parts, axis=0)
    return np.cumsum(counts[:, ::-1] if diagonal else counts, axis=1)[:, ::-1][:, sets]


@kernel
def _count_blocks(levels: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    counts = np.zeros((8, 256), np.int64)
    for x in range(sampled.shape[0]):
        for y in range(sampled.shape[1]):
            a, b, c, d = levels[x, y], levels[x, y + 1], levels[x + 1, y], levels[x + 1, y + 1]
            near = a[0], max(a[0], b[0]), max(a[0], c[0]), max(a[0], b[0], c[0], d[0])
            for z in range(1, sampled.shape[2] + 1):
                far = a[z], max(a[z], b[z]), max(a[z], c[z]), max(a[z], b[z], c[z], d[z])
                if sampled[x, y, z - 1]:
                    for kind in range(4):
                        counts[2 * kind, near[kind]] += 1
                        counts[2 * kind + 1, max(near[kind], far[kind])] += 1
                near = far
    return counts
