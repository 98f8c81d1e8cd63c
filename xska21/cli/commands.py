"""What each command does with its options."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import astropy.units as u
import matplotlib as mpl
import numpy as np
import xarray as xr

from xska21.cli.cluster import workplace
from xska21.cli.terminal import print_facts
from xska21.core.errors import InputError
from xska21.core.model import kind_of
from xska21.core.msv4 import dataset_of
from xska21.core.units import parse_unit
from xska21.instrument.beam import dish_fwhm
from xska21.io.catalogues import catalogue
from xska21.io.frequency import read_table
from xska21.io.opening import open
from xska21.io.paths import expand
from xska21.pipeline.analysis import OUTPUTS, analyse_any
from xska21.pipeline.measurements import Choices
from xska21.pipeline.reduction import Reduction
from xska21.pipeline.summary import describe
from xska21.simulate.catalogues import galaxies
from xska21.simulate.demo import demo_survey
from xska21.sky.signal import PowerTable
from xska21.stats.splits import join_splits

__all__ = [
    "Choices",
    "Reduction",
    "demo",
    "info",
    "open_cube",
    "parse_modes",
    "parse_noise",
    "parse_range",
    "read_cube",
    "read_gains",
    "read_galaxies",
    "read_signal",
    "run",
]


def open_cube(
    files: list[str], beam_fwhm: float | None, dish_diameter: float | None, options: dict[str, Any]
) -> xr.Dataset:
    """The data in ``files``, with the beam that the options give."""
    beam: Any = beam_fwhm
    if dish_diameter is not None:
        if beam_fwhm is not None or not dish_diameter > 0:
            raise InputError("give either --beam-fwhm or a positive --dish-diameter")
        beam = lambda frequency: dish_fwhm(frequency, dish_diameter)  # noqa: E731
    paths, options = expand(files), options | {"beam_fwhm": beam}
    if not _are_splits(paths, options):
        return open(files, **options)
    weights: list[Any] = [None] if options.get("weight") is None else expand(options["weight"])
    if len(weights) not in (1, len(paths)):
        raise InputError(f"{len(paths)} splits need one file of weights, or one each")
    pairs = zip(paths, weights * len(paths), strict=False)
    names = [str(path.relative_to(os.path.commonpath(paths))) for path in paths]
    cubes = [open(path, **options | {"weight": weight}) for path, weight in pairs]
    return join_splits(dict(zip(names, cubes, strict=True)))


def _are_splits(paths: list[Path], options: dict[str, Any]) -> bool:
    """Whether the files are cubes over the same band, and not parts of one."""
    if len(set(paths)) < len(paths):
        raise InputError("a file is named twice; give each once")
    try:
        first = [open(path, **options | {"weight": None}) for path in paths[:2] if paths[1:]]
    except InputError:
        return False
    bands: list[Any] = [ds.frequency for ds in first if "SKY" in ds and "frequency" in ds.coords]
    return (
        bool(bands)
        and min(map(np.size, bands)) > 1
        and max(map(np.min, bands)) < min(map(np.max, bands))
    )


def read_cube(path: Path | None) -> xr.Dataset | None:
    """``--sky`` or ``--like``."""
    return None if path is None else open(path)


def read_gains(files: str | None) -> xr.Dataset | None:
    """``--gains``."""
    return None if files is None else open(files)


def read_galaxies(path: Path | None, randoms: str | None, bias: float | None) -> xr.Dataset | None:
    """``--galaxies`` as ``cross=`` takes it."""
    if path is None and randoms is None and bias is None:
        return None
    if path is None or randoms is None:
        raise InputError(
            "give --galaxies with --randoms: a file, or 'uniform' if they fill the cube"
        )
    if randoms.lower() == "uniform":
        return catalogue(path, selection="uniform", bias=bias)
    return catalogue(path, randoms=randoms, bias=bias)


def parse_modes(text: str | None) -> int | list[int] | None:
    """``--n-modes`` as `clean` takes it."""
    if text is None:
        return None
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", text):
        raise InputError(f"--n-modes {text!r} is not a whole number, or several as in 3,4,5")
    counts = [int(part) for part in text.split(",")]
    return counts if counts[1:] else counts[0]


def parse_range(text: str | None, unit: str = "1/Mpc") -> tuple[float | None, ...] | None:
    """A cut, such as ``0.05:`` or ``0.02:0.3``, as `pspec` takes it."""
    if text is None:
        return None
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        example = "150:160" if unit == "MHz" else "0.05: or 0.02:0.3"
        raise InputError(f"{text!r} is not a range in {unit}; write it as {example}") from None
    return low, high


def parse_noise(text: str | None) -> Any:
    """``--noise`` as `pspec` takes it."""
    if text is None or text.lower() == "weight":
        return text and text.lower()
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][+-]?\d+)?)\s*([^\d\s].*)", text)
    if not found or not parse_unit(found[2]).is_equivalent(u.K):
        raise InputError(
            f"--noise {text!r} is not an rms with its unit; write it as '0.5 mK', or 'weight'"
        )
    return float(found[1]) * parse_unit(found[2])


def read_signal(path: Path | None) -> Any:
    """``--signal`` as `transfer_function` takes it."""
    if path is None:
        return None
    table = PowerTable.of(*read_table(path, columns=2).T)
    return lambda k: table(k) * u.K**2 * u.Mpc**3


def run(
    cube: xr.Dataset | xr.DataTree,
    output: Path,
    choices: Choices,
    scheduler: str | None,
    workers: int | None,
    overwrite: bool,
    truth: xr.DataArray | None = None,
) -> None:
    """Analyse ``cube``, and say what was chosen and written."""
    if isinstance(cube, xr.DataTree):
        raise InputError(f"the file holds {', '.join(_members(cube))}; pick one with variable=")
    mpl.use("agg")
    with workplace(scheduler, workers) as progress:
        found = analyse_any(
            cube, output, choices, overwrite=overwrite, truth=truth, progress=progress
        )
    written = [str(output / name) for name in OUTPUTS if (output / name).exists()]
    print_facts(found | {"Written": "\n".join(written)})


def demo(
    output: Path, choices: Choices, scheduler: str | None, workers: int | None, overwrite: bool
) -> None:
    """`run` on the built-in survey."""
    survey = demo_survey(choices.seed)
    choices = replace(choices, galaxies=galaxies(like=survey, seed=choices.seed, density=1e-4))
    run(survey.chunk(y=16), output, choices, scheduler, workers, overwrite, survey.HI)


def info(data: xr.Dataset | xr.DataTree) -> None:
    """Print what ``data`` holds."""
    if isinstance(data, xr.Dataset):
        print_facts(describe(data))
        return
    for path, ds in _members(data).items():
        print_facts({"Variable": path} | describe(ds))
        print()


def _members(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    nodes = {path: dataset_of(node) for path, node in tree.subtree_with_keys}
    return {path: ds for path, ds in nodes.items() if kind_of(ds)}
