"""Visibilities as the plain arrays that a likelihood needs, on the host."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from xska21.calibration.arrays.samples import by_row, has_variances
from xska21.core import msv4
from xska21.core.backend import dataset_to_host
from xska21.core.block import Block
from xska21.core.counts import raw_unit
from xska21.core.errors import InputError
from xska21.core.gains import GAIN_DIMS
from xska21.core.graph import computed
from xska21.core.model import as_dataset, ascending, checked, extra_dims
from xska21.core.options import Number
from xska21.core.units import label
from xska21.core.visibilities import pairs_of
from xska21.instrument import measurement
from xska21.instrument.feeds import diagonal_of, polarizations_of, terms_of

DIMS = ("time", "baseline_id", "frequency", "polarization")
_MOST_VALUES = 2**24


def described(data: Any, name: str) -> xr.Dataset:
    """One set of visibilities with every one of `DIMS`, ascending, and still as lazy as it was."""
    ds = msv4.with_labels(checked(as_dataset(data), name, ("visibilities",)))
    if extra := [dim for dim in extra_dims(ds) if dim != "polarization"]:
        raise InputError(f"{name} takes one set of visibilities; select along {extra[0]}")
    if ds.VISIBILITY.size > _MOST_VALUES:
        raise InputError(f"{name} holds at most {_MOST_VALUES:,} visibilities; average or select")
    needed = ("VISIBILITY", "WEIGHT", "FLAG", "UVW")
    ds = ds.drop_vars([key for key, values in ds.items() if values.ndim > 1 and key not in needed])
    if "polarization" not in ds.dims:
        labels = np.array(polarizations_of(ds), object)
        values = ds.VISIBILITY.variable.set_dims((*ds.VISIBILITY.dims, "polarization"))
        ds = ds.drop_vars("polarization", errors="ignore").assign(VISIBILITY=values)
        ds = ds.assign_coords(polarization=labels)
    return ascending(ds)


@dataclass(frozen=True)
class Observed:
    """The ``weight`` is an inverse variance, and zero for autocorrelations and what is missing."""

    ds: xr.Dataset
    values: np.ndarray
    weight: np.ndarray
    names: np.ndarray
    pairs: np.ndarray
    jones: list[str]

    @classmethod
    def of(cls, ds: xr.Dataset, noise: Any) -> Self:
        """From `described` visibilities; ``noise`` is an rms that replaces their ``WEIGHT``."""
        unit = raw_unit(ds.VISIBILITY.attrs.get("units", "1"))
        if noise is not None:
            noise = Number(label(unit), above=0)(noise, "noise")
        elif not has_variances(ds):
            raise InputError(
                f"the fit needs the noise: give WEIGHT as an inverse variance with units "
                f"{label(unit**-2)}, or give the rms of a visibility as noise="
            )
        (names, *ends), ds = pairs_of(ds), dataset_to_host(computed(ds))
        pairs, keys = np.array(ends), ("VISIBILITY", "WEIGHT", "FLAG")
        block = Block(*(ds[k].variable.set_dims(DIMS).data if k in ds else None for k in keys))
        found = by_row(block, [*range(ds.sizes["polarization"])], np.arange(pairs.shape[1]))
        values, weight = (np.ascontiguousarray(array.swapaxes(0, 1)) for array in found)
        weight = weight if noise is None else (weight > 0) / noise**2
        weight[:, pairs[0] == pairs[1]] = 0
        if "UVW" in ds:
            weight *= np.isfinite(ds.UVW).all("uvw_label").variable.set_dims(DIMS).values
        if not weight.any():
            raise InputError("every cross-correlation is missing; check FLAG and WEIGHT")
        return cls(ds, values, weight, names, pairs, diagonal_of(polarizations_of(ds)))

    @property
    def wiring(self) -> tuple[np.ndarray, ...]:
        """What `through_gains` needs: each baseline's antennas, and each correlation's feeds."""
        held = polarizations_of(self.ds)
        term = terms_of(held, held, self.jones)[0]
        return *self.pairs, term.left, term.right

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """Those of a table of gains, besides its times and channels."""
        return {"antenna_name": self.names.astype(object), "jones": np.array(self.jones, object)}

    def table(self, gains: np.ndarray) -> xr.Dataset:
        """Gains as `~xska21.calibrate` takes them; those without times hold for all."""
        dims = GAIN_DIMS[-gains.ndim :]
        coords = {dim: self.ds[dim].variable for dim in ("time", "frequency") if dim in dims}
        return xr.Dataset({"gain": (dims, gains, {"units": "1"})}, self.coords | coords)


def through_gains(values: Any, gains: Any, wiring: tuple[Any, ...]) -> Any:
    """`~xska21.instrument.measurement.with_gains`, for gains that do not mix the feeds."""
    first, second, left, right = wiring
    term = measurement.Term(left, np.arange(values.shape[-1]), right)
    return measurement.with_gains(values, gains, (first, second), [term])
