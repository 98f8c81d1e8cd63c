"""Adding one mock to the data, cleaning again, and measuring what is left of it."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from xska21.core.backend import Array, beside, to_host
from xska21.core.model import as_block
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.instrument.record import response_of
from xska21.numerics.random import Key, stream
from xska21.sky.fields import LightCone, Slab
from xska21.sky.hi import HI
from xska21.sky.signal import Signal
from xska21.stats.estimator import Estimator, RawPower
from xska21.validation.bench import Bench, part_in

Component = Literal["signal", "noise"]

# A transfer function hardly depends on the galaxies' bias, so it need not be known.
_USUAL_BIAS = 1.5


class Injector:
    """Everything that the mocks of one experiment share."""

    def __init__(self, signal: Signal, bench: Bench) -> None:
        self._bench, self._baseline = bench, bench.run(bench.data)
        self._canvas, line = canvas_of(grid_of(bench.source)), LineOfSight.of(bench.source)
        self._galaxies, self._unfiltered = None, bench.filtered(0.0) if bench.pairing.dim else []
        if galaxies := bench.pairing.galaxies:
            model = signal.model if isinstance(signal.model, HI) else HI()
            tracer = model.for_galaxies(
                replace(galaxies.population, bias=galaxies.population.bias or _USUAL_BIAS)
            )
            cone = LightCone(
                self._canvas, line, partial(tracer.clustering, cosmology=signal.cosmology)
            )
            self._galaxies = Slab(cone, slice(None))
            if isinstance(signal.model, HI):
                signal = replace(signal, model=replace(model, shot_noise=0))
        cone, (before, after) = (
            LightCone(self._canvas, line, signal),
            map(response_of, (bench.source, bench.result)),
        )
        self._signal = Slab(cone, slice(None), before.window if before else None)
        # A spectrum keeps the beam that its cube ends with, so that is what survivors are held to.
        self._reference = None
        if after is not None and not (
            before and bench.result.beam_fwhm.equals(bench.source.beam_fwhm)
        ):
            kept = part_in(bench.source, bench.result).get("frequency", np.arange(len(line.width)))
            nearest = np.searchsorted(kept, np.arange(len(line.width))).clip(max=len(kept) - 1)
            self._reference = Slab(cone, slice(None), after[nearest].window)

    def powers(self, component: Component, seed: int, number: int) -> np.ndarray:
        """The power of what survives, that of the mock, and the latter with its window."""
        bench, key = self._bench, (seed, component, number)
        mock = self._draw(self._signal, key) if component == "signal" else self._noise(stream(*key))
        injected = beside(mock.reshape(bench.data.shape[-len(bench.plan.dims) :]), bench.data)
        outputs = zip(bench.run(bench.data + injected), self._baseline, strict=True)
        survivors = [(output - baseline).astype(np.float32) for output, baseline in outputs]
        if self._reference and component == "signal":
            mock = self._draw(self._reference, key)
        reference = beside(bench.cropped(mock), bench.data)
        if self._galaxies:
            galaxies = beside(bench.cropped(self._draw(self._galaxies, key)), bench.data)
            return bench.meter.mean(partial(_against_galaxies, survivors[0], reference, galaxies))
        if bench.pairing.dim:
            pairs = zip(bench.filtered(reference), self._unfiltered, strict=True)
            filtered = [(output - baseline).astype(np.float32) for output, baseline in pairs]
            return bench.meter.mean(partial(_between_splits, survivors, filtered, reference))
        # Smoothing acts twice on the power of noise, where cleaning, a projection, acts once.
        twice = bool(self._reference) and component == "noise"
        return bench.meter.mean(partial(_against_itself, survivors[0], reference, twice))

    def _draw(self, slab: Slab, key: Key) -> np.ndarray:
        return self._canvas.read(slab.draw(key))

    def _noise(self, rng: np.random.Generator) -> np.ndarray:
        """White noise that follows the weights, and is as bright as the signal."""
        bench = self._bench
        noise = rng.standard_normal(bench.data.shape[-len(bench.plan.dims) :], np.float32)
        if "WEIGHT" in bench.source:
            weight = (
                to_host(as_block(bench.source, bench.dims).weights())
                .reshape(-1, *noise.shape)
                .sum(0)
            )
            noise /= np.sqrt(np.where(weight > 0, weight / weight.max(), np.inf))
        return noise * np.float32(np.sqrt(self._signal.variance.mean()) / noise.std())


def _summary(estimator: Estimator, survived: RawPower, own: RawPower) -> np.ndarray:
    raw = estimator.plan.bins.mean(own.table)
    return np.array([estimator.power(survived), estimator.power(own), raw])


def _against_itself(
    survivor: Array, mock: Array, twice: bool, estimator: Estimator, _: object
) -> np.ndarray:
    alone, own, cross = estimator.raws_of(survivor, mock)
    return _summary(estimator, alone if twice else cross, own)


def _against_galaxies(
    survivor: Array, mock: Array, galaxies: Array, estimator: Estimator, _: object
) -> np.ndarray:
    return _summary(
        estimator, *(estimator.raws_of(field, galaxies)[-1] for field in (survivor, mock))
    )


def _between_splits(
    survivors: list[Array],
    filtered: list[Array],
    mock: Array,
    estimator: Estimator,
    pair: tuple[int, ...],
) -> np.ndarray:
    """Noise gives each split its own modes, and their cross spectrum loses what either removes.

    For projections A and B, P(AM, BM) = P((A + B) M / 2, M) - P((A - B) M) / 2.
    """
    i, j = pair
    powers = _against_itself((survivors[i] + survivors[j]) / 2, mock, False, estimator, pair)
    powers[0] -= estimator.power(estimator.raws_of(filtered[i] - filtered[j])[0]) / 2
    return powers
