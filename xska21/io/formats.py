"""File formats by extension, and the version that saved files carry."""

import os
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from xska21.core.errors import InputError

Format: TypeAlias = Literal["fits", "zarr", "netcdf", "uvh5", "uvfits", "calfits", "ms"]

#: The formats of interferometers, which need the radio extra.
RADIO: tuple[Format, ...] = ("uvh5", "uvfits", "calfits", "ms")

VERSION_KEY = "xska21_format"
VERSION = 1

_EXTENSIONS: dict[str, Format] = {
    **dict.fromkeys((".fits", ".fit", ".fts", ".fz", ".sdfits"), "fits"),
    **dict.fromkeys((".nc", ".nc4"), "netcdf"),
    ".zarr": "zarr",
    **dict.fromkeys((".uvh5", ".calh5", ".h5"), "uvh5"),
    **dict.fromkeys((".uvfits", ".uvf"), "uvfits"),
    ".calfits": "calfits",
    ".ms": "ms",
}


def format_of(path: "str | os.PathLike[Any]") -> Format | None:
    """The format that the name of ``path`` implies."""
    name = Path(path).name.lower()
    if name.endswith((".ms.tar", ".ms.tar.gz", ".ms.tgz")):
        return "ms"
    found = _EXTENSIONS.get(Path(name.removesuffix(".gz")).suffix)
    return found if found == "fits" or not name.endswith(".gz") else None


def required_format(path: Path) -> Format:
    """`format_of`, or an error that lists the formats."""
    if found := format_of(path):
        return found
    raise InputError(
        f"{path.name} has no known extension; use .fits, .fits.gz, .zarr or .nc, or for an "
        "interferometer .uvh5, .uvfits, .ms or .calfits"
    )


def pop_version(attrs: MutableMapping[Any, Any], path: Path) -> int | None:
    """Remove the format version from ``attrs``; None if this library did not write the file."""
    version = attrs.pop(VERSION_KEY, None)
    if version is not None and version > VERSION:
        raise InputError(f"{path} is in format {version}, newer than {VERSION}; upgrade xska21")
    return version
