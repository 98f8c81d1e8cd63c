"""Kernels: one spectrum from a field, from two, or from every distinct pair of several."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.epochs import is_light_cone
from xska21.core.errors import InputError
from xska21.core.model import as_block
from xska21.stats.errors import gaussian_errors, patch_errors
from xska21.stats.estimator import Estimator, RawPower
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup


class Spectrometer:
    """An `Estimator` for each pair of in-memory ``fields``, and the pair's share of the mean.

    It measures any values under those fields' weights. Values have the axes ``plan.dims``.
    """

    def __init__(
        self, setup: Setup, plan: Plan, fields: list[xr.Dataset], pairs: list[tuple[int, ...]]
    ) -> None:
        self.plan, blocks = plan, [as_block(field, plan.dims) for field in fields]
        self.values: list[Array] = [block.values for block in blocks]
        if is_light_cone(setup.template):
            across = tuple(map(plan.dims.index, "xy"))
            self.values = [block.values - block.mean(across) for block in blocks]
        overlaps = np.ones(1)
        if len(pairs) > 1:
            weights = [b.weights() if setup.weighted else 1.0 * b.good() for b in blocks]
            overlaps = np.array([float((weights[i] * weights[j]).sum()) for i, j in pairs])
            if not overlaps.any():
                raise InputError("no two splits have data in the same voxel; check their flags")
        self.pairs = [pair for pair, overlap in zip(pairs, overlaps, strict=True) if overlap]
        self.shares = overlaps[overlaps > 0] / overlaps.sum()
        self.estimators: list[Estimator] = []
        for pair in self.pairs:
            weight = setup.weight(plan, [blocks[n] for n in pair])
            alike = (known for known in self.estimators if _same(known.weight, weight))
            self.estimators.append(
                next(alike, None) or Estimator(plan, weight, self.values[0].shape)
            )

    def mean(self, function: Callable[[Estimator, tuple[int, ...]], np.ndarray]) -> np.ndarray:
        """The mean over pairs of ``function(estimator, pair)``, leaving out any that are NaN."""
        found = np.array(
            [function(*item) for item in zip(self.estimators, self.pairs, strict=True)]
        )
        share = np.isfinite(found) * self.shares.reshape(-1, *(1,) * (found.ndim - 1))
        total = share.sum(axis=0)
        return np.sum(np.nan_to_num(found) * share, axis=0) / np.where(total > 0, total, np.nan)

    def power(self, values: Sequence[Array]) -> np.ndarray:
        """The spectrum, as (spectrum, bin)."""
        return self.mean(lambda e, pair: e.power(e.raws_of(*(values[n] for n in pair))[-1]))

    def difference_power(self, values: Sequence[Array]) -> np.ndarray:
        """The spectrum of half the difference within each pair, in which the sky cancels."""
        return self.mean(lambda e, p: e.power(e.raws_of((values[p[0]] - values[p[1]]) / 2)[0]))

    def measure(self, splits: int) -> tuple[np.ndarray, np.ndarray]:
        """The fields' own spectrum and its error; ``splits`` of them share one signal."""
        weighed = {
            pair: [estimator.weigh(self.values[n]) for n in pair]
            for estimator, pair in zip(self.estimators, self.pairs, strict=True)
        }
        raws = {
            pair: e.raw(*weighed[pair]) for e, pair in zip(self.estimators, self.pairs, strict=True)
        }
        power = self.mean(lambda estimator, pair: estimator.power(raws[pair][-1]))
        error = patch_errors(self.estimators, list(weighed.values()), self.shares)
        if error is None:
            error = gaussian_errors(self.deepest, self._pooled(list(raws.values())), splits)
        return power, np.where(np.isnan(power), np.nan, error)

    @property
    def deepest(self) -> Estimator:
        """That of the pair with the largest share."""
        return self.estimators[int(self.shares.argmax())]

    def _pooled(self, raws: list[list[RawPower]]) -> list[np.ndarray]:
        tables = [[raw.table for raw in pair] for pair in raws]
        return tables[0] if len(tables) == 1 else list(np.tensordot(self.shares, tables, 1))


def _same(first: Array, second: Array) -> bool:
    if first is None or second is None:
        return first is second
    return bool(namespace(first).allclose(first, second, rtol=1e-6, atol=0))
