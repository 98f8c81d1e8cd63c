"""Kernels: the mean and frequency covariance of a cube with gaps, in one pass.

Each spectrum is split into a pilot model's part and a residual. The model fills the gaps, and
the sums over the two parts are kept apart. The residual is of the size of the signal, so its
Gram matrix, which is most of the work, can be formed in float32 a tile at a time and still
be more exact than a float64 Gram matrix of the data.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.numerics.eigen import SplitCovariance
from xska21.numerics.lowrank import SampleFit, typical_weight, weight_profiles
from xska21.numerics.primitives import project, subtract
from xska21.numerics.projection import (
    SpectraFit,
    SpectralModel,
    fit_spectra,
    normal_matrices,
)

# Mean square residual, in units of the pilot's, past which float32 would round the floor.
_FLOAT32_LIMIT = 100.0


@dataclass(frozen=True)
class Moments:
    """Weighted sums of products of residuals ``r`` and of amplitudes ``s``, the last being 1."""

    ss: np.ndarray
    rs: np.ndarray
    rr: np.ndarray
    coverage: np.ndarray

    def __add__(self, other: Self) -> Self:
        add = partial(np.add, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            return type(self)(*map(add, vars(self).values(), vars(other).values()))

    @property
    def finite(self) -> bool:
        """Whether no NaN or infinity was summed."""
        return bool(np.isfinite(self.rr.diagonal()).all())


def accumulate_moments(block: Block, pilot: SampleFit) -> Moments:
    """The `Moments` of one block, with residuals in units of the pilot's floor."""
    return moments_of(block, pilot, fit_spectra(block, pilot.model))


def accumulate_if_complete(block: Block, pilot: SampleFit) -> Moments:
    """The same for a plain block, sooner; but one gap makes the result not `~Moments.finite`.

    With no gaps to fill, any amplitudes split the data exactly, so a few channels can set them.
    """
    model = pilot.model
    few = slice(None, None, max(1, len(block.values) // (8 * model.rank + 32)))
    dual = np.linalg.pinv(model.basis[few], rcond=1e-3)
    amplitudes = (
        project(dual, block.values[few]) - beside(dual @ model.mean[few], block.values)[:, None]
    )
    with np.errstate(invalid="ignore"):
        return moments_of(block, pilot, SpectraFit(amplitudes))


def moments_of(block: Block, pilot: SampleFit, fit: SpectraFit) -> Moments:
    """The `Moments` of a block whose spectra have been fitted."""
    xp = namespace(block.values)
    sources = xp.vstack([fit.amplitudes / _unit(pilot), xp.ones((1, block.values.shape[1]))])
    gain, coverage = fit.good, np.full(len(block.values), float(sources.shape[1]))
    if fit.good is not None and block.weight is None:
        sources *= fit.good.any(axis=0)
        coverage = to_host(xp.count_nonzero(fit.good, axis=1)).astype(np.float64)
    elif fit.good is not None:
        root = xp.sqrt(fit.pixel_weight / pilot.pixel_weight) * fit.good.any(axis=0)
        sources *= root
        gain = trusted_root_weight(fit, pilot)
        coverage = to_host(gain @ root)
    size = len(block.values)
    for dtype in (np.float32, np.float64):
        with np.errstate(over="ignore", invalid="ignore"):
            rows, lengths = _stack(block, pilot, fit, gain, sources, dtype)
            gram = to_host(rows @ rows.T)
        if not gram.diagonal()[:size].mean() > _FLOAT32_LIMIT * coverage.max():
            break
    ss = to_host(sources @ sources.T)
    return Moments(ss, gram[:size, size:] * to_host(lengths), gram[:size, :size], coverage)


def _unit(pilot: SampleFit) -> float:
    return pilot.floor or 1.0


def trusted_root_weight(fit: SpectraFit, pilot: SampleFit) -> Array:
    """The root of its pixel's weight for each value, or less if its own is under half the usual."""
    xp, profile = namespace(fit.weight), pilot.model.channel_weight
    doubled = 2 / np.where(profile > 0, profile, 1.0)
    trusted = fit.weight * beside(doubled, fit.weight)[:, None]
    xp.minimum(trusted, fit.pixel_weight, out=trusted)
    trusted /= pilot.pixel_weight
    return xp.sqrt(trusted, out=trusted)


def _stack(
    block: Block,
    pilot: SampleFit,
    fit: SpectraFit,
    gain: Array | None,
    sources: Array,
    dtype: type,
) -> tuple[Array, Array]:
    """Whitened residuals above sources of unit length, and the lengths that the sources had."""
    xp = namespace(sources)
    size = len(block.values)
    rows = xp.empty((size + len(sources), sources.shape[1]), dtype)
    model = pilot.model
    scale = np.sqrt(model.channel_weight) / _unit(pilot)
    subtract(
        block.values,
        model.mean,
        model.basis,
        fit.amplitudes,
        residual=rows[:size],
        scale=scale,
        gain=gain,
        fill=0.0,
    )
    lengths = xp.maximum(xp.sqrt((sources**2).sum(axis=1)), 1e-300)
    rows[size:] = sources / lengths[:, None]
    return rows, lengths


def mean_spectrum(moments: Moments, pilot: SampleFit) -> np.ndarray:
    """The weighted mean of each channel, with the gaps filled by the pilot model."""
    model = pilot.model
    modelled = model.basis @ moments.ss[:-1, -1] / moments.ss[-1, -1]
    norm = moments.coverage * np.sqrt(model.channel_weight)
    return model.mean + _unit(pilot) * (modelled + moments.rs[:, -1] / np.where(norm > 0, norm, 1))


def covariance(moments: Moments, pilot: SampleFit) -> SplitCovariance:
    """The covariance of the channels that the pilot covers, each scaled by its root weight."""
    live = np.flatnonzero(pilot.model.channel_weight)
    total = moments.ss[-1, -1]
    s_mean, r_mean = moments.ss[:-1, -1] / total, moments.rs[live, -1] / total
    rr = moments.rr if len(live) == len(moments.rr) else moments.rr[np.ix_(live, live)]
    square = _unit(pilot) ** 2
    return SplitCovariance(
        (pilot.model.basis * np.sqrt(pilot.model.channel_weight)[:, None])[live],
        square * (moments.ss[:-1, :-1] / total - np.outer(s_mean, s_mean)),
        square * (moments.rs[live, :-1] / total - np.outer(r_mean, s_mean)),
        rr * np.float64(square / total) - np.outer(square * r_mean, r_mean),
    )


def pilot_with_basis(sample: Block, model: SpectralModel) -> SampleFit:
    """``model`` with the mean that best fits ``sample``, given its basis."""
    weight = sample.weight * (model.channel_weight > 0)[:, None]
    typical = typical_weight(weight_profiles(weight)[1])
    weight, basis = weight / typical, model.basis
    # Each spectrum constrains the mean through W - W U (Uᵀ W U)⁻¹ Uᵀ W, which is W - H Hᵀ.
    roots = np.linalg.cholesky(normal_matrices(basis, weight, 1e-13 * weight.max()))
    normal, target = np.diag(weight.sum(axis=1)), (weight * sample.values).sum(axis=1)
    for row in np.linalg.inv(roots).transpose(1, 0, 2):
        h = weight * (basis @ row.T)
        normal -= h @ h.T
        target -= h @ (h * sample.values).sum(axis=0)
    mean = np.linalg.lstsq(normal, target, rcond=1e-11)[0]
    centred = np.where(weight > 0, sample.values - mean[:, None], 0.0)
    floor = float(np.sqrt(np.mean(weight * centred**2)))
    return SampleFit(
        SpectralModel(mean, basis, model.channel_weight), typical, floor, weight.shape[1]
    )
