"""`compare`: cleaning methods ranked on surveys whose truth is known."""

import json
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.provenance import with_history
from xska21.foregrounds import METHODS
from xska21.pipeline.entrants import Chain, Entries, entrants
from xska21.pipeline.progress import Progress
from xska21.pipeline.scoring import FIRST_MODE, Judge


def compare(
    survey: xr.Dataset | Iterable[xr.Dataset],
    /,
    methods: Entries = None,
    *,
    n_modes: int | Sequence[int] | None = None,
    progress: Progress = nullcontext,
) -> xr.Dataset:
    """Clean a simulated survey with each method, and rank them by how near they come to the truth.

    It runs at once, and holds the survey in memory, about 15 times over.

    Parameters
    ----------
    survey
        A cube with ``COMPONENTS``, from `~xska21.simulate.survey`. The truth is its HI and
        noise, and all else in ``SKY`` is foreground. Several surveys on one grid, such as
        other seeds, give a ``realization`` dimension, and are ranked by their mean.
    methods
        Names, pairs of a name and its options, or `~xska21.foregrounds.Cleaner` instances; or a
        mapping from labels to those. A list among them is a chain. By default, every registered
        method.
    n_modes
        For each named method that has this option. Several numbers enter it once for each.
    progress
        Given the name of each stage, returns the context to run it in.

    Returns
    -------
    xarray.Dataset
        Along ``method``: the ``ranking``, by ``error``; the ``radial_residual`` and
        ``angular_residual`` with their summaries; ``leakage``, ``loss``, ``run_time`` and
        ``n_modes``. A method that refuses the survey has NaN, and its ``reason``. Select one as
        ``board.sel({"method": "pca"})``, since ``method=`` is an option of ``sel`` itself.

    References
    ----------
    Spinelli et al. (2022), MNRAS 509, 2048.
    """
    field = entrants(methods, n_modes)
    is_one = isinstance(survey, xr.Dataset | xr.DataArray | np.ndarray) or not isinstance(
        survey, Iterable
    )
    surveys: Any = [survey] if is_one else survey
    rounds: list[xr.Dataset] = []
    reasons, first = dict.fromkeys(field, ""), xr.Dataset()
    for number, each in enumerate(surveys):
        suffix = "" if is_one else f", survey {number + 1}"
        with progress(f"Preparing{suffix}"):
            judge = Judge(each)
        if rounds and not judge.blank().coords.equals(rounds[0].drop_vars("method").coords):
            raise InputError("the surveys differ in their channels or sky; compare each by itself")
        first = first if rounds else xr.Dataset(attrs=each.attrs)
        scores = []
        for label, chain in field.items():
            with progress(f"{label}{suffix}"):
                score, reason = judge.score(chain, warm=bool(rounds))
            scores.append(score)
            reasons[label] = reasons[label] or reason
        rounds.append(_joined(scores, "method", np.array(list(field), object)))
    if not rounds:
        raise InputError("there is no survey to compare on; give one from xs.simulate.survey")
    board = rounds[0] if is_one else _joined(rounds, "realization", np.arange(len(rounds)))
    options = {} if n_modes is None else {"n_modes": n_modes}
    return with_history(_ranked(board, field, reasons), first, "compare", [list(field)], options)


def _joined(parts: list[xr.Dataset], dim: str, labels: np.ndarray) -> xr.Dataset:
    joined = xr.concat(parts, dim, "all", "minimal", "override", join="exact")
    return joined.assign_coords({dim: labels})


def _ranked(board: xr.Dataset, field: dict[str, Chain], reasons: dict[str, str]) -> xr.Dataset:
    errors = board.error.mean({"realization"} & {*board.dims}, skipna=False).values
    # Methods that agree to three figures share a place.
    errors = np.array([float(f"{error:.3g}") for error in errors])
    places = np.where(np.isnan(errors), np.nan, 1 + (errors[:, None] > errors).sum(axis=1))
    notes = {
        "reason": list(reasons.values()),
        "options": [*map(_options_of, field.values())],
    }
    board = board.assign_coords({k: ("method", np.array(v, object)) for k, v in notes.items()})
    board["ranking"] = ("method", places, {"units": "1", "long_name": "place, by error"})
    return board.assign_attrs(first_mode=FIRST_MODE)


def _options_of(chain: Chain) -> str:
    options = [METHODS.describe(method).get("options", {}) for method in chain]
    return json.dumps(options if options[1:] else options[0])
