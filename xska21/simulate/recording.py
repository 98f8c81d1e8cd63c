"""The lazy arrays of a scan: d = g T (1 + 1/f noise + radiometer noise), term by term."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from xska21.core import constructors
from xska21.core.graph import Solution, shared
from xska21.core.model import LAYOUTS
from xska21.core.slabs import runs_of
from xska21.geometry.canvas import Harmonic
from xska21.geometry.grid import Grid
from xska21.instrument.convolution import View, Windows
from xska21.simulate.receiver import Receiver
from xska21.simulate.stage import stacked

#: Interference is in the truth mask where it exceeds this many times the radiometer noise.
MASK_LEVEL = 0.5

_DIMS = LAYOUTS["scan"][1]


@dataclass(frozen=True)
class SkySource:
    """A sky: one lazy object for each slab of channels, and the way for a beam to ``see`` it."""

    grid: Grid
    surface: Harmonic
    see: Callable[[Harmonic, Any, Windows, View], np.ndarray]
    slabs: list[Solution]


def record(receiver: Receiver, sky: SkySource, noise: bool) -> xr.Dataset:
    """The scan that ``receiver`` makes of ``sky``, with all of its truth."""
    line, terms = receiver.line, _Terms(receiver)
    weight = line.schedule.telescope.weights(line.frequency) > 0
    rms = np.where(weight, line.system_temperature * line.relative_noise, np.inf)[line.designs]
    parts = {"sky": terms.sky(sky)} | terms.temperatures()
    total = _sum(*parts.values())
    zero = da.zeros_like(total)
    interference = _sum(zero, *(parts[name] for name in ("rfi", "satellites") if name in parts))
    gain, wobbles = terms.gain(total, parts), terms.wobbles(noise)
    signal = total * gain
    parts |= {name: signal * wobble for name, wobble in wobbles.items()}
    spectrum = signal * _sum(1, *wobbles.values())
    ds = constructors.scan(spectrum, frequency=line.frequency, weight=rms**-2, **line.pointing())
    diode = xr.Variable("time", receiver.firing(slice(None)), {"units": "1"})
    return (
        ds.assign(
            COMPONENTS=stacked(parts, _DIMS),
            GAIN=(_DIMS, gain, {"units": "1"}),
            RFI_MASK=(_DIMS, interference > MASK_LEVEL * rms, {"units": "1"}),
        )
        .assign_coords(line.coords() | {"noise_diode": diode})
        .assign_attrs(_facts(receiver))
    )


def _facts(receiver: Receiver) -> dict[str, Any]:
    schedule, diode = receiver.line.schedule, receiver.effects.diode
    facts = {"telescope": schedule.telescope.name, "integration_time": schedule.interval}
    return facts | ({"diode_temperature": diode.temperature} if diode else {})


def _sum(first: Any, *others: Any) -> Any:
    return sum(others, first)


class _Terms:
    """Each of a `Receiver`'s kernels as a lazy array."""

    def __init__(self, receiver: Receiver) -> None:
        self._line, self._effects, self._shared = receiver.line, receiver.effects, shared(receiver)
        self._beams = len(receiver.line.beams)

    def _by_dish(self, kernel: Callable[..., np.ndarray], **options: Any) -> da.Array:
        return self._line.tiles(partial(_call, kernel), self._shared, **options)

    def _by_beam(self, kernel: Callable[..., np.ndarray], **options: Any) -> da.Array:
        return self._line.for_every_dish(self._by_dish(kernel, count=self._beams, **options))

    def sky(self, source: SkySource) -> da.Array:
        """What each dish's beam sees."""
        seer = shared(SkySource(source.grid, source.surface, source.see, []))
        tiles = partial(self._line.tiles, count=self._beams)
        parts = [
            tiles(partial(_sky, run), self._shared, seer, slab, slabs=(run.stop - run.start,))
            for run, slab in zip(runs_of(self._line.slabs), source.slabs, strict=True)
        ]
        return self._line.for_every_dish(da.concatenate(parts, axis=2))

    def temperatures(self) -> dict[str, da.Array]:
        """All that adds to the sky."""
        parts = {
            "receiver": self._by_dish(Receiver.receiver),
            "ground": self._by_beam(Receiver.ground),
        }
        if self._effects.diode:
            parts["diode"] = self._by_dish(Receiver.diode)
        if self._effects.rfi:
            parts["rfi"] = self._by_dish(Receiver.rfi)
        if self._effects.satellites:
            parts["satellites"] = self._by_beam(Receiver.satellites)
        return parts

    def gain(self, total: da.Array, parts: dict[str, da.Array]) -> da.Array:
        """The gain. What it does to ``total`` is added to ``parts``."""
        gain, effects = self._by_dish(Receiver.gain), self._effects
        if effects.gain_drift or effects.bandpass or effects.standing_waves:
            parts["gain_error"] = total * (gain - 1)
        if not effects.nonlinearity:
            return gain
        whole = {"slabs": (1,)}
        load = self._by_beam(Receiver.shared_load, **whole) + self._by_dish(
            Receiver.own_load, **whole
        )
        compression = effects.nonlinearity.gain(load)
        parts["nonlinearity"] = total * gain * (compression - 1)
        return gain * compression

    def wobbles(self, noise: bool) -> dict[str, da.Array]:
        """The noises, as shares of the signal."""
        kernels = {
            "flicker": self._effects.flicker and Receiver.flicker,
            "noise": noise and Receiver.noise,
        }
        return {name: self._by_dish(kernel) for name, kernel in kernels.items() if kernel}


def _call(
    kernel: Callable[..., np.ndarray], samples: slice, dishes: slice, channels: slice, receiver: Any
) -> np.ndarray:
    return kernel(receiver, samples, dishes, channels)


def _sky(
    channels: slice,
    samples: slice,
    beams: slice,
    _: slice,
    receiver: Receiver,
    source: SkySource,
    slab: Any,
) -> np.ndarray:
    line, surface = receiver.line, source.surface
    view = View.along(surface, *line.schedule.aims(line.track[samples], source.grid))
    windows = line.response(beams.start, channels).windows(surface.wavenumber)
    return np.ascontiguousarray(source.see(surface, slab, windows, view).T)
