"""The `save` verb."""

import os
from pathlib import Path

import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.model import as_dataset
from xska21.io.atomic import staged
from xska21.io.formats import RADIO, VERSION, VERSION_KEY, required_format
from xska21.io.stores import write_store


def save(
    data: xr.Dataset | xr.DataArray | xr.DataTree,
    /,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    resume: bool = False,
) -> Path:
    """Compute ``data`` and write it as .zarr, .nc, .fits or .fits.gz. Returns the path.

    The file is written aside and renamed, so a failure leaves nothing behind and an older file
    whole. An existing file is replaced only with ``overwrite``. zarr and netCDF are written
    chunk by chunk, and FITS from memory.

    With ``resume``, each ``realization`` goes to zarr as soon as it is computed, in a folder that
    ends in ``.partial`` until all are there. The same call then computes only those that are
    missing. A store with other coordinates or another ``history`` is refused.

    With the radio extra, visibilities also go to .uvh5 (chunk by chunk) or .uvfits, and gains to
    .calfits or .calh5. UVFITS has no drift scans, so one is phased to its zenith at mid-time.
    """
    target = Path(path).expanduser()
    is_fits = required_format(target) == "fits"
    if isinstance(data, xr.DataTree) and is_fits:
        raise InputError("FITS cannot hold a tree; save it to .zarr or .nc")
    if resume:
        from xska21.io.resuming import write_resumably

        if isinstance(data, xr.DataTree):
            raise InputError("resume=True needs a Dataset, not a tree; save each node by itself")
        write_resumably(_stamped(as_dataset(data)), target, overwrite)
        return target
    with staged(target.parent, [target.name], overwrite) as folder:
        if required_format(target) in RADIO:
            from xska21.io.radio.writing import write_radio

            whole = data if isinstance(data, xr.DataTree) else as_dataset(data)
            write_radio(whole, folder / target.name)
        elif isinstance(data, xr.DataTree):
            write_store(data.map_over_datasets(_stamped), folder / target.name)
        elif is_fits:
            from xska21.io.fits_dataset import write_dataset

            write_dataset(_stamped(as_dataset(data)), folder / target.name)
        else:
            write_store(_stamped(as_dataset(data)), folder / target.name)
    return target


def _stamped(ds: xr.Dataset) -> xr.Dataset:
    return dataset_to_host(ds).assign_attrs({VERSION_KEY: VERSION})
