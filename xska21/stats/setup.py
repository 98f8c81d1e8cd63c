"""The options that a spectrum and its transfer function share, and the labels of both."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import Array
from xska21.core.block import Block
from xska21.core.coordinates import grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of
from xska21.core.options import Number, require_known
from xska21.core.units import label
from xska21.instrument.wedge import edge_of
from xska21.stats.estimator import estimator_weight
from xska21.stats.pairing import Pairing
from xska21.stats.plan import Plan, make_plan

# In 1/Mpc; JSON has no infinity.
_NO_LIMIT = 1e30


@dataclass(frozen=True)
class Setup:
    """How to measure a spectrum of ``template``: a Dataset of coordinates, all ascending."""

    template: xr.Dataset
    kind: str
    bins: Any
    weighted: bool
    tapers: Mapping[str, Any]
    #: The ranges of ``k_perp`` and ``k_par`` to keep, and the angle and buffer of a ``wedge``.
    cuts: Mapping[str, tuple[float, float]]
    #: The `Pairing.name`.
    cross: str | None

    @classmethod
    def of(cls, ds: xr.Dataset, kind: str, pairing: Pairing, **options: Any) -> "Setup":
        """The setup for ``ds``, whose coordinates ascend, from the options of `pspec`."""
        require_known(options, ("bins", "k_perp", "k_par", "wedge", "weighted", "taper"), "option")
        cuts = {
            k: kept_range(options[k], k) for k in ("k_perp", "k_par") if options.get(k) is not None
        }
        if options.get("wedge") is not None and options["wedge"] is not False:
            edge = edge_of(options["wedge"])
            cuts["wedge"] = edge.angle, edge.buffer
        taper, ds = (
            options.get("taper"),
            pairing.steps(ds)[0].drop_vars(pairing.dim or [], errors="ignore"),
        )
        along = "z" if "z" in ds.SKY.dims else "frequency"
        tapers = taper if isinstance(taper, Mapping) else {} if taper is None else {along: taper}
        if wrong := set(tapers) - (set(ds.SKY.dims) - {"cell"}):
            raise InputError(f"there can be no taper along {wrong.pop()}; use {along}, x or y")
        template = xr.Dataset(coords=ds.SKY.coords, attrs=ds.attrs)
        weighted = bool(options.get("weighted", True))
        setup = cls(template, kind, options.get("bins"), weighted, dict(tapers), cuts, pairing.name)
        for dim, window in tapers.items():
            _window(window, ds[dim].values)
        return setup

    def plan(self) -> Plan:
        """The space and the bins."""
        return make_plan(self.template, self.kind, self.bins, self.cuts)

    @staticmethod
    def shared(plan: Plan, *inputs: Any) -> Plan | None:
        """``plan`` for a call that runs now. A task makes its own, which keeps the graph small."""
        return None if any(map(is_dask_collection, inputs)) else plan

    def weight(self, plan: Plan, blocks: list[Block]) -> Array:
        """The weight that an `Estimator` of one or two fields takes."""
        taper = None
        for dim, window in self.tapers.items():
            line = xr.Variable(dim, _window(window, self.template[dim].values)).set_dims(plan.dims)
            taper = line.data if taper is None else taper * line.data
        return estimator_weight(plan, blocks, self.weighted, taper)

    def record(self) -> dict[str, str]:
        """Attributes by which a transfer function is known to suit a spectrum."""
        options = {"kind": self.kind, "weighted": self.weighted, "taper": self.tapers}
        options |= {name: value for name in ("cuts", "cross") if (value := getattr(self, name))}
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


def kept_range(limits: Any, name: str) -> tuple[float, float]:
    """The range to keep; either end may be None."""
    if not hasattr(limits, "__len__") or np.ndim(limits[0]) or len(limits) != 2:
        raise InputError(f"{name} must be the least and the most to keep, as (0.05, None)")
    ends = [
        open_end if end is None else Number("1 / Mpc", least=0)(end, name)
        for end, open_end in zip(limits, (0.0, _NO_LIMIT), strict=True)
    ]
    if ends[0] >= ends[1]:
        raise InputError(f"{name} must rise from the least to the most to keep")
    return ends[0], ends[1]


def named_taper(name: Any, size: int) -> np.ndarray:
    """A symmetric taper from `scipy.signal.get_window`."""
    from scipy.signal import get_window

    try:
        return get_window(name, size, fftbins=False)
    except (ValueError, TypeError):
        raise InputError(
            f"{name!r} is not a taper; use a SciPy window, such as 'hann' or ('tukey', 0.3)"
        ) from None


def _window(name: Any, positions: np.ndarray) -> np.ndarray:
    """A taper at the true positions of the samples."""
    fine = named_taper(name, 2049)
    margin = np.ptp(positions) / max(len(positions) - 1, 1) / 2
    span = np.linspace(positions[0] - margin, positions[-1] + margin, len(fine))
    return np.interp(positions, span, fine).clip(0)
