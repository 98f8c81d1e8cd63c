"""UVH5 and UVFITS. pyuvdata reads their headers, and their values are read here on demand."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.io import fits

from xska21.core.model import storage_dtype
from xska21.io.radio.extra import library, pyuvdata
from xska21.io.radio.headers import (
    UNITS,
    WEIGHT_UNIT,
    array_of,
    centres_of,
    labels_from,
    places_of,
    seconds_from,
)
from xska21.io.radio.rows import Column, Rows, Window

#: The datasets of a UVH5 file, by our names for them.
UVH5_NAMES = {"VISIBILITY": "Data/visdata", "FLAG": "Data/flags", "WEIGHT": "Data/nsamples"}

_FITS_BLOCK = 2880
_BYTES_AT_ONCE = 2**24
_HEADER_ONLY = {"read_data": False, "run_check": False, "background_lsts": False}


def uvh5_rows(path: Path) -> Rows:
    """The rows of a UVH5 file."""
    with pyuvdata() as module:
        header = module.UVData.from_file(
            path, file_type="uvh5", run_check_acceptability=False, **_HEADER_ONLY
        )
    with h5py.File(path) as file:
        stored, weights = file[UVH5_NAMES["VISIBILITY"]], file[UVH5_NAMES["WEIGHT"]]
        # A correlator's pairs of 32-bit integers need double precision.
        main = np.dtype(complex) if stored.dtype.names else storage_dtype(stored.dtype)
        dtypes = main, np.dtype(bool), storage_dtype(weights.dtype)
    names = zip(UVH5_NAMES.items(), dtypes, strict=True)
    return _rows(path, header, {name: _Hdf5(path, key, dtype) for (name, key), dtype in names})


@dataclass(frozen=True)
class _Hdf5:
    """The file is open only while rows are read."""

    path: Path
    key: str
    dtype: np.dtype

    def read(self, rows: np.ndarray, channels: slice) -> np.ndarray:
        with h5py.File(self.path) as file:
            stored = file[self.key]
            if stored.compression == "unknown":
                library("hdf5plugin")
            within = (0, channels) if stored.ndim == 4 else (channels,)
            runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
            parts = [stored[run[0] : run[-1] + 1, *within] for run in runs]
        values = np.concatenate(parts) if parts[1:] else parts[0]
        if values.dtype.names:
            return values["r"] + 1j * values["i"]
        return values.astype(self.dtype, copy=False)


def uvfits_rows(path: Path) -> Rows:
    """The rows of a UVFITS file."""
    groups = _Groups.of(path)
    with pyuvdata() as module, tempfile.TemporaryDirectory() as folder:
        # pyuvdata loads every value, even when it is asked only for the header.
        groups.copy_without_values(copy := Path(folder) / "header.uvfits")
        header = module.UVData.from_file(copy, file_type="uvfits", **_HEADER_ONLY)
    return _rows(path, header, {name: _Fits(groups, name) for name in UVH5_NAMES})


@dataclass(frozen=True)
class _Groups:
    """The random groups of a FITS file, as the records that they are on disk."""

    path: Path
    cards: str
    start: int
    record: np.dtype
    count: int
    scale: tuple[float, float]

    @classmethod
    def of(cls, path: Path) -> "_Groups":
        with path.open("rb") as file:
            header, start = fits.Header.fromfile(file), file.tell()
        bits, (parts, products, *others) = header["BITPIX"], _axes(header)
        number = f">{'f' if bits < 0 else 'i'}{abs(bits) // 8}"
        shape = math.prod(others), products, parts
        record = np.dtype([("header", number, (header["PCOUNT"],)), ("values", number, shape)])
        scale = header.get("BSCALE", 1), header.get("BZERO", 0)
        return cls(path, header.tostring(), start, record, header["GCOUNT"], scale)

    def records(self) -> np.ndarray:
        """Pages that were read count as memory until the result is dropped."""
        return np.memmap(self.path, self.record, "r", self.start, (self.count,))

    def copy_without_values(self, target: Path) -> None:
        header = fits.Header.fromstring(self.cards)
        header["NAXIS2"] = 0
        step = max(1, _BYTES_AT_ONCE // self.record.itemsize)
        with self.path.open("rb") as source, target.open("wb") as file:
            header.tofile(file)
            for row in range(0, self.count, step):
                file.write(self.records()["header"][row : row + step].tobytes())
            file.write(bytes(-file.tell() % _FITS_BLOCK))
            end = self.start + self.count * self.record.itemsize
            source.seek(end + -end % _FITS_BLOCK)
            file.write(source.read())


def _axes(header: fits.Header) -> list[int]:
    return [header[f"NAXIS{axis}"] for axis in range(2, header["NAXIS"] + 1)]


@dataclass(frozen=True)
class _Fits:
    """The format conjugates what pyuvdata holds, and flags by a weight that is not positive."""

    groups: _Groups
    name: str

    @property
    def dtype(self) -> np.dtype:
        real = storage_dtype(self.groups.record["values"].base)
        kinds: dict[str, Any] = {
            "VISIBILITY": np.result_type(real, 1j),
            "FLAG": bool,
            "WEIGHT": real,
        }
        return np.dtype(kinds[self.name])

    def read(self, rows: np.ndarray, channels: slice) -> np.ndarray:
        stored, (scale, zero) = self.groups.records()["values"], self.groups.scale

        def part(number: int) -> np.ndarray:
            return stored[rows, channels, :, number] * scale + zero

        if self.name == "VISIBILITY":
            values = part(0).astype(self.dtype)
            values.imag = -part(1)
            return values
        weight = part(2) if stored.shape[-1] > 2 else np.ones_like(part(0))
        return weight <= 0 if self.name == "FLAG" else abs(weight)


def _rows(path: Path, header: Any, columns: dict[str, Column]) -> Rows:
    array = array_of(header)
    with pyuvdata():
        centre = centres_of(header)
    return Rows(
        path,
        seconds_from(header.time_array),
        places_of(np.stack([header.ant_1_array, header.ant_2_array]), array),
        header.uvw_array,
        header.integration_time,
        centre,
        header.freq_array.astype(float),
        header.channel_width,
        _windows(header),
        columns,
        {
            "VISIBILITY": (UNITS | {"JY": "Jy"}).get(header.vis_units, "1"),
            "WEIGHT": header.extra_keywords.get(WEIGHT_UNIT, "1"),
        },
        array,
    )


def _windows(header: Any) -> list[Window]:
    own = header.flex_spw_polarization_array
    return [
        Window(
            np.flatnonzero(header.flex_spw_id_array == window),
            labels_from(header.polarization_array if own is None else [own[number]]),
        )
        for number, window in enumerate(header.spw_array)
    ]
