"""The HDF5 files that 21cmFAST 3 and 4 save: light cones, and boxes at one redshift."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xska21.core import constructors
from xska21.core.coordinates import require_same_grid
from xska21.core.epochs import is_light_cone
from xska21.core.errors import InputError
from xska21.core.model import LAYOUTS, storage_dtype
from xska21.geometry.line import redshift_at
from xska21.io.source import lazy_variable

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

# Its names in either version; then ours, the unit, and the factor that gives that.
_FIELDS = {
    ("brightness_temp",): ("SKY", "K", 1e-3),
    ("neutral_fraction", "xH_box"): ("neutral_fraction", "1", 1.0),
    ("density",): ("density", "1", 1.0),
    ("spin_temperature", "Ts_box"): ("spin_temperature", "K", 1.0),
    ("kinetic_temp_neutral", "Tk_box"): ("kinetic_temperature", "K", 1.0),
}
_HOLDERS = ("lightcones", "BrightnessTemp", "IonizedBox", "PerturbedField", "TsBox")


def is_21cmfast(path: Path) -> bool:
    """Whether 21cmFAST wrote the file."""
    if not path.is_file() or path.suffix.lower() not in (".h5", ".hdf5"):
        return False
    try:
        with _opened(path) as file:
            grouped = "user_params" in file or "InputParameters" in file
            return grouped or "21cmFAST-version" in file.attrs
    except PermissionError:
        raise
    except OSError as error:
        raise InputError(f"{path} is truncated, or is not HDF5 ({error}); copy it again") from None


def read_21cmfast(path: Path) -> xr.Dataset:
    """The box or light cone in K, read on demand."""
    with _opened(path) as file:
        holders = [file[name] for name in _HOLDERS if name in file]
        stored = {k: v for group in holders for k, v in group.get("OutputFields", group).items()}
        if "brightness_temp" not in stored or stored["brightness_temp"].ndim != 3:
            raise InputError(
                f"{path.name} has no brightness_temp on a grid; save a Coeval, or a rectilinear "
                "LightCone that has it"
            )
        inputs = holders[0].get("InputParameters", file.get("InputParameters", file))
        options = inputs.get("simulation_options", inputs.get("user_params")).attrs
        cell, cosmology = options["BOX_LEN"] / options["HII_DIM"], _cosmology(inputs)
        shape, distance = stored["brightness_temp"].shape, None
        if "lightcones" in file:
            _require_finished(file, inputs, path)
            distance = _distances(file, shape[2], cell, cosmology)
        # The ends of a light cone may be there only for matter to move in from.
        first, spare = (int(file.attrs.get(f"{end}z_buffer_pixels", 0)) for end in ("low", "high"))
        fields = {
            ours: lazy_variable(
                LAYOUTS["box"][1],
                _Field(path.resolve(), array.name, array.shape, storage_dtype(array.dtype), factor),
                {"units": unit},
            )
            for names, (ours, unit, factor) in _FIELDS.items()
            for array in (stored[name] for name in names if name in stored)
        }
        single = holders[0].attrs.get("redshift", file.attrs.get("redshift"))
    box = constructors.box(
        np.broadcast_to(0.0, shape),
        size=cell * np.array(shape),
        redshift=single if distance is None else redshift_at(distance, cosmology),
        cosmology=cosmology,
    ).assign(fields)
    box = box if distance is None else box.assign_coords(z=box.z.copy(data=distance).variable)
    return box.isel(z=slice(first, shape[2] - spare))


def joined(boxes: list[xr.Dataset], paths: list[Path]) -> xr.Dataset:
    """Boxes of one simulation, along ``redshift``."""
    for box, path in zip(boxes, paths, strict=True):
        if "redshift" not in box.coords or is_light_cone(box):
            raise InputError(f"{path.name} is not a box at one redshift; open it alone")
        require_same_grid(boxes[0], box, path.name, paths[0].name)
    if len({float(box.redshift) for box in boxes}) < len(boxes):
        raise InputError("two files have the same redshift; open each, and join them with concat")
    shared = [name for name in boxes[0] if all(name in box for box in boxes)]
    ordered = sorted(boxes, key=lambda box: float(box.redshift))
    return xr.concat([box[shared] for box in ordered], "redshift", "all", "minimal", "override")


def _opened(path: Path) -> Any:
    import h5py

    return h5py.File(path)


@dataclass(frozen=True)
class _Field:
    """A `Stored` array that holds no open file, so that any worker can read it."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    factor: float

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with _opened(self.path) as file:
            return file[self.name][key] * self.factor


def _cosmology(inputs: Any) -> "FLRW":
    from astropy.cosmology import Planck18

    given = inputs["cosmo_params"].attrs
    meta = {"n": given["POWER_INDEX"]} | (
        {"sigma8": given["SIGMA_8"]} if "SIGMA_8" in given else {}
    )
    neutrinos = {"Neff": 3.044} if "simulation_options" in inputs else {}
    values = {"H0": 100 * given["hlittle"], "Om0": given["OMm"], "Ob0": given["OMb"]}
    return Planck18.clone(meta=meta, **values, **neutrinos)


def _distances(file: Any, count: int, cell: float, cosmology: "FLRW") -> np.ndarray:
    for name in ("lightcone_distances", "distances"):
        if name in file:
            return file[name][()]
    # Before 3.4 they were not saved, and ran from face to face.
    nearest = cosmology.comoving_distance(file.attrs["redshift"]).value
    return nearest + np.linspace(0, count * cell, count)


def _require_finished(file: Any, inputs: Any, path: Path) -> None:
    """A checkpoint holds zeros in the slices that it has not reached."""
    if 0 <= file.attrs.get("last_completed_node", -1) < len(inputs.get("node_redshifts", ())) - 1:
        raise InputError(f"{path.name} is the checkpoint of a run; let 21cmFAST finish it")
