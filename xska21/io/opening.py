"""The `open` function."""

import glob
import math
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import uuid4

import numpy as np
import xarray as xr

from xska21.core.coordinates import channel_coords
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.errors import InputError, InputWarning
from xska21.core.model import CUBES, LAYOUTS, kind_of, pixel_dims
from xska21.core.provenance import with_history
from xska21.core.spectra import spectral_chunks
from xska21.io.assembly import sky_cube, stored_frequency, weight_variable
from xska21.io.formats import format_of, pop_version, required_format
from xska21.io.frequency import given_frequency
from xska21.io.source import Source
from xska21.io.stores import open_store, store_source, with_standard_names

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

Paths: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"

_MOST_REREADS = 8


def open(
    path: Paths,
    *,
    weight: "Paths | None" = None,
    frequency: Any = None,
    beam_fwhm: Any = None,
    units: str | None = None,
    cosmology: "str | FLRW | None" = None,
    variable: str | None = None,
    frequency_axis: int | None = None,
    chunks: Any = "spectra",
) -> xr.Dataset:
    """Open a cube, or anything that `save` wrote, lazily.

    A cube from another program comes back in K, with ascending frequencies in Hz, in RING order
    if it is HEALPix, and with NaN for blanks. What `save` wrote comes back as it was.

    Parameters
    ----------
    path
        A FITS, zarr or netCDF file; or a list or glob of FITS files that each hold some of the
        channels. A glob is taken in the order of the numbers in the names.
    weight
        The file, list or glob of inverse variances or hit counts: one map, or one per channel.
    frequency
        For a file that states none: values in Hz or a quantity; ``"970,971,972 MHz"``; a text
        or .npy file, as ``"nu.txt MHz"``; a pattern in the file names, as ``"map_{MHz}.fits"``;
        or just the unit that the header omits, as ``"MHz"``.
    beam_fwhm, units, cosmology
        In place of the file's own, as for `cube`.
    variable
        The array of a zarr or netCDF file, or the extension of a FITS file, to read.
    frequency_axis
        The FITS axis that is frequency, where its length does not tell.
    chunks
        By default chunks of whole spectra. None reads without dask, on demand; anything else is
        passed to `xarray.Dataset.chunk`.
    """
    ds = read(
        path,
        weight=weight,
        frequency=frequency,
        beam_fwhm=beam_fwhm,
        units=units,
        cosmology=cosmology,
        variable=variable,
        frequency_axis=frequency_axis,
    )
    if chunks is None:
        return ds
    if chunks == "spectra":
        if kind_of(ds) not in LAYOUTS:
            return ds.load()
        chunks = _cube_chunks(ds) if kind_of(ds) in CUBES else "auto"
    lazy = ds.reset_coords(drop=True).chunk(chunks, token=uuid4().hex)
    return ds.assign({name: values.variable for name, values in lazy.data_vars.items()})


def read(
    path: Paths,
    *,
    weight: "Paths | None" = None,
    frequency: Any = None,
    beam_fwhm: Any = None,
    units: str | None = None,
    cosmology: "str | FLRW | None" = None,
    variable: str | None = None,
    frequency_axis: int | None = None,
) -> xr.Dataset:
    """What `open` does, short of chunking."""
    paths = _expand(path)
    given = given_frequency(frequency, paths)
    channels = len(given) if isinstance(given, np.ndarray) else None
    rest = _whole_dataset(paths[0], variable) if len(paths) == 1 else xr.Dataset()
    if _is_ours(rest, paths[0]):
        if given is not None or units is not None:
            raise InputError(
                f"{paths[0].name} has its frequencies and units already; omit the options"
            )
        ds, hertz, sources = rest, rest.coords.get("frequency", xr.DataArray([])).values, []
        if beam_fwhm is not None:
            ds = ds.assign_coords(channel_coords(hertz, len(hertz), beam_fwhm))
    else:
        if rest.data_vars:
            rest = with_standard_names(rest, paths[0], variable, "SKY")
            sources = [store_source(rest, "SKY", paths[0])]
        else:
            sources = _sources(paths, channels, variable, frequency_axis)
        hertz = stored_frequency(sources, given)
        ds = _with_the_rest(sky_cube(sources, hertz, beam_fwhm, units), rest, hertz)
        ds = with_history(ds, ds, "open", [_shown(path)], {})
    if weight is not None:
        ds["WEIGHT"] = _weights(_expand(weight), ds, hertz, given is None, sources, frequency_axis)
    if cosmology is not None or ("cosmology" not in ds.coords and kind_of(ds) in LAYOUTS):
        ds = ds.assign_coords(cosmology_coords(DEFAULT if cosmology is None else cosmology))
    ds.set_close(rest.close)
    return ds


def _shown(path: Paths) -> str:
    return Path(path).name if isinstance(path, str | os.PathLike) else f"{len(path)} files"


def _expand(path: Paths) -> list[Path]:
    """Absolute paths, so that a worker in another directory finds them."""
    if not isinstance(path, str | os.PathLike):
        if not (found := [each for item in path for each in _expand(item)]):
            raise InputError("the list of files is empty; check the names")
        return found
    single = Path(path).expanduser()
    matches = [single] if single.exists() else [*map(Path, glob.glob(str(single)))]  # noqa: PTH207
    if not matches:
        raise InputError(f"there is no file {single}; check its name")

    def by_number(match: Path) -> list[Any]:
        parts = re.split(r"(\d+(?:\.\d+)?)", str(match))
        return [float(part) if index % 2 else part for index, part in enumerate(parts)]

    return [match.absolute() for match in sorted(matches, key=by_number)]


def _whole_dataset(path: Path, variable: str | None) -> xr.Dataset:
    """The Dataset in a store or in a FITS file of ours; an empty one for other FITS files."""
    if required_format(path) == "fits":
        from xska21.io.fits_sources import saved_dataset

        return saved_dataset(path) if variable is None else xr.Dataset()
    return open_store(path)


def _is_ours(ds: xr.Dataset, path: Path) -> bool:
    """Whether ``ds`` is in standard form: it was saved here, or is a result that xarray saved."""
    finished = "cleaning" in ds.attrs or kind_of(ds) not in (None, *CUBES)
    return pop_version(ds.attrs, path) is not None or finished


def _sources(
    paths: list[Path],
    channels: int | None,
    variable: str | None,
    frequency_axis: int | None,
    like: Source | None = None,
) -> list[Source]:
    from xska21.io.fits_sources import fits_source

    if any(format_of(path) != "fits" for path in paths):
        raise InputError("a list of files must be FITS; open others singly and use xarray.concat")
    if len(paths) > 1:
        channels = 1 if channels in (None, len(paths)) else None
    return [fits_source(path, channels, variable, frequency_axis, like) for path in paths]


def _with_the_rest(cube: xr.Dataset, rest: xr.Dataset, hertz: np.ndarray) -> xr.Dataset:
    """``cube`` with the other arrays of the store that it came from."""
    if "WEIGHT" in rest and {"frequency", *pixel_dims(cube.SKY)} <= set(rest.WEIGHT.dims):
        cube["WEIGHT"] = weight_variable([store_source(rest, "WEIGHT", Path())], hertz, cube)
    order = {"frequency": hertz.argsort()} if (np.diff(hertz) < 0).any() else {}
    others = {k: v for k, v in rest.variables.items() if k not in cube.variables}
    others = {k: v.isel(order, missing_dims="ignore") for k, v in others.items()}
    return cube.assign(others).set_coords([name for name in others if name in rest.coords])


def _weights(
    paths: list[Path],
    cube: xr.Dataset,
    hertz: np.ndarray,
    trust_headers: bool,
    sky: list[Source],
    frequency_axis: int | None,
) -> xr.Variable:
    if kind_of(cube) not in CUBES:
        raise InputError("weight= is for cubes; assign WEIGHT to other data with xarray")
    if format_of(paths[0]) == "fits" or len(paths) > 1:
        sources = _sources(paths, len(hertz), None, frequency_axis, sky[0] if sky else None)
    else:
        store = with_standard_names(_whole_dataset(paths[0], None), paths[0], None, "WEIGHT")
        sources = [store_source(store, "WEIGHT", paths[0])]
    stated = trust_headers and all(source.frequency is not None for source in sources)
    if len(sources) == 1 and "frequency" not in sources[0].dims:
        sources = [replace(sources[0], frequency=None)]
    elif stated:
        hertz = stored_frequency(sources, None)
    return weight_variable(sources, hertz, cube)


def _cube_chunks(ds: xr.Dataset) -> dict[Any, int]:
    stored = ds.SKY.encoding.get("preferred_chunks", {})
    chunks = spectral_chunks(ds.SKY, stored)
    rereads = math.prod(max(1, stored.get(dim, 1) // chunks[dim]) for dim in pixel_dims(ds.SKY))
    if rereads > _MOST_REREADS:
        warnings.warn(
            f"the file is stored in pieces that span the sky, so each pass reads it {rereads} "
            "times; gunzip it if it is compressed FITS, and otherwise copy it with xs.restripe",
            InputWarning,
            stacklevel=3,
        )
    return chunks
