"""Kernels: a series to its equations, and their sums to slabs of a cube."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xska21.geometry.slopes import Centres
from xska21.mapmaking.equations import Equations, Filter, Maps, Sampling, less_mean
from xska21.mapmaking.estimation import Noise, spread_over
from xska21.mapmaking.path import count_patches
from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.drifts import Drifts

_FEWEST_MOCKS, _MOST_MOCKS = 8, 32
_MOCK_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Plan:
    """The ``noise``; the method's filter for each mode and for the rest; and when to stop."""

    noise: Noise
    screen: Filter
    centres: Centres
    tolerance: float
    max_iterations: int
    #: Gives what to add to the values of each series, if anything.
    added: Callable[[Series, "Plan", np.random.Generator], np.ndarray] | None = None

    @property
    def mocked(self) -> np.ndarray:
        """The channels for which mock noise is mapped too."""
        shapes = self.noise.modes.shapes
        live = np.flatnonzero(shapes.any(axis=1) | (not shapes.size))
        return spread_over(live, int(np.clip(len(live), _FEWEST_MOCKS, _MOST_MOCKS)))

    @property
    def of_modes(self) -> np.ndarray:
        """Where each mode is in ``noise`` and ``screen``."""
        return np.arange(len(self.noise.modes))

    def of_rest(self, width: int) -> np.ndarray:
        """Where each of some channels is in them."""
        return np.full(width, len(self.noise.modes))

    def solve(self, equations: Equations, kinds: np.ndarray, rough: bool = False) -> Maps:
        """The maps of columns of those ``kinds``."""
        tolerance = _MOCK_TOLERANCE if rough else self.tolerance
        return equations.solve(self.screen[kinds], self.centres, tolerance, self.max_iterations)


@dataclass(frozen=True)
class Common:
    """The equations that all slabs need: of the modes, and of mock noise in them and in channels.

    The ``white`` part of the channels' mock noise is also binned, as the best that could be done.
    """

    modes: Equations
    mock_modes: Equations
    mock: Equations
    white: Equations

    @classmethod
    def sum(cls, *parts: Self) -> Self:
        """Those of all the series together."""
        return cls(*map(Equations.sum, *(vars(part).values() for part in parts)))


def equations_of(
    series: Series, plan: Plan, slabs: list[slice], rng: np.random.Generator
) -> tuple[Common, *tuple[Equations, ...]]:
    """What one series adds to the common equations, and to those of each slab."""
    noise = plan.noise

    def of(part: Series, kinds: np.ndarray) -> Equations:
        return Equations.of(Sampling.of(part, noise.white[kinds]), part.values, plan.screen[kinds])

    def mock(sampling: Sampling, kinds: np.ndarray) -> tuple[Equations, np.ndarray]:
        white, whole = sampling.mock(noise.drifts[kinds], rng)
        return Equations.of(sampling, whole, plan.screen[kinds]), white

    if plan.added:
        series = replace(series, values=series.values + plan.added(series, plan, rng))
    amplitudes, rest = noise.modes.part(series)
    modes, kinds = of(amplitudes, plan.of_modes), plan.of_rest(len(plan.mocked))
    sampling = Sampling.of(rest[plan.mocked], noise.white[kinds])
    channels, white = mock(sampling, kinds)
    binned = Equations.of(sampling, white, Filter(Drifts.none(len(kinds)), None))
    common = Common(modes, mock(modes.samplings[0], plan.of_modes)[0], channels, binned)
    return common, *(of(rest[slab], plan.of_rest(slab.stop - slab.start)) for slab in slabs)


@dataclass(frozen=True)
class Shared:
    """The maps of the modes, and what the mock noise showed."""

    modes: Maps
    #: In each pixel, the variance of the stripes over that of the map's typical white noise.
    stripes: np.ndarray
    shared_noise: float
    n_patches: int


def solve_common(common: Common | None, plan: Plan) -> Shared | None:
    """What all slabs need, if there were any data."""
    if common is None:
        return None
    mock = plan.solve(common.mock, plan.of_rest(len(plan.mocked)), rough=True)
    best = common.white.right[0] / nonzero(mock.hits)
    best = best if plan.screen.baseline is None else less_mean(best, mock.hits) * (mock.hits > 0)
    excess = (mock.solved.values - best) ** 2 * _typical(mock.hits)
    seen = np.count_nonzero(mock.hits, axis=1)
    stripes = np.where(seen, excess.sum(axis=1) / nonzero(seen), excess.sum() / max(seen.sum(), 1))
    in_modes = _mean_square(plan.solve(common.mock_modes, plan.of_modes, rough=True))
    extra = (in_modes - np.median(_mean_square(mock))) @ np.mean(plan.noise.modes.shapes**2, axis=0)
    modes = plan.solve(common.modes, plan.of_modes)
    return Shared(modes, stripes, np.sqrt(max(extra, 0)), _patches(common.modes, plan.screen))


def _patches(equations: Equations, screen: Filter) -> int:
    if screen.baseline is None:
        return 1
    visited: list[np.ndarray] = []
    for path in (sampling.path for sampling in equations.samplings):
        starts = 1 + np.flatnonzero(np.diff(screen.baselines(path.seconds)))
        visited += map(np.unique, np.split(path.pixel, starts))
    return count_patches(visited)


def _zeroed(maps: Maps, common: np.ndarray, screen: Filter) -> np.ndarray:
    """With a mean of zero over the pixels ``common`` to all splits, so that splits agree."""
    seen = maps.hits > 0
    over = seen & common[maps.pixels, None]
    over = np.where(over.any(axis=0), over, seen)
    return maps.solved.values if screen.baseline is None else less_mean(maps.solved.values, over)


def _typical(hits: np.ndarray) -> np.ndarray:
    return hits.sum(axis=0) / nonzero(np.count_nonzero(hits, axis=0))


def _mean_square(maps: Maps) -> np.ndarray:
    return np.sum(maps.solved.values**2, axis=0) / nonzero(np.count_nonzero(maps.hits, axis=0))


@dataclass(frozen=True)
class Slab:
    """Some channels of a cube, as (channel, pixel)."""

    sky: np.ndarray
    weight: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    n_modes: int
    shared_noise: float = np.nan
    n_patches: int = 0


def solve_slab(
    places: np.ndarray,
    pixels: int,
    common: np.ndarray,
    equations: Equations | None,
    shared: Shared | None,
    plan: Plan,
    channels: slice,
) -> Slab:
    """The maps of what the modes leave in some ``channels``, with the modes put back.

    The pixels in use are at ``places`` among so many ``pixels``.
    """
    width = channels.stop - channels.start
    sky, weight = np.full((width, pixels), np.nan), np.zeros((width, pixels))
    slab = Slab(sky, weight, np.zeros(width, int), np.ones(width, bool), len(plan.noise.modes))
    if equations is None or shared is None:
        return slab
    maps, modes = plan.solve(equations, plan.of_rest(width)), shared.modes.solved
    rest, amplitudes = (_zeroed(each, common, plan.screen) for each in (maps, shared.modes))
    values = rest + amplitudes @ plan.noise.modes.shapes[channels].T
    sky[:, places[maps.pixels]] = np.where(maps.hits > 0, values, np.nan).T
    stripes = shared.stripes[:, None] / nonzero(_typical(maps.hits))
    weight[:, places[maps.pixels]] = (maps.hits / (1 + maps.hits * stripes)).T
    return replace(
        slab,
        iterations=np.maximum(maps.solved.iterations, modes.iterations.max(initial=0)),
        converged=maps.solved.converged & modes.converged.all(),
        shared_noise=shared.shared_noise,
        n_patches=shared.n_patches,
    )
