"""Synchrotron from a measured map."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import Number
from xska21.core.units import checked_frequency
from xska21.sky.foregrounds import unit_variance_power
from xska21.sky.maps import SkyMap
from xska21.sky.powerlaws import power_laws
from xska21.sky.scene import Component, Layer, Mixture, Scene

_INDEX_SLOPE = 2.6
_STEEPEST = 10.0


@dataclass(frozen=True)
class SynchrotronTemplate(Component):
    """T(ν) = ``template`` (ν / ``frequency``)^index, with an index that varies over the sky.

    Parameters
    ----------
    template
        A whole-sky HEALPix map in RING order: an array in K, a quantity (PySM's I, Q and U will
        do), or a cube of one channel. Detail finer than its pixels is not added.
    frequency
        That of the map, unless it is a cube.
    index
        The spectral index in temperature: a number, or a map in the template's frame.
    index_scatter
        The rms over the sky of a Gaussian field, with C_ℓ ∝ ℓ^-2.6, that is added to the index.
        By default 0.1 for a number, and zero for a map.
    frame
        ``"galactic"``, ``"icrs"`` or ``"ecliptic"``; by default a cube's own, or else Galactic.
    """

    template: Any
    frequency: Annotated[float | None, Number("Hz", above=0)] = None
    index: Any = -2.8
    index_scatter: Annotated[float | None, Number(least=0, most=1)] = None
    frame: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        template = SkyMap.of(self.template, "K", "template", self.frame)
        if self.frequency is None:
            if not isinstance(self.template, xr.Dataset | xr.DataArray):
                raise InputError("give the template's frequency=")
            self._set(
                "frequency",
                Number("Hz")(self.template.squeeze().coords.get("frequency"), "frequency"),
            )
        checked_frequency(self.frequency)
        self._set("template", template)
        if isinstance(self.index, SkyMap | xr.Dataset) or np.ndim(self.index):
            self._set("index", SkyMap.of(self.index, "", "index", template.frame))
        else:
            self._set("index", Number()(self.index, "index"))
        if np.abs(getattr(self.index, "values", self.index)).max() > _STEEPEST:
            raise InputError(
                f"index must lie within ±{_STEEPEST:g}; is it a map of something else?"
            )

    def layer(self, scene: Scene) -> Layer:
        """Maps of the power law in each pixel."""
        canvas, is_map = scene.canvas, isinstance(self.index, SkyMap)
        scatter = (0.0 if is_map else 0.1) if self.index_scatter is None else self.index_scatter
        power = scatter**2 * unit_variance_power(canvas.multipole, _INDEX_SLOPE)
        index = canvas.synthesize(scene.gaussian_fields(("index",), slice(0, 1), power))[0]
        index += self.index.on(scene) if is_map else self.index
        assert self.frequency is not None
        temperature = self.template.on(scene)
        return Mixture(
            *power_laws(scene, np.arange(canvas.size), temperature, self.frequency, index)
        )
