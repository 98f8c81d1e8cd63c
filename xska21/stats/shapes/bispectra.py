"""The `bispectrum` verb."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.units import unit_of
from xska21.core.verb import verb
from xska21.stats.shapes.shells import Shells
from xska21.stats.shapes.triangles import WAVENUMBER, Shape, Side, sides_of
from xska21.stats.shapes.volume import Volume, boxed, field_of, labelled


@verb("box", "flat")
def bispectrum(
    data: xr.Dataset,
    /,
    shape: Shape | None = None,
    *,
    bins: Any = None,
    k1: Any = None,
    k2: Any = None,
    k3: Any = None,
    angles: Any = None,
    width: Any = None,
    field: str | None = None,
) -> xr.Dataset:
    """The mean of δ(k₁) δ(k₂) δ(k₃) / V over closed triangles, with noise and beam left in.

    Parameters
    ----------
    data
        A box, a light cone or a flat cube, which is gathered into one task's memory.
    shape
        ``"all"``, on ``k1``, ``k2`` and ``k3``; ``"equilateral"``, ``"squeezed"`` or
        ``"folded"``, on ``k``; ``"isosceles"``, on ``k`` and ``k3``; or ``"angle"``, for two
        fixed sides. The default is ``"all"``, or ``"angle"`` if ``k1`` is given.
    bins
        A count of even bins up to the Nyquist wavenumber, or edges in 1/Mpc.
    k1, k2, angles
        For ``"angle"``: the fixed sides, which are equal by default; and a count of angles
        between their wavevectors, or a list in degrees. At 120°, equal sides are equilateral.
    k3
        For ``"squeezed"``: the short side; by default twice the fundamental wavenumber.
    width
        The full width of the shells round those sides; by default twice the fundamental.
    field
        The variable to measure, in place of ``SKY``.

    Returns
    -------
    xarray.Dataset
        ``bispectrum``, NaN where no triangle closes, with its Gaussian ``error`` and the
        ``triangle_count``; and its forms ``reduced``, ``dimensionless`` and ``normalized``.
    """
    box, volume = boxed(field_of(data, field))
    shape = shape or ("all" if k1 is None else "angle")
    options = {"bins": bins, "k1": k1, "k2": k2, "k3": k3, "angles": angles, "width": width}
    sides, coords = sides_of(shape, volume, options)
    edges, numbers = _numbered(sides)
    modes, k = Shells(volume, edges).census()
    nyquist = np.pi / max(volume.cell)
    if not all(modes[number.values].any() for number in numbers):
        raise InputError(
            f"no mode lies within the shells of a side; these data reach from "
            f"{2 * np.pi / volume.sides.max():.3g} to {nyquist:.3g}, and wavenumbers are in 1/Mpc"
        )
    for name, number in zip(("k1", "k2", "k3"), numbers, strict=True):
        coords |= _shell_coords(name, number, k, edges)
    if "k" in numbers[0].dims:
        coords["k"] = coords["k1"]
    first, second, third = xr.broadcast(*map(xr.DataArray, numbers))
    if shape == "all":
        unique = (first >= second) & (second >= third)
        coords["unique"] = xr.Variable(unique.dims, unique.values, {"units": "1"})
    triples = np.stack([first.values, second.values, third.values], axis=-1).reshape(-1, 3)
    solution = solve(_measure, box, volume, edges, modes, k, triples)
    unit, dims = unit_of(box.SKY), tuple(map(str, first.dims))
    units = dict.fromkeys(("bispectrum", "error"), unit**3 * u.Mpc**6)
    units |= {"triangle_count": u.one, "reduced": unit**-1}
    units |= {"dimensionless": unit**3, "normalized": u.one}
    result = labelled(solution, box, {name: (dims, v, float) for name, v in units.items()}, coords)
    return result.assign_attrs(triangles=shape, nyquist=nyquist)


def _numbered(sides: list[Side]) -> tuple[np.ndarray, list[xr.Variable]]:
    """The edges of the distinct shells, and the numbers of each side's among them."""
    listed = [side.values.reshape(-1, 2) for side in sides]
    edges, numbers = np.unique(np.concatenate(listed), axis=0, return_inverse=True)
    parts = np.split(numbers, np.cumsum([len(part) for part in listed])[:-1])
    return edges, [
        xr.Variable(side.dims[:-1], part.reshape(side.shape[:-1]))
        for side, part in zip(sides, parts, strict=True)
    ]


def _shell_coords(
    name: str, number: xr.Variable, k: np.ndarray, edges: np.ndarray
) -> dict[str, xr.Variable]:
    tables = {name: k, f"{name}_lower": edges[:, 0], f"{name}_upper": edges[:, 1]}
    return {
        key: xr.Variable(number.dims, table[number.values], {"units": WAVENUMBER})
        for key, table in tables.items()
    }


@dataclass(frozen=True)
class _Measurement:
    bispectrum: np.ndarray
    error: np.ndarray
    triangle_count: np.ndarray
    reduced: np.ndarray
    dimensionless: np.ndarray
    normalized: np.ndarray


def _measure(
    box: xr.Dataset,
    volume: Volume,
    edges: np.ndarray,
    modes: np.ndarray,
    k: np.ndarray,
    wanted: np.ndarray,
) -> _Measurement:
    values, known = volume.fluctuations(box)
    filled = 1.0 if known is None else float(known.mean())
    triples, back = _distinct(wanted, len(edges))
    count, permuted = _counts(volume, edges, triples)
    closes, size = count > 0, volume.sides.prod()
    products = np.full(len(triples), np.nan)
    squares, products[closes] = Shells(volume, edges).sums(values, triples[closes])
    p1, p2, p3 = (size * squares / modes.clip(1) / filled)[triples.T]
    k123 = k[triples].prod(axis=1)
    # A field with no fluctuations has no normalised forms.
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = size**2 * products / count / filled
        error = np.sqrt(size * p1 * p2 * p3 * permuted / filled) / count
        reduced = mean / (p1 * p2 + p2 * p3 + p3 * p1)
        normalized = mean * np.sqrt(k123 / (p1 * p2 * p3))
    dimensionless = mean * (k123 / (2 * np.pi**2)) ** 2
    parts = mean, np.where(closes, error, np.nan), count, reduced, dimensionless, normalized
    return _Measurement(*(part[back] for part in parts))


def _distinct(triples: np.ndarray, shells: int) -> tuple[np.ndarray, np.ndarray]:
    """The triples that differ by more than their order, and the place of each among them."""
    shape = (shells,) * 3
    keys = np.ravel_multi_index(tuple(np.sort(triples, axis=1).T), shape)
    keys, back = np.unique(keys, return_inverse=True)
    return np.column_stack(np.unravel_index(keys, shape)), back


def _counts(
    volume: Volume, edges: np.ndarray, triples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The number of triangles; and the same summed over each reordering that stays in the bin.

    The second sets the Gaussian variance. It is 6, 2 or 1 times the first, unless shells overlap.
    """
    own = edges[triples]
    orders = [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1)]
    lower = [*(np.maximum(own[..., 0], own[:, order, 0]) for order in orders)]
    upper = [*(np.minimum(own[..., 1], own[:, order, 1]) for order in orders)]
    lower += 2 * [own[..., 0].max(axis=1, keepdims=True).repeat(3, axis=1)]
    upper += 2 * [own[..., 1].min(axis=1, keepdims=True).repeat(3, axis=1)]
    low, high = np.array(lower), np.array(upper)
    possible = (low < high).all(axis=-1) & (low + high < high.sum(-1, keepdims=True)).all(axis=-1)
    shells, numbers = np.unique(low[possible] + 1j * high[possible], return_inverse=True)
    counts = np.zeros(possible.shape)
    if possible.any():
        distinct, back = _distinct(numbers.reshape(-1, 3), len(shells))
        overlaps = Shells(volume, np.column_stack([shells.real, shells.imag]))
        counts[possible] = overlaps.triangle_counts(distinct)[back]
    return counts[0], counts.sum(axis=0)
