"""The options that a spectrum and its transfer function share, and the labels of both."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.coordinates import grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of
from xska21.core.model import as_block
from xska21.core.units import label
from xska21.stats.estimator import Estimator, estimator_weight
from xska21.stats.plan import Plan, make_plan


@dataclass(frozen=True)
class Setup:
    """How to measure a spectrum of ``template``: a Dataset of coordinates, all ascending."""

    template: xr.Dataset
    kind: str
    bins: Any
    weighted: bool
    tapers: Mapping[str, Any]

    @classmethod
    def of(cls, ds: xr.Dataset, kind: str, bins: Any, weighted: bool, taper: Any) -> "Setup":
        """The setup for ``ds``, whose coordinates ascend."""
        along = "z" if "z" in ds.SKY.dims else "frequency"
        tapers = taper if isinstance(taper, Mapping) else {} if taper is None else {along: taper}
        if wrong := set(tapers) - (set(ds.SKY.dims) - {"cell"}):
            raise InputError(f"there can be no taper along {wrong.pop()}; use {along}, x or y")
        template = xr.Dataset(coords=ds.SKY.coords, attrs=ds.attrs)
        setup = cls(template, kind, bins, bool(weighted), dict(tapers))
        for dim, window in tapers.items():
            _window(window, ds[dim].values)
        return setup

    def plan(self) -> Plan:
        """The space and the bins."""
        return make_plan(self.template, self.kind, self.bins)

    @staticmethod
    def shared(plan: Plan, *inputs: Any) -> Plan | None:
        """``plan`` for a call that runs now. A task makes its own, which keeps the graph small."""
        return None if any(map(is_dask_collection, inputs)) else plan

    def estimator(self, plan: Plan, *cubes: xr.Dataset) -> Estimator:
        """The estimator under the weights and masks of in-memory ``cubes``."""
        blocks = [as_block(cube, plan.dims) for cube in cubes]
        taper = None
        for dim, window in self.tapers.items():
            line = xr.Variable(dim, _window(window, self.template[dim].values)).set_dims(plan.dims)
            taper = line.data if taper is None else taper * line.data
        weight = estimator_weight(plan, blocks, self.weighted, taper)
        return Estimator(plan, weight, blocks[0].values.shape)

    def record(self) -> dict[str, str]:
        """Attributes by which a transfer function is known to suit a spectrum."""
        options = {"kind": self.kind, "weighted": self.weighted, "taper": self.tapers}
        return {
            "kind": self.kind,
            "estimator": json.dumps(options, sort_keys=True),
            "grid": grid_fingerprint(self.template),
        }

    def labelled(
        self,
        sizes: Mapping[str, int],
        coords: Mapping[str, xr.Variable],
        solution: Solution,
        units: Mapping[str, u.UnitBase],
        like: Any,
    ) -> xr.Dataset:
        """The parts of ``solution`` that ``units`` names, on a plan's sizes and coordinates."""
        variables = {
            name: (
                tuple(sizes),
                part_of(solution, name, tuple(sizes.values()), like),
                {"units": label(unit)},
            )
            for name, unit in units.items()
        }
        kept = {
            name: coord.variable
            for name, coord in self.template.coords.items()
            if set(coord.dims) <= set(sizes) and name != "projection"
        }
        return xr.Dataset(variables, {**kept, **coords}, self.record())


def _window(name: Any, positions: np.ndarray) -> np.ndarray:
    """A taper from `scipy.signal.get_window`, at the true positions of the samples."""
    from scipy.signal import get_window

    try:
        fine = get_window(name, 2049, fftbins=False)
    except (ValueError, TypeError):
        raise InputError(
            f"{name!r} is not a taper; use a SciPy window, such as 'hann' or ('tukey', 0.3)"
        ) from None
    margin = np.ptp(positions) / max(len(positions) - 1, 1) / 2
    span = np.linspace(positions[0] - margin, positions[-1] + margin, len(fine))
    return np.interp(positions, span, fine).clip(0)
