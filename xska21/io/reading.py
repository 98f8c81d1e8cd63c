"""From files to a Dataset that is read on demand, without dask."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.coordinates import channel_coords
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.errors import InputError
from xska21.core.model import CUBES, LAYOUTS, WATERFALLS, kind_of, pixel_dims
from xska21.core.msv4 import dataset_of
from xska21.core.provenance import with_history
from xska21.core.units import label, parse_unit
from xska21.io.assembly import sky_cube, stored_frequency, weight_variable
from xska21.io.cmfast import is_21cmfast, read_21cmfast
from xska21.io.fits_sources import fits_source, saved_dataset
from xska21.io.formats import VERSION_KEY, format_of, pop_version, required_format
from xska21.io.frequency import given_frequency
from xska21.io.monopole import read_spectrum
from xska21.io.paths import Paths, expand
from xska21.io.radio.recognition import radio_format
from xska21.io.sdfits import read_scans
from xska21.io.sdfits_index import holds_spectra
from xska21.io.source import Source
from xska21.io.stores import open_nodes, store_source, with_standard_names
from xska21.io.tables import is_csv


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

    def read(self, path: Paths) -> xr.Dataset | xr.DataTree:
        """The Dataset in a file, or the cube or scans in several; a tree if there are more."""
        paths = expand(path)
        if is_csv(paths[0]):
            return self._in_cosmology(_opened(read_spectrum(paths, **vars(self)), paths))
        if is_21cmfast(paths[0]):
            return self._simulation(paths)
        if radio_format(paths[0]):
            return self._interferometer(paths)
        if format_of(paths[0]) == "fits" and holds_spectra(paths[0]):
            return self._scans(read_scans(paths), paths)
        nodes = self._stored(paths[0]) if len(paths) == 1 else {"/": xr.Dataset()}
        top, found = nodes["/"], None
        if VERSION_KEY not in top.attrs and any(kind_of(ds) in WATERFALLS for ds in nodes.values()):
            members = xr.DataTree.from_dict(nodes).subtree_with_keys
            scans = {k: dataset_of(v) for k, v in members if kind_of(v.dataset) in WATERFALLS}
            found = self._scans(scans, paths)
        elif nodes.keys() - {"/"} and (VERSION_KEY in top.attrs or not top.data_vars):
            found = self._tree(nodes, paths[0])
        found = self._dataset(top, paths) if found is None else found
        found.set_close(top.close)
        return found

    def _simulation(self, paths: list[Path]) -> xr.Dataset | xr.DataTree:
        if len(paths) > 1 or self.variable is not None:
            raise InputError("21cmFAST's files open whole, and only xs.open joins several")
        return self._finished({"/": read_21cmfast(paths[0])}, paths)

    def _interferometer(self, paths: list[Path]) -> xr.Dataset | xr.DataTree:
        from xska21.io.radio.files import read_radio

        if len(paths) > 1:
            raise InputError("only xs.open joins the files of an interferometer; use that")
        return self._finished(read_radio(paths[0], self.variable), paths)

    def _dataset(self, stored: xr.Dataset, paths: list[Path]) -> xr.Dataset:
        finished = "cleaning" in stored.attrs or kind_of(stored) not in (None, *CUBES)
        if pop_version(stored.attrs, paths[0]) is not None or finished:
            return self._in_cosmology(self._as_saved(stored, paths[0]))
        return self._in_cosmology(_opened(self._standardised(stored, paths), paths))

    def _in_cosmology(self, ds: xr.Dataset) -> xr.Dataset:
        lacks_one = "cosmology" not in ds and kind_of(ds) in LAYOUTS.keys() - {"visibilities"}
        if self.cosmology is not None or lacks_one:
            return ds.assign_coords(cosmology_coords(self.cosmology or DEFAULT))
        return ds

    def _stored(self, path: Path) -> dict[str, xr.Dataset]:
        """The groups of a store or of a FITS file of ours; an empty one for other FITS files."""
        if required_format(path) == "fits":
            return {"/": saved_dataset(path) if self.variable is None else xr.Dataset()}
        nodes = open_nodes(path)
        if not any(ds.data_vars for ds in nodes.values()):
            raise InputError(f"{path} holds no arrays; check that it is the cube or the scan")
        return nodes

    def _tree(self, nodes: dict[str, xr.Dataset], path: Path) -> xr.Dataset | xr.DataTree:
        """A tree as it was saved, or the node that ``variable`` names."""
        for ds in nodes.values():
            pop_version(ds.attrs, path)
        tree = xr.DataTree.from_dict(nodes)
        if self.variable is not None:
            held = {key: node for key, node in tree.subtree_with_keys if node.data_vars}
            return self._in_cosmology(self._as_saved(dataset_of(self._chosen(held, path)), path))
        if any(option is not None for option in vars(self).values()):
            raise InputError(f"{path.name} holds a tree; choose a node with variable= first")
        return tree

    def _chosen(self, nodes: dict[str, Any], path: Path) -> Any:
        if self.variable not in nodes:
            raise InputError(f"{path.name} has no {self.variable!r}; use one of {list(nodes)}")
        return nodes[self.variable]

    def _scans(self, scans: dict[str, xr.Dataset], paths: list[Path]) -> xr.Dataset | xr.DataTree:
        """Scans from another program: the only one, the one that is named, or a tree of all."""
        if self.variable is not None:
            scans = {self.variable: self._chosen(scans, paths[0])}
        return self._finished(scans, paths)

    def _finished(
        self, nodes: dict[str, xr.Dataset], paths: list[Path]
    ) -> xr.Dataset | xr.DataTree:
        for name, ds in nodes.items():
            nodes[name] = self._in_cosmology(_opened(self._as_saved(ds, paths[0]), paths))
        return xr.DataTree.from_dict(nodes) if len(nodes) > 1 else nodes.popitem()[1]

    def _as_saved(self, ds: xr.Dataset, path: Path) -> xr.Dataset:
        if self.units is not None and self.frequency is None and kind_of(ds) == "visibilities":
            ds = ds.assign(
                VISIBILITY=ds.VISIBILITY.assign_attrs(units=label(parse_unit(self.units)))
            )
        elif self.frequency is not None or self.units is not None:
            raise InputError(f"{path.name} has its frequencies and units already; give neither")
        if self.weight is None and self.beam_fwhm is None:
            return ds
        if kind_of(ds) not in (CUBES if self.weight is not None else (*CUBES, *WATERFALLS)):
            option = "beam_fwhm" if self.weight is None else "weight"
            raise InputError(f"{path.name} is not a cube; omit {option}=")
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
            store = with_standard_names(open_nodes(paths[0])["/"], paths[0], None, "WEIGHT")
            sources = [store_source(store, "WEIGHT", paths[0])]
        if self.frequency is None and all(source.frequency is not None for source in sources):
            hertz = stored_frequency(sources, None)
        return cube.assign(WEIGHT=weight_variable(sources, hertz, cube))


def _opened(ds: xr.Dataset, paths: list[Path]) -> xr.Dataset:
    shown = paths[0].name + (f" to {paths[-1].name}" if paths[1:] else "")
    return with_history(ds, ds, "open", [shown], {})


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
