"""Which visibilities a solver uses, and how it weighs them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.counts import raw_unit
from xska21.core.errors import InputError
from xska21.core.visibilities import baseline_vectors, pairs_of
from xska21.instrument.feeds import diagonal_of, matrix_of, polarizations_of


def has_variances(ds: xr.Dataset) -> bool:
    """Whether ``WEIGHT`` is, by its unit, the inverse variance of the noise."""
    if "WEIGHT" not in ds:
        return False
    values, weight = (raw_unit(ds[k].attrs.get("units", "1")) for k in ("VISIBILITY", "WEIGHT"))
    return weight == values**-2 and weight != raw_unit("1")


@dataclass(frozen=True)
class Samples:
    """The cross-correlations in ``rows``, between ``pairs`` of the antennas in ``names``.

    ``columns`` are the polarisations with the labels ``jones``, which form matrices of ``side``
    1 or 2. If weights are only relative, they are divided by the ``autos``: each antenna's row.
    """

    names: np.ndarray
    rows: np.ndarray
    pairs: np.ndarray
    jones: list[str]
    columns: list[int]
    side: int
    autos: np.ndarray | None
    exposure: float

    @classmethod
    def of(cls, ds: xr.Dataset, lengths: tuple[float, float | None], full: bool = False) -> Self:
        """Those of ``ds`` whose baselines have ``lengths`` within limits, in metres."""
        (names, *ends), held = pairs_of(ds), polarizations_of(ds)
        pairs, jones = np.array(ends), (matrix_of if full else diagonal_of)(held)
        if lacking := [name for name in jones if name not in held]:
            raise InputError(
                f"the solution needs {', '.join(lacking)}; select that polarisation too"
            )
        used = pairs[0] != pairs[1]
        if not used.any():
            raise InputError("the data hold only autocorrelations; select cross-correlations too")
        if lengths != (0, None):
            size = np.linalg.norm(baseline_vectors(ds), axis=1)
            used &= (size >= lengths[0]) & (size <= (lengths[1] or np.inf))
            if not used.any():
                raise InputError(
                    "no baseline lies between min_baseline and max_baseline, in metres"
                )
        # In an order of their own, so that that of the data changes nothing.
        low, high = np.sort(pairs[:, used], axis=0)
        rows = np.flatnonzero(used)[np.unique(low * len(names) + high, return_index=True)[1]]
        autos = None if has_variances(ds) else auto_rows(pairs, len(names))
        exposure = [ds.attrs.get(key, "") for key in ("channel_width", "integration_time")]
        return cls(
            *(names, rows, np.ascontiguousarray(pairs[:, rows]), jones),
            *([held.index(name) for name in jones], 1 + full),
            autos if autos is not None and (autos >= 0).any() else None,
            float(np.prod(exposure)) if all(isinstance(e, float | int) for e in exposure) else 1.0,
        )

    def read(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights (row, time, frequency, jones), on the host, and zero where missing."""
        values, weight = by_row(block, self.columns, self.rows)
        if self.autos is not None:
            power = by_row(block, self.columns, self.autos)[0].real
            weight *= self._radiometer(power * (self.autos >= 0)[:, None, None, None])
        return values, weight

    def _radiometer(self, power: np.ndarray) -> np.ndarray:
        good = power > 0
        usual = (power * good).sum(axis=0) / good.sum(axis=0).clip(1)
        power = np.where(good, power, np.where(usual > 0, usual, 1))
        left, right = ([0, 0, 3, 3], [0, 3, 0, 3]) if self.side > 1 else [slice(None)] * 2
        return self.exposure / (power[..., left][self.pairs[0]] * power[..., right][self.pairs[1]])

    @cached_property
    def island_rows(self) -> list[np.ndarray]:
        """The baselines of each part of the array that none joins to another, largest first."""
        label = _components(self.pairs, len(self.names))[self.pairs[0]]
        return sorted((np.flatnonzero(label == n) for n in np.unique(label)), key=len, reverse=True)

    def islands(self, every: np.ndarray, preferred: str | None) -> list[np.ndarray]:
        """The antennas that ``pairs`` join, the best joined first.

        Of islands that other baselines among ``every`` one join, only the largest is given: the
        phase between them is unknown.
        """
        if preferred is not None and preferred not in self.names:
            raise InputError(
                f"the reference antenna {preferred!r} has no baselines; choose another"
            )
        own, wider = (_components(pairs, len(self.names)) for pairs in (self.pairs, every))
        links = np.bincount(self.pairs.ravel(), minlength=len(self.names))
        order = np.lexsort([-links, self.names != preferred])
        largest = {np.bincount(own[wider == label]).argmax() for label in np.unique(wider)}
        return [order[own[order] == label] for label in sorted(largest)]


def by_row(block: Block, columns: list[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values and weights as (row, time, frequency, column), on the host, and zero where missing.

    A correlator writes an exact zero where it has dropped data.
    """
    every = columns == list(range(block.values.shape[-1]))

    def part(array: np.ndarray) -> np.ndarray:
        array = np.broadcast_to(to_host(array), block.values.shape).swapaxes(0, 1)[rows]
        return array if every else array[..., columns]

    host = Block(*(a if a is None else part(a) for a in (block.values, block.weight, block.flag)))
    good = host.good() & (host.values != 0)
    values, weight = np.zeros(good.shape, complex), np.zeros(good.shape)
    np.copyto(values, host.values, where=good)
    np.copyto(weight, 1 if host.weight is None else host.weight, where=good)
    return values, weight


def auto_rows(pairs: np.ndarray, count: int) -> np.ndarray:
    """The row of each antenna's autocorrelation, or -1."""
    rows, own = np.full(count, -1), np.flatnonzero(pairs[0] == pairs[1])
    rows[pairs[0, own]] = own
    return rows


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
