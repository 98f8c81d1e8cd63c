"""Whole mock surveys: the data's foregrounds with new signal, noise and galaxies."""

from typing import Any

import astropy.units as u
import numpy as np

from xska21.core.backend import Array, beside, namespace
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import Solution, solve
from xska21.core.model import as_block
from xska21.core.units import unit_of
from xska21.foregrounds.cleaning import clean
from xska21.geometry.canvas import canvas_of
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight
from xska21.instrument.convolution import View, see_canvas
from xska21.instrument.record import response_of
from xska21.numerics.random import Key, normal_rows, stream
from xska21.sky.fields import LightCone, Slab
from xska21.sky.hi import HI, Sampler, Tracer
from xska21.sky.scene import Scene
from xska21.sky.signal import Signal
from xska21.stats.noise import WhiteNoise, known_noise
from xska21.validation.bench import Bench
from xska21.validation.experiment import Experiment


def mock_maker(experiment: Experiment, signal: Any, noise: Any, order: np.ndarray) -> Solution:
    """The `Mocks` of an experiment; ``order`` takes a noise per channel to ascending channels."""
    source, galaxies = experiment.source, experiment.pairing.galaxies
    model = Signal.of(signal, unit_of(source.SKY), cosmology_of(source))
    model.require_range(LineOfSight.of(source).redshift)
    tracer = galaxies and (model.model if isinstance(model.model, HI) else HI()).for_galaxies(
        galaxies.population
    )
    is_white = isinstance(noise, str) or getattr(noise, "unit", u.one).is_equivalent(
        unit_of(source.SKY)
    )
    white = known_noise(noise, source, experiment.plan, u.one, order) if is_white else None
    if not isinstance(white, WhiteNoise):
        raise InputError("mocks need noise= as 'weight', or as a voxel's rms with its unit")
    return solve(Mocks, model, white, tracer, experiment.bench())


class Mocks:
    """Surveys that are like the data of a `Bench`, and are put through its chain."""

    def __init__(self, signal: Signal, noise: WhiteNoise, tracer: HI | None, bench: Bench) -> None:
        self.bench, source = bench, bench.source
        self._canvas, everything = canvas_of(grid_of(source)), slice(0, source.sizes["frequency"])
        scene = Scene(self._canvas, source.frequency.values, signal.cosmology, ())
        beam = response_of(source)
        self._windows = beam and {0: beam.window(self._canvas.wavenumber)}
        self._signal: Sampler | Slab
        if isinstance(signal.model, HI):
            self._signal = Sampler(Tracer(signal.model, scene), everything)
            self._scale = u.K.to(unit_of(source.SKY))
        else:
            self._signal = Slab(LightCone(self._canvas, LineOfSight.of(source), signal), everything)
        self._galaxies = Sampler(Tracer(tracer, scene), everything) if tracer else None
        xp = namespace(bench.data)
        self._rms = xp.sqrt(noise.variance_in(source, bench.dims))
        good = as_block(bench.as_source(bench.data), bench.dims).good()
        self._foreground = xp.where(good, self._bright_part(), np.nan)

    def _bright_part(self) -> Array:
        """The modes that stand above the floor. Fainter ones would be the data's own noise."""
        bench = self.bench
        if "cleaning" not in bench.result.attrs:
            return 0 * bench.data
        data = bench.as_source(bench.data).drop_attrs(deep=False)
        return clean(data).FOREGROUND.variable.transpose(*bench.dims).data

    def _sky(self, key: Key) -> np.ndarray:
        if isinstance(self._signal, Slab):
            sky = self._signal.draw((*key, "matter")).astype(complex)
        else:
            sky = self._signal.temperature(key) * self._scale
            sky -= self._signal.mean_temperature[:, None] * self._scale
        if self._windows:
            return see_canvas(self._canvas, sky, self._windows, View())
        return (self._canvas.read if np.iscomplexobj(sky) else self._canvas.crop)(sky)

    def analysed(self, key: Key, *, with_signal: bool) -> list[Array]:
        """What the chain makes of one survey."""
        data, maps = self.bench.data, len(self.bench.plan.dims)
        draws = normal_rows((*key, "noise"), slice(0, 1), data.size).reshape(data.shape)
        values = self._foreground + self._rms * beside(draws, data)
        if with_signal:
            values += beside(self._sky(key).reshape(data.shape[-maps:]), data)
        return self.bench.run(values)

    def galaxies(self, key: Key) -> list[Array]:
        """δ of a catalogue with the data's selection, in a list; empty if there is no catalogue."""
        if not self._galaxies:
            return []
        return [beside(self.contrast(self.galaxy_counts(key)), self.bench.data)]

    def galaxy_counts(self, key: Key) -> np.ndarray:
        """That catalogue's galaxies in each (channel, pixel)."""
        real = self.bench.pairing.galaxies
        assert real is not None
        assert self._galaxies is not None
        density = self._galaxies.density(key, real.population.correlation)
        density = self.bench.cropped(self._canvas.crop(density)).reshape(real.shape)
        return stream(*key, "galaxies").poisson(density * real.effective)

    def contrast(self, counts: np.ndarray) -> np.ndarray:
        """δ of such counts. As in the data, the mean density is the catalogue's own."""
        real = self.bench.pairing.galaxies
        assert real is not None
        mean = real.effective * (max(counts.sum(), 1) / real.effective.sum())
        return real.as_maps(counts / np.where(mean > 0, mean, np.nan) - 1)
