"""Baselines that see the same fringe, and what the turning Earth does to those of a drift scan."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from xska21.core.celestial import local_axes

#: In seconds.
SIDEREAL_DAY = 86164.0905


def redundant_groups(
    vectors: np.ndarray, tolerance: float, *, either_way: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """For each of (baseline, 3) ``vectors``, the first of its group, and whether it is reversed.

    Every member lies within ``tolerance`` of the first, so groups cannot grow into chains.
    """
    count = len(vectors)
    tree = KDTree(np.vstack([vectors, -vectors]) if either_way else vectors)
    first, is_reversed = np.arange(count), np.zeros(count, bool)
    is_free = tree.query(vectors, 2)[0][:, 1] <= tolerance
    for seed in np.flatnonzero(is_free):
        if is_free[seed]:
            near = np.array(tree.query_ball_point(vectors[seed], tolerance, return_sorted=True))
            members, places = np.unique(near % count, return_index=True)
            members, places = members[is_free[members]], places[is_free[members]]
            first[members], is_reversed[members] = seed, near[places] >= count
            is_free[members] = False
    return first, is_reversed


def later_zenith(seconds: Any, latitude: float) -> np.ndarray:
    """(..., 3): (l, m, n − 1) of the point that will be at the zenith after ``seconds``."""
    point = local_axes(360 * np.asarray(seconds) / SIDEREAL_DAY, latitude)[..., 2, :]
    return point @ local_axes(0.0, latitude).T - [0, 0, 1]
