"""The `clean` verb."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.coordinates import grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import CUBES, WATERFALLS, as_dataset, extra_dims, kind_of, pixel_dims
from xska21.core.verb import verb
from xska21.foregrounds.method import METHODS, Cleaner
from xska21.foregrounds.scans import clean_scan
from xska21.foregrounds.steps import Step, recorded_steps, take_step
from xska21.foregrounds.visibilities import clean_visibilities


@verb(*CUBES, *WATERFALLS, whole=lambda _: ["n_modes"])
def clean(
    cube: xr.Dataset,
    /,
    method: str | Cleaner | Sequence[str | Cleaner] | None = None,
    *,
    like: xr.Dataset | None = None,
    **options: Any,
) -> xr.Dataset:
    """Remove the foregrounds from a cube or visibilities; or from a scan, its 1/f noise.

    Parameters
    ----------
    cube
        A flat or HEALPix cube; a scan, which is cleaned a dish and a stretch at a time; or
        visibilities, which take ``"wedge"`` (their default) or ``"gpr"``.
    method
        A method's name (``"pca"`` by default), any `~xska21.foregrounds.Cleaner`, or a list of
        those to apply in turn.
    like
        A cleaned cube with the same channels, whose fit is applied in place of a new one.
    **options
        Options of the named method, such as ``n_modes``.

    Returns
    -------
    xarray.Dataset
        ``SKY`` is the residual and ``FOREGROUND`` what was removed; both are NaN where data
        are missing. The method's fit comes with them: for PCA, ``mixing_matrix``,
        ``eigenvalues``, ``mean_spectrum``, ``channel_weight`` and ``n_modes``. A scan has its
        residual in ``SPECTRUM``, and of the fit only ``n_modes``; visibilities have theirs in
        ``VISIBILITY``.
    """
    if "n_modes" in cube.dims:
        raise InputError("the cube was cleaned with several n_modes; select one to clean it again")
    if kind_of(cube) == "visibilities":
        if like is not None:
            raise InputError("like= is for cubes; each baseline has its own fit")
        return clean_visibilities(cube, method or "wedge", options)
    methods = METHODS.chain("pca" if method is None else method, options, cube)
    if kind_of(cube) == "scan":
        if like is not None:
            raise InputError("like= is for cubes; each dish and stretch of a scan has its own fit")
        return clean_scan(cube, methods)
    steps = [Step(each) for each in methods] if like is None else _steps_of(like, cube)
    named = [type(each) for each in methods]
    if like is not None and (
        options or (method is not None and named != [type(s.method) for s in steps[-len(named) :]])
    ):
        raise InputError("like= brings its own method and options; give one or the other")
    return functools.reduce(take_step, steps, cube)


def _steps_of(like: xr.Dataset, cube: xr.Dataset) -> list[Step]:
    steps = []
    for step, record in recorded_steps(_on_channels_of(cube, like), "like="):
        fit: Any = step.fit if is_dask_collection(cube) else computed(step.fit)
        if any(map(pixel_dims, fit.values())) and record["grid"] != grid_fingerprint(cube):
            raise InputError(
                f"the fit of {record['method']} varies across the sky, and like= has other "
                "pixels than the cube; select the same ones in both"
            )
        steps.append(Step(step.method, fit))
    return steps


def _on_channels_of(cube: xr.Dataset, like: xr.Dataset) -> xr.Dataset:
    like = as_dataset(like)
    if extra := extra_dims(like):
        raise InputError(f"like= has a {extra[0]} dimension that the cube lacks; select along it")
    ours, theirs = cube.frequency.values, np.atleast_1d(like.coords.get("frequency", []))
    if len(ours) != len(theirs) or not np.allclose(np.sort(ours), np.sort(theirs), rtol=1e-9):
        raise InputError("like= has other channels than the cube; select the same ones in both")
    if not np.array_equal(ours.argsort(), theirs.argsort()):
        like = like.isel(frequency=theirs.argsort()[ours.argsort().argsort()])
    like = like.reset_coords([name for name in ["n_modes"] if name in like.coords])
    lent = [
        name
        for name, coord in like.coords.items()
        if not coord.ndim or (name in cube.coords and name not in ("y", "x", "cell_ids"))
    ]
    return like.drop_vars(lent).assign_coords(frequency=cube.frequency.variable)
