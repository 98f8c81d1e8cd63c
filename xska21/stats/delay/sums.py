"""Kernels: the cross power of pairs of spectra, summed in cells of baseline length.

A tile is copied to the host, where its spectra are fitted mask by mask.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.compiled import kernel
from xska21.core.waterfalls import Tile
from xska21.geometry.baselines import SIDEREAL_DAY, later_zenith
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.stats.delay.cells import Cells, horizon_of
from xska21.stats.delay.transform import Filler, Transform

#: For each level of horizon, the weight of the spectra that have each packed mask.
Masks: TypeAlias = dict[int, dict[bytes, float]]

# The window of a mask costs the cube of the number of channels.
_MOST_MASKS, _MASK_BUDGET = 8, 2**22
_LEAST_COHERENCE = 0.03
# The values that are transformed at once, which then stay in the cache.
_BATCH = 2**15


class Totals(NamedTuple):
    """(cell, delay) sums over pairs of weight w, whose spectra have relative variances a and b."""

    weight: np.ndarray
    #: Σ w × the cross power, and × the power of the difference.
    power: np.ndarray
    difference: np.ndarray
    #: Σ w (a + b) / 2, Σ w² (a + b) / 2 and Σ w² a b.
    variance: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray


class Sums(NamedTuple):
    """The `Totals` of some ascending ``cells``, and how the weight was spread."""

    cells: np.ndarray
    totals: np.ndarray
    masks: Masks
    by_time: np.ndarray
    by_baseline: np.ndarray


class _Pairs(NamedTuple):
    """Of each (time, row): ``spectra`` and ``weights`` are (2, time, row, channel)."""

    spectra: np.ndarray
    weights: np.ndarray
    uvw: np.ndarray
    coherence: np.ndarray
    times: slice


@dataclass(frozen=True)
class Correlator:
    """All that a tile needs."""

    filler: Filler
    cells: Cells
    #: The times and baselines of the whole observation.
    shape: tuple[int, int]
    weighted: bool
    rephase: bool
    #: That of the site, in a drift scan.
    latitude: float | None

    @property
    def most_masks(self) -> int:
        """How many of each level stand for all in the window functions."""
        return int(np.clip(_MASK_BUDGET // self.filler.band.size**2, 1, _MOST_MASKS))

    def pairs(self, block: Block, tile: Tile) -> list[_Pairs]:
        """Alternate times; or every two steps along a fourth axis."""
        values, weight = to_host(block.values), to_host(block.weights())
        uvw = np.broadcast_to(to_host(tile.arrays["UVW"])[:, :, 0], (*values.shape[:2], 3))
        if values.ndim > 3:
            both = [np.moveaxis(array, 3, 0) for array in (values, weight)]
            return [
                _Pairs(both[0][[*two]], both[1][[*two]], uvw, np.ones(uvw.shape[:2]), tile.times)
                for two in combinations(range(values.shape[3]), 2)
            ]

        def halves(array: np.ndarray) -> np.ndarray:
            count = len(array) // 2
            return array[: 2 * count].reshape(count, 2, *array.shape[1:]).swapaxes(0, 1)

        values, seconds, uvw = halves(values), halves(tile.labels["time"][:, 0]), halves(uvw)
        coherence = np.ones(uvw.shape[1:3])
        if self.rephase:
            values, coherence = self._in_step(values, uvw, seconds[1] - seconds[0])
        times = slice(tile.times.start, tile.times.start + 2 * values.shape[1], 2)
        return [_Pairs(values, halves(weight), uvw.mean(axis=0), coherence, times)]

    def _in_step(
        self, values: np.ndarray, uvw: np.ndarray, step: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The later spectra phased as the earlier, and the share of the sky's power they share."""
        band, moved = self.filler.band, np.linalg.norm((uvw[1] - uvw[0])[..., :2], axis=-1)
        drift = 0.0
        if self.latitude is not None:
            direction = later_zenith(-step, self.latitude)
            path = np.nan_to_num((uvw[1] * direction).sum(axis=-1))
            paths, index = np.unique(path.round(4), return_inverse=True)
            wavenumber = 2 * np.pi * band.frequency[band.places] / SPEED_OF_LIGHT
            values = values.astype(complex)
            with np.errstate(invalid="ignore"):
                values[1] *= np.exp(-1j * np.outer(paths, wavenumber))[index.reshape(path.shape)]
            turn = 2 * np.pi * step / SIDEREAL_DAY * np.sin(np.radians(self.latitude))
            moved = np.linalg.norm(uvw[0, ..., :2], axis=-1) * turn
            drift = np.linalg.norm(direction, axis=-1)
        # For a Gaussian beam, as the baseline crosses the aperture and the sky the beam.
        lost = band.beam_area * (moved / band.wavelength) ** 2 + drift**2 / (4 * band.beam_area)
        return values, np.exp(-np.pi * lost)


def sum_tile(block: Block, tile: Tile, how: Correlator) -> Sums:
    """The sums of one tile."""
    return merged(how, *(_summed(pairs, tile.rows, how) for pairs in how.pairs(block, tile)))


def _summed(pairs: _Pairs, rows: slice, how: Correlator) -> Sums:
    band = how.filler.band
    spectra, good, variance = _whitened(
        pairs.spectra, pairs.weights, band.scale, band.places, band.taper
    )
    cell, coherence = how.cells.index(pairs.uvw, rows).ravel(), pairs.coherence.ravel()
    used = np.flatnonzero((cell >= 0) & (variance[0] > 0) & (coherence > _LEAST_COHERENCE))
    uvw, coherence = pairs.uvw.reshape(-1, 3)[used], coherence[used]
    variance = variance[:, used] / coherence
    weight = 1 / variance.prod(axis=0) if how.weighted else coherence**2
    cells, cell = np.unique(cell[used], return_inverse=True)
    totals = np.zeros((len(Totals._fields), len(cells), band.size))
    scalars, first = np.stack([weight, coherence, *variance], 1), how.cells.first_kept(uvw)
    masks: Masks = defaultdict(dict)
    for level, own in _batches(how.filler, uvw, good[used]):
        packed = np.packbits(good[used[own]], 1)
        keys, examples, which = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
        transform = Transform(how.filler, level, good[used[own[examples]]])
        found, trust = transform(spectra[:, used[own]], which), transform.trust()
        places = np.stack([cell[own], which, first[own]], 1)
        _add(found, transform.response, trust, places, scalars[own], totals)
        shares = np.bincount(which, weight[own]) * trust.mean(axis=1)
        for key, share in zip(keys.tolist(), shares.tolist(), strict=True):
            masks[level][key] = masks[level].get(key, 0) + share
    by_time, by_baseline = map(np.zeros, how.shape)
    time, row = np.divmod(used, pairs.uvw.shape[1])
    np.add.at(by_time[pairs.times], time, weight)
    np.add.at(by_baseline[rows], row, weight)
    return Sums(cells, totals, masks, by_time, by_baseline)


@kernel
def _whitened(
    values: np.ndarray,
    weights: np.ndarray,
    scale: np.ndarray,
    places: np.ndarray,
    taper: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair on the even channels, with zero wherever either is missing; and its variances."""
    _, times, rows, channels = values.shape
    spectra = np.zeros((2, times * rows, len(taper)), np.complex128)
    good, variance = np.zeros(spectra.shape[1:], np.bool_), np.zeros((2, times * rows))
    for pair in range(times * rows):
        time, row, seen = pair // rows, pair % rows, 1e-300
        for channel in range(channels):
            if weights[0, time, row, channel] > 0 and weights[1, time, row, channel] > 0:
                place = places[channel]
                good[pair, place], seen = True, seen + taper[place] ** 2
                for n in range(2):
                    spectra[n, pair, place] = values[n, time, row, channel] * scale[channel]
                    share = (taper[place] * scale[channel]) ** 2
                    variance[n, pair] += share / weights[n, time, row, channel]
        for n in range(2):
            variance[n, pair] /= seen
    return spectra, good, variance


def _batches(filler: Filler, uvw: np.ndarray, good: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """A level, and some of its pairs: all with gaps, or all without. Like masks stay together."""
    labels = 2 * filler.level(horizon_of(uvw)) + good.all(axis=1)
    order = (good @ np.sqrt(np.arange(good.shape[1]) + np.pi)).argsort()
    for label in np.unique(labels).tolist():
        pairs, size = order[labels[order] == label], max(_BATCH // good.shape[1], 1)
        for start in range(0, len(pairs), size):
            yield label // 2, pairs[start : start + size]


@kernel
def _add(
    found: np.ndarray,
    response: np.ndarray,
    trust: np.ndarray,
    places: np.ndarray,
    scalars: np.ndarray,
    totals: np.ndarray,
) -> None:
    size = response.shape[1]
    for pair in range(len(places)):
        cell, mask, first = places[pair, 0], places[pair, 1], places[pair, 2]
        coherence, a, b = scalars[pair, 1], scalars[pair, 2], scalars[pair, 3]
        for delay in range(first, min(size + 1 - first, size)):
            if trust[mask, delay]:
                one, other = found[0, pair, delay], found[1, pair, delay]
                weight, change = scalars[pair, 0] * trust[mask, delay], one - other
                factor = weight / (response[mask, delay] * coherence)
                totals[0, cell, delay] += weight
                totals[1, cell, delay] += factor * (one.real * other.real + one.imag * other.imag)
                totals[2, cell, delay] += factor * (change.real**2 + change.imag**2) / 2
                totals[3, cell, delay] += weight * (a + b) / 2
                totals[4, cell, delay] += weight**2 * (a + b) / 2
                totals[5, cell, delay] += weight**2 * a * b


def merged(how: Correlator, *parts: Sums) -> Sums:
    """The sums of several parts."""
    cells = np.unique(np.concatenate([part.cells for part in parts]))
    totals = np.zeros((len(Totals._fields), len(cells), how.filler.band.size))
    masks: Masks = defaultdict(lambda: defaultdict(float))
    for part in parts:
        totals[:, np.searchsorted(cells, part.cells)] += part.totals
        for level, weights in part.masks.items():
            for mask, weight in weights.items():
                masks[level][mask] += weight
    return Sums(
        cells,
        totals,
        {level: _sample(weights, how.most_masks) for level, weights in masks.items()},
        np.sum([part.by_time for part in parts], axis=0),
        np.sum([part.by_baseline for part in parts], axis=0),
    )


def _sample(weights: dict[bytes, float], most: int) -> dict[bytes, float]:
    """At most ``most`` masks that stand for all, drawn in proportion to their weights."""
    if len(weights) <= most:
        return dict(weights)
    priority = {mask: weight * 2**32 / (1 + zlib.crc32(mask)) for mask, weight in weights.items()}
    *kept, next_best = sorted(priority, key=priority.__getitem__, reverse=True)[: most + 1]
    shares = {mask: max(weights[mask], priority[next_best]) for mask in kept}
    factor = sum(weights.values()) / (sum(shares.values()) or 1)
    return {mask: share * factor for mask, share in shares.items()}
