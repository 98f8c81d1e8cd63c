"""Modes that are found, and removed, in each part of the sky on its own.

The cubes here ascend and have been `~xska21.numerics.filling.filled`, so a pixel is either whole
or NaN throughout.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.model import voxels_of
from xska21.core.spectra import map_spectra, reduce_spectra
from xska21.foregrounds.mixture import most_modes
from xska21.geometry.grid import grid_of

#: For each domain, its number of pixels and then some sums over them.
Sums = dict[int, list[np.ndarray]]


@dataclass(frozen=True)
class Local:
    """One domain: its pixels, its covariance, and each channel's mean of 1 / ``WEIGHT``, or NaN."""

    pixels: int
    covariance: np.ndarray
    noise: np.ndarray


#: From a domain to its modes and the vectors that measure them, both as (channel, mode).
Chooser = Callable[[Local], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _Domains:
    """The domain of the pixel at each position; NaN where it has none."""

    position: np.ndarray
    label: np.ndarray

    def members(self, block: Block) -> Iterator[tuple[int, Array, Array]]:
        """Each domain that meets the block: its number, its pixels, and a copy of their values."""
        # Otherwise each `take` would first copy the whole block.
        values = namespace(block.values).ascontiguousarray(block.values)
        label = self.label[np.searchsorted(self.position, block.position)]
        label[~to_host(namespace(block.values).isfinite(block.values[0]))] = np.nan
        for number in np.unique(label[np.isfinite(label)]):
            pixels = beside(np.flatnonzero(label == number), values)
            yield int(number), pixels, values.take(pixels, axis=1)


def _domains(cube: xr.Dataset, label: Solution) -> Solution:
    cells = cube.cell_ids.values if "cell" in cube.dims else None
    return solve(_placed, cells, label)


def _placed(cells: np.ndarray | None, label: Array) -> _Domains:
    label = to_host(label).ravel()
    return _Domains(np.arange(len(label)) if cells is None else cells, label)


def _merged(first: Sums, second: Sums) -> Sums:
    both = {k: [*map(np.add, first[k], second[k])] for k in first.keys() & second.keys()}
    return first | second | both


def _totals(block: Block, domains: _Domains) -> Sums:
    return {
        number: [np.array(len(pixels)), to_host(values.sum(axis=1))]
        for number, pixels, values in domains.members(block)
    }


def _centre(values: Array, totals: list[np.ndarray]) -> None:
    values -= beside(totals[1] / totals[0], values)[:, None]


def _products(block: Block, domains: _Domains, totals: Sums) -> Sums:
    xp, good, sums = namespace(block.values), block.good(), {}
    weight = 1.0 if block.weight is None else xp.where(block.weight > 0, block.weight, np.inf)
    noise = xp.where(good, 1 / weight, 0.0)
    for number, pixels, values in domains.members(block):
        _centre(values, totals[number])
        parts = (
            values @ values.T,
            *(each.take(pixels, axis=1).sum(axis=1) for each in (noise, good)),
        )
        sums[number] = [*map(to_host, parts)]
    return sums


@dataclass(frozen=True)
class _Modes:
    domain: np.ndarray
    n_modes: np.ndarray
    mixing: np.ndarray
    unmixing: np.ndarray


def _locals(totals: Sums, products: Sums) -> dict[int, Local]:
    pixels = {number: int(total[0]) for number, total in totals.items()}
    return {
        n: Local(pixels[n], gram / max(pixels[n] - 1, 1), noise / np.where(seen, seen, np.nan))
        for n, (gram, noise, seen) in products.items()
    }


def measure_domains(cube: xr.Dataset, label: Solution) -> Solution:
    """The `Local` of each domain that the map ``label`` numbers."""
    placed = _domains(cube, label)
    totals = reduce_spectra(cube, _totals, _merged, placed, placed=True)
    products = reduce_spectra(cube, _products, _merged, placed, totals, placed=True)
    return solve(_locals, totals, products)


def _choose(
    choose: Chooser, shape: tuple[int, ...], label: np.ndarray, measured: dict[int, Local]
) -> _Modes:
    mixing, unmixing, counts = np.zeros(shape), np.zeros(shape), np.full(len(label), np.nan)
    for number, local in measured.items():
        modes, duals = choose(local)
        counts[label == number] = count = modes.shape[1]
        if count > shape[2]:
            raise InputError(
                f"part of the sky has {count} bright modes, and the limit is {shape[2]}; "
                "flag that part, or select a narrower band"
            )
        mixing[number, :, :count], unmixing[number, :, :count] = modes, duals
    return _Modes(label, counts, mixing, unmixing)


def fit_domains(
    cube: xr.Dataset, label: Solution, measured: Solution, choose: Chooser, domains: int
) -> xr.Dataset:
    """The modes in each of up to so many ``domains``, from `measure_domains`.

    The result has the maps ``domain`` and ``n_modes``, and each domain's ``local_mixing`` and
    ``local_unmixing``, padded with zeros.
    """
    grid, shape = grid_of(cube), (domains, cube.sizes["frequency"], most_modes(cube, None))
    modes = solve(_choose, choose, shape, label, measured)
    maps, matrices = (grid.dims, grid.shape), (("patch", "frequency", "local_mode"), shape)
    layout = {"domain": maps, "n_modes": maps, "mixing": matrices, "unmixing": matrices}
    variables = {
        name: (dims, part_of(modes, name, sizes, cube.SKY.data), {"units": "1"})
        for name, (dims, sizes) in layout.items()
    }
    fit = xr.Dataset(variables, voxels_of(cube).coords)
    return fit.rename(mixing="local_mixing", unmixing="local_unmixing")


def without_local_modes(cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
    """``cube`` less each domain's own mean spectrum, and the modes that `fit_domains` found."""
    placed = _domains(cube, fit.domain.variable.transpose(*grid_of(cube).dims).data)
    totals = reduce_spectra(cube, _totals, _merged, placed, placed=True)
    modes = solve(_matrices, fit[["local_mixing", "local_unmixing"]])
    return map_spectra(cube, _remove, placed, totals, modes, outputs={"SKY": float}, placed=True)


def _matrices(fit: xr.Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
    mixing, unmixing = (
        to_host(v.variable.transpose("patch", "frequency", "local_mode").data) for v in fit.values()
    )
    return [
        (a[:, a.any(axis=0)], b[:, a.any(axis=0)].T) for a, b in zip(mixing, unmixing, strict=True)
    ]


def _remove(
    block: Block,
    domains: _Domains,
    totals: Sums,
    modes: list[tuple[np.ndarray, np.ndarray]],
    residual: Array,
) -> None:
    residual[...] = np.nan
    for number, pixels, values in domains.members(block):
        _centre(values, totals[number])
        mixing, unmixing = (beside(matrix, values) for matrix in modes[number])
        values -= mixing @ (unmixing @ values)
        residual[:, pixels] = values


def pixels_with_data(cube: xr.Dataset) -> Array:
    """A map that is True where the cube has data."""
    return np.isfinite(cube.SKY.variable.isel(frequency=0)).transpose(*grid_of(cube).dims).data
