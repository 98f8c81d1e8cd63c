"""One binary table of single-dish spectra: what its rows say, and reading their values.

References
----------
Garwood (2000), ASP Conference Series 216, 243: the SDFITS convention.
"""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from xska21.core.errors import InputError
from xska21.core.model import storage_dtype
from xska21.io.fits_file import open_fits

_NAMES = ("SINGLE DISH", "SINGLE-DISH", "SINGLE_DISH")
_DATA, _FLAGS = ("DATA", "SPECTRUM"), ("FLAGGED", "FLAGS")
_MOST_AXES = 7


def is_sdfits(hdu: Any) -> bool:
    """Whether ``hdu`` is a table of single-dish spectra."""
    return isinstance(hdu, fits.BinTableHDU) and hdu.name.upper() in _NAMES


class Rows:
    """The rows of an open table. A keyword in a header stands for a column that never changes."""

    def __init__(self, path: Path, hdus: fits.HDUList, number: int) -> None:
        self.path, self._hdu, self._primary = path, hdus[number], hdus[0].header
        self.names = [name.upper() for name in self._hdu.columns.names]
        self.count = self._hdu.header["NAXIS2"]

    def get(self, *names: str, default: Any = None) -> Any:
        """The first of ``names`` that the table has, or else ``default``, with a value per row."""
        for name in names:
            if name in self.names:
                values = np.array(self._hdu.data[name])
                return np.strings.strip(values.astype(str)) if values.dtype.kind in "SU" else values
            for header in (self._hdu.header, self._primary):
                if isinstance(value := header.get(name), str | int | float):
                    return np.full(self.count, value.strip() if isinstance(value, str) else value)
        return None if default is None else np.full(self.count, default)

    def need(self, *names: str) -> np.ndarray:
        """`get`, of something that every such table must have."""
        if (values := self.get(*names)) is None:
            raise InputError(
                f"{self.path.name} has no {names[0]} column or keyword, so it is not standard "
                "SDFITS; read it with astropy, and use xs.scan"
            )
        return values

    def axis(self, pattern: str) -> int | None:
        """The number of the axis whose type, in the first row, starts with ``pattern``."""
        kinds = {n: self.get(f"CTYPE{n}", default="")[0] for n in range(1, _MOST_AXES + 1)}
        return next((n for n, kind in kinds.items() if re.match(pattern, kind.upper())), None)

    def column(self, names: tuple[str, ...] = _DATA) -> str | None:
        """The name of the column of spectra, or of their flags."""
        return next((name for name in names if name in self.names), None)

    def of_data(self, keyword: str, default: str) -> np.ndarray:
        """A keyword of the column of spectra, such as ``TUNIT``, which may vary by row."""
        return self.get(f"{keyword}{self.names.index(self.column()) + 1}", default=default)

    def shapes(self) -> np.ndarray:
        """Each row's ``TDIM``."""
        if (name := self.column()) is None:
            raise InputError(f"{self.path.name} has no DATA column; check that it holds spectra")
        stated = self.of_data("TDIM", "")
        if (stated != "").all():
            return stated
        varying = self._hdu.columns[name].format.p_format
        sizes = self._hdu.data[name] if varying else self._hdu.data[:1][name]
        return np.broadcast_to([f"({np.size(row)})" for row in sizes], self.count)


class Table:
    """The spectra of a table. The file is open only while some are read."""

    def __init__(self, rows: Rows, number: int, first: Any) -> None:
        self.path, self._number = rows.path, number
        self.columns = {"SPECTRUM": rows.column(), "FLAG": rows.column(_FLAGS)}
        self.dtype = storage_dtype(np.asarray(first[rows.column()]).dtype)
        self._axes = rows.axis("FREQ"), rows.axis("STOKES")

    def lengths(self, tdim: str) -> tuple[int, int]:
        """The channels and the polarisations of a row of this ``TDIM``."""
        shape = dict(enumerate(_shape(tdim), start=1))
        channels, products = (shape.get(axis or 0, 1) for axis in self._axes)
        if channels * products != math.prod(shape.values()):
            raise InputError(
                f"the rows of {self.path.name} have shape {tdim}, with axes other than frequency "
                "and Stokes; read them with astropy, and use xs.scan"
            )
        return channels, products

    def read(self, name: str, rows: np.ndarray, tdim: str) -> np.ndarray:
        """``SPECTRUM`` or ``FLAG`` of some rows, as (row, polarisation, channel)."""
        channels, products = self.lengths(tdim)
        if (column := self.columns[name]) is None:
            return np.zeros((len(rows), products, channels), bool)
        with open_fits(self.path, memmap=True) as hdus:
            span = hdus[self._number].data[rows.min() : rows.max() + 1][column]
            part = np.asarray(span[rows - rows.min()])
        values = np.stack(list(part)) if part.dtype == object else part
        values = values.reshape(len(rows), -1)[:, : channels * products]
        if (self._axes[1] or _MOST_AXES) < (self._axes[0] or 0):
            return values.reshape(-1, channels, products).swapaxes(1, 2)
        return values.reshape(-1, products, channels)


def _shape(tdim: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", tdim)]
