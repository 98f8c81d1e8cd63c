"""Kernels that tell ionised cells from neutral ones, in (slice, y, x) maps of rising redshift."""

from dataclasses import dataclass

import numpy as np
import scipy.ndimage

from xska21.core.errors import InputError
from xska21.stats.shapes.denoising import Denoiser
from xska21.stats.shapes.gaps import bridged
from xska21.stats.shapes.stages import Noise, Patches, neutral_fractions, power_sums

_FEWEST_SLICES = 8
# The cells along each side of a map that suffice to find its level, and the rounds that do.
_SAMPLE, _ROUNDS = 48, 6
# Shares of the variance that two levels explain: of a bell, of a flat histogram, and of two peaks.
_TWO_PEAKS = (0.68, 0.75, 0.82)
# Images in which nothing is seen are ionised if this much, smoothed over so many Mpc, would be.
_SENSITIVITY, _SCALE = 2e-3, 6.0


@dataclass(frozen=True)
class Stack:
    """Where the maps are."""

    #: The sides of a cell, in Mpc.
    cell: tuple[float, ...]
    #: Of each slice; zero if it is not known.
    redshift: np.ndarray
    #: The standard deviation of the run of slices that share a stage; infinite at one redshift.
    window: float
    #: The unit of the maps in K, or NaN if it is no temperature.
    kelvin: float

    def run(self, slices: int) -> float:
        """How many of the ``slices`` a window is worth."""
        return min(slices, max(1, 2 * np.sqrt(np.pi) * self.window))

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """The mean over the window about each slice, along the last axis."""
        if np.isinf(self.window):
            return np.broadcast_to(values.mean(axis=-1, keepdims=True), values.shape)
        return scipy.ndimage.gaussian_filter1d(values.astype(float), self.window)


def ionized_cells(maps: np.ndarray, stack: Stack, patches: Patches) -> np.ndarray:
    """1 where ionised and 0 where neutral; NaN where missing, or too noisy to say."""
    good = np.isfinite(maps)
    count = good.sum(axis=(1, 2))
    if not count.any():
        return maps.astype(np.float32)
    filled = maps if good.all() else bridged(maps, stack.cell, [False] * 3)
    known = np.isfinite(filled)
    filled = filled if known.all() else np.where(known, filled, 0)
    mean = filled.sum(axis=(1, 2), dtype=float) / known.sum(axis=(1, 2)).clip(1)
    floor = _plateau(maps, mean, count)
    if floor is not None:
        found = _on_plateau(filled - floor[:, None, None].astype(filled.dtype), known, stack)
    elif len(maps) < _FEWEST_SLICES:
        raise InputError(
            f"segment needs {_FEWEST_SLICES} slices to measure the noise; select more of them"
        )
    else:
        found = _in_noise((filled - mean[:, None, None]) * known, mean, good, stack, patches)
    return np.where(good, found, np.float32(np.nan))


def _plateau(maps: np.ndarray, mean: np.ndarray, count: np.ndarray) -> np.ndarray | None:
    """With no noise, ionised cells share one value: zero, or else the least of their slice."""
    total, least = count.sum(), np.fmin.reduce(maps, axis=(1, 2))
    has_zeros = np.count_nonzero(maps == 0) > 1e-4 * total
    if has_zeros and abs(mean @ count) > 1e-3 * np.nansum(abs(maps)):
        return 0 * mean
    repeats = (maps == least[:, None, None]).sum(axis=(1, 2))
    uniform = (repeats == count) & (count > 0)
    # A cell is repeated up to four times in a box that was made from a cube.
    shared = (repeats > 4) & (least < 0) & ~uniform
    if repeats[shared].sum() > 1e-3 * total or (uniform == (count > 0)).all():
        return np.where(shared | (uniform & shared.any()), least, np.nan if shared.any() else 0)
    return None


def _on_plateau(heights: np.ndarray, known: np.ndarray, stack: Stack) -> np.ndarray:
    """Cells of no height, and in their slices those that are under half as bright as neutral gas.

    Where some gas absorbs, a faint cell may only be as warm as the CMB; it must touch the others.
    """
    flat, absorbs = (heights == 0) & known, (heights < 0).any(axis=(1, 2), keepdims=True)
    heights = abs(heights)
    faint = (heights < _half_level(heights, known, stack)) & flat.any(axis=(1, 2), keepdims=True)
    if absorbs.any():
        faint &= scipy.ndimage.binary_dilation(flat) | ~absorbs
    return flat | faint


def _half_level(maps: np.ndarray, good: np.ndarray, stack: Stack) -> np.ndarray:
    """For each slice, the cut that is half the mean of the values over it."""
    some = (slice(None), *(slice(None, None, -(-size // _SAMPLE)) for size in maps.shape[1:]))
    sample = np.where(good[some], np.fmax(maps[some], 0), 0)
    sample, cut = sample.reshape(len(maps), -1), np.zeros(len(maps))
    for _ in range(_ROUNDS):
        over = sample > cut[:, None]
        total, count = stack.pooled(np.array([(sample * over).sum(axis=1), over.sum(axis=1)]))
        cut = total / count.clip(1e-9) / 2
    return cut[:, None, None].astype(maps.dtype)


def _in_noise(
    fluctuations: np.ndarray, mean: np.ndarray, good: np.ndarray, stack: Stack, patches: Patches
) -> np.ndarray:
    scale, present = float(abs(fluctuations).max()) or 1.0, good.mean(axis=(1, 2))
    denoiser = Denoiser((fluctuations / scale).astype(np.float32, copy=False), present)
    maps, noise, samples = denoiser.filtered()
    sums, mean = power_sums(maps, good), mean / scale
    if _has_zero_level(mean, present, np.sqrt(sums[2].sum() / sums[0].sum()), stack):
        return _near_zero(maps + mean[:, None, None].astype(np.float32), good, stack)
    filled = (fluctuations != 0).mean(axis=(1, 2)).clip(1e-9)
    noise = stack.pooled(noise / filled * present) / stack.pooled(present).clip(1e-9)
    run = stack.run(len(maps))
    smoothed = stack.pooled(denoiser.noise_in_gaussian([_SCALE / side for side in stack.cell]))
    is_low = ~(np.sqrt(smoothed) * scale * stack.kelvin > _SENSITIVITY)
    left = Noise(noise, samples * run * present.mean(), is_low)
    neutral = neutral_fractions(stack.pooled(sums), left, patches, stack.redshift, run)
    if np.isinf(stack.window):
        neutral[:] = neutral[len(neutral) // 2]
    cuts = _cuts(maps, good, np.nan_to_num(neutral), stack)
    found = (maps < cuts[:, None, None]).astype(np.float32)
    found[np.isnan(neutral)] = np.nan
    return found


def _has_zero_level(mean: np.ndarray, present: np.ndarray, spread: float, stack: Stack) -> bool:
    """Whether the maps have kept their mean, as those of an interferometer have not."""
    level = abs(stack.pooled(mean * present)).sum() / present.sum()
    error = np.diff(mean[present > 0], prepend=mean[present > 0][0]).std()
    significant = level > 0.1 * spread + 4 * error / np.sqrt(2 * stack.run(len(mean)))
    return bool(significant and abs(mean @ present) > 0.01 * level * present.sum())


def _near_zero(maps: np.ndarray, good: np.ndarray, stack: Stack) -> np.ndarray:
    """Cells that are under half as bright as neutral gas, in emission or in absorption."""
    maps = np.where(good, maps, 0)
    absorbs = stack.pooled(maps.sum(axis=(1, 2))) < 0
    maps[absorbs] *= -1
    cut = _half_level(maps, good, stack)
    found = (maps < cut) & good
    # Voids and warm gas are faint too, but they are a tail of the histogram that dies before zero.
    faint, faintest = (stack.pooled(c.sum(axis=(1, 2))) for c in (found, found & (maps < cut / 2)))
    found[faintest < np.where(absorbs, 0.5, 0.1) * faint] = False
    return found


def _cuts(maps: np.ndarray, good: np.ndarray, neutral: np.ndarray, stack: Stack) -> np.ndarray:
    """For each slice, the level that parts its phases.

    That is the quantile of its neutral fraction. But as the histogram starts to show two peaks,
    they say first how each slice differs from its neighbours, and then the fraction itself.
    """
    ordered = np.sort(np.where(good, maps, np.inf).reshape(len(maps), -1))
    count = good.sum(axis=(1, 2))
    patchy = (neutral > 0) & (neutral < 1) & (count > 1)
    own, explained = _two_levels(ordered, count, 1 - neutral, patchy, stack)
    usual = stack.pooled(own)
    share = 1 - neutral + (own - usual) * np.interp(explained, _TWO_PEAKS[:2], (0, 1))
    share += (usual + neutral - 1) * np.interp(explained, _TWO_PEAKS[1:], (0, 1))
    cuts = ordered[np.arange(len(maps)), (share * count).astype(int).clip(0, count - 1)]
    return np.where(patchy, cuts, np.where(neutral < 0.5, np.inf, -np.inf))


def _two_levels(
    ordered: np.ndarray, count: np.ndarray, share: np.ndarray, patchy: np.ndarray, stack: Stack
) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's share below the middle of two levels, and how much variance they explain.

    The slices of a window have one contrast between their levels, and each its own mean.
    """
    values = np.where(np.isfinite(ordered), ordered, 0)
    below = np.cumsum(values, axis=1, dtype=float)
    mean = below[:, -1] / count.clip(1)
    squares = np.einsum("ij,ij->i", values, values) - count * mean**2
    for _ in range(_ROUNDS):
        number = (share * count).round().astype(int)
        deficit = number * mean - below[np.arange(len(below)), number - 1]
        deficit = stack.pooled(deficit * (patchy & (number > 0)))
        contrast = deficit / stack.pooled(number * (1 - share) * patchy).clip(1e-9)
        middle = (mean + (share - 0.5) * contrast).astype(ordered.dtype)
        share = np.where(patchy, [*map(np.searchsorted, ordered, middle)] / count.clip(1), share)
    return share, contrast * deficit / stack.pooled(squares * patchy).clip(1e-30)
