"""The kinds of data, their dimensions, and the checks that every verb makes on them."""

import sys
from collections.abc import Hashable
from typing import Literal, TypeAlias

import numpy as np
import xarray as xr

from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.units import checked_frequency

Kind: TypeAlias = Literal[
    "flat",
    "healpix",
    "box",
    "scan",
    "visibilities",
    "global",
    "catalogue",
    "spectrum",
    "transfer",
    "covariance",
    "stack",
    "null",
    "scoreboard",
    "gains",
    "screen",
]

CUBES: tuple[Kind, ...] = ("flat", "healpix")
WATERFALLS: tuple[Kind, ...] = ("scan", "visibilities")

#: The main variable of each kind of measurement, and the dimensions that verbs work along.
LAYOUTS: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "flat": ("SKY", ("frequency", "y", "x")),
    "healpix": ("SKY", ("frequency", "cell")),
    "box": ("SKY", ("x", "y", "z")),
    "scan": ("SPECTRUM", ("time", "antenna_name", "frequency")),
    "visibilities": ("VISIBILITY", ("time", "baseline_id", "frequency")),
    "global": ("SPECTRUM", ("frequency",)),
}

NOUNS: dict[Kind, str] = {
    "flat": "flat cube",
    "healpix": "HEALPix cube",
    "box": "box",
    "scan": "scan",
    "visibilities": "set of visibilities",
    "global": "global spectrum",
    "spectrum": "power spectrum",
    "transfer": "transfer function",
    "catalogue": "catalogue",
    "covariance": "covariance",
    "stack": "stack",
    "null": "null test",
    "scoreboard": "scoreboard",
    "gains": "table of gains",
    "screen": "model of the ionosphere",
}

#: The dimensions along which a spectrum has its bins.
BIN_DIMS = ("frequency", "multipole", "k", "k_perp", "k_par", "ell", "lag")

# The variable by which each kind of result is known.
_MARKS: dict[str, Kind] = {
    "null": "null",
    "power": "spectrum",
    "transfer": "transfer",
    "covariance": "covariance",
    "cutout": "stack",
    "redshift": "catalogue",
    "ranking": "scoreboard",
    "tec": "screen",
    "gain": "gains",
}

_COMPANIONS = ("WEIGHT", "FLAG")
_RECORDS = ("cosmology", "projection", "beam_shape")
_TRAVELLING = ("history", "cleaning", "scan_cleaning", "avoided", "frame", "pixels")


def kind_of(ds: xr.Dataset) -> Kind | None:
    """The kind of data that ``ds`` holds, if it is one of ours."""
    for kind, (name, dims) in LAYOUTS.items():
        if name in ds and set(dims) <= set(ds.variables[name].dims):
            return kind
    return next((kind for name, kind in _MARKS.items() if name in ds.data_vars), None)


def layout_of(ds: xr.Dataset) -> tuple[str, tuple[str, ...]]:
    """The main variable of a measurement, and the dimensions that verbs work along."""
    kind = kind_of(ds)
    return LAYOUTS[kind if kind in LAYOUTS else "flat"]


def as_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """A Dataset as it is; a DataArray as the main variable of one."""
    if isinstance(data, xr.Dataset):
        return data
    if not isinstance(data, xr.DataArray):
        raise InputError(
            f"expected xarray data, not {type(data).__name__}; wrap an array with xs.cube or xs.box"
        )
    # Many results run along frequency, so that alone does not make a named array a spectrum.
    layouts = [v for kind, v in LAYOUTS.items() if kind != "global" or data.name is None]
    name = next((n for n, dims in layouts if set(dims) <= set(data.dims)), data.name)
    ds = data.to_dataset(name=name or "SKY", promote_attrs=False)
    ds = ds.reset_coords([name for name in _COMPANIONS if name in ds.coords])
    return ds.assign_attrs({key: data.attrs[key] for key in _TRAVELLING if key in data.attrs})


def as_dataarray(ds: xr.Dataset, name: str) -> xr.DataArray:
    """The variable ``name``, with weights and flags as coordinates: undoes `as_dataset`."""
    array = ds.set_coords([name for name in _COMPANIONS if name in ds])[name]
    return array.assign_attrs({key: ds.attrs[key] for key in _TRAVELLING if key in ds.attrs})


def require_kind(ds: xr.Dataset, verb: str, kinds: tuple[Kind, ...]) -> None:
    """Refuse data of any other kind."""
    if (kind := kind_of(ds)) not in kinds:
        any_cube = CUBES if set(CUBES) <= set(kinds) else ()
        wanted = " or ".join(dict.fromkeys("cube" if k in any_cube else NOUNS[k] for k in kinds))
        found = f"a {NOUNS[kind]}" if kind else f"data with dimensions {tuple(ds.dims)}"
        raise InputError(f"{verb} needs a {wanted}, not {found}; see xs.open, xs.cube and xs.box")


def checked(ds: xr.Dataset, verb: str, kinds: tuple[Kind, ...]) -> xr.Dataset:
    """``ds`` in the types that kernels expect, once its metadata are seen to suit ``verb``."""
    require_kind(ds, verb, kinds)
    if (kind := kind_of(ds)) not in LAYOUTS:
        return ds
    name, dims = LAYOUTS[kind]
    # Plain variables, since making a DataArray of each takes longer than a small verb's work.
    own = ds.variables
    if lazy := [key for key in ds.coords if own[key].chunks is not None]:
        ds = ds.assign_coords({key: _loaded(own[key]) for key in lazy})
    for dim in dims:
        _check_coordinate(ds, dim)
    if own[name].dtype.kind not in ("fiuc" if kind == "visibilities" else "fiu"):
        raise InputError(f"{name} holds {ds[name].dtype} values; {verb} needs real numbers")
    for companion in _COMPANIONS:
        if companion in ds and not set(own[companion].dims) <= set(own[name].dims):
            raise InputError(f"{companion} has a dimension that {name} lacks; select along it")
    dtypes = {key: storage_dtype(own[key].dtype) for key in (name, "WEIGHT") if key in ds}
    dtypes |= {"FLAG": np.dtype(bool)} if "FLAG" in ds else {}
    return ds.assign({k: own[k].astype(t) for k, t in dtypes.items() if own[k].dtype != t})


def _loaded(coordinate: xr.Variable) -> xr.Variable:
    """``Dataset.chunk`` makes even coordinates lazy. They set shapes, so they are read now."""
    on_cluster = "distributed" in sys.modules and sys.modules["distributed"].futures_of(
        coordinate.data
    )
    return coordinate.compute(scheduler=None if on_cluster else "synchronous")


def _check_coordinate(ds: xr.Dataset, dim: str) -> None:
    name = "cell_ids" if dim == "cell" else dim
    if name not in ds.coords and dim not in ("antenna_name", "baseline_id"):
        makers = "xs.scan" if dim == "time" else "xs.cube or xs.box"
        raise InputError(f"the data have no {name} coordinate; build them with {makers}")
    if not ds.sizes[dim]:
        raise InputError(f"the data are empty along {dim}; check the limits of the selection")
    if dim == "frequency":
        checked_frequency(ds.variables[dim].values)
    if dim == "time" and not _are_times(ds.variables[dim].values):
        raise InputError(
            "every time must be a date or a number of seconds; drop those that are not"
        )


def _are_times(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiumM" and bool(np.isfinite(values).all())


def storage_dtype(dtype: np.dtype) -> np.dtype:
    """Native single precision for data that are no more precise than that, otherwise double."""
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def pixel_dims(sky: xr.DataArray) -> tuple[Hashable, ...]:
    """The dimensions across the sky, in the array's own order."""
    return tuple(dim for dim in sky.dims if dim in ("y", "x", "cell"))


def extra_dims(ds: xr.Dataset) -> list[Hashable]:
    """Dimensions of the main variable that verbs loop over."""
    kind = kind_of(ds)
    if kind not in LAYOUTS:
        return [dim for dim in ds.power.dims if dim not in BIN_DIMS] if kind == "spectrum" else []
    name, dims = LAYOUTS[kind]
    return [dim for dim in ds.variables[name].dims if dim not in dims]


def measured(ds: xr.Dataset) -> xr.Dataset:
    """The main variable with its weights and flags, and no other data."""
    return ds[[name for name in (layout_of(ds)[0], *_COMPANIONS) if name in ds]]


def voxels_of(cube: xr.Dataset) -> xr.Dataset:
    """The coordinates that say which voxels ``cube`` has, and no others."""
    names = ("frequency", "y", "x", "z", "cell_ids", "projection", "cosmology")
    coords = {name: cube[name].variable for name in names if name in cube.coords}
    return xr.Dataset(coords=coords, attrs={k: v for k, v in cube.attrs.items() if k == "frame"})


def as_block(ds: xr.Dataset, dims: tuple[Hashable, ...]) -> Block:
    """The plain arrays of an in-memory cube or box, with axes in the order ``dims``."""
    names = ("SKY", *_COMPANIONS)
    return Block(*(ds[name].variable.set_dims(dims).data if name in ds else None for name in names))


def good_values(ds: xr.Dataset) -> xr.DataArray:
    """Where the main variable is not missing, lazily if it is lazy."""
    values = ds[layout_of(ds)[0]]
    block = Block(values.variable, *map(ds.variables.get, _COMPANIONS))
    good = block.passes(np.isfinite(block.values)).transpose(*values.dims)
    return xr.DataArray(good, values.coords)


def ascending(ds: xr.Dataset) -> xr.Dataset:
    """``ds`` with its axes in ascending order; a view where an axis only needs reversing."""
    return ds.isel(_sorting(ds))


def in_order_of(result: xr.Dataset, ds: xr.Dataset) -> xr.Dataset:
    """``result``, whose axes ascend, with them running as those of ``ds`` do."""
    back = {k: v if isinstance(v, slice) else v.argsort() for k, v in _sorting(ds).items()}
    return result.isel(back, missing_dims="ignore")


def _sorting(ds: xr.Dataset) -> dict[Hashable, slice | np.ndarray]:
    order: dict[Hashable, slice | np.ndarray] = {}
    axes = {"time", "frequency"} if kind_of(ds) in WATERFALLS else {"frequency", *"xyz", "cell"}
    for dim in axes & set(ds.dims):
        values = ds["cell_ids" if dim == "cell" else dim].variable.values
        falls = values[1:] < values[:-1]
        if falls.any():
            order[dim] = slice(None, None, -1) if falls.all() else values.argsort(kind="stable")
    return order


def labels_of(ds: xr.Dataset) -> str:
    """Which step ``ds`` is along the dimensions, and of the tree, that a verb loops over."""
    scalars = {k: v for k, v in ds.coords.items() if not v.ndim and k not in _RECORDS}
    return ", ".join(sorted(f"{name}={value.values}" for name, value in scalars.items()))


def standings(board: xr.Dataset) -> xr.Dataset:
    """A scoreboard as the mean over its realizations, with the best method first."""
    if "realization" in board.dims:
        board = board.mean("realization", keep_attrs=True).where(board.ranking.notnull())
    board = board if "method" in board.dims else board.expand_dims("method")
    return board.isel(method=board.ranking.values.argsort(kind="stable"))
