"""Telling an interferometer's files from others, without the radio extra."""

from pathlib import Path

from xska21.io.formats import RADIO, Format, format_of

_FIRST_CARDS = 2 * 2880


def radio_format(path: Path) -> Format | None:
    """The format by its extension, or by its content where that is .fits or the like."""
    if (named := format_of(path)) in RADIO:
        return named
    if named is None and (path / "table.dat").is_file():
        return "ms"
    if named != "fits" or not path.is_file():
        return None
    with path.open("rb") as file:
        cards = file.read(_FIRST_CARDS)
    return "uvfits" if b"GROUPS  =" in cards else "calfits" if b"GNCONVEN=" in cards else None
