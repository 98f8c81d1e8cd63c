"""What every verb does around its own work: containers, checks, extra dimensions, history."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, Protocol, cast, overload

import xarray as xr

from xska21.core import msv4
from xska21.core.errors import InputError
from xska21.core.model import (
    LAYOUTS,
    WATERFALLS,
    Kind,
    as_dataarray,
    as_dataset,
    checked,
    extra_dims,
    kind_of,
)
from xska21.core.provenance import with_history

Options = ParamSpec("Options")


class Verb(Protocol[Options]):
    """A function of a Dataset that also takes a DataArray or a DataTree."""

    @overload
    def __call__(
        self, data: xr.Dataset, /, *args: Options.args, **kwargs: Options.kwargs
    ) -> xr.Dataset: ...

    @overload
    def __call__(
        self, data: xr.DataArray, /, *args: Options.args, **kwargs: Options.kwargs
    ) -> xr.DataArray | xr.Dataset: ...

    @overload
    def __call__(
        self, data: xr.DataTree, /, *args: Options.args, **kwargs: Options.kwargs
    ) -> xr.DataTree: ...


def verb(
    *kinds: Kind,
    whole: Callable[[dict[str, Any]], list[str]] = lambda _: [],
    adds: bool = False,
) -> Callable[[Callable[Concatenate[xr.Dataset, Options], xr.Dataset]], Verb[Options]]:
    """Make a verb of a function that handles one Dataset of ``kinds``, with no extra dimension.

    From the call's options, ``whole`` names any that it must see whole. If what it ``adds``
    beside the data is the point, even a DataArray gets a Dataset back.
    """

    def decorate(function: Callable[Concatenate[xr.Dataset, Options], xr.Dataset]) -> Verb[Options]:
        @functools.wraps(function)
        def call(data: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(data, xr.DataTree):
                return _over_tree(call, kinds, data, args, kwargs)
            ds = msv4.with_labels(checked(as_dataset(data), function.__name__, kinds))
            result = _over_extra_dims(function, ds, args, kwargs, whole(kwargs))
            result = with_history(result, ds, function.__name__, args, kwargs)
            kind = kind_of(result)
            if isinstance(data, xr.DataArray) and kind in LAYOUTS and not adds:
                return as_dataarray(result, LAYOUTS[kind][0])
            return result

        return cast("Verb[Options]", call)

    return decorate


def _over_tree(
    call: Callable[..., xr.Dataset],
    kinds: tuple[Kind, ...],
    tree: xr.DataTree,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> xr.DataTree:
    """The verb at each node that it suits; an option that is a tree gives its matching node."""
    members = dict(tree.subtree_with_keys)
    nodes = {path: node.to_dataset(inherit=False) for path, node in members.items()}
    suited = [path for path, ds in nodes.items() if kind_of(ds) in kinds]
    if not suited:
        raise InputError(
            f"no node of the tree holds data for {call.__name__}; select one that does"
        )
    for path in suited:
        options = {
            key: value[path].to_dataset() if isinstance(value, xr.DataTree) else value
            for key, value in kwargs.items()
        }
        node = members[path]
        labelled = msv4.dataset_of(node).assign_coords(tree_node=path)
        nodes[path] = call(labelled, *args, **options).drop_vars("tree_node", errors="ignore")
        # Children that describe samples that are gone have axes that the result need not share.
        for child in filter(msv4.is_child, node.children.values()):
            if not msv4.still_describes(nodes[child.relative_to(tree)], labelled, nodes[path]):
                nodes.pop(child.relative_to(tree))
    return xr.DataTree.from_dict(nodes, name=tree.name)


def _over_extra_dims(
    function: Callable[..., xr.Dataset],
    ds: xr.Dataset,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    whole: list[str],
) -> xr.Dataset:
    if not (dims := [dim for dim in extra_dims(ds) if dim not in whole]):
        return function(ds, *args, **kwargs)
    dim = dims[0]
    parts = [
        _over_extra_dims(
            function,
            ds.isel({dim: index}).assign_coords({} if dim in ds.coords else {dim: index}),
            args,
            {key: _select(key, value, ds, dim, index) for key, value in kwargs.items()},
            whole,
        )
        for index in range(ds.sizes[dim])
    ]
    shared = [k for k in ds.data_vars if dim not in ds[k].dims and _given_back(k, parts[0], ds)]
    along = [name for name, values in ds.coords.items() if dim in values.dims]
    joined = xr.concat(
        [part.drop_vars([*shared, *along, dim], errors="ignore") for part in parts],
        dim,
        data_vars="all",
        coords="minimal",
        compat="override",
        join="exact",
    )
    joined = joined.assign({name: parts[0][name].variable for name in shared})
    kept = [name for name in along if set(ds[name].dims) <= set(joined.dims)]
    joined = joined.assign_coords({name: ds[name].variable for name in kept})
    kind = kind_of(ds)
    order = ds[LAYOUTS[kind][0] if kind in LAYOUTS else "power"].dims
    return joined.assign(
        {k: v.variable.transpose(*order) for k, v in joined.items() if set(v.dims) == set(order)}
    )


def _given_back(name: Hashable, result: xr.Dataset, ds: xr.Dataset) -> bool:
    """Whether ``result`` has the variable as it was. Flags are added to, and scans weighed anew."""
    if name not in result or name == "FLAG":
        return False
    return kind_of(ds) not in WATERFALLS or result[name].data is ds[name].data


def _select(option: str, value: Any, ds: xr.Dataset, dim: Hashable, index: int) -> Any:
    """The part of an option that goes with one step along an extra dimension."""
    if not isinstance(value, xr.Dataset | xr.DataArray) or dim not in value.dims:
        return value
    if dim in value.indexes and dim in ds.indexes:
        if set(value.indexes[dim]) >= set(ds.indexes[dim]):
            return value.sel({dim: ds.indexes[dim][index]})
    elif value.sizes[dim] == ds.sizes[dim]:
        return value.isel({dim: index})
    raise InputError(f"{option}= does not match the data along {dim}; select the same part of both")
