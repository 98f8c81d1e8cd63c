"""``xarray.open_dataset(path, engine="xska21")``. xarray imports this module, so it is light."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class Engine(BackendEntrypoint):
    """Reads what `xska21.open` does, and takes the same options."""

    description = "Open 21-cm cubes, scans and visibilities: FITS, SDFITS, UVH5, UVFITS and more"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")
    supports_groups = True

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        **options: Any,
    ) -> xr.Dataset:
        """The Dataset, read on demand."""
        from xska21.core.errors import InputError

        tree = self.open_datatree(filename_or_obj, drop_variables=drop_variables, **options)
        if tree.children:
            names = [name for name, node in tree.subtree_with_keys if node.data_vars]
            tree.close()
            raise InputError(f"the file holds {names}; give variable=, or use open_datatree")
        ds = tree.to_dataset()
        ds.set_close(tree.close)
        return ds

    def open_datatree(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        **options: Any,
    ) -> xr.DataTree:
        """Every Dataset of the file, read on demand."""
        from xska21.io.reading import Reader

        found = Reader(**options).read(filename_or_obj)
        tree = found if isinstance(found, xr.DataTree) else xr.DataTree(found)
        kept = tree.map_over_datasets(
            lambda ds: ds.drop_vars(drop_variables or [], errors="ignore")
        )
        kept.set_close(found.close)
        return kept

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Only forms of FITS are claimed: xarray has other engines for the rest."""
        from xska21.io.formats import format_of

        if not isinstance(filename_or_obj, str | PathLike):
            return False
        return format_of(filename_or_obj) in ("fits", "uvfits", "calfits")
