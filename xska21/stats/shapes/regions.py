"""Which cells a statistic of shape is about: the ionised ones, or those past a threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace, to_host
from xska21.core.errors import InputError
from xska21.core.units import in_units, label, unit_of
from xska21.stats.shapes.phases import Stack
from xska21.stats.shapes.segmenting import Histogram, segment
from xska21.stats.shapes.stages import Patches
from xska21.stats.shapes.volume import Volume, boxed, field_of

_MOST_THRESHOLDS = 255
# For a fraction, whether its ionised cells lie below one half.
_FRACTIONS = {"ionized": False, "neutral_fraction": True}


@dataclass(frozen=True)
class Regions:
    """The cells of a box that lie above each of some ``thresholds``, or ``below`` it."""

    volume: Volume
    #: Named ``sigma`` if they are in standard deviations from the mean.
    thresholds: xr.DataArray
    below: bool
    field: str

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimension of the thresholds, if there are several."""
        return tuple(map(str, self.thresholds.dims))

    @property
    def sets(self) -> list[int]:
        """For each threshold, the least of the `levels` that are past it."""
        cuts = self._cuts()
        return np.searchsorted(np.sort(cuts), cuts, "right").tolist()

    def coords(self) -> dict[str, xr.Variable]:
        """The coordinate of the thresholds."""
        return {str(self.thresholds.name): self.thresholds.variable}

    def record(self) -> dict[str, str]:
        """The attributes that say what was measured."""
        side = "below" if self.below else "above"
        return {"region": f"{self.field} {side} {self.thresholds.name}", **self.volume.record()}

    def levels(self, box: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """How many thresholds each cell is past, and which are known; on the host and a torus."""
        relative = self.thresholds.name == "sigma"
        values, known = self.volume.fluctuations(box) if relative else self.volume.values(box)
        cuts = self._cuts() * (_spread(values, known) if relative else 1)
        levels = namespace(values).zeros(values.shape, np.uint8)
        for cut in cuts.tolist():
            levels += (values < -cut if self.below else values > cut).view(np.uint8)
        levels = to_host(levels if known is None else levels * known)
        known = (
            np.ones(values.shape, bool) if known is None else np.ascontiguousarray(to_host(known))
        )
        return self.volume.closed(levels), self.volume.closed(known)

    def _cuts(self) -> np.ndarray:
        return self.thresholds.values.ravel() * (-1 if self.below else 1)


class _Guarded(Histogram):
    """Refuses a mask that was put in a box, whose ones would be taken for neutral gas."""

    def cells(self, maps: np.ndarray, stack: Stack, patches: Patches) -> np.ndarray:
        if np.fmin.reduce(maps, None) >= 0 and 0.5 < np.fmax.reduce(maps, None) <= 1:
            raise InputError(
                "SKY runs from 0 to 1, like a fraction and unlike a brightness; give "
                "threshold=0.5, and below=True to measure its zeros"
            )
        return super().cells(maps, stack, patches)


def _spread(fluctuations: Array, known: Array | None) -> float:
    count = fluctuations.size if known is None else int(known.sum())
    return float((fluctuations.astype(np.float64) ** 2).sum() / count) ** 0.5


def regions_of(
    data: xr.Dataset, threshold: Any, sigma: Any, below: bool, field: str | None, periodic: Any
) -> tuple[xr.Dataset, Regions]:
    """The box to measure and its regions, from the options that the verbs share."""
    if threshold is not None and sigma is not None:
        raise InputError("give threshold= or sigma=, not both")
    if threshold is None and sigma is None:
        if field is None and "ionized" not in data:
            data = segment(data, _Guarded())
        field = field or "ionized"
        if field not in _FRACTIONS:
            raise InputError(f"give threshold= or sigma= to say which cells of {field} to measure")
        threshold, below = 0.5, _FRACTIONS[field] != below
    box, volume = boxed(field_of(data, field), periodic)
    name, unit = ("threshold", label(unit_of(box.SKY))) if sigma is None else ("sigma", "1")
    values = in_units(threshold if sigma is None else sigma, unit, name)
    if values.ndim > 1 or not 0 < values.size <= _MOST_THRESHOLDS or not np.isfinite(values).all():
        raise InputError(f"{name} must be a finite number, or a list of up to {_MOST_THRESHOLDS}")
    cuts = xr.DataArray(values, dims=(name,) * values.ndim, name=name, attrs={"units": unit})
    return box, Regions(volume, cuts, bool(below), field or "SKY")
