"""HEALPix maps in FITS: a table with a column for each map, or a 2-D image."""

import re
from pathlib import Path

import numpy as np
from astropy.io import fits

from xska21.core.coordinates import healpix_coords, nside_of
from xska21.core.errors import InputError
from xska21.geometry.sphere import nest_to_ring
from xska21.io import fits_header
from xska21.io.fits_file import Image, open_fits
from xska21.io.source import Source, Stored

_FRAMES = {"G": "galactic", "C": "icrs", "Q": "icrs", "I": "icrs", "EQ": "icrs", "E": "ecliptic"}
_MOST_VALUES = 2**23
_POLARISED = re.compile(r"[QU](_.*)?", re.IGNORECASE)


def is_healpix(hdu: fits.hdu.base.ExtensionHDU) -> bool:
    """Whether ``hdu`` holds HEALPix maps."""
    header = hdu.header
    if "NSIDE" in header or str(header.get("PIXTYPE", "")).upper() == "HEALPIX":
        return bool(header.get("NAXIS"))
    bare = hdu.is_image and header.get("NAXIS") == 2 and not header.get("CTYPE1")
    return bare and any(nside_of(size) for size in hdu.shape if size >= 768)


def read_healpix(path: Path, hdus: fits.HDUList, number: int, channels: int | None) -> Source:
    """The maps in HDU ``number``, in RING order."""
    hdu, header = hdus[number], hdus[number].header
    stored: _ImageMaps | _TableMaps
    if hdu.is_image:
        stored, unit, cells = _ImageMaps(Image(path, hdus, number), header.get("NSIDE")), None, None
    else:
        stored, unit, cells = _table_maps(path, hdu, number, channels)
    nside = header.get("NSIDE") or nside_of(stored.shape[1])
    if not nside or (cells is None and stored.shape[1] != 12 * nside**2):
        raise InputError(
            f"{path} has {stored.shape[1]} pixels, not a whole HEALPix sky; mend its NSIDE"
        )
    cells = np.arange(stored.shape[1]) if cells is None else cells
    if str(header.get("ORDERING", "RING")).strip().upper().startswith("NEST"):
        cells = nest_to_ring(nside, cells)
    order = None if (np.diff(cells) > 0).all() else cells.argsort()
    system = str(header.get("COORDSYS", "")).upper()
    frame = _FRAMES.get(system[:2]) or _FRAMES.get(system[:1])
    unit = unit or header.get("BUNIT")
    return Source(
        stored if order is None else _Reordered(stored, order),
        ("frequency", "cell"),
        healpix_coords(nside, np.sort(cells)),
        None if unit == "unknown" else unit,
        fits_header.stated_frequency(header, hdus[0].header) if stored.shape[0] == 1 else None,
        fits_header.beam_widths(hdus, header, stored.shape[0]),
        fits_header.description(header, hdus[0].header) | ({"frame": frame} if frame else {}),
    )


def _table_maps(
    path: Path, hdu: fits.BinTableHDU, number: int, channels: int | None
) -> tuple["_TableMaps", str | None, np.ndarray | None]:
    columns, cells = list(hdu.columns), None
    explicit = str(hdu.header.get("INDXSCHM", "")).strip().upper() == "EXPLICIT"
    if explicit or columns[0].name.upper() == "PIXEL":
        cells = hdu.data[columns.pop(0).name].ravel().astype(np.int64)
    if channels == 1 or (len(columns) > 1 and _POLARISED.fullmatch(columns[1].name)):
        columns = columns[:1]
    if len({column.unit for column in columns}) > 1:
        raise InputError(
            f"the columns of {path} differ in unit, so they are not channels; save one unit"
        )
    names, rows = [column.name for column in columns], hdu.header["NAXIS2"]
    repeat = columns[0].format.repeat
    pixels = len(cells) if cells is not None else 12 * hdu.header.get("NSIDE", 0) ** 2
    # A row holds a run of pixels, or else one pixel's whole spectrum.
    by_pixel = rows == pixels and repeat > 1
    shape = (repeat, rows) if by_pixel else (len(names), rows * repeat)
    single = all(c.format.format == "E" for c in columns)
    dtype = np.dtype(np.float32 if single else np.float64)
    return _TableMaps(path, number, names, shape, dtype, by_pixel), columns[0].unit, cells


class _TableMaps:
    def __init__(
        self,
        path: Path,
        number: int,
        names: list[str],
        shape: tuple[int, int],
        dtype: np.dtype,
        by_pixel: bool,
    ) -> None:
        self.path, self.number, self.names, self.by_pixel = path, number, names, by_pixel
        self.shape, self.dtype = shape, dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        channels, pixels = key[0], range(self.shape[1])[key[1]]
        with open_fits(self.path, memmap=True) as hdus:
            table = hdus[self.number].data
            if self.by_pixel:
                return table[self.names[0]][key[1], channels].T.astype(self.dtype)
            run = self.shape[1] // len(table)
            first = pixels.start // run
            rows = slice(first, pixels[-1] // run + 1)
            within = slice(pixels.start - first * run, pixels.stop - first * run, pixels.step)
            maps = [table[name][rows].ravel()[within] for name in self.names[channels]]
            return np.array(maps, self.dtype)


class _ImageMaps:
    def __init__(self, image: Image, nside: int | None) -> None:
        self.image, self.dtype = image, image.dtype
        rows, columns = (1, *image.shape)[-2:]
        self.turned = rows == 12 * nside**2 != columns if nside else rows > columns
        self.shape = (columns, rows) if self.turned else (rows, columns)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        if self.turned:
            return self.image[key[::-1]].T
        return np.atleast_2d(self.image[key[-len(self.image.shape) :]])


class _Reordered:
    """Maps whose pixels are stored in another order, read a few at a time."""

    def __init__(self, stored: Stored, order: np.ndarray) -> None:
        self.stored, self.order, self.shape, self.dtype = stored, order, stored.shape, stored.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        pixels = self.order[key[1]]
        span = slice(pixels.min(), pixels.max() + 1)
        channels = range(self.shape[0])[key[0]]
        step = max(1, _MOST_VALUES // (span.stop - span.start))
        groups = [channels[start : start + step] for start in range(0, len(channels), step)]
        return np.vstack(
            [
                self.stored[slice(g.start, g.stop, g.step), span][:, pixels - span.start]
                for g in groups
            ]
        )
