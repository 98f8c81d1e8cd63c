"""``xarray.open_dataset(path, engine="xska21")``. xarray imports this module, so it is light."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class Engine(BackendEntrypoint):
    """Reads what `xska21.open` does, and takes the same options."""

    description = "Open 21-cm cubes: FITS images, HEALPix FITS, zarr and netCDF"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        **options: Any,
    ) -> xr.Dataset:
        """The Dataset, read on demand."""
        from xska21.io.reading import Reader

        ds = Reader(**options).read(filename_or_obj)
        kept = ds.drop_vars(drop_variables or [], errors="ignore")
        kept.set_close(ds.close)
        return kept

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Only FITS is claimed: xarray has engines of its own for the rest."""
        from xska21.io.formats import format_of

        return isinstance(filename_or_obj, str | PathLike) and format_of(filename_or_obj) == "fits"
