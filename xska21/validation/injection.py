"""Adding one mock to the data, cleaning again, and measuring what is left of it."""

from typing import Any, Literal, cast

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.model import as_block, measured
from xska21.foregrounds.steps import repeat_of, residual_after
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import Grid
from xska21.geometry.line import LineOfSight
from xska21.instrument.record import response_of
from xska21.numerics.random import stream
from xska21.sky.fields import LightCone, Slab
from xska21.sky.signal import Signal
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup

Component = Literal["signal", "noise"]


class Injector:
    """Everything that the mocks of one cleaned cube share. It holds the cube in memory.

    ``methods`` pairs each step's method with its record; the fits come apart, being lazy.
    """

    def __init__(
        self,
        setup: Setup,
        plan: Plan | None,
        signal: Signal,
        methods: list[tuple[Any, dict[str, Any]]],
        cleaned: xr.Dataset,
        *fits: xr.Dataset,
    ) -> None:
        self._plan = plan or setup.plan()
        self._steps = [repeat_of(*method, fit) for method, fit in zip(methods, fits, strict=True)]
        # The residual is NaN wherever the cleaning found data missing. Flags added since then
        # belong to the spectrum alone.
        self._cube = measured(cleaned).drop_vars("FLAG", errors="ignore")
        self._data = self._values(cleaned.SKY).astype(np.float64, order="C")
        self._data += self._values(cleaned.FOREGROUND)
        self._baseline = self._cleaned(self._data)
        self._estimator = setup.estimator(self._plan, cleaned)
        self._canvas, beam = canvas_of(cast("Grid", self._plan.grid)), response_of(cleaned)
        cone = LightCone(self._canvas, LineOfSight.of(cleaned), signal)
        self._signal = Slab(cone, slice(None), None if beam is None else beam.window)

    def powers(self, component: Component, seed: int, number: int) -> np.ndarray:
        """P(what survives, mock), P(mock, mock), and the latter before its window is undone."""
        key = (seed, component, number)
        is_signal = component == "signal"
        mock = self._canvas.read(self._signal.draw(key)) if is_signal else self._noise(stream(*key))
        mock = beside(mock.reshape(self._data.shape), self._data)
        survivor = (self._cleaned(self._data + mock) - self._baseline).astype(np.float32)
        # A refit may judge a few more spectra unfit than the first fit did.
        xp, estimator = namespace(survivor), self._estimator
        xp.copyto(survivor, 0, where=xp.isnan(survivor))
        _, own, cross = estimator.raw(estimator.weigh(survivor), estimator.weigh(mock))
        raw = self._plan.bins.mean(own.table)
        return np.array([estimator.power(cross), estimator.power(own), raw])

    def _values(self, array: xr.DataArray) -> Array:
        return array.variable.transpose(*self._plan.dims).data

    def _cleaned(self, values: Array) -> Array:
        cube = self._cube.assign(SKY=(self._plan.dims, values, self._cube.SKY.attrs))
        return self._values(residual_after(cube, self._steps).SKY)

    def _noise(self, rng: np.random.Generator) -> np.ndarray:
        """White noise that follows the weights, and is as bright as the signal."""
        noise = rng.standard_normal(self._data.shape, np.float32)
        if "WEIGHT" in self._cube:
            weight = to_host(as_block(self._cube, self._plan.dims).weights())
            noise /= np.sqrt(np.where(weight > 0, weight / weight.max(), np.inf))
        return noise * np.float32(np.sqrt(self._signal.variance.mean()) / noise.std())
