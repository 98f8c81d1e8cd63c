"""From files to a Dataset that is read on demand, without dask."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.coordinates import channel_coords
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.errors import InputError
from xska21.core.model import CUBES, LAYOUTS, kind_of, pixel_dims
from xska21.core.provenance import with_history
from xska21.io.assembly import sky_cube, stored_frequency, weight_variable
from xska21.io.fits_sources import fits_source, saved_dataset
from xska21.io.formats import format_of, pop_version, required_format
from xska21.io.frequency import given_frequency
from xska21.io.paths import Paths, expand
from xska21.io.source import Source
from xska21.io.stores import open_store, store_source, with_standard_names


@dataclass(frozen=True)
class Reader:
    """The options of `xska21.open`, and the reading that they govern."""

    weight: Paths | None = None
    frequency: Any = None
    beam_fwhm: Any = None
    units: str | None = None
    cosmology: Any = None
    variable: str | None = None
    frequency_axis: int | None = None

    def read(self, path: Paths) -> xr.Dataset:
        """The Dataset in a file, or the cube in several."""
        paths = expand(path)
        stored = self._stored(paths[0]) if len(paths) == 1 else xr.Dataset()
        finished = "cleaning" in stored.attrs or kind_of(stored) not in (None, *CUBES)
        if pop_version(stored.attrs, paths[0]) is not None or finished:
            ds = self._as_saved(stored, paths[0])
        else:
            shown = paths[0].name + (f" to {paths[-1].name}" if paths[1:] else "")
            ds = self._standardised(stored, paths)
            ds = with_history(ds, ds, "open", [shown], {})
        if self.cosmology is not None or ("cosmology" not in ds and kind_of(ds) in LAYOUTS):
            ds = ds.assign_coords(cosmology_coords(self.cosmology or DEFAULT))
        ds.set_close(stored.close)
        return ds

    def _stored(self, path: Path) -> xr.Dataset:
        """The Dataset in a store or in a FITS file of ours; an empty one for other FITS files."""
        if required_format(path) != "fits":
            return open_store(path)
        return saved_dataset(path) if self.variable is None else xr.Dataset()

    def _as_saved(self, ds: xr.Dataset, path: Path) -> xr.Dataset:
        if self.frequency is not None or self.units is not None:
            raise InputError(f"{path.name} has its frequencies and units already; give neither")
        if self.weight is None and self.beam_fwhm is None:
            return ds
        if kind_of(ds) not in CUBES:
            raise InputError(f"{path.name} is not a cube; omit weight= and beam_fwhm=")
        hertz = ds.frequency.values
        ds = ds.assign_coords(channel_coords(hertz, len(hertz), self.beam_fwhm))
        return self._with_weight(ds, hertz, None)

    def _standardised(self, stored: xr.Dataset, paths: list[Path]) -> xr.Dataset:
        given = given_frequency(self.frequency, paths)
        if stored.data_vars:
            stored = with_standard_names(stored, paths[0], self.variable, "SKY")
            sources = [store_source(stored, "SKY", paths[0])]
        else:
            channels = len(given) if isinstance(given, np.ndarray) else None
            sources = self._fits_sources(paths, channels, self.variable, None)
        hertz = stored_frequency(sources, given)
        cube = sky_cube(sources, hertz, self.beam_fwhm, self.units)
        return self._with_weight(_with_the_rest(cube, stored, hertz, paths[0]), hertz, sources[0])

    def _fits_sources(
        self, paths: list[Path], channels: int | None, extension: str | None, like: Source | None
    ) -> list[Source]:
        if any(format_of(path) != "fits" for path in paths):
            raise InputError("a list of files must be FITS; join others with xarray.concat")
        if len(paths) > 1:
            channels = 1 if channels in (None, len(paths)) else None
        return [fits_source(path, channels, extension, self.frequency_axis, like) for path in paths]

    def _with_weight(self, cube: xr.Dataset, hertz: np.ndarray, sky: Source | None) -> xr.Dataset:
        """Weights that state no channels of their own have ``hertz``, the sky file's."""
        if self.weight is None:
            return cube
        paths = expand(self.weight)
        if len(paths) > 1 or required_format(paths[0]) == "fits":
            sources = self._fits_sources(paths, len(hertz), None, sky)
        else:
            store = with_standard_names(open_store(paths[0]), paths[0], None, "WEIGHT")
            sources = [store_source(store, "WEIGHT", paths[0])]
        if self.frequency is None and all(source.frequency is not None for source in sources):
            hertz = stored_frequency(sources, None)
        return cube.assign(WEIGHT=weight_variable(sources, hertz, cube))


def _with_the_rest(
    cube: xr.Dataset, store: xr.Dataset, hertz: np.ndarray, path: Path
) -> xr.Dataset:
    """``cube`` with the other arrays of the store that it came from, in its channel order."""
    if "WEIGHT" in store and {"frequency", *pixel_dims(cube.SKY)} <= set(store.WEIGHT.dims):
        cube["WEIGHT"] = weight_variable([store_source(store, "WEIGHT", path)], hertz, cube)
    order = {"frequency": hertz.argsort()} if (np.diff(hertz) < 0).any() else {}
    others = {
        name: variable.isel(order, missing_dims="ignore")
        for name, variable in store.variables.items()
        if name not in cube.variables
    }
    return cube.assign(others).set_coords([name for name in others if name in store.coords])
