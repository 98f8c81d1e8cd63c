"""``xska21 challenge``: from its options to surveys and methods, and on to a ranked table."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import xarray as xr

from xska21.cli.cluster import workplace
from xska21.cli.commands import parse_modes
from xska21.cli.terminal import print_facts, print_table
from xska21.core.backend import dataset_to_gpu, dataset_to_host
from xska21.core.errors import InputError
from xska21.core.options import field_names, require_known
from xska21.io.formats import format_of
from xska21.io.opening import open
from xska21.pipeline.challenge import OUTPUTS, run_challenge
from xska21.pipeline.entrants import Entry, Method
from xska21.pipeline.tables import score_table
from xska21.simulate import PRESETS, Survey, preset, survey
from xska21.simulate.challenges import SCENARIOS
from xska21.simulate.design import SKY_PARTS

# A comma that begins the next option, and is not within a value.
_NEXT_OPTION = re.compile(r",(?=\s*[\w.-]+\s*=)(?![^{]*\})")
_NEXT_STEP = re.compile(r"\+(?!\d)")
_MOST_SEEDS = 1000


def challenge(
    source: str,
    output: Path,
    methods: list[str],
    changes: list[str],
    *,
    seeds: str | None,
    n_modes: str | None,
    gpu: bool,
    overwrite: bool,
) -> None:
    """Compare the methods, and say how they ranked and what was written."""
    mpl.use("agg")
    entries = [entry for text in methods for entry in parse_methods(text)] or None
    place = dataset_to_gpu if gpu else dataset_to_host
    numbers = parse_seeds(seeds or "0")
    if format_of(Path(source)) is None:
        surveys = map(place, _simulated(_design(source, changes), numbers))
    elif changes or seeds is not None:
        raise InputError("a saved survey cannot be changed; omit --set and --seeds")
    else:
        surveys = map(place, [open(source)])
    with workplace(None, None) as progress:
        board = run_challenge(
            surveys if numbers[1:] else next(surveys),
            entries,
            output,
            n_modes=parse_modes(n_modes),
            seeds=numbers,
            description=" ".join([source, *changes]),
            overwrite=overwrite,
            progress=progress,
        )
    print_table(score_table(board), left=2)
    print()
    reasons = zip(board.method.values, board.reason.values, strict=True)
    print_facts(
        {method: reason for method, reason in reasons if reason}
        | {"Written": "\n".join(str(output / name) for name in OUTPUTS)}
    )


def parse_seeds(text: str) -> list[int]:
    """``0,3,7`` or ``0-4``, which includes both ends."""
    seeds: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        run = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not run:
            raise InputError(f"--seeds {text!r} is not a list of seeds; write it as 0,3,7 or 0-4")
        if len(seeds) + len(run) > _MOST_SEEDS:
            raise InputError(f"--seeds names over {_MOST_SEEDS:,} seeds; give fewer")
        seeds += run
    if len(set(seeds)) < len(seeds):
        raise InputError("--seeds names a seed twice; give each once")
    return seeds


def parse_methods(text: str) -> list[Entry]:
    """``pca,gmca``; one with its options, as ``polynomial:degree=5``; or a chain, ``pca+gpr``."""
    entries = [text] if ":" in text else text.split(",")
    return [[*map(_method, _NEXT_STEP.split(entry))] for entry in entries]


def _method(text: str) -> Method:
    name, _, options = text.partition(":")
    if {",", "="} & {*name}:
        raise InputError(f"--method {text!r} is not clear; write each as -m pca:n_modes=4")
    return name.strip(), parse_options(options)


def parse_options(text: str) -> dict[str, Any]:
    """``name=value`` pairs between commas."""
    options = {}
    for part in _NEXT_OPTION.split(text) if text.strip() else ():
        name, _, value = (side.strip() for side in part.partition("="))
        if not (name and value):
            raise InputError(f"{part!r} is not an option with its value; write it as name=value")
        options[name.replace("-", "_")] = _value(value)
    return options


def _value(text: str) -> Any:
    """A value of TOML's, ``none``, plain text, or several of those between commas."""
    if (word := text.lower()) in ("none", "true", "false"):
        return None if word == "none" else word == "true"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        pass
    if "," in text:
        return [_value(part.strip()) for part in text.strip("[]()").split(",")]
    try:
        return float(text)
    except ValueError:
        return text


def _design(name: str, changes: list[str]) -> Survey:
    """A change such as ``point_sources.flux_cut=10`` goes to the models of a part of the sky."""
    design = SCENARIOS.get(name.strip().lower().replace("polarisation", "polarization"))
    if design is None:
        try:
            design = preset(name)
        except InputError:
            require_known([name], [*SCENARIOS, *PRESETS], "scenario, preset or saved survey")
            raise
    options = {key: value for text in changes for key, value in parse_options(text).items()}
    design = design.but(**{key: value for key, value in options.items() if "." not in key})
    for key in (key for key in options if "." in key):
        part, _, option = key.partition(".")
        require_known([part], SKY_PARTS, "part of the sky")
        models = getattr(design, part) or getattr(Survey, part)
        require_known([option], field_names(models[0]), f"option of {part}")
        changed = [dataclasses.replace(model, **{option: options[key]}) for model in models]
        design = design.but(**{part: changed})
    return design


def _simulated(design: Survey, seeds: list[int]) -> Iterator[xr.Dataset]:
    return (survey(design, seed=seed) for seed in seeds)
