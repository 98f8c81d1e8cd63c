"""The wedge of each baseline: the delays at which the sky can reach it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.constants import speed_of_light

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.threads import shares
from xska21.core.visibilities import tracks
from xska21.core.waterfalls import Tile
from xska21.geometry.line import LineOfSight, channel_spacing
from xska21.instrument.wedge import WedgeEdge

# As in `xska21.numerics.projection`.
_RIDGE = 1e-14
_BATCH_VALUES, _FEWEST_ALIKE = 2**21, 4


@dataclass(frozen=True)
class Reach:
    """A source θ from the phase centre has a delay of at most (b sin θ + |w| (1 − cos θ)) / c."""

    per_length: float
    per_w: float
    buffer: float
    nyquist: float

    @classmethod
    def of(cls, ds: xr.Dataset, edge: WedgeEdge) -> Self:
        """For ascending visibilities. In a drift scan, w is next to nothing."""
        angle = math.radians(edge.angle)
        return cls(
            math.sin(angle) / speed_of_light,
            tracks(ds) * (1 - math.cos(angle)) / speed_of_light,
            edge.buffer_delay(LineOfSight.of(ds)).max() if edge.buffer else 0.0,
            0.5 / channel_spacing(ds.frequency.values).min(),
        )

    def __call__(self, length: Any, w: Any) -> Any:
        """In seconds."""
        return length * self.per_length + np.abs(w) * self.per_w + self.buffer

    def most(self, length: float) -> float:
        """For any w, but no more than the channels resolve."""
        return float(min(self(length, length), self.nyquist))


@dataclass(frozen=True)
class Waves:
    """What `delay_basis` gave, and the delays up to which to fit it."""

    reach: Reach
    basis: tuple[np.ndarray, np.ndarray]

    def smooth_part(self, values: Array, weight: Array, lengths: np.ndarray, tile: Tile) -> Array:
        """For (spectrum, channel) arrays; NaN for a spectrum of which nothing would be left."""
        w = np.nan_to_num(to_host(tile.arrays["UVW"])[:, :, 0, 2]) if tile.arrays else 0.0
        rows = tile.times.stop - tile.times.start, tile.rows.stop - tile.rows.start
        delay = self.reach(lengths, np.broadcast_to(w, rows).ravel())
        ranks = np.searchsorted(self.basis[1], delay * (1 - 1e-12))
        ranks[(ranks >= to_host((weight > 0).sum(axis=1))) | (delay >= self.reach.nyquist)] = -1
        return fitted_waves(values, weight, ranks, self.basis[0])


def fitted_waves(values: Array, weight: Array, ranks: np.ndarray, shapes: np.ndarray) -> Array:
    """Each spectrum's least-squares fit by its rank's worth of ``shapes``; NaN for a rank of -1."""
    xp = namespace(values)
    weight = weight / xp.maximum(weight.max(axis=1, keepdims=True), 1e-300)
    # Spectra with the same weights, as most have, share their normal equations.
    keys = to_host(weight @ beside(np.random.default_rng(0).random(len(shapes)), weight)).round(11)
    smooth = xp.full(values.shape, np.nan, values.dtype)
    for rank in np.unique(ranks[ranks >= 0]):
        design = beside(np.ascontiguousarray(shapes[:, :rank]), weight)
        members = np.flatnonzero(ranks == rank)
        for rows in _batches(members, keys[members], design.size):
            rows = beside(rows, weight)
            smooth[rows] = _fitted(design, weight[rows[:, 0]], values[rows])
    return smooth


def _batches(members: np.ndarray, keys: np.ndarray, cost: int) -> list[np.ndarray]:
    """Arrays of members, in which those along the second axis have the same key."""
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    alike = [members[kinds == kind][None] for kind in np.flatnonzero(counts >= _FEWEST_ALIKE)]
    rest = members[counts[kinds] < _FEWEST_ALIKE, None]
    runs = shares(len(rest), 1 + len(rest) * cost // _BATCH_VALUES) if len(rest) else []
    return alike + [rest[run] for run in runs]


def _fitted(design: Array, weight: Array, values: Array) -> Array:
    """Least squares for (group, spectrum, channel) values, under each group's weights."""
    xp, count = namespace(values), values.shape[1]
    weighted = weight[:, :, None] * design
    normal = design.T @ weighted + _RIDGE * xp.eye(design.shape[1])
    parts = xp.concatenate([values.real, values.imag], axis=1)
    found = xp.linalg.solve(normal, (parts @ weighted).swapaxes(1, 2)).swapaxes(1, 2) @ design.T
    return found[:, :count] + 1j * found[:, count:]
