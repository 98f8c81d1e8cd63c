"""What each command does with its options."""

import re
from pathlib import Path
from typing import Any

import astropy.units as u
import matplotlib as mpl
import xarray as xr

from xska21.cli.cluster import workplace
from xska21.cli.terminal import print_facts
from xska21.core.errors import InputError
from xska21.core.units import parse_unit
from xska21.instrument.beam import dish_fwhm
from xska21.io.frequency import read_table
from xska21.io.opening import open
from xska21.pipeline.analysis import OUTPUTS, Choices, analyse
from xska21.pipeline.summary import describe
from xska21.simulate.demo import demo_survey
from xska21.sky.signal import PowerTable

__all__ = ["Choices", "demo", "info", "open_cube", "parse_noise", "read_signal", "run"]


def open_cube(
    files: list[str], beam_fwhm: float | None, dish_diameter: float | None, options: dict[str, Any]
) -> xr.Dataset:
    """The data in ``files``, with the beam that the options give."""
    beam: Any = beam_fwhm
    if dish_diameter is not None:
        if beam_fwhm is not None or not dish_diameter > 0:
            raise InputError("give either --beam-fwhm or a positive --dish-diameter")
        beam = lambda frequency: dish_fwhm(frequency, dish_diameter)  # noqa: E731
    return open(files, beam_fwhm=beam, **options)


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
    cube: xr.Dataset,
    output: Path,
    choices: Choices,
    scheduler: str | None,
    workers: int | None,
    overwrite: bool,
    truth: xr.DataArray | None = None,
) -> None:
    """Analyse ``cube``, and say what was chosen and written."""
    mpl.use("agg")
    with workplace(scheduler, workers) as progress:
        found = analyse(cube, output, choices, overwrite=overwrite, truth=truth, progress=progress)
    written = [str(output / name) for name in OUTPUTS if (output / name).exists()]
    print_facts(found.choices | found.flags | {"Written": "\n".join(written)})


def demo(
    output: Path, choices: Choices, scheduler: str | None, workers: int | None, overwrite: bool
) -> None:
    """`run` on the built-in survey."""
    survey = demo_survey(choices.seed)
    run(survey.chunk(y=16), output, choices, scheduler, workers, overwrite, survey.HI)


def info(ds: xr.Dataset) -> None:
    """Print what ``ds`` holds."""
    print_facts(describe(ds))
