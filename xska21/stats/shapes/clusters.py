"""The connected parts of a set of cells on a 3-torus, and the ways in which they wind round it."""

import numpy as np

from xska21.core.compiled import kernel

# Turns round the three axes are the digits of one integer, so that they add as vectors do.
_X, _Y, _Z = 2**42, 2**21, 1
_HALF = _Y // 2


def clusters(inside: np.ndarray, *, diagonal: bool) -> tuple[np.ndarray, int]:
    """The number of cells in each part, and the number of independent ways round the torus.

    Cells are joined by faces and, if ``diagonal``, by edges and corners too.
    """
    nx, ny, nz = inside.shape
    changes = np.empty((nx, ny, nz + 1), bool)
    changes[..., 0], changes[..., -1] = inside[..., 0], inside[..., -1]
    np.not_equal(inside[..., 1:], inside[..., :-1], out=changes[..., 1:-1])
    ends = np.flatnonzero(changes).reshape(-1, 2)
    sizes, loops = _join_runs(ends, nx, ny, nz, diagonal)
    return sizes[sizes > 0], int(np.linalg.matrix_rank(loops))


@kernel
def _join_runs(
    ends: np.ndarray, nx: int, ny: int, nz: int, diagonal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Union-find over runs along z. Each knows how many turns round the box its parent is.

    It gives the size of each root, and the sum of the outer squares of the loops that it closes.
    """
    first, run = np.empty(nx * ny + 1, np.int64), 0
    for row in range(nx * ny + 1):
        first[row] = run
        while run < len(ends) and ends[run, 0] < (row + 1) * (nz + 1):
            ends[run, 0] -= row * (nz + 1)
            ends[run, 1] -= row * (nz + 1)
            run += 1
    parent, turns, loops = np.arange(len(ends)), np.zeros(len(ends), np.int64), np.zeros((3, 3))

    def root_of(run: int) -> tuple[int, int]:
        total = 0
        while parent[run] != run:
            turns[run] += turns[parent[run]]
            parent[run] = parent[parent[run]]
            total += turns[run]
            run = parent[run]
        return run, total

    def join(one: int, other: int, step: int) -> None:
        (a, from_a), (b, from_b) = root_of(one), root_of(other)
        gap = from_a + step - from_b
        if a != b:
            parent[max(a, b)], turns[max(a, b)] = min(a, b), gap if a < b else -gap
        elif gap:
            gap += _HALF * (_X + _Y + _Z)
            loop = gap // _X - _HALF, gap // _Y % _Y - _HALF, gap % _Y - _HALF
            for entry in range(9):
                loops[entry // 3, entry % 3] += loop[entry // 3] * loop[entry % 3]

    for x in range(nx):
        for y in range(ny):
            start, stop = first[x * ny + y], first[x * ny + y + 1]
            if start == stop:
                continue
            if ends[start, 0] == 0 and ends[stop - 1, 1] == nz:
                join(stop - 1, start, _Z)
            for dx, dy in ((0, 1), (1, 0), (1, 1), (1, -1)):
                if dx and dy and not diagonal:
                    break
                round_x, round_y = int(x + dx == nx), int(y + dy == ny) - int(y + dy < 0)
                row = (x + dx - round_x * nx) * ny + y + dy - round_y * ny
                step, last = round_x * _X + round_y * _Y, first[row + 1] - 1
                a, b = start, first[row]
                if diagonal and b <= last:
                    if ends[stop - 1, 1] == nz and ends[b, 0] == 0:
                        join(stop - 1, b, step + _Z)
                    if ends[a, 0] == 0 and ends[last, 1] == nz:
                        join(a, last, step - _Z)
                while a < stop and b <= last:
                    if max(ends[a, 0], ends[b, 0]) < min(ends[a, 1], ends[b, 1]) + diagonal:
                        join(a, b, step)
                    behind = ends[a, 1] < ends[b, 1]
                    a, b = a + behind, b + 1 - behind
    sizes = np.zeros(len(ends), np.int64)
    for run in range(len(ends)):
        sizes[root_of(run)[0]] += ends[run, 1] - ends[run, 0]
    return sizes, loops
