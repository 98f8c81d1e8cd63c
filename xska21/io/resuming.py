"""A zarr store that is written one realization at a time, and survives being killed.

The work lies in a folder beside the store, with a mark for each realization that is whole. It takes
the store's name only when all are, so nothing that is unfinished can be opened.
"""

import shutil
import tempfile
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from xska21.core.errors import InputError
from xska21.core.graph import shared
from xska21.io.atomic import require_free
from xska21.io.formats import format_of
from xska21.io.stores import open_nodes, write_store

_DIM = "realization"


def write_resumably(ds: xr.Dataset, target: Path, overwrite: bool) -> None:
    """Compute and write those realizations of ``ds`` that earlier calls did not."""
    if format_of(target) != "zarr" or _DIM not in ds.dims:
        raise InputError(f"resume=True needs a .zarr store, and a Dataset with a {_DIM} dimension")
    require_free(target, overwrite=True)
    work = target.absolute().with_name(f"{target.name}.partial")
    store, marks = work / "store.zarr", work / "finished"
    lazy = {
        name: values.variable.chunk(dict.fromkeys(values.dims, -1) | {_DIM: 1})
        for name, values in ds.data_vars.items()
        if values.chunks and _DIM in values.dims and values.dtype.kind in "biufc"
    }
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".xska21-", dir=target.parent) as scratch:
        blank = _blank_store(ds, lazy, Path(scratch) / store.name)
        if not overwrite and _matches(target, blank, lazy, refuse=target):
            return
        if not _matches(store, blank, lazy, refuse=None if overwrite else work):
            # The marks go first, so that none can outlive its store.
            for stale in filter(Path.exists, (marks, store)):
                shutil.rmtree(stale)
            work.mkdir(exist_ok=True)
            blank.rename(store)
    marks.mkdir(exist_ok=True)
    finished = {mark.name for mark in marks.iterdir()}
    _fill(store, marks, lazy, [row for row in range(ds.sizes[_DIM]) if str(row) not in finished])
    _publish(store, target, overwrite)


def _blank_store(ds: xr.Dataset, lazy: dict[Hashable, xr.Variable], path: Path) -> Path:
    """A store with all of ``ds`` but the values of the ``lazy`` variables."""
    unwritten = {
        name: (values.dims, da.empty(values.shape, dtype=values.dtype, chunks=-1), values.attrs)
        for name, values in lazy.items()
    }
    encoding = {name: {"chunks": v.data.chunksize} for name, v in lazy.items() if v.ndim}
    write_store(
        ds.drop_vars(lazy).compute().assign(unwritten), path, compute=False, encoding=encoding
    )
    return path


def _matches(path: Path, blank: Path, lazy: Any, refuse: Path | None) -> bool:
    """Whether a store was begun like ``blank``. If it was not, the path ``refuse`` is blamed."""
    if not path.exists():
        return False
    found, wanted = open_nodes(path)["/"], open_nodes(blank)["/"]
    names = sorted({*found.variables, *wanted.variables}, key=str)
    other = [
        name
        for name in names
        if name not in found
        or name not in wanted
        or not _same(found.variables[name], wanted.variables[name], name in lazy)
    ]
    other.sort(key=lambda name: name not in wanted.coords)
    attrs = (found.attrs, wanted.attrs)
    other += [key for key in attrs[0] | attrs[1] if len({repr(a.get(key)) for a in attrs}) > 1]
    if other and refuse:
        raise InputError(
            f"{refuse} holds another run, whose {other[0]} differs; repeat the call that made it, "
            "choose another name, or give overwrite=True"
        )
    return not other


def _same(first: xr.Variable, second: xr.Variable, in_form: bool) -> bool:
    if in_form:
        return (first.sizes, first.dtype, first.attrs) == (second.sizes, second.dtype, second.attrs)
    return first.compute().identical(second.compute())


def _fill(store: Path, marks: Path, lazy: dict[Hashable, xr.Variable], rows: list[int]) -> None:
    if not (rows and lazy):
        return
    group, name = zarr.open_group(store, mode="r+", use_consolidated=False), f"write-{uuid4().hex}"
    places = shared([(group[str(key)], values.dims.index(_DIM)) for key, values in lazy.items()])
    arrays = [values.data for values in lazy.values()]
    chunks = list(zip(*(flatten(array.__dask_keys__()) for array in arrays), strict=True))
    tasks: dict[Any, Any] = {
        (name, n): Task(
            (name, n), _write, TaskRef(places.key), marks, row, *map(TaskRef, chunks[row])
        )
        for n, row in enumerate(rows)
    }
    needed: list[Any] = [places, *arrays]
    graph = HighLevelGraph.from_collections(name, tasks, needed)
    da.Array(graph, name, [(1,) * len(rows)], meta=np.empty(0, bool)).compute()


def _write(places: Sequence[Any], marks: Path, row: int, *chunks: np.ndarray) -> np.ndarray:
    for (array, axis), chunk in zip(places, chunks, strict=True):
        array[(slice(None),) * axis + (slice(row, row + 1),)] = chunk
    (marks / str(row)).touch()
    return np.ones(1, bool)


def _publish(store: Path, target: Path, overwrite: bool) -> None:
    # What zarr was writing when it was killed.
    for scrap in list(store.rglob("*.partial")):
        scrap.unlink()
    require_free(target, overwrite)
    if target.exists():
        target.rename(store.with_name(f"replaced-{uuid4().hex}"))
    store.rename(target)
    shutil.rmtree(store.parent)
