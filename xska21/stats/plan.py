"""What each kind of spectrum measures, and in which bins. It depends on coordinates alone."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr

from xska21.core.coordinates import even_step
from xska21.core.cosmology import cosmology_of
from xska21.core.epochs import is_light_cone
from xska21.core.errors import InputError
from xska21.core.units import REST_FREQUENCY
from xska21.geometry.bands import Bands, Bins, Reach, bin_edges, bin_index, indicator
from xska21.geometry.cone import Cone
from xska21.geometry.grid import Grid, grid_of
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Modes, magnitudes
from xska21.geometry.spaces import Maps, PeriodicBox, Sightlines, Space
from xska21.instrument.wedge import WedgeEdge

SpectrumKind: TypeAlias = Literal["spherical", "cylindrical", "multipoles", "radial", "angular"]

_WAVENUMBER = "1 / Mpc"


@dataclass(frozen=True)
class Plan:
    """A space and its bins."""

    kind: SpectrumKind
    space: Space
    #: Axis order of the data that the space takes; and their grid, unless they are a box.
    dims: tuple[str, ...]
    grid: Grid | None
    #: For each axis of the bins, the edges, and the wavenumber of every mode along it.
    axes: Mapping[str, tuple[np.ndarray, np.ndarray]]
    #: What the power has in its unit besides the square of the data's.
    measure: str
    nyquist: float
    #: For each channel, the length across the sky that one radian stands for.
    scale: np.ndarray | None = None
    orders: tuple[int, ...] = (0,)
    #: The ranges of ``k_perp`` and ``k_par`` outside which modes are in no bin.
    cuts: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    #: Which modes lie in a wedge, and so in no bin.
    in_wedge: np.ndarray | None = None
    #: The bins, and the bins again for each order of multipole.
    shells: Bins = field(init=False)
    bins: Bands = field(init=False)

    def __post_init__(self) -> None:
        sizes = [len(edges) - 1 for edges, _ in self.axes.values()]
        index, *others = (bin_index(k, edges) for edges, k in self.axes.values())
        for other, size in zip(others, sizes[1:], strict=True):
            index = np.where((other >= 0) & (other < size), index * size + other, -1)
        index[0] = -1  # the mean
        if self.cuts:
            index[~np.outer(self._kept("k_perp"), self._kept("k_par")).ravel()] = -1
        factors = None
        if self.in_wedge is not None:
            if self.in_wedge[index >= 0].all():
                raise InputError(
                    "the wedge covers every mode; give wedge= a smaller angle or buffer, "
                    "or use narrower channels"
                )
            index[self.in_wedge] = -1
        elif self.kind == "cylindrical":
            pairs = zip((self.modes.k_perp, self.modes.k_par), self.axes.values(), strict=True)
            factors = [
                indicator(np.where(self._kept(name), bin_index(k, edges), -1), len(edges) - 1)
                for name, (k, (edges, _)) in zip(self.axes, pairs, strict=True)
            ]
        shells = Bins(index, math.prod(sizes), self.modes, factors)
        if not shells.norm.any():
            raise InputError(
                f"no mode lies within the bins and cuts; these data reach {self.nyquist:.3g}, "
                "and wavenumbers are in 1/Mpc"
            )
        vars(self).update(shells=shells, bins=shells.multipoles(self.modes, self.orders))

    def _kept(self, name: str) -> np.ndarray:
        least, most = self.cuts.get(name, (0, np.inf))
        return (getattr(self.modes, name) >= least) & (getattr(self.modes, name) <= most)

    @property
    def modes(self) -> Modes:
        """The modes of the space."""
        return self.space.modes

    @property
    def is_monopole(self) -> np.ndarray:
        """Which of the bins are not higher multipoles."""
        return np.arange(len(self.bins)) < len(self.shells)

    def sizes(self, channels: int) -> dict[str, int]:
        """The dimensions of the spectrum."""
        sizes = {"frequency": channels} if self.space.per_channel else {}
        sizes |= {"multipole": len(self.orders)} if self.kind == "multipoles" else {}
        return sizes | {dim: len(edges) - 1 for dim, (edges, _) in self.axes.items()}

    def coords(self) -> dict[str, xr.Variable]:
        """For each axis of the bins, the mean of each bin's modes and the bin's edges."""
        coords = {}
        shape = [len(edges) - 1 for edges, _ in self.axes.values()]
        count = self.shells.norm.reshape(shape)
        for axis, (dim, (edges, k)) in enumerate(self.axes.items()):
            others = tuple(set(range(len(shape))) - {axis})
            total, modes = (
                (self.shells.mean(k).reshape(shape) * count).sum(others),
                count.sum(others),
            )
            mean = np.where(modes > 0, total / np.maximum(modes, 1), (edges[1:] + edges[:-1]) / 2)
            attrs = {"units": "1" if dim == "ell" else _WAVENUMBER}
            for name, values in (
                (dim, mean),
                (f"{dim}_lower", edges[:-1]),
                (f"{dim}_upper", edges[1:]),
            ):
                coords[name] = xr.Variable(dim, values, attrs)
        if self.kind == "multipoles":
            coords["multipole"] = xr.Variable("multipole", list(self.orders), {"units": "1"})
        return coords


def make_plan(ds: xr.Dataset, kind: str, bins: Any, cuts: Mapping[str, Any]) -> Plan:
    """The plan for a cube or box whose coordinates ascend."""
    if kind == "maps":
        raise InputError("only pspec gives the maps spectrum; use 'angular' or 'cylindrical' here")
    if kind not in _PLANNERS:
        raise InputError(f"there is no {kind!r} spectrum; use {', '.join(_PLANNERS)}, maps")
    if not cuts:
        return _PLANNERS[kind](ds, kind, bins)
    if _PLANNERS[kind] is not _plan_volume:
        raise InputError(
            f"the {kind} spectrum takes no cuts in k_perp or k_par, nor a wedge; choose its bins"
        )
    return _plan_volume(ds, kind, bins, cuts)


def _box_lengths(box: xr.Dataset) -> np.ndarray:
    return np.array([even_step(box[dim].values, dim) * box.sizes[dim] for dim in "xyz"])


def _plan_volume(
    ds: xr.Dataset, kind: Any, bins: Any, cuts: Mapping[str, Any] | None = None
) -> Plan:
    grid = None if "z" in ds.dims else grid_of(ds)
    space: PeriodicBox | Cone
    if grid is None:
        shape, extent = [ds.sizes[dim] for dim in "xyz"], _box_lengths(ds)
        space, nyquist = PeriodicBox(shape, extent.tolist()), np.pi * np.array(shape) / extent
        if is_light_cone(ds):
            # The modes that are level across the sky hold the mean's evolution.
            least, most = (cuts or {}).get("k_perp", (0, np.inf))
            cuts = {**(cuts or {}), "k_perp": (max(least, np.pi / extent[:2].max()), most)}
    else:
        space = Cone(grid, LineOfSight.of(ds), unrolled=kind != "spherical" or bool(cuts))
        extent, nyquist = space.extent, space.nyquist

    def reach(axes: slice, lowest: float | None = None) -> Reach:
        lengths = extent[axes]
        step = 2 * np.pi / lengths.prod() ** (1 / len(lengths))
        return Reach(
            2 * np.pi / lengths.max() if lowest is None else lowest, step, nyquist[axes].min()
        )

    if kind == "cylindrical":
        across, along = bins_by_axis(bins)
        edges = {
            "k_perp": bin_edges(across, reach(slice(2), 0.0), _WAVENUMBER, 12),
            "k_par": bin_edges(along, reach(slice(2, 3), 0.0), _WAVENUMBER, 12),
        }
        highest = nyquist
    else:
        edges = {"k": bin_edges(bins, reach(slice(3)), _WAVENUMBER, 20)}
        highest = np.full(3, max(nyquist.min(), edges["k"][-1]))
    if isinstance(space, Cone):
        space.limit_to(highest)
    return Plan(
        kind,
        space,
        ("x", "y", "z") if grid is None else ("frequency", *grid.dims),
        grid,
        _with_wavenumbers(edges, space.modes),
        "Mpc3",
        float(nyquist.min()),
        space.scale if isinstance(space, Cone) else None,
        (0, 2, 4) if kind == "multipoles" else (0,),
        cuts or {},
        _in_wedge(ds, space, WedgeEdge(*cuts["wedge"])) if cuts and "wedge" in cuts else None,
    )


def _in_wedge(ds: xr.Dataset, space: PeriodicBox | Cone, edge: WedgeEdge) -> np.ndarray:
    """The modes that lie under ``edge`` in any channel."""
    if isinstance(space, Cone):
        line = LineOfSight.of(ds)
        slope = np.max(edge.slope(line) * space.scale / line.distance)
    elif "redshift" in ds.coords:
        lowest = REST_FREQUENCY / (1 + ds.redshift.values.max()) + np.arange(2)
        slope = edge.slope(LineOfSight.at(lowest, np.ones(2), cosmology_of(ds)))[0]
    else:
        raise InputError("the box has no redshift, and so no wedge; give xs.box one")
    return (space.modes.k_par <= slope * space.modes.k_perp[:, None] + edge.buffer).ravel()


def _plan_radial(ds: xr.Dataset, kind: Any, bins: Any) -> Plan:
    dims: tuple[str, ...]
    if "z" in ds.dims:
        grid, dims, depth, size = None, ("z", "y", "x"), _box_lengths(ds)[2], ds.sizes["z"]
        width = np.full(size, depth / size)
        space = Sightlines(ds.z.values, width, depth, size)
    else:
        grid, line = grid_of(ds), LineOfSight.of(ds)
        dims, depth, width = ("frequency", *grid.dims), line.depth, line.width
        space = Sightlines(line.distance, width, 2 * depth, 2 * int(depth / width.max()) + 1)
    reach = Reach(2 * np.pi / depth, 2 * np.pi / depth, np.pi / width.max())
    axes = _with_wavenumbers({"k": bin_edges(bins, reach, _WAVENUMBER, 20)}, space.modes)
    return Plan(kind, space, dims, grid, axes, "Mpc", reach.highest)


def _plan_angular(ds: xr.Dataset, kind: Any, bins: Any) -> Plan:
    if "z" in ds.dims:
        raise InputError("a box has no angles; use the cylindrical spectrum")
    grid = grid_of(ds)
    step = max(2.0, 2 * np.pi / math.sqrt(grid.pixel_area.sum()))
    edges = bin_edges(bins, Reach(step, step, grid.highest_multipole), "", 16)
    axes = _with_wavenumbers({"ell": edges}, grid.modes)
    dims, scale = ("frequency", *grid.dims), np.ones(ds.sizes["frequency"])
    return Plan(kind, Maps(grid), dims, grid, axes, "sr", grid.highest_multipole, scale)


def bins_by_axis(bins: Any) -> tuple[Any, Any]:
    """The bins across the line of sight and along it, given as one for both or as a pair."""
    is_pair = isinstance(bins, tuple | list) and len(bins) == 2
    is_pair = is_pair and not any(isinstance(part, float) for part in bins)
    return (bins[0], bins[1]) if is_pair else (bins, bins)


def _with_wavenumbers(
    edges: Mapping[str, np.ndarray], modes: Modes
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    if "k_perp" not in edges:
        return {dim: (values, magnitudes(modes)) for dim, values in edges.items()}
    across, along = np.meshgrid(modes.k_perp, modes.k_par, indexing="ij")
    return {"k_perp": (edges["k_perp"], across.ravel()), "k_par": (edges["k_par"], along.ravel())}


_PLANNERS: dict[str, Callable[[xr.Dataset, Any, Any], Plan]] = {
    "spherical": _plan_volume,
    "cylindrical": _plan_volume,
    "multipoles": _plan_volume,
    "radial": _plan_radial,
    "angular": _plan_angular,
}
