"""Opening FITS files through astropy, and reading slabs of their images."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from xska21.core.errors import InputError


@contextmanager
def open_fits(path: Path, *, memmap: bool = False) -> Iterator[fits.HDUList]:
    """The file's HDUs. What goes wrong in reading them is put down to the file."""
    try:
        with fits.open(path, memmap=memmap, uint=False) as hdus:
            yield hdus
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (OSError, EOFError, ValueError, TypeError, zlib.error, fits.VerifyError) as error:
        cause = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(f"{path} is truncated or is not FITS ({cause}); copy it again") from None


@contextmanager
def inspect_fits(path: Path, *, memmap: bool = False) -> Iterator[fits.HDUList]:
    """`open_fits`, without astropy's remarks on the headers that it has mended."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        warnings.filterwarnings("error", "File may have been truncated")
        try:
            with open_fits(path, memmap=memmap) as hdus:
                hdus.readall()
                yield hdus
        except AstropyWarning:
            raise InputError(
                f"{path} is truncated: it ends within its data; copy it again"
            ) from None


class Image:
    """One image HDU as a `Stored` array. The file is open only while a slab is read."""

    def __init__(self, path: Path, hdus: fits.HDUList, number: int) -> None:
        self.path, self.number, self.shape = path, number, hdus[number].shape
        # Reading the last value shows the type after scaling, and that the file is whole.
        last = hdus[number].section[tuple(slice(size - 1, size) for size in self.shape)]
        self.dtype = np.asarray(last).dtype.newbyteorder("=")

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        spans = [range(size)[part] for part, size in zip(key, self.shape, strict=True)]
        # astropy reads whole rows far faster than parts of them.
        rows = (*(slice(s.start, s.stop, s.step) for s in spans[:-1]), slice(None))
        with open_fits(self.path) as hdus:
            values = np.reshape(hdus[self.number].section[rows], [*map(len, spans[:-1]), -1])
        return values[..., key[-1]].astype(self.dtype)
