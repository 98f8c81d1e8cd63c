"""Kernels: what a cube's good spectra look like, learned from a sample that holds bad ones."""

from dataclasses import replace

import numpy as np
import scipy.ndimage

from xska21.core.block import Block
from xska21.numerics.lowrank import fit_low_rank, typical_weight
from xska21.numerics.projection import SpectralModel
from xska21.rfi.spectra import Normality, standard_residuals

_SIGMA_PER_MEDIAN = 1.4826
_CLIP = 6.0
_TOLERATED_EXCESS = 2.0
_WILD_WEIGHT = 1e-3
_DEAD = 0.02
# Residuals are never judged more finely than float32 storage rounds the foregrounds.
_ROUNDING = 1e-7


def learn_normality(
    sample: Block, frequency: np.ndarray, threshold: float, excess: float
) -> Normality:
    """The foreground model of the good channels, and the scatter about it."""
    order = frequency.argsort()
    values, weight = sample.values[order], _capped(sample.weight[order])
    model, scatter = _robust_model(values, weight)
    floor = _ROUNDING * _median(np.abs(values), weight > 0, axis=1)
    bad = _bad_channels(values, weight, model, np.maximum(scatter, floor), threshold, excess)
    if bad.any() and not bad[model.channel_weight > 0].all():
        model, scatter = _robust_model(values, weight * ~bad[:, None])
    back = order.argsort()
    scatter = np.where(model.channel_weight > 0, np.maximum(scatter, floor), 0)[back]
    model = SpectralModel(model.mean[back], model.basis[back], 1.0 * (scatter > 0))
    normality = Normality(model, scatter, typical_weight(sample.weight), threshold, np.inf)
    # The brightest spectra were sampled on purpose, and are too few to move a median.
    level = standard_residuals(sample, normality)[2]
    logs = np.log(level[level > 0]) if (level > 0).any() else np.zeros(1)
    spread = _SIGMA_PER_MEDIAN * np.median(np.abs(logs - np.median(logs)))
    limit = np.exp(np.median(logs) + max(np.log(excess), threshold * spread))
    return replace(normality, pixel_limit=float(limit))


def _capped(weight: np.ndarray) -> np.ndarray:
    """Weights relative to the typical one, and at most 1: weight does not lessen the signal."""
    return np.minimum(weight / typical_weight(weight), 1.0)


def _robust_model(values: np.ndarray, weight: np.ndarray) -> tuple[SpectralModel, np.ndarray]:
    """A model that outliers have not shaped, and the robust scatter of each channel about it."""
    fit = fit_low_rank(Block(values, weight), reweight=_distrust)
    live = fit.model.channel_weight > 0
    scatter = np.zeros(len(values))
    scatter[live] = _robust_scatter(fit.residual * np.sqrt(weight[live]), weight[live] > 0, axis=1)
    return fit.model, scatter


def _distrust(residual: np.ndarray, good: np.ndarray) -> np.ndarray:
    """Factors that bring wild channels and pixels down to the rest, and remove wild voxels."""
    size = np.abs(residual - _median(residual, good, axis=1)[:, None])
    by_channel = _robust_scatter(size, good, axis=1)
    usual = _running_median(by_channel)
    size /= np.maximum(np.maximum(by_channel, usual), 1e-300)[:, None]
    by_pixel = _robust_scatter(size, good, axis=0)
    typical = np.median(by_pixel[by_pixel > 0]) if by_pixel.any() else 1.0

    def tamed(scatter: np.ndarray, norm: np.ndarray | float) -> np.ndarray:
        allowed = np.maximum(norm, 1e-150)
        return (allowed / np.maximum(scatter, allowed)) ** 2

    # Even at the usual level, a band that shares one interferer would add up to a mode.
    wild = by_channel > _TOLERATED_EXCESS * usual
    channels = tamed(by_channel, usual) * np.where(wild, _WILD_WEIGHT, 1.0)
    tame = np.outer(channels, tamed(by_pixel, _TOLERATED_EXCESS * typical))
    return tame * (size <= _CLIP * np.maximum(by_pixel, typical))


def _bad_channels(
    values: np.ndarray,
    weight: np.ndarray,
    model: SpectralModel,
    scatter: np.ndarray,
    threshold: float,
    excess: float,
) -> np.ndarray:
    """Channels that are noisy, that are constant, or whose mean jumps out of the mean spectrum."""
    live = model.channel_weight > 0
    good = weight[live] > 0
    leverage = ((model.basis**2).sum(axis=1) * model.channel_weight)[live]
    noise = scatter[live] / np.sqrt(1 - leverage.clip(0, 0.99))
    ratio = np.log(np.maximum(noise, 1e-300) / np.maximum(_running_median(noise), 1e-300))
    spread = _SIGMA_PER_MEDIAN * np.median(np.abs(ratio))
    noisy = ratio > max(np.log(excess), threshold * spread)
    swing = _robust_scatter(values[live] - model.mean[live, None], good, axis=1)
    dead = swing < _DEAD * _running_median(swing)
    bad = np.zeros(len(values), bool)
    bad[live] = noisy | dead | _jumps(np.flatnonzero(live), model.mean[live], noise, threshold)
    return bad


def _jumps(
    position: np.ndarray, mean: np.ndarray, noise: np.ndarray, threshold: float
) -> np.ndarray:
    """Where the mean spectrum leaves a smooth curve by far more than it does elsewhere."""
    design = np.polynomial.chebyshev.chebvander(
        2 * position / max(position[-1], 1) - 1, min(8, len(mean) // 4)
    )
    weight = np.ones(len(mean))
    for _ in range(30):  # least absolute deviations, which a few wild channels cannot bend
        fit = np.linalg.lstsq(design * weight[:, None], mean * weight)[0]
        departure = np.abs(mean - design @ fit)
        weight = np.maximum(departure, np.median(noise) + 1e-300) ** -0.5
        weight /= weight.max()
    usual = np.maximum(_running_median(departure), np.median(departure)) * _SIGMA_PER_MEDIAN
    return departure > threshold * np.maximum(3 * usual, noise)


def _running_median(scatter: np.ndarray) -> np.ndarray:
    """The usual value near each channel: wide enough to ignore a whole band of bad ones."""
    return scipy.ndimage.median_filter(scatter, max(9, len(scatter) // 3 | 1), mode="mirror")


def _robust_scatter(residual: np.ndarray, good: np.ndarray, axis: int) -> np.ndarray:
    return _SIGMA_PER_MEDIAN * _median(np.abs(residual), good, axis)


def _median(values: np.ndarray, good: np.ndarray, axis: int) -> np.ndarray:
    """The median of the good values along ``axis``; zero where there are none."""
    count = good.sum(axis=axis, keepdims=True)
    ranked = np.sort(np.where(good, values, np.inf), axis=axis)
    return np.where(count > 0, np.take_along_axis(ranked, count // 2, axis), 0).squeeze(axis)
