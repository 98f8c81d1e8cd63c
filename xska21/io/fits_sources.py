"""Finding the cube in a FITS file."""

from dataclasses import replace
from pathlib import Path

import xarray as xr
from astropy.io import fits

from xska21.core.errors import InputError
from xska21.io.fits_dataset import MANIFEST, read_dataset
from xska21.io.fits_file import Image, inspect_fits
from xska21.io.fits_healpix import is_healpix, read_healpix
from xska21.io.fits_image import read_image
from xska21.io.source import Source


def saved_dataset(path: Path) -> xr.Dataset:
    """The Dataset that `save` wrote to ``path``; an empty one if another program wrote it."""
    with inspect_fits(path) as hdus:
        return read_dataset(path, hdus) if MANIFEST in hdus else xr.Dataset()


def fits_source(
    path: Path,
    channels: int | None,
    extension: str | None,
    frequency_axis: int | None,
    like: Source | None,
) -> Source:
    """The first image or HEALPix table in ``path``, or the one named ``extension``.

    An image with no coordinates of its own takes those of ``like``, if it has the same shape.
    """
    with inspect_fits(path) as hdus:
        number = _find(path, hdus, extension)
        hdu = hdus[number]
        bare = hdu.is_image and not hdu.header.get("CTYPE1") and not hdu.header.get("NSIDE")
        if like and bare and (lent := _borrow(Image(path, hdus, number), like, hdu.header)):
            return lent
        if is_healpix(hdu):
            source = read_healpix(path, hdus, number, channels)
        else:
            source = read_image(path, hdus, number, channels, frequency_axis)
    # A gzip stream can only be read from its start.
    return replace(source, chunks=source.sizes) if path.suffix.lower() == ".gz" else source


def _find(path: Path, hdus: fits.HDUList, extension: str | None) -> int:
    usable = [n for n, h in enumerate(hdus) if is_healpix(h) or (h.is_image and len(h.shape) > 1)]
    named = [n for n in usable if extension is None or hdus[n].name == extension.upper()]
    if named:
        # A cube may follow a preview of itself.
        return next((n for n in named if hdus[n].header["NAXIS"] > 2), named[0])
    if usable:
        raise InputError(
            f"{path} has no extension {extension!r}; use one of {[hdus[n].name for n in usable]}"
        )
    raise InputError(
        f"{path} holds no image or HEALPix map, or is truncated; check that it is the cube"
    )


def _borrow(image: Image, like: Source, header: fits.Header) -> Source | None:
    if not isinstance(like.values, Image):
        return None
    sky = [(d, n) for d, n in zip(like.dims, like.values.shape, strict=True) if d in ("x", "y")]
    for dims, shape in ((like.dims, like.values.shape), tuple(zip(*sky, strict=True))):
        if image.shape == shape:
            return Source(image, dims, like.coords, header.get("BUNIT"))
    return None
