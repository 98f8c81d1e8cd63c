"""The ``frequency=`` option: values, a file of them, or a pattern in the file names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np

from xska21.core.errors import InputError
from xska21.core.units import in_units, parse_unit

_UNIT = r"[kMG]?Hz"
_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]?\d+)?"


def given_frequency(option: Any, paths: Sequence[Path]) -> np.ndarray | u.UnitBase | None:
    """Frequencies in Hz in the files' own order; or just the unit that their headers omit."""
    if option is None:
        return None
    if not isinstance(option, str | os.PathLike):
        return np.atleast_1d(in_units(option, "Hz", "frequency"))
    text = os.fspath(option).strip()
    if re.fullmatch(_UNIT, text, re.IGNORECASE):
        return parse_unit(text)
    if field := re.search(rf"\{{({_UNIT})\}}", text, re.IGNORECASE):
        return _from_names(text, field, paths) * parse_unit(field[1]).to(u.Hz)
    with_unit = re.fullmatch(rf"(.*?)(?:[\s:]+|(?<=\d))({_UNIT})", text, re.IGNORECASE)
    body, unit = (with_unit[1], parse_unit(with_unit[2])) if with_unit else (text, u.Hz)
    try:
        values = np.array(body.split(","), float)
    except ValueError:
        values = read_table(Path(body).expanduser(), columns=1)[:, 0]
    return values * unit.to(u.Hz)


def _from_names(pattern: str, field: re.Match[str], paths: Sequence[Path]) -> np.ndarray:
    before, after = (
        re.escape(part).replace(r"\*", ".*?")
        for part in (pattern[: field.start()], pattern[field.end() :])
    )
    values = []
    for path in paths:
        found = re.findall(rf"{before}(?<!\d)({_NUMBER})(?!\d){after}", path.name)
        if len(found) != 1:
            raise InputError(
                f"the pattern {pattern!r} finds {len(found)} frequencies in {path.name}; "
                "write the text around the number, as in 'map_{MHz}.fits'"
            )
        values.append(float(found[0]))
    return np.array(values)


def read_table(path: Path, columns: int) -> np.ndarray:
    """Rows of numbers from a .npy file, or from text or .csv with ``#`` comments."""
    if not path.is_file():
        raise InputError(f"there is no file {path}; check its name")
    try:
        if path.suffix.lower() == ".npy":
            table = np.load(path).astype(float)
        else:
            comma = "," if path.suffix.lower() == ".csv" else None
            table = np.loadtxt(path, delimiter=comma, quotechar='"', encoding="utf-8-sig", ndmin=2)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a table of numbers ({str(error).rstrip('.')}); "
            f"write {columns} to a line, with decimal points, and start other lines with #"
        ) from None
    if not (table.size and np.isfinite(table).all()):
        raise InputError(f"{path} is empty, or holds NaN or infinity; give a number in every row")
    if columns == 1 and table.size in table.shape:
        return table.reshape(-1, 1)
    if table.ndim != 2 or table.shape[1] != columns:
        raise InputError(
            f"{path} holds a table of shape {table.shape}; it needs {columns} column(s)"
        )
    return table
