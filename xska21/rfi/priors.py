"""Kernels: the shapes that a spectrum may have, and the choice of them that its data support."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from xska21.numerics.delays import prolate_sequences
from xska21.numerics.kernels import Covariance

_LEAST_VARIANCE = 1e-14
# Of the largest variance to that of the noise.
_RATIOS = 10.0 ** np.arange(-2, 18, 0.5)
_MORE_SPECTRA, _MOST_CYCLES = 3, 128
_MOST_CORRELATION = 0.2


@dataclass(frozen=True)
class Prior:
    """Orthonormal columns, and the variance of the amplitude of each."""

    shapes: np.ndarray
    variance: np.ndarray


def prolates(channels: tuple[float, ...], delay: float) -> Prior:
    """The `prolate_sequences`, all alike in variance."""
    shapes = prolate_sequences(channels, delay)
    return Prior(shapes, np.ones(shapes.shape[1]))


def principal_shapes(covariance: Covariance) -> Prior:
    """Those of a Gaussian process that rounding does not hide; the first has unit variance."""
    root = covariance.root
    if (dense := covariance.dense) is not None:
        lower, order, rank, _ = lapack.dpstrf(dense, _LEAST_VARIANCE * dense.max(), lower=True)
        root = np.hstack([root, np.tril(lower[:, :rank])[order.argsort()]])
    shapes, sizes, _ = np.linalg.svd(root, full_matrices=False)
    variance = (sizes / sizes[0]) ** 2
    variance = variance[variance > _LEAST_VARIANCE]
    return Prior(np.ascontiguousarray(shapes[:, : len(variance)]), variance)


def trial_delays(frequency: np.ndarray) -> np.ndarray:
    """Rising, from a quarter of a cycle across the band to a cycle in every six channels."""
    most = min(max(len(frequency) / 6, 0.25), _MOST_CYCLES)
    return np.geomspace(0.25, most, 1 + math.ceil(2 * math.log2(4 * most))) / np.ptp(frequency)


def parts_of(values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Views of the real part and of any imaginary one."""
    return (values.real, values.imag) if values.dtype.kind == "c" else (values,)


def relative(weight: np.ndarray) -> np.ndarray:
    """Over the greatest of each spectrum."""
    if weight.dtype == bool:
        return weight
    return weight / np.maximum(weight.max(axis=1, keepdims=True), 1e-300)


def most_evident(priors: Iterable[Prior], values: np.ndarray, weight: np.ndarray) -> Prior:
    """Of ever more flexible priors, the likeliest for some rows of ``values``, over their noise."""
    chosen = _fullest(values, weight)
    channels = np.flatnonzero(weight[chosen].all(axis=0))
    root = np.sqrt(relative(weight[chosen]).mean(axis=0)[channels, None])
    spectra = root * np.concatenate(parts_of(values[chosen])).T[channels]
    best, least = None, np.inf
    for prior in priors:
        cost, ratio, is_white = _fitted(
            root * prior.shapes[channels] * prior.variance**0.5, spectra
        )
        if best is None or cost < least:
            best, least = replace(prior, variance=ratio * prior.variance), cost
        elif is_white:
            break
    assert best is not None
    return best


def _fullest(values: np.ndarray, weight: np.ndarray) -> list[int]:
    """A few of the spectra with most channels, that share most of them; first, the brightest."""
    good = weight > 0
    count = good.sum(axis=1)
    full = np.flatnonzero(count >= 0.9 * count.max())
    chosen = [full[np.abs(values).sum(axis=1, where=good)[full].argmax()]]
    for row in full[:: math.ceil(len(full) / _MORE_SPECTRA)]:
        if row not in chosen and good[[*chosen, row]].all(axis=0).sum() > 0.7 * count.max():
            chosen.append(row)
    return chosen


def _fitted(root: np.ndarray, spectra: np.ndarray) -> tuple[float, float, bool]:
    """The least -2 ln(evidence) of a spectrum, the ratio there, and whether noise alone is left."""
    if not spectra.any():
        return np.inf, 1.0, True
    shapes, sizes, _ = np.linalg.svd(root, full_matrices=False)
    amplitudes = shapes.T @ spectra
    rest = spectra - shapes @ amplitudes
    growth = 1 + np.outer(_RATIOS, sizes**2)
    misfit = (rest**2).sum() + (1 / growth) @ (amplitudes**2).sum(axis=1)
    costs = len(spectra) * np.log(misfit) + np.log(growth).sum(axis=1)
    is_white = (rest[1:] * rest[:-1]).sum() <= _MOST_CORRELATION * (rest**2).sum()
    return costs.min(), _RATIOS[costs.argmin()], is_white
