"""Text for the terminal."""

import re
from collections.abc import Mapping, Sequence

_OPTIONS = (
    "frequency_axis|frequency|weight|beam_fwhm|units|variable|signal|noise|bins|k_perp|k_par|"
    "sky|like|pixel_size|nside|splits|gains|band"
)


def printable(text: str) -> str:
    """``text`` with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def in_command_terms(message: str) -> str:
    """A library error on one line, with its keyword arguments named as command-line options."""
    message = message.replace("overwrite=True", "--overwrite")
    message = re.sub(rf"\b({_OPTIONS})= ?", lambda m: f"--{m[1].replace('_', '-')} ", message)
    return printable(" ".join(message.split()))


def print_facts(facts: Mapping[str, str]) -> None:
    """Names and values in two columns."""
    width = max(len(printable(name)) for name in facts)
    for name, value in facts.items():
        for number, line in enumerate(value.split("\n")):
            print(f"{'' if number else printable(name):<{width}}  {printable(line)}")


def print_table(rows: Sequence[Sequence[str]], *, left: int) -> None:
    """Rows in columns, of which the first ``left`` are flush left and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{'<' if n < left else '>'}{widths[n]}}" for n, cell in enumerate(row))
        print("  ".join(padded))
