"""Matrices that take evenly spaced samples to other places. Sample j stands at j + ½."""

from collections.abc import Callable

import numpy as np
import scipy.fft


def band_limited(
    places: np.ndarray,
    count: int,
    window: Callable[[np.ndarray], np.ndarray],
    *,
    periodic: bool,
) -> np.ndarray:
    """(place, sample): the waves that the samples hold, each times its ``window``, at ``places``.

    The window is a function of radians per sample. Samples that are not periodic are mirrored.
    """
    period = count if periodic else 2 * count
    k = 2 * np.pi * np.fft.rfftfreq(period)
    matrix = scipy.fft.irfft(window(k) * np.exp(-1j * np.outer(places - 0.5, k)), period)
    return matrix if periodic else matrix[:, :count] + matrix[:, : count - 1 : -1]


def overlaps(edges: np.ndarray, count: int) -> np.ndarray:
    """(interval, sample): the length of each sample that lies between consecutive ``edges``."""
    return np.abs(np.diff((edges[:, None] - np.arange(count)).clip(0, 1), axis=0))
