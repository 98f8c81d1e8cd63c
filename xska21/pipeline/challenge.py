"""The standard cleaning challenges, and the files that a comparison is written to."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import xarray as xr

from xska21.core.errors import InputError
from xska21.io.atomic import staged
from xska21.io.saving import save
from xska21.pipeline.entrants import Entries
from xska21.pipeline.progress import Progress
from xska21.pipeline.scoreboard import compare
from xska21.pipeline.tables import score_records
from xska21.plotting.dispatch import plot

#: What a challenge may write.
OUTPUTS = ("scoreboard.nc", "scoreboard.csv", "residuals.png", "radar.png")


def run_challenge(
    survey: xr.Dataset | Iterable[xr.Dataset],
    methods: Entries,
    directory: Path,
    *,
    n_modes: int | Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    description: str = "",
    overwrite: bool = False,
    progress: Progress = nullcontext,
) -> xr.Dataset:
    """`compare`, with its `OUTPUTS` written to ``directory``: all of them, or none.

    ``seeds`` label the surveys, if there are several, and ``description`` says what they are.
    """
    with staged(directory, OUTPUTS, overwrite) as folder:
        board = compare(survey, methods, n_modes=n_modes, progress=progress)
        if not board.ranking.count():
            reasons = dict(zip(board.reason.values, board.method.values, strict=True))
            causes = "; ".join(f"{method}: {reason}" for reason, method in reasons.items())
            raise InputError(f"no method could clean the survey ({causes})")
        if seeds is not None and "realization" in board.dims:
            board = board.assign_coords(seed=("realization", list(seeds)))
        save(board.assign_attrs(survey=description), folder / "scoreboard.nc")
        with (folder / "scoreboard.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(score_records(board))
        views: Any = ("residuals", "radar")
        for view in views:
            figure = plot(board, view)
            figure.savefig(folder / f"{view}.png", dpi=130)
            plt.close(figure)
    return board
