"""FITS images on a sky projection."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

from xska21.core.coordinates import wcs_coords
from xska21.core.errors import InputError
from xska21.io import fits_header
from xska21.io.fits_file import Image
from xska21.io.source import Source


def read_image(
    path: Path, hdus: fits.HDUList, number: int, channels: int | None, frequency_axis: int | None
) -> Source:
    """The image in HDU ``number``; ``channels`` is how many it should have, if that is known."""
    image, header = Image(path, hdus, number), hdus[number].header
    wcs = fits_header.world_coordinates(header)
    if not wcs.has_celestial:
        raise InputError(f"{path} has no sky coordinates; read it with astropy and use xs.cube")
    # From here on axes are in FITS order, the reverse of NumPy's.
    sizes = image.shape[::-1]
    names: list[Hashable | None] = [None] * len(sizes)
    names[wcs.wcs.lng], names[wcs.wcs.lat] = "x", "y"
    frequency, coords = None, {}
    if wcs.wcs.spec >= 0:
        frequency = fits_header.spectral_frequency(wcs, (*sizes, 1, 1)[wcs.wcs.spec])
    for axis, kind in enumerate(list(wcs.wcs.ctype)[: len(sizes)]):
        if axis == wcs.wcs.spec:
            names[axis] = "frequency"
        elif kind == "STOKES" and sizes[axis] > 1:
            names[axis], coords["polarization"] = "polarization", _stokes(wcs, axis, sizes[axis])
    if frequency is None:
        names = _place_frequency(path, wcs, names, sizes, channels, frequency_axis)
        if "frequency" not in names:
            frequency = fits_header.stated_frequency(header, hdus[0].header)
    if any(name is None and size > 1 for name, size in zip(names, sizes, strict=True)):
        raise InputError(
            f"{path} has an axis that is not sky, frequency or Stokes; cut it to one plane"
        )
    length = dict(zip(names, sizes, strict=True))
    return Source(
        image,
        tuple(names[::-1]),
        coords | wcs_coords(wcs, length["x"], length["y"]),
        header.get("BUNIT") or hdus[0].header.get("BUNIT"),
        frequency,
        fits_header.beam_widths(hdus, header, length.get("frequency", 1)),
        fits_header.description(header, hdus[0].header),
    )


def _stokes(wcs: WCS, axis: int, size: int) -> xr.Variable:
    codes = fits_header.axis_values(wcs, axis, size).round().astype(int)
    return xr.Variable(
        "polarization", np.array([fits_header.STOKES.get(c, str(c)) for c in codes], object)
    )


def _place_frequency(
    path: Path,
    wcs: WCS,
    names: list[Hashable | None],
    sizes: tuple[int, ...],
    channels: int | None,
    frequency_axis: int | None,
) -> list[Hashable | None]:
    """Name the frequency axis of an image whose header does not.

    MeerKLASS maps have it first, though their header puts the sky there: its two axes describe
    the array in NumPy's order. Only the number of channels tells the two layouts apart.
    """
    layouts = {
        axis + 1: [*names[:axis], "frequency", *names[axis + 1 :]]
        for axis, name in enumerate(names)
        if name is None and sizes[axis] > 1
    }
    if len(names) == 3 and list(layouts) == [3] and not any(list(wcs.wcs.ctype)[2:]):
        layouts[1] = ["frequency", names[1], names[0]]
    if not layouts:
        return names
    fitting = [
        n for n in layouts if frequency_axis in (None, n) and channels in (None, sizes[n - 1])
    ]
    if len(fitting) == 1:
        return layouts[fitting[0]]
    if channels is None:
        raise InputError(
            f"{path} has no frequency axis in its header; give frequency= with its unit"
        )
    if fitting:
        raise InputError(
            f"either end axis of {path} could be frequency; give frequency_axis=1 or 3"
        )
    lengths = " or ".join(str(sizes[n - 1]) for n in layouts)
    raise InputError(
        f"{channels} frequencies were given, but {path} has {lengths} channels; give one each"
    )
