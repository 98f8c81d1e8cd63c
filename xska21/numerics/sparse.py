"""Kernel: the mixing matrix under which a few sources are sparse."""

import numpy as np

from xska21.numerics.random import scramble

# The mean of the middle half of the sizes of unit normal values.
_MIDDLE_OF_NORMAL = 0.693
_LAST_THRESHOLD = 3.0
_MOST_CANDIDATES = 4096
_MOST_TYPICAL = 511
# A source with no outliers still keeps this share of the candidates, or its mode would be noise.
_LEAST_KEPT = 0.05


def _spread(values: np.ndarray) -> np.ndarray:
    """A robust standard deviation about zero, along the last axis.

    The median would jump from value to value as the sources turn, and make the search chaotic.
    """
    quarter = values.shape[-1] // 4
    middle = np.sort(np.abs(values))[..., quarter : values.shape[-1] - quarter]
    return middle.mean(axis=-1) / _MIDDLE_OF_NORMAL + 1e-100


def sparse_mixing(coefficients: np.ndarray, count: int, iterations: int) -> np.ndarray:
    """(component, source), from principal components given as (component, scale, pixel).

    Least squares alternate between the sources and the matrix, and between the two the sources
    are shrunk. The faintest component stands for the noise, by which each scale is weighed.
    """
    size, _, pixels = coefficients.shape
    few = scramble(np.arange(pixels)).argsort()[:_MOST_TYPICAL]
    coefficients = coefficients / _spread(coefficients[-1][:, few])[:, None]
    mixing = _separating(coefficients, coefficients[..., few], count, iterations)
    # A few outliers tell the sources apart, but it takes every coefficient to find their span as
    # exactly as bright foregrounds need. Orthogonal sources keep the digits of the faint ones.
    data, (basis, triangle) = coefficients.reshape(size, -1), np.linalg.qr(mixing)
    sources, root = np.linalg.qr(data.T @ basis)
    return np.linalg.solve(root, (data @ sources).T).T @ triangle


def _separating(
    coefficients: np.ndarray, typical: np.ndarray, count: int, iterations: int
) -> np.ndarray:
    """The threshold falls to three times each source's spread at each scale.

    Only the strongest coefficients can pass it, so only those take part.
    """
    size, scales, pixels = coefficients.shape
    strength = np.sum((coefficients[:count] / _spread(typical[:count])[..., None]) ** 2, axis=0)
    chosen = np.argpartition(-strength, min(_MOST_CANDIDATES, strength.size - 1), axis=None)
    scale, pixel = np.divmod(chosen[:_MOST_CANDIDATES], pixels)
    data, typical = coefficients[:, scale, pixel], typical.reshape(size, -1)
    least = min(max(int(_LEAST_KEPT * len(scale)), 4 * size), len(scale))
    mixing = np.eye(size, count)
    for progress in np.linspace(0, 2, iterations).clip(max=1):
        unmixing = np.linalg.pinv(mixing)
        sigma = _spread((unmixing @ typical).reshape(count, scales, -1))[:, scale]
        sources = unmixing @ data
        first = np.partition(np.abs(sources) / sigma, -least)[:, -least:].mean(axis=1)[:, None]
        last = np.minimum(0.8 * first, _LAST_THRESHOLD)
        mixing = _refitted(data, sources, sigma * first ** (1 - progress) * last**progress)
    return mixing


def _refitted(data: np.ndarray, sources: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """The mixing matrix, with columns of unit length, for the sources once they are shrunk."""
    sources = sources - sources.clip(-threshold, threshold)
    sources /= np.linalg.norm(sources, axis=1, keepdims=True) + 1e-100
    mixing = np.linalg.lstsq(sources @ sources.T, sources @ data.T)[0].T
    return mixing / (np.linalg.norm(mixing, axis=0) + 1e-100)
