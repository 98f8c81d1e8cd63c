"""Kernel: a Gaussian process with a power-law structure function, seen through differences.

Only differences between antennas in one direction are measured. Those have a finite covariance
even though the process has none, so no outer scale need be assumed.

References
----------
Albert et al. (2020), A&A 633, A77.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

MOST_POINTS = 1000

# In metres, to keep the numbers near 1.
_LENGTH = 1e4
_RATIOS, _LEAST_ERROR = np.geomspace(1e-12, 1e12, 241), 1e-6


class Screen(NamedTuple):
    """Vertical ``tec`` and ``error`` as (antenna, direction). ``structure`` is that at 1 m."""

    tec: np.ndarray
    error: np.ndarray
    structure: float
    slope: float


def neighbourhoods(places: np.ndarray, directions: int) -> np.ndarray:
    """A label for each antenna. Neighbours share one, if there are too many to take singly."""
    if len(places) * directions <= MOST_POINTS:
        return np.arange(len(places))
    return fcluster(linkage(places, "complete"), MOST_POINTS // directions, "maxclust") - 1


def predict_screen(
    tec: np.ndarray,
    error: np.ndarray,
    places: np.ndarray,
    groups: np.ndarray,
    shifts: tuple[np.ndarray, np.ndarray],
    slopes: Sequence[float],
) -> Screen | None:
    """From vertical TEC (antenna, direction), at ``places`` plus the first of ``shifts``.

    The prediction is at those plus the second, relative to the antenna with the least error.
    """
    good = np.isfinite(tec) & np.isfinite(error)
    reference = np.lexsort([np.where(good, error, 0).sum(axis=1), -good.sum(axis=1)])[0]
    # The reference has noise like any other, though it shows in their values and not its own.
    usual = np.median(error[good & (error > 0)]) if (good & (error > 0)).any() else _LEAST_ERROR
    weight = np.where(good, np.where(error > 0, error, usual).clip(_LEAST_ERROR) ** -2.0, 0)
    points, values, variance, base = _merged(
        np.where(good, tec, 0), weight, places, groups, shifts[0]
    )
    if len(own := np.flatnonzero(base != np.arange(len(base)))) < 3:
        return None
    ends, base = (points[own], points[base[own]]), base[own]
    noise = np.diag(variance[own]) + (base[:, None] == base) * variance[base]
    fits = [
        _fit(_covariance(ends, ends, slope), noise, values[own] - values[base]) for slope in slopes
    ]
    best = int(np.argmax([fit.evidence for fit in fits]))
    (_, level, root, white), slope, found = fits[best], slopes[best], []
    for shift in shifts[1]:
        wanted = places + shift, np.broadcast_to(places[reference] + shift, places.shape)
        seen = level * _covariance(wanted, ends, slope) @ root
        prior = level * (np.linalg.norm(wanted[0] - wanted[1], axis=1) / _LENGTH) ** slope
        found.append([seen @ white, np.sqrt((prior - (seen**2).sum(axis=1)).clip(0))])
    mean, spread = np.transpose(found, (1, 2, 0))
    return Screen(mean, spread, level / _LENGTH**slope, slope)


def _merged(
    tec: np.ndarray, weight: np.ndarray, places: np.ndarray, groups: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each group's mean place, TEC and variance in each direction, and the first point of that."""
    members = (groups == np.arange(groups.max() + 1)[:, None]) * weight.T[:, None]
    direction, group = np.nonzero(total := members.sum(axis=-1))
    shares = members[direction, group] / total[direction, group, None]
    values = np.sum(shares * tec.T[direction], axis=1)
    first = np.searchsorted(direction, direction)
    return shares @ places + shifts[direction], values, 1 / total[direction, group], first


def _covariance(
    left: tuple[np.ndarray, np.ndarray], right: tuple[np.ndarray, np.ndarray], slope: float
) -> np.ndarray:
    """Of differences between the two ends, for a structure function of 1 at ``_LENGTH``."""
    parts = [[(cdist(one, other) / _LENGTH) ** slope for other in right] for one in left]
    return (parts[0][1] + parts[1][0] - parts[0][0] - parts[1][1]) / 2


class _Fit(NamedTuple):
    """The inverse covariance is ``root @ root.T``, and ``white`` is the data times that root."""

    evidence: float
    level: float
    root: np.ndarray
    white: np.ndarray


def _fit(signal: np.ndarray, noise: np.ndarray, values: np.ndarray) -> _Fit:
    """The most likely levels of the signal and of the noise, to which errors are only a guide."""
    sizes, vectors = scipy.linalg.eigh(signal, noise)
    modes, shapes = vectors.T @ values, 1 + np.outer(_RATIOS, sizes.clip(0))
    # The stated errors count as two more values that hold noise alone.
    scale = (np.sum(modes**2 / shapes, axis=1) + 2) / (len(modes) + 2)
    evidence = -((len(modes) + 2) * np.log(scale) + np.log(shapes).sum(axis=1)) / 2
    best = evidence.argmax()
    spread = np.sqrt(scale[best] * shapes[best])
    return _Fit(evidence[best], scale[best] * _RATIOS[best], vectors / spread, modes / spread)
