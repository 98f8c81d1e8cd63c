"""The `open` function."""

import math
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import xarray as xr

from xska21.core.chunks import spectral_chunks
from xska21.core.errors import InputWarning
from xska21.core.model import LAYOUTS, kind_of, pixel_dims
from xska21.io import cmfast
from xska21.io.paths import Paths, expand
from xska21.io.radio import joining
from xska21.io.radio.recognition import radio_format
from xska21.io.reading import Reader
from xska21.io.scans import joined, scan_chunks, stored_kinds

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

_MOST_REREADS = 8


def open(
    path: Paths,
    *,
    weight: Paths | None = None,
    frequency: Any = None,
    beam_fwhm: Any = None,
    units: str | None = None,
    cosmology: "str | FLRW | None" = None,
    variable: str | None = None,
    frequency_axis: int | None = None,
    chunks: Any = "spectra",
) -> xr.Dataset | Any:
    """Open a cube, a scan, visibilities, gains, or anything that `save` wrote, lazily.

    A cube from another program comes back in K, with ascending frequencies in Hz, in RING order
    if it is HEALPix, and with NaN for blanks. What `save` wrote comes back as it was.
    A file that holds several Datasets, such as SDFITS with several set-ups, gives a DataTree.
    Visibilities from another program have ``UVW`` from the first antenna to the second.

    Parameters
    ----------
    path
        A FITS, zarr or netCDF file; or a list or glob of FITS files that each hold some of the
        channels; or of scans, which are joined along time. A glob is taken in the order of the
        numbers in the names. With the radio extra, also UVH5, UVFITS, a Measurement Set, calfits,
        calh5 or UVFlag; several of those are joined along time too. 21cmFAST's HDF5 gives a light
        cone or a box, and several boxes are joined along ``redshift``. A CSV file holds a global
        spectrum, and is read at once.
    weight
        The file, list or glob of inverse variances or hit counts: one map, or one per channel.
    frequency
        For a file that states none: values in Hz or a quantity; ``"970,971,972 MHz"``; a text
        or .npy file, as ``"nu.txt MHz"``; a pattern in the file names, as ``"map_{MHz}.fits"``;
        or just the unit that the header omits, as ``"MHz"``.
    beam_fwhm, units, cosmology
        In place of the file's own, as for `cube`.
    variable
        The array of a zarr or netCDF file, the extension of a FITS file, the node of a tree, or
        the column of a CSV file or of a Measurement Set (``"DATA"`` by default), to read.
    frequency_axis
        The FITS axis that is frequency, where its length does not tell.
    chunks
        By default chunks of whole spectra. None reads without dask, on demand; anything else is
        passed to `xarray.Dataset.chunk`.
    """
    reader = Reader(weight, frequency, beam_fwhm, units, cosmology, variable, frequency_axis)
    paths = expand(path)
    if len(paths) > 1 and (join := _joiner(paths[0])):
        return join([_chunked(reader.read(each), chunks or "spectra") for each in paths], paths)
    return _chunked(reader.read(paths), chunks)


def _joiner(path: Path) -> Callable[[list[Any], list[Path]], Any] | None:
    """What joins files like this one, if the reader does not take them together."""
    if cmfast.is_21cmfast(path):
        return cmfast.joined
    if radio_format(path) or (kinds := stored_kinds(path)) & {"visibilities", "gains"}:
        return joining.joined
    return joined if "scan" in kinds else None


def _chunked(ds: xr.Dataset | xr.DataTree, chunks: Any) -> Any:
    if chunks is None:
        return ds
    if isinstance(ds, xr.DataTree):
        return ds.map_over_datasets(lambda node: _chunked(node.copy(), _within(chunks, node)))
    if chunks == "spectra":
        if (kind := kind_of(ds)) not in LAYOUTS or (kind == "global" and len(ds.dims) == 1):
            return ds.load()
        along_time = {"scan": scan_chunks, "visibilities": joining.visibility_chunks}
        is_plain = kind in ("box", "global")
        chunks = "auto" if is_plain else along_time.get(str(kind), _cube_chunks)(ds)
    lazy = ds.reset_coords(drop=True).chunk(chunks, token=uuid4().hex)
    return ds.assign({name: values.variable for name, values in lazy.data_vars.items()})


def _within(chunks: Any, node: xr.Dataset) -> Any:
    return (
        {k: v for k, v in chunks.items() if k in node.dims} if isinstance(chunks, dict) else chunks
    )


def _cube_chunks(ds: xr.Dataset) -> dict[Hashable, int]:
    stored = ds.SKY.encoding.get("preferred_chunks", {})
    chunks = spectral_chunks(ds.SKY, stored)
    rereads = math.prod(max(1, stored.get(dim, 1) // chunks[dim]) for dim in pixel_dims(ds.SKY))
    if rereads > _MOST_REREADS:
        warnings.warn(
            f"the file is stored in pieces that span the sky, so each pass reads it {rereads} "
            "times; gunzip it if it is compressed FITS, and otherwise copy it with xs.restripe",
            InputWarning,
            stacklevel=4,
        )
    return chunks
