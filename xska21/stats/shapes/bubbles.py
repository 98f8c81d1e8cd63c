"""The `bubble_sizes` verb."""

from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.options import by_name
from xska21.core.units import whole_number
from xska21.core.verb import verb
from xska21.geometry.bands import Reach, bin_edges
from xska21.stats.shapes.clusters import clusters
from xska21.stats.shapes.rays import survival
from xska21.stats.shapes.regions import Regions, regions_of
from xska21.stats.shapes.volume import Volume, labelled

_METHODS: dict[str, Any] = {
    "mfp": "mfp",
    "mean-free-path": "mfp",
    "fof": "fof",
    "friends-of-friends": "fof",
}
_BINS = 24


@verb("box", "flat")
def bubble_sizes(
    data: xr.Dataset,
    /,
    method: Literal["mfp", "fof"] = "mfp",
    *,
    bins: Any = None,
    n_rays: int = 1_000_000,
    seed: int = 0,
    threshold: Any = None,
    periodic: bool | str | None = None,
    sigma: Any = None,
    below: bool = False,
    field: str | None = None,
) -> xr.Dataset:
    """The distribution of the sizes of ionised regions; with ``below=True``, of neutral ones.

    Parameters
    ----------
    data
        A box, a light cone or a flat cube, which is gathered into one task's memory.
    method
        ``"mfp"``, the mean free path: the distance from a random point of a region to its edge,
        in a random direction. Or ``"fof"``, friends-of-friends: the radius of a ball as large as
        each set of cells that are joined by faces.
    bins
        A count of logarithmic bins, or edges in Mpc.
    n_rays, seed
        The number of rays for the mean free path, and what fixes them.
    threshold, periodic, sigma, below, field
        Choose the regions, as for `betti`.

    Returns
    -------
    xarray.Dataset
        The ``distribution``, dP / d ln R by volume, along ``radius``; the ``share_below``
        each bin's upper edge; the ``mean_radius`` by volume; and the ``filling_fraction``.
        Friends-of-friends adds the ``bubble_count`` and the ``largest_share`` of one bubble.
    """
    method = by_name(method, _METHODS, "method")
    n_rays = int(n_rays) if isinstance(n_rays, float) and n_rays % 1 == 0 else n_rays
    n_rays, seed = whole_number(n_rays, "n_rays", least=1), whole_number(seed, "seed", least=0)
    box, regions = regions_of(data, threshold, sigma, below, field, periodic)
    edges, dims = _edges(bins, regions.volume), regions.dims
    variables: dict[str, tuple[tuple[str, ...], str, type]] = {
        "distribution": ((*dims, "radius"), "1", float),
        "share_below": ((*dims, "radius"), "1", float),
        "mean_radius": (dims, "Mpc", float),
        "filling_fraction": (dims, "1", float),
    }
    if method == "fof":
        variables["bubble_count"] = ((*dims, "radius"), "1", int)
        variables["largest_share"] = (dims, "1", float)
    radii = np.sqrt(edges[:-1] * edges[1:]), edges[:-1], edges[1:]
    coords = {
        name: xr.Variable("radius", values, {"units": "Mpc"})
        for name, values in zip(("radius", "radius_lower", "radius_upper"), radii, strict=True)
    }
    solution = solve(_measure, box, regions, edges, (n_rays, seed) if method == "mfp" else None)
    result = labelled(solution, box, variables, coords | regions.coords())
    return result.assign_attrs(regions.record(), method=method)


def _edges(bins: Any, volume: Volume) -> np.ndarray:
    least, most = min(volume.cell) / 4, volume.sides.max()
    edges = bin_edges(bins, Reach(least, least * 1e-6, most), "Mpc", _BINS)
    if edges[0] == 0:
        raise InputError("the distribution is per logarithm of radius; start bins above zero")
    return edges


def _measure(
    box: xr.Dataset, regions: Regions, edges: np.ndarray, rays: tuple[int, int] | None
) -> SimpleNamespace:
    (levels, known), found = regions.levels(box), []
    for level in regions.sets:
        inside = levels >= level
        if rays:
            parts = _by_rays(inside, known, regions.volume, edges, *rays)
        else:
            parts = _by_clusters(inside, regions.volume, edges)
        smaller = parts.pop("smaller")
        parts["distribution"] = np.diff(smaller) / np.diff(np.log(edges))
        parts["share_below"] = smaller[1:]
        parts["filling_fraction"] = np.count_nonzero(inside) / np.count_nonzero(known)
        found.append(parts)
    return SimpleNamespace(**{name: [parts[name] for parts in found] for name in found[0]})


def _by_rays(
    inside: np.ndarray, known: np.ndarray, volume: Volume, edges: np.ndarray, count: int, seed: int
) -> dict[str, Any]:
    if not inside.any():
        return {"smaller": 0 * edges, "mean_radius": np.nan}
    cells = known.view(np.uint8) + inside.view(np.uint8)
    lengths, further = survival(cells, volume.cell, volume.sides.max(), count, seed)
    # Rays that outrun the box are taken to go on ending at the rate that they did in its far half.
    half, last = further[len(further) // 2], further[-1]
    with np.errstate(all="ignore"):
        scale = lengths[-1] / 2 / np.log(half / last) if last else 0.0
        tail = np.where(edges > lengths[-1], np.exp((lengths[-1] - edges) / scale), 1)
    mean = np.trapezoid(further, lengths) + last * scale
    return {"smaller": 1 - np.interp(edges, lengths, further) * tail, "mean_radius": mean}


def _by_clusters(inside: np.ndarray, volume: Volume, edges: np.ndarray) -> dict[str, Any]:
    sizes = np.sort(clusters(inside, diagonal=False)[0])
    radii = np.cbrt(3 / (4 * np.pi) * volume.cell_volume * sizes)
    shares, places = sizes / sizes.sum(), np.searchsorted(radii, edges)
    return {
        "smaller": np.r_[0, shares.cumsum()][places],
        "bubble_count": np.diff(places),
        "mean_radius": radii @ shares if len(sizes) else np.nan,
        "largest_share": shares[-1] if len(sizes) else np.nan,
    }
