"""Kernels: the spectral shapes in which foregrounds stand out, and what they add to each lag.

A bright foreground is far from smooth in lag. Its spectrum changes along the band, each lag has
its own gaps, and it has chance correlations with the signal. All three involve the smooth shapes
that hold it, so they can be measured from those shapes' rows of the matrix of channels.
"""

import numpy as np
import scipy.linalg
from numpy.polynomial import legendre

from xska21.stats.maps.lags import lag_means

#: How many shapes, after the bright ones, set the floor.
ROUGH_SHAPES = 5
_MOST_SHAPES = 24
# Times the power of the next few shapes. A signal's power falls far more slowly than this.
_LEAST_BRIGHTNESS = 5.0
_ROUNDS = 3


def smooth_shapes(channel: np.ndarray) -> np.ndarray:
    """Polynomials in frequency times the weights ``channel``, as orthonormal columns."""
    live = np.flatnonzero(channel)
    count = min(len(live) // 2, _MOST_SHAPES) + ROUGH_SHAPES
    x = np.interp(np.arange(len(channel)), live[[0, -1]], [-1, 1])
    design = legendre.legvander(x, min(count, len(live)) - 1) * channel[:, None]
    return np.linalg.qr(design)[0] * (channel > 0)[:, None]


def count_bright(power: np.ndarray) -> int:
    """How many of `smooth_shapes` hold foregrounds, from the ``power`` in each."""
    most = max(len(power) - ROUGH_SHAPES, 1)
    floors = [np.median(power[n + 1 :][:ROUGH_SHAPES]) for n in range(most)]
    bright = np.flatnonzero(power[:most] > _LEAST_BRIGHTNESS * np.array(floors))
    # The one after the last may hold foregrounds that are just too faint to be seen.
    return min(int(bright[-1]) + 2, most) if len(bright) else 0


def floor_of(power: np.ndarray, bright: int) -> float:
    """The power of the next few shapes, which stands for the signal and noise in bright ones."""
    return float(power[bright:][:ROUGH_SHAPES].mean())


def foreground_lags(
    shapes: np.ndarray, rows: np.ndarray, floor: float, channel: np.ndarray, power: np.ndarray
) -> np.ndarray:
    """What the foregrounds add to ``power`` at each lag.

    ``rows`` is the matrix of channels between the bright ``shapes`` and every channel.
    """

    def involved(rows: np.ndarray) -> np.ndarray:
        return lag_means(shapes @ (2 * rows - rows @ shapes @ shapes.T), channel)

    # The signal has a part in those rows too, which follows from the lags that it leaves.
    measured = involved(rows)
    bright = measured - involved(floor * shapes.T)
    for _ in range(_ROUNDS):
        faint = scipy.linalg.toeplitz(np.nan_to_num(power - bright))
        own = (shapes.T * channel) @ faint * channel
        bright = measured - involved(own + (floor * np.eye(len(own)) - own @ shapes) @ shapes.T)
    return bright


def drift_of(foreground: np.ndarray) -> np.ndarray:
    """`foreground_lags` less the nearest parabola: the part that no fit in lag could follow."""
    parabola, has = np.vander(np.linspace(0, 1, len(foreground)) ** 2, 2), np.isfinite(foreground)
    return foreground - parabola @ np.linalg.lstsq(parabola[has], foreground[has])[0]


def drift_doubts(shapes: np.ndarray, floor: float, channel: np.ndarray) -> np.ndarray:
    """Errors of the drift: the signal in the bright shapes is not known, only guessed."""
    each = [floor * lag_means(np.outer(shape, shape), channel) for shape in shapes.T]
    return np.nan_to_num([*each, sum(each)])
