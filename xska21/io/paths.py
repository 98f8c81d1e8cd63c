"""From what the user names to a list of files."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from xska21.core.errors import InputError

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def expand(path: Paths) -> list[Path]:
    """Absolute paths, so that a worker in another directory finds them."""
    if not isinstance(path, str | os.PathLike):
        if not (found := [each for item in path for each in expand(item)]):
            raise InputError("the list of files is empty; check the names")
        return found
    single = Path(path).expanduser()
    matches = [single] if single.exists() else [*map(Path, glob.glob(str(single)))]  # noqa: PTH207
    if not matches:
        raise InputError(f"there is no file {single}; check its name")
    return [match.absolute() for match in sorted(matches, key=_by_number)]


def _by_number(path: Path) -> list[float | str]:
    """A key by which 980 sorts before 1000."""
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path))
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
