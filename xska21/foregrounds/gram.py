"""The mean spectrum of a cube and a root of its frequency covariance, allowing for gaps."""

from dataclasses import dataclass
from operator import add
from typing import Self

import numpy as np
import xarray as xr

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.graph import Solution, solve
from xska21.core.spectra import reduce_spectra
from xska21.foregrounds.moments import Moments, mean_spectrum, moments_of, trusted_root_weight
from xska21.numerics.lowrank import SampleFit, fit_low_rank
from xska21.numerics.projection import fit_spectra
from xska21.numerics.sampling import sample_spectra

# Two channels that share less of their spectra than this are not scaled up any further.
_LEAST_OVERLAP = 0.1
# Of a mode that an earlier cleaning removed: its variance over the least of the others'.
_EMPTY = 1e-5


@dataclass(frozen=True)
class Gram:
    """For the channels that have weight, ``root @ root.T`` is the covariance.

    ``empty`` holds the shapes that an earlier cleaning has taken out of every spectrum.
    """

    mean: np.ndarray
    channel_weight: np.ndarray
    root: np.ndarray
    empty: np.ndarray
    #: The most that the covariance's rank can be.
    rank: int

    def sorted(self, order: np.ndarray) -> "Gram":
        """With its channels in another order."""
        rows = (np.cumsum(self.channel_weight > 0) - 1)[order][self.channel_weight[order] > 0]
        weight = self.channel_weight[order]
        return Gram(self.mean[order], weight, self.root[rows], self.empty[rows], self.rank)


def gram_of(cube: xr.Dataset) -> Solution:
    """The `Gram` of a cube, which is read twice."""
    sample = sample_spectra(cube)
    pilot = solve(fit_low_rank, sample)
    return solve(_gram, reduce_spectra(cube, _accumulate, add, pilot), pilot, sample)


@dataclass(frozen=True)
class _Sums:
    moments: Moments
    #: The weight of the spectra that have both of two channels; one number if all have all.
    overlap: np.ndarray | float

    def __add__(self, other: Self) -> Self:
        return type(self)(self.moments + other.moments, self.overlap + other.overlap)


def _accumulate(block: Block, pilot: SampleFit) -> _Sums:
    fit = fit_spectra(block, pilot.model)
    moments = moments_of(block, pilot, fit)
    if fit.good is None:
        return _Sums(moments, float(moments.ss[-1, -1]))
    gain = fit.good if block.weight is None else trusted_root_weight(fit, pilot)
    gain = gain.astype(np.float32)
    return _Sums(moments, to_host(gain @ gain.T).astype(np.float64))


def _gram(sums: _Sums, pilot: SampleFit, sample: Block) -> Gram:
    """A gap holds the pilot's model and no residual, so residuals count only where they exist."""
    moments, weight = sums.moments, pilot.model.channel_weight
    live, total = np.flatnonzero(weight), moments.ss[-1, -1]
    overlap = np.broadcast_to(sums.overlap, moments.rr.shape)[np.ix_(live, live)]
    overlap = np.maximum(overlap, _LEAST_OVERLAP * np.minimum.outer(*[overlap.diagonal()] * 2))
    rs = moments.rs[live] / moments.coverage[live, None]
    rr = moments.rr[np.ix_(live, live)] / overlap
    joint = np.block([[rr, rs], [rs.T, moments.ss / total]])
    joint = joint[:-1, :-1] - np.outer(joint[-1, :-1], joint[-1, :-1])
    shapes = np.hstack([np.diag(weight[live] ** -0.5), pilot.model.basis[live]])
    wide = (pilot.floor or 1.0) * shapes @ _root(joint)
    root = np.transpose(np.linalg.qr(wide.T, mode="r"))
    empty = _empty_modes(sample.values[live] * sample.weight[live], weight[live])
    rank = min(len(live) - empty.shape[1], pilot.pixels - 1)
    return Gram(mean_spectrum(moments, pilot), weight, root, empty, rank)


def _root(matrix: np.ndarray) -> np.ndarray:
    """Scaled first, so that faint rows keep their digits beside bright ones."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 1e-30))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(values.clip(0))


def _empty_modes(weighted: np.ndarray, channel_weight: np.ndarray) -> np.ndarray:
    """A least-squares residual times its weights is orthogonal to the shapes, gaps or none."""
    channels, pixels = weighted.shape
    if pixels <= 1.1 * channels + 2:
        return np.empty((channels, 0))
    scale = channel_weight[:, None] ** -0.5
    scaled = weighted * scale
    values, vectors = np.linalg.eigh(scaled @ scaled.T)
    values = np.maximum(values, 1e-14 * values[-1])
    cliffs = np.flatnonzero(values[:-1] < _EMPTY * values[1:])
    cliffs = cliffs[cliffs < channels // 2]
    return (vectors * scale)[:, : cliffs[-1] + 1 if cliffs.size else 0]
