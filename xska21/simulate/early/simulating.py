"""The `reionization` function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task

from xska21.core.backend import Array, namespace
from xska21.core.graph import picked, refer_to, shared
from xska21.core.options import built, require_known
from xska21.core.provenance import with_history
from xska21.core.threads import as_task, serial_blas
from xska21.simulate.early.initial import fingerprint, starting_point
from xska21.simulate.early.plan import Plan, checked_redshifts
from xska21.simulate.early.realization import realize
from xska21.simulate.early.tables import UNITS, parameter_coords
from xska21.sky.early.astrophysics import Astrophysics

if TYPE_CHECKING:
    from astropy.cosmology import FLRW


def reionization(
    shape: int | tuple[int, int, int] | None = None,
    /,
    *,
    size: Any = None,
    redshift: Any = None,
    light_cone: Any = None,
    astrophysics: Astrophysics | Mapping[str, Any] | None = None,
    table: Any = None,
    seed: int = 0,
    initial_density: Any = None,
    saturated: bool = False,
    redshift_space: bool = True,
    fields: str | Sequence[str] = ("density", "neutral_fraction"),
    gpu: bool = False,
    cosmology: "str | FLRW | None" = None,
    **parameters: Any,
) -> xr.Dataset:
    """The 21-cm signal of Cosmic Dawn and reionization, in boxes or along a light cone.

    It is made at once, unless there is a ``table`` or the initial density is lazy.

    Parameters
    ----------
    shape, size
        The cells along each side of the periodic box, and its length in Mpc: one number or three.
        By default there are 64, of 2 Mpc each.
    redshift
        From 3 to 50, and 8 by default. A list gives a dimension ``redshift``, in the same order.
    light_cone
        In place of ``redshift``, those of a cone's two ends. The box repeats along it.
    astrophysics, **parameters
        An `~xska21.sky.Astrophysics`, and any changes to it.
    table
        Parameters that vary, as the columns of a Dataset, a DataFrame or a dict. Each row is a
        lazy ``realization`` with a seed of its own, which a column ``seed`` may give.
    seed
        Of the initial density; or with a table, of its seeds.
    initial_density
        In place of a seed: each cell's mean linear overdensity, grown to z = 0, as an array or a
        box. The result is on its device.
    saturated
        Take the gas to be far hotter than the CMB, and leave out X-rays and Lyman-α.
    redshift_space
        Move ``SKY`` along ``z`` by the velocity of the gas. The other fields stay in real space.
    fields
        What to keep beside ``SKY``, from ``"density"``, ``"neutral_fraction"``, ``"velocity"``,
        and the neutral gas's ``"spin_temperature"`` and ``"kinetic_temperature"``.
    gpu
        Run on the GPU, with CuPy. A seed gives the same universe there.
    cosmology
        As for `~xska21.cube`.

    Returns
    -------
    xarray.Dataset
        ``SKY`` in K and the other fields, with the parameters and the seed as coordinates. The
        box's own ``mean_neutral_fraction`` and the UV ``luminosity_function`` are given at each
        redshift ``epoch``; ``thomson_depth`` is that of the same history.
    """
    require_known(parameters, UNITS, "parameter")
    model = built(Astrophysics, {} if astrophysics is None else astrophysics, "astrophysics")
    model = replace(model, **parameters)
    varied = parameter_coords(model, seed, table, parameters)
    grid, initial = starting_point(shape, size, initial_density, cosmology, gpu)
    plan = Plan(
        grid=grid,
        redshifts=checked_redshifts(redshift, light_cone),
        is_cone=light_cone is not None,
        saturated=saturated,
        redshift_space=redshift_space,
        fields=tuple(dict.fromkeys(["SKY", *np.ravel(fields).tolist()])),
        like=namespace(initial).empty(0),
    )
    initial = None if initial_density is None else initial
    arrays = _arrays(plan, varied, initial)
    extra = ("realization",) * (table is not None)
    variables = {
        name: (extra + dims, array, {"units": units})
        for (name, (dims, units)), array in zip(plan.layout().items(), arrays, strict=True)
    }
    ds = xr.Dataset(variables, plan.coords() | varied)
    options: dict[str, Any] = {
        "size": plan.sides,
        "light_cone" if plan.is_cone else "redshift": plan.redshifts.tolist(),
    }
    options |= {"seed": seed} if initial is None else {"initial_density": fingerprint(initial)}
    options |= {"saturated": saturated, "redshift_space": redshift_space}
    options |= {k: v for k, v in vars(model).items() if v != getattr(Astrophysics, k)}
    ds = ds if initial is None else ds.drop_vars("seed")
    return with_history(ds, xr.Dataset(), "simulate.reionization", [plan.shape], options)


def _arrays(plan: Plan, varied: dict[str, xr.Variable], initial: Array | None) -> Sequence[Array]:
    """The variables of the plan's layout: now, or from one task for each realization."""
    outer = varied["seed"].shape
    columns = {name: np.broadcast_to(varied[name].values, outer) for name in (*UNITS, "seed")}

    def row(index: tuple[int, ...]) -> dict[str, Any]:
        return {name: column[index].item() for name, column in columns.items()}

    if not outer and not is_dask_collection(initial):
        with serial_blas():
            return realize(plan, initial, row(()))
    name, sizes = f"reionization-{uuid4().hex}", xr.Dataset(coords=plan.coords()).sizes
    given, needed = refer_to(
        [shared(plan), initial if is_dask_collection(initial) else shared(initial)]
    )
    tasks: dict[Any, Any] = {
        (name, *index): Task((name, *index), as_task, _in_one_chunk, *given, row(index), len(outer))
        for index in np.ndindex(outer)
    }
    graph, arrays = HighLevelGraph.from_collections(name, tasks, needed), []
    for number, (dims, _) in enumerate(plan.layout().values()):
        chunks = [*((1,) * rows for rows in outer), *((sizes[dim],) for dim in dims)]
        meta = namespace(plan.like).empty((0,) * len(chunks), np.float32)
        arrays.append(picked(graph, name, number, chunks, meta, len(outer)))
    return arrays


def _in_one_chunk(plan: Plan, initial: Array | None, row: dict[str, Any], axes: int) -> list[Array]:
    return [array.reshape((1,) * axes + array.shape) for array in realize(plan, initial, row)]
