"""Finished chains as a tree in ArviZ's layout, which says whether they converged."""

import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.errors import ConvergenceWarning
from xska21.core.parameters import flattened
from xska21.inference.checkpoints import Record
from xska21.numerics.convergence import effective_size, r_hat

_HIGHEST_R_HAT, _FEWEST_DRAWS = 1.05, 100
# The statistics of a step that are true when it went wrong.
_FAULTS = {"diverging": "diverged", "unsolved": "were not solved to their tolerance"}


def labelled_draws(
    records: Sequence[Record], layout: Mapping[str, tuple[tuple[str, ...], str]], coords: Any = None
) -> dict[str, xr.Dataset]:
    """``posterior`` and ``sample_stats``. The ``layout`` has each one's dimensions and unit."""
    groups = {}
    for group in ("posterior", "sample_stats"):
        variables = {}
        for name in getattr(records[0], group):
            dims, unit = layout.get(name, ((), "1"))
            values = np.stack([getattr(record, group)[name] for record in records])
            variables[name] = xr.Variable(("chain", "draw", *dims), values, {"units": unit})
        ds = xr.Dataset(variables, coords if group == "posterior" else None)
        if variables:
            groups[group] = ds.assign_coords({d: np.arange(ds.sizes[d]) for d in ("chain", "draw")})
    return groups


def mean_and_deviation(records: Sequence[Record], name: str, like: Array) -> tuple[Array, Array]:
    """Of one map over every draw of every chain, on the device of ``like``."""
    count = len(records) * len(next(iter(records[0].posterior.values())))
    xp = namespace(like)
    mean, square = xp.stack([beside(each.sums[name], like) for each in records]).sum(0) / count
    return mean, xp.sqrt(xp.maximum(square - mean**2, 0) * count / (count - 1))


def posterior_tree(
    groups: Mapping[str, xr.Dataset], root: xr.Dataset, held: Sequence[str] = ()
) -> xr.DataTree:
    """The ``groups`` under ``root``, with ``converged`` and the ``diagnostics`` behind it.

    Those leave out any numbers that are ``held``, and so never move.
    """
    # A parameter that has no data is NaN throughout.
    draws = flattened(groups["posterior"]).dropna("parameter", how="all")
    draws = draws.isel(parameter=~draws.indexes["parameter"].isin(held))
    found = {"r_hat": r_hat(draws.values), "ess": effective_size(draws.values)}
    diagnostics = xr.Dataset(
        {name: ("parameter", values, {"units": "1"}) for name, values in found.items()},
        {"parameter": draws.parameter.variable},
    )
    faults = _faults(diagnostics, groups.get("sample_stats", xr.Dataset()))
    if faults:
        message = f"the chains have not converged: {'; '.join(faults)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=caller())
        root = root.assign_attrs(convergence=message)
    root = root.assign(converged=xr.Variable((), not faults, {"units": "1"}))
    return xr.DataTree.from_dict({"/": root, **groups, "diagnostics": diagnostics})


def _faults(diagnostics: xr.Dataset, stats: xr.Dataset) -> list[str]:
    # A parameter that never moved has neither figure, and counts as the worst.
    spread, size = diagnostics.r_hat.fillna(np.inf), diagnostics.ess.fillna(0)
    faults = [
        f"{int(stats[name].sum())} steps {words}"
        for name, words in _FAULTS.items()
        if name in stats and stats[name].any()
    ]
    if spread.max() > _HIGHEST_R_HAT:
        faults += [f"R-hat of {spread.idxmax().item()} is {float(spread.max()):.2f}"]
    if size.min() < _FEWEST_DRAWS:
        worst = f"{size.idxmin().item()} has {float(size.min()):.0f} effective draws"
        faults += [f"{worst}, so ask for more draws"]
    return faults


def caller() -> int:
    """The stack level of the first frame outside the library."""
    package = str(Path(__file__).parents[1])
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((n for n, name in enumerate(files, 1) if not name.startswith(package)), 1)
