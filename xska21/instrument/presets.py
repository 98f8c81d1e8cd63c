"""The built-in telescopes, and those that TOML files describe."""

import os
import tomllib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import built, by_name, options_for, require_known
from xska21.instrument.beam import Beam
from xska21.instrument.telescope import Dishes, Telescope

_MEERKAT_L = Dishes(64, 13.5, (856e6, 1712e6), 7.5, 10.0)
_MEERKAT_UHF = Dishes(64, 13.5, (544e6, 1088e6), 7.5, 10.0)


def _karoo(name: str, *dishes: Dishes) -> Telescope:
    return Telescope(dishes, -30.711, 21.444, Beam("cosine", 1.16), name=name)


def _band1(count: int) -> Dishes:
    return Dishes(count, 15.0, (350e6, 1050e6), 15.0, 30.0)


def _band2(count: int) -> Dishes:
    return Dishes(count, 15.0, (950e6, 1760e6), 7.5)


TELESCOPES = {
    "meerklass-l": _karoo("MeerKAT L band", _MEERKAT_L),
    "meerklass-uhf": _karoo("MeerKAT UHF band", _MEERKAT_UHF),
    "ska-mid-band1-aastar": _karoo("SKA-Mid AA* Band 1", _band1(80), _MEERKAT_UHF),
    "ska-mid-band1-aa4": _karoo("SKA-Mid AA4 Band 1", _band1(133), _MEERKAT_UHF),
    "ska-mid-band2-aastar": _karoo("SKA-Mid AA* Band 2", _band2(80), _MEERKAT_L),
    "ska-mid-band2-aa4": _karoo("SKA-Mid AA4 Band 2", _band2(133), _MEERKAT_L),
    # Their receivers make up system temperatures of 20 K and 70 K.
    "fast": Telescope(
        (Dishes(19, 300.0, (1050e6, 1450e6), 13.0),),
        *(25.653, 106.857, Beam(factor=1.22)),
        lowest_elevation=50.0,
        name="FAST",
    ),
    "bingo": Telescope(
        (Dishes(28, 40.0, (980e6, 1260e6), 62.7),),
        *(-7.041, -38.268, Beam(factor=1.71)),
        lowest_elevation=70.0,
        name="BINGO",
    ),
}


def is_file_name(name: Any) -> bool:
    """Whether ``name`` is meant as a file, and not as a preset."""
    return isinstance(name, os.PathLike) or str(name).lower().endswith(".toml")


def load_telescope(name: str | os.PathLike[str] | Telescope, /, **changes: Any) -> Telescope:
    """A preset's telescope, or the one in a TOML file, with any options changed.

    A file holds the options of `Telescope`, with ``[[dishes]]`` and ``[beam]`` tables; or
    ``preset = "..."`` and what differs from it.
    """
    if not isinstance(name, Telescope):
        name = _read(Path(name)) if is_file_name(name) else by_name(name, TELESCOPES, "preset")
    return name.but(**changes)


def _read(path: Path) -> Telescope:
    try:
        options = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    try:
        return _described(options, path.expanduser())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _described(options: dict[str, Any], path: Path) -> Telescope:
    require_known(options, ["preset", *Telescope.options()], "option of a telescope")
    for table in (options, options.get("beam")):
        if isinstance(table, dict) and str(table.get("pattern")).lower().endswith(".npz"):
            table["pattern"] = _arrays(path.parent / table["pattern"])
    if "preset" in options:
        return by_name(options.pop("preset"), TELESCOPES, "preset").but(**options)
    own = {"name": path.stem, "dishes": options_for(Dishes, options)}
    return built(Telescope, own | options_for(Telescope, options), "the telescope").but(**options)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            return dict(file)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"the beam table {path} cannot be read: {error}") from None
