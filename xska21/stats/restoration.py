"""The spectrum of fields as they were before a known filter along frequency."""

from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.block import Block
from xska21.core.model import as_block
from xska21.geometry.bands import monopole_of
from xska21.stats.estimator import Estimator
from xska21.stats.filters import Filter
from xska21.stats.loss import LEAST_TRANSFER
from xska21.stats.pairing import Pairing
from xska21.stats.spectrometer import Spectrometer
from xska21.stats.unfiltering import Unfilter


class Restoration:
    """For the ``fields`` that ``meter`` measures, with what `recorded_filters` gave of them."""

    def __init__(
        self,
        meter: Spectrometer,
        pairing: Pairing,
        fields: Sequence[xr.Dataset],
        filters: Sequence[xr.Dataset],
    ) -> None:
        first, *others = filters
        steps = [
            first.isel({pairing.dim: number}, missing_dims="ignore")
            for number in range(len(fields) if pairing.dim else 1)
        ]
        self._filters = [Filter.of(fit) if fit else None for fit in (*steps, *others)]
        self._filters += [None] * bool(pairing.galaxies)
        self._meter, self._fields = meter, fields
        self._made: dict[tuple[int, ...], Unfilter] = {}

    def _untainted(self, values: Sequence[Array]) -> list[Array]:
        def clear(own: Array, field: xr.Dataset, found: Filter) -> Array:
            block, xp = as_block(field, self._meter.plan.dims), namespace(own)
            parts = [
                part if part is None else xp.broadcast_to(part, own.shape).reshape(len(own), -1)
                for part in (xp.ascontiguousarray(own), block.weight, block.flag)
            ]
            return found.untainted(Block(*parts)).reshape(own.shape)

        each = zip(values, self._fields, self._filters, strict=True)
        return [own if found is None else clear(own, field, found) for own, field, found in each]

    def _powers(
        self, values: Sequence[Array], estimator: Estimator, pair: tuple[int, ...]
    ) -> np.ndarray:
        key = (id(estimator), *pair)
        if key not in self._made:
            filters = self._filters[pair[0]], self._filters[pair[-1]]
            self._made[key] = Unfilter(estimator, self._fields[0], *filters)
        return self._made[key].powers(*(values[n] for n in pair))

    def power(self, values: Sequence[Array]) -> np.ndarray:
        """The spectrum of other values that have been through the same filters."""
        values = self._untainted(values)
        lost = self._meter.mean(lambda *item: self._powers(values, *item)[0])
        return self._meter.power(values) + lost

    def measure(self, splits: int) -> tuple[np.ndarray, np.ndarray]:
        """As `Spectrometer.measure`; NaN in the bins of which too little is left."""
        meter = copy(self._meter)
        meter.values = values = self._untainted(meter.values)
        power, error = meter.measure(splits)
        lost, doubt, kept = meter.mean(partial(self._powers, values))
        if len(deepest := meter.pairs[int(meter.shares.argmax())]) > 1:
            # The share is taken from a field's own power, since a cross spectrum may vanish.
            field = next(number for number in deepest if self._filters[number])
            kept = self._powers(values, meter.deepest, (field,))[2]
        kept = monopole_of(kept, len(meter.plan.shells))
        kept = np.where(kept >= LEAST_TRANSFER, np.minimum(kept, 1), np.nan)
        return power + lost + 0 * kept, np.hypot(error / kept, doubt)
