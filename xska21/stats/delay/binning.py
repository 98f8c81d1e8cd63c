"""The bin of each cell and delay. It depends on coordinates alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.geometry.bands import Reach, bin_edges, bin_index
from xska21.instrument.wedge import WedgeEdge
from xska21.stats.delay.band import Band
from xska21.stats.delay.cells import Cells, horizon_of, length_of
from xska21.stats.plan import bins_by_axis

_WAVENUMBER = "1 / Mpc"
_MOST_BINS, _MOST_DELAYS = 20, 128
# The width of a cell in ln(length), and the room left for lengths at times that were not sampled.
_CELL, _ROOM = 0.03, 1.01


@dataclass(frozen=True)
class Binning:
    """``index`` is the flat bin of each (cell, delay), or −1."""

    cells: Cells
    index: np.ndarray
    sizes: Mapping[str, int]
    coords: Mapping[str, xr.Variable]
    #: The mean horizon of each cell, in seconds.
    horizon: np.ndarray
    #: Where each (cell, delay) lies along the last axis of the bins, whether it is kept or not.
    source: np.ndarray | None

    @classmethod
    def of(
        cls,
        shape: str,
        band: Band,
        uvw: np.ndarray,
        bins: Any,
        cuts: Mapping[str, tuple[float, float]],
        wedge: WedgeEdge | None,
    ) -> Self:
        """``shape`` is spherical, cylindrical or baselines; ``uvw`` is `sampled_uvw`."""
        if not (lengths := length_of(uvw)).any():
            raise InputError("the data hold only autocorrelations; select some baselines too")
        seen = band.k_per_metre * lengths[lengths > 0]
        edges = _edges(
            shape, band, seen, bins, Cells(band, None, wedge).first_kept(uvw[lengths > 0])
        )
        cells = Cells(
            band, None if shape == "baselines" else _cells(band, seen, edges, cuts), wedge
        )
        count, k_perp, horizon = _census(cells, uvw)
        k_par = abs(band.orders) * band.resolution * band.k_per_second
        k = {"k_perp": k_perp[:, None], "k_par": k_par[None], "k": np.hypot.outer(k_perp, k_par)}
        kept = np.ones(count.shape, bool)
        for dim, (least, most) in cuts.items():
            kept &= (k[dim] >= least) & (k[dim] <= most)
        if shape == "baselines":
            index = np.arange(count.size).reshape(count.shape)[:, band.orders.argsort().argsort()]
            sizes = {"baseline_id": len(count), "k_par": band.size}
            coords = _signed(band) | {"k_perp": _wavenumbers("baseline_id", k_perp)}
            return cls(cells, np.where(kept, index, -1), sizes, coords, horizon, None)
        places = [
            _places(np.broadcast_to(k[dim], count.shape), each) for dim, each in edges.items()
        ]
        sizes = {dim: len(each) - 1 for dim, each in edges.items()}
        kept &= np.min(places, axis=0) >= 0
        index = np.where(kept, np.ravel_multi_index(places, [*sizes.values()], "clip"), -1)
        if not (count := count * kept).any():
            raise InputError(
                "no mode lies within the bins and cuts, and outside any wedge; these data reach "
                f"k_par = {k_par.max():.3g}, and wavenumbers are in 1/Mpc"
            )
        coords = {}
        for (dim, each), place in zip(edges.items(), places, strict=True):
            coords |= _axis(dim, each, place[kept], (count * k[dim])[kept], count[kept])
        if shape == "cylindrical":
            coords |= _instrumental(band, coords)
        return cls(cells, index, sizes, coords, horizon, places[-1])

    @property
    def count(self) -> int:
        """The number of bins."""
        return math.prod(self.sizes.values())


def _edges(
    shape: str, band: Band, seen: np.ndarray, bins: Any, first: np.ndarray
) -> dict[str, np.ndarray]:
    """The edges along each axis. ``seen`` is k⊥ of the sample, and ``first`` its least delay."""
    step, last = band.resolution * band.k_per_second, band.size // 2
    if shape == "spherical":
        lowest = np.hypot(seen, step * (first - 0.5).clip(0)).min() / _ROOM
        highest = max(step * (last + 0.5), lowest + step)
        return {"k": bin_edges(bins, Reach(lowest, 2 * step, highest), _WAVENUMBER, _MOST_BINS)}
    if shape == "baselines":
        return {}
    across, along = bins_by_axis(bins)
    aperture = band.k_per_metre * band.wavelength / math.sqrt(2 * band.beam_area)
    reach = Reach(seen.min() / _ROOM, aperture / 4, seen.max() * _ROOM)
    edges = {"k_perp": bin_edges(across, reach, _WAVENUMBER, _MOST_BINS)}
    if along is not None:
        reach = Reach(0.0, step, step * (last + 0.5))
        return edges | {"k_par": bin_edges(along, reach, _WAVENUMBER, _MOST_BINS)}
    firsts = np.arange(1, last + 1, math.ceil(last / _MOST_DELAYS))
    return edges | {"k_par": step * np.r_[0, firsts - 0.5, last + 0.5]}


def _cells(
    band: Band,
    seen: np.ndarray,
    edges: Mapping[str, np.ndarray],
    cuts: Mapping[str, tuple[float, float]],
) -> np.ndarray:
    """Edges in metres, which no bin or cut crosses."""
    lowest, highest = seen.min() / _ROOM, seen.max() * _ROOM
    fine = np.geomspace(lowest, highest, 2 + int(np.log(highest / lowest) / _CELL))
    fixed = np.r_[edges.get("k_perp", []), cuts.get("k_perp", ())].clip(lowest, highest)
    return np.union1d(fine, fixed) / band.k_per_metre


def _census(cells: Cells, uvw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples that are kept at each (cell, delay); and each cell's mean k⊥ and horizon."""
    band, edges, cell = cells.band, cells.edges, cells.index(uvw, slice(0, uvw.shape[1]))
    middle = np.zeros(uvw.shape[1]) if edges is None else (edges[1:] + edges[:-1]) / 2
    uvw, cell = uvw[cell >= 0], cell[cell >= 0]
    starts = np.zeros((len(middle), band.size + 1))
    np.add.at(starts, (cell, cells.first_kept(uvw)), 1)
    total = starts.sum(axis=1)
    length, horizon = (
        np.where(total, np.bincount(cell, of(uvw), len(total)) / total.clip(1), empty)
        for of, empty in (
            (length_of, middle),
            (horizon_of, horizon_of(np.outer(middle, [1, 0, 0]))),
        )
    )
    return starts.cumsum(axis=1)[:, np.abs(band.orders)], length * band.k_per_metre, horizon


def _places(k: np.ndarray, edges: np.ndarray) -> np.ndarray:
    index = bin_index(k.flatten(), edges).reshape(k.shape)
    return np.where(index < len(edges) - 1, index, -1)


def _wavenumbers(dim: str, values: np.ndarray) -> xr.Variable:
    return xr.Variable(dim, values, {"units": _WAVENUMBER})


def _axis(
    dim: str, edges: np.ndarray, place: np.ndarray, moment: np.ndarray, count: np.ndarray
) -> dict[str, xr.Variable]:
    moment, count = (np.bincount(place, each, len(edges) - 1) for each in (moment, count))
    mean = np.where(count, moment / count.clip(1), (edges[1:] + edges[:-1]) / 2)
    # Rounded, so that the order of the baselines cannot show in an index.
    named = {dim: mean.round(12), f"{dim}_lower": edges[:-1], f"{dim}_upper": edges[1:]}
    return {name: _wavenumbers(dim, values) for name, values in named.items()}


def _signed(band: Band) -> dict[str, xr.Variable]:
    delay = np.sort(band.orders) * band.resolution
    return {
        "k_par": _wavenumbers("k_par", delay * band.k_per_second),
        "delay": xr.Variable("k_par", delay, {"units": "s"}),
    }


def _instrumental(band: Band, coords: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    length, delay = coords["k_perp"] / band.k_per_metre, coords["k_par"] / band.k_per_second
    return {
        "baseline_length": xr.Variable("k_perp", length.values, {"units": "m"}),
        "delay": xr.Variable("k_par", delay.values, {"units": "s"}),
    }
