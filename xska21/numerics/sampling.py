"""A bounded sample of a cube's spectra, on which iterative fits run inside one task.

Each rule keeps the top few by some score, so the sample of a whole cube is the sample of its
chunks' samples, and does not depend on the chunks.
"""

import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.graph import Solution
from xska21.core.spectra import reduce_spectra, tiles
from xska21.core.threads import in_parallel
from xska21.numerics.primitives import project
from xska21.numerics.random import scramble

_BY_POSITION = 1792
_BRIGHTEST = 256
_PER_CHANNEL = 256


def sample_spectra(cube: xr.Dataset) -> Solution:
    """A host `Block` of spectra, in float64, with zero value and weight where missing.

    It holds spectra chosen by position, the brightest (they may have shapes of their own), and
    enough more to cover every channel that has data.
    """
    return reduce_spectra(cube, _draw_sample, _merge_samples, tiled=False, placed=True)


def glimpse_spectra(cube: xr.Dataset, count: int) -> Block | None:
    """A few spectra of an in-memory cube, without a pass over it; None if they show any gap."""

    def glimpse(block: Block) -> Block | None:
        if not block.is_plain():
            return None
        sample = _gather(block, np.unique(scramble(np.arange(count)) % len(block.position)))
        return sample if sample.weight.all() else None

    if is_dask_collection(cube):
        return None
    return reduce_spectra(cube, glimpse, lambda first, _: first, tiled=False, placed=True)


def _draw_sample(block: Block) -> Block:
    runs = tiles(block)
    census = in_parallel(lambda run: _census(block[run]), runs)
    brightness = np.concatenate([brightness for brightness, _ in census])
    score = scramble(block.position)
    live = np.flatnonzero(brightness >= 0)
    chosen = _lowest(score, live, _BY_POSITION)
    picks = [chosen, _lowest(-brightness, live, _BRIGHTEST)]
    if len(chosen) < len(live) and any(good is not None for _, good in census):
        good = np.ones(block.values.shape, bool)
        for run, (_, mask) in zip(runs, census, strict=True):
            good[:, run] = True if mask is None else mask
        for channel in np.flatnonzero(good[:, chosen].sum(axis=1) < _PER_CHANNEL):
            picks.append(_lowest(score, np.flatnonzero(good[channel]), _PER_CHANNEL))
    chosen = np.unique(np.concatenate(picks))
    return _gather(block, chosen[score[chosen].argsort()])


def _census(block: Block) -> tuple[np.ndarray, np.ndarray | None]:
    """The size of each spectrum's mean (-1 with no data), and the good values unless all are."""
    ones = np.ones((1, len(block.values)))
    if block.is_plain():
        total = to_host(project(ones, block.values))[0]
        if np.isfinite(total).all():
            return np.abs(total) / ones.size, None
    good = block.good()
    total = to_host(project(ones, namespace(good).where(good, block.values, 0)))[0]
    count = to_host(project(ones, good))[0]
    return np.where(count > 0, np.abs(total) / np.maximum(count, 1), -1.0), to_host(good)


def _lowest(score: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    return among if len(among) <= count else among[score[among].argpartition(count)[:count]]


def _gather(block: Block, pixels: np.ndarray) -> Block:
    picked = block[beside(pixels, block.values)]
    weight = to_host(picked.weights())
    values = np.where(weight > 0, to_host(picked.values), 0.0).astype(np.float64, copy=False)
    return Block(values, weight, position=block.position[pixels])


def _merge_samples(first: Block, second: Block) -> Block:
    values, weight, position = (
        np.concatenate([getattr(first, name), getattr(second, name)], axis=-1)
        for name in ("values", "weight", "position")
    )
    return _draw_sample(Block(values, weight, position=position)) if position.size else first
