"""The "solve" of reduce, solve, apply: one call that runs at once or joins a dask graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import product
from operator import getitem
from typing import Any, TypeAlias
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask._task_spec import convert_legacy_graph
from dask.base import is_dask_collection
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.utils import funcname
from numpy.typing import DTypeLike

from xska21.core.backend import Array, beside, namespace
from xska21.core.threads import as_task, in_parallel, serial_blas

#: A small result, or the `Delayed` that will become it.
Solution: TypeAlias = Any

_SOLVED = "solved-"
_GATE = f"{_SOLVED}gate-"


def solution_name(function: Callable[..., Any]) -> str:
    """A fresh name for tasks whose results `after` reuses and never recomputes."""
    return f"{_SOLVED}{funcname(function).strip('_')}-{uuid4().hex}"


def solve(function: Callable[..., Any], *args: Any) -> Solution:
    """``function(*args)``: now if every argument is in memory, otherwise as one task.

    Lazy arguments (solutions, dask arrays, Datasets) reach the function whole and computed.
    """
    if not any(map(is_dask_collection, args)):
        with serial_blas():
            return function(*args)
    return later(function, *args)


def later(function: Callable[..., Any], *args: Any) -> Delayed:
    """``function(*args)`` as one task, even if every argument is in memory."""
    name = solution_name(function)
    references, collections = refer_to(args)
    task = Task(name, as_task, function, *references)
    return Delayed(name, HighLevelGraph.from_collections(name, {name: task}, collections))


def shared(value: Any) -> Delayed:
    """``value`` under one key, so that a graph holds it once.

    It is data and not a task: dask's local scheduler may leave a task with no inputs until last,
    and meanwhile fill memory with the other inputs of everything that needs it.
    """
    name = solution_name(shared)
    return Delayed(name, HighLevelGraph.from_collections(name, {name: DataNode(name, value)}))


def made_once(array: da.Array) -> da.Array:
    """``array``, which `after` keeps from pass to pass because it is costly to make again."""
    return array.map_blocks(_first, None, name=solution_name(made_once), meta=array._meta)


def solve_each(function: Callable[..., Any], items: Sequence[Any], *args: Any) -> list[Solution]:
    """``function(item, *args)`` for every item, in parallel."""
    if any(map(is_dask_collection, args)):
        return [solve(function, item, *args) for item in items]
    return in_parallel(lambda item: function(item, *args), items)


def computed(item: Any) -> Any:
    """``item`` in memory. Verbs use it on lazy options, so that NumPy in gives NumPy out."""
    return item.compute() if is_dask_collection(item) else item


def refer_to(args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Task arguments that stand for ``args``, and the dask collections that they need."""
    collections: list[Any] = []

    def refer(arg: Any) -> Any:
        if not is_dask_collection(arg):
            return arg
        if isinstance(arg, xr.Dataset):
            lazy = {k: (v.dims, v.attrs) for k, v in arg.data_vars.items() if v.chunks is not None}
            arrays = [refer(arg[name].data) for name in lazy]
            return Task(None, _assemble, arg.drop_vars(lazy).compute(), lazy, *arrays)
        if isinstance(arg, da.Array):
            arg = arg.rechunk(-1, method="tasks")
        collections.append(arg)
        return TaskRef(next(flatten(arg.__dask_keys__())))

    return [refer(arg) for arg in args], collections


def _assemble(rest: xr.Dataset, labels: Mapping[Hashable, Any], *arrays: Array) -> xr.Dataset:
    pairs = zip(labels.items(), arrays, strict=True)
    return rest.assign({name: (dims, array, attrs) for (name, (dims, attrs)), array in pairs})


def part_of(
    solution: Solution, name: str, shape: Sequence[int], like: Array, dtype: DTypeLike = float
) -> Array:
    """The attribute ``name`` of a solution, as an array on the device of ``like``."""
    target = namespace(like).empty((0,) * len(shape), dtype)
    return array_of(solve(_extract, solution, name, tuple(shape), target), shape, target)


def array_of(
    solution: Solution, shape: Sequence[int], like: Array, dtype: DTypeLike | None = None
) -> Array:
    """A solution that is an array, on the device of ``like`` and by default of its type."""
    if not isinstance(solution, Delayed):
        return solution
    meta = namespace(like).empty((0,) * len(shape), like.dtype if dtype is None else dtype)
    return da.from_delayed(solution, tuple(shape), dtype=meta.dtype, meta=meta)


def _extract(solution: Any, name: str, shape: tuple[int, ...], target: Array) -> Array:
    return beside(np.asarray(getattr(solution, name), target.dtype).reshape(shape), target)


def picked(
    graph: HighLevelGraph,
    name: str,
    number: int,
    chunks: Sequence[Sequence[int]],
    meta: Array,
    axes: int | None = None,
) -> da.Array:
    """The array whose chunks are item ``number`` of what each task of layer ``name`` returns.

    The tasks may be numbered along only the first few ``axes``.
    """
    part = f"output-{uuid4().hex}"
    picks: dict[Any, Any] = {
        (part, *index): Task((part, *index), getitem, TaskRef((name, *index[:axes])), number)
        for index in product(*(range(len(sizes)) for sizes in chunks))
    }
    whole = HighLevelGraph({**graph.layers, part: picks}, {**graph.dependencies, part: {name}})
    return da.Array(whole, part, chunks, meta=meta)


def after(ds: xr.Dataset, *solutions: Solution) -> xr.Dataset:
    """``ds``, read afresh once the solutions are known.

    Two passes that share dask keys keep every chunk in memory from the first to the second.
    Here the tasks behind ``ds`` are copied under new keys, back to earlier solutions, and the
    first of them wait. The copy is a plain graph, so slicing or rechunking cannot undo it.
    """
    _, awaited = refer_to(solutions)
    arrays: dict[Any, Any] = {
        name: values.data for name, values in ds.data_vars.items() if values.chunks
    }
    if not (awaited and arrays):
        return ds
    token = uuid4().hex
    gate = f"{_GATE}{token}"
    copies, renamed = _copy_tasks(list(arrays.values()), _turnstiles(ds, token), gate, token)
    # It opens last. What two gates let through at once is not interleaved, and fills memory.
    needed = {str(key) for task in copies.values() for key in task.dependencies} - {gate}
    sources = HighLevelGraph.merge(*[array.dask for array in arrays.values()])
    awaited += [Delayed(key, sources) for key in sorted(needed) if key.startswith(_GATE)]
    signal = Task(gate, _ignore, *[TaskRef(next(flatten(c.__dask_keys__()))) for c in awaited])
    opened: Any = Delayed(gate, HighLevelGraph.from_collections(gate, {gate: signal}, awaited))
    layer = f"reread-{token}"
    graph = HighLevelGraph.from_collections(layer, copies, [*arrays.values(), opened])
    # Otherwise dask fuses a solved array into its first reader, and the copies find it gone.
    solved = {name for name in graph.layers if name.startswith(_SOLVED)}
    graph = HighLevelGraph(
        graph.layers, {**graph.dependencies, layer: graph.dependencies[layer] | solved}
    )
    return ds.assign(
        {
            name: ds[name].variable.copy(deep=False, data=_aliased(array, renamed, graph, layer))
            for name, array in arrays.items()
        }
    )


def _turnstiles(ds: xr.Dataset, token: str) -> dict[Any, Any]:
    """For each chunk of some visibilities' variables, a key that those in the same place share.

    Reads that wait on it run together. Left to dask's order, all of one variable may be read
    before the first chunk of another, which fills memory.
    """
    chunks, found = ds["VISIBILITY"].variable.chunksizes if "VISIBILITY" in ds else {}, {}
    for values in (ds[name].variable for name in ds.data_vars) if chunks else ():
        places = {
            dim: np.searchsorted(np.cumsum(chunks.get(dim, ())), np.cumsum(own) - own, "right")
            for dim, own in values.chunksizes.items()
        }
        for key in flatten(values.data.__dask_keys__()) if places else ():
            at = {dim: int(places[dim][i]) for dim, i in zip(values.dims, key[1:], strict=True)}
            found[key] = (f"turnstile-{token}", *(at.get(dim, 0) for dim in chunks))
    return found


def _copy_tasks(
    arrays: list[da.Array], turnstiles: dict[Any, Any], gate: str, token: str
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Copies of the tasks behind ``arrays``, and the new key of each old one."""
    wanted = list(flatten([array.__dask_keys__() for array in arrays]))
    merged = HighLevelGraph.merge(*[array.dask for array in arrays]).cull(set(wanted))
    graph = convert_legacy_graph(merged.to_dict())
    renamed: dict[Any, Any] = {}
    while wanted:
        key = wanted.pop()
        name, *index = key if isinstance(key, tuple) else (key,)
        if key not in renamed and _worth_repeating(str(name), graph.get(key)):
            new_name = f"{dask.utils.key_split(name)}-{dask.base.tokenize(name)[:8]}{token[:24]}"
            renamed[key] = (new_name, *index) if index else new_name
            wanted.extend(graph[key].dependencies)
    wanted = [key for key in turnstiles if key in renamed]
    while wanted:
        for source in renamed.keys() & graph[key := wanted.pop()].dependencies:
            # What several places need waits on the gate alone.
            if (known := turnstiles.get(source)) not in (gate, turnstiles[key]):
                turnstiles[source] = turnstiles[key] if known is None else gate
                wanted.append(source)
    copies: dict[Any, Any] = {}
    for key, new_key in renamed.items():
        node = graph[key]
        copy = node.substitute(renamed, key=new_key)
        if isinstance(node, Task) and renamed.keys().isdisjoint(node.dependencies):
            if (entry := turnstiles.get(key, gate)) != gate:
                copies[entry] = Task(entry, _ignore, TaskRef(gate))
            copy = Task(new_key, _first, copy, TaskRef(entry))
        copies[new_key] = copy
    return copies, renamed


def _worth_repeating(name: str, node: Any) -> bool:
    # Data held in the graph or on workers costs nothing to share, and a shuffle cannot run twice.
    computed = isinstance(node, Task | Alias) and not isinstance(node, DataNode)
    return computed and not name.startswith((_SOLVED, "rechunk-p2p"))


def _aliased(
    array: da.Array, renamed: Mapping[Any, Any], graph: HighLevelGraph, layer: str
) -> Array:
    name = f"again-{uuid4().hex}"
    aliases: dict[Any, Any] = {
        (name, *key[1:]): Alias((name, *key[1:]), renamed.get(key, key))
        for key in flatten(array.__dask_keys__())
    }
    whole = HighLevelGraph({**graph.layers, name: aliases}, {**graph.dependencies, name: {layer}})
    return da.Array(whole, name, array.chunks, meta=array._meta)


def _ignore(*_: Any) -> None:
    return None


def _first(value: Any, _: Any) -> Any:
    return value
