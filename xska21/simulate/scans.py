"""Simulated time-ordered data."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import field_names, options_for, require_known
from xska21.core.provenance import with_history
from xska21.core.units import whole_number
from xska21.instrument.convolution import through_beam
from xska21.instrument.systematics import Systematics
from xska21.simulate.design import Survey
from xska21.simulate.receiver import Optics, Receiver
from xska21.simulate.recording import record
from xska21.simulate.stage import Stage, drawn, in_chunks
from xska21.simulate.timeline import Timeline
from xska21.sky.scene import Layer, Scene


def scan(
    preset: str | Survey = "meerklass-l",
    /,
    *,
    seed: int = 0,
    chunks: Any = "auto",
    like: xr.Dataset | xr.DataArray | None = None,
    passes: int | None = None,
    noise: bool = True,
    systematics: bool = True,
    **changes: Any,
) -> xr.Dataset:
    """Lazy time-ordered data of the same sky as the `survey` of the same arguments.

    Parameters
    ----------
    preset, seed, chunks, like, noise
        As for `survey`. It is made in tiles of one pass, one dish and some channels.
    passes
        Over the field. By default two or, if ``hours`` is given, as many as fill them.
    systematics
        Whether the effects that ``changes`` does not name are on.
    **changes
        As for `survey`; and ``flicker``, ``gain_drift``, ``bandpass``, ``standing_waves``,
        ``diode``, ``ground``, ``nonlinearity``, ``rfi`` and ``satellites``. Each is its model
        from `xska21.instrument`, a mapping of the model's options, True, or None.

    Returns
    -------
    xarray.Dataset
        ``SPECTRUM`` is the sum of ``COMPONENTS``. ``GAIN`` is the true gain but for its 1/f
        noise, ``RFI_MASK`` is where interference exceeds half the noise, and ``WEIGHT`` is the
        radiometer equation's at the mean system temperature.
    """
    effects, design = split_effects(systematics, changes)
    stage = Stage(preset, like, seed, design)
    line = Timeline.of(stage.schedule(), pass_count(passes, changes), stage.frequency, stage.slabs)
    optics = Optics(stage.grid, stage.scene.canvas, through_beam)
    sky = [stage.shared_scene, *stage.layers().values()]
    receiver = Receiver(line, optics, effects, noise, (stage.seed,))
    ds = record(receiver, _coefficients, [sky] * len(stage.slabs))
    ds = ds.assign_coords(cosmology=stage.coords.cosmology.variable)
    options = {"seed": seed, "passes": passes, "noise": noise, "systematics": systematics} | changes
    return in_chunks(with_history(ds, xr.Dataset(), "simulate.scan", [preset], options), chunks)


def split_effects(every: bool, changes: dict[str, Any]) -> tuple[Systematics, dict[str, Any]]:
    """The systematics that ``changes`` asks for, and the rest of it."""
    require_known(changes, [*Survey.options(), *field_names(Systematics)], "option")
    rest = {key: value for key, value in changes.items() if key not in field_names(Systematics)}
    return Systematics.of(every, options_for(Systematics, changes)), rest


def pass_count(passes: int | None, changes: dict[str, Any]) -> int | None:
    """The number of passes; None to fill the hours."""
    if "hours" not in changes:
        return 2 if passes is None else whole_number(passes, "passes", least=1)
    if passes is not None:
        raise InputError("give either passes= or hours=")
    return None


def _coefficients(channels: slice, scene: Scene, *parts: list[Layer]) -> np.ndarray:
    total = np.zeros((channels.stop - channels.start, len(scene.canvas.ring)), complex)
    for sky in drawn([layer for part in parts for layer in part], channels):
        total += sky if np.iscomplexobj(sky) else scene.canvas.analyse(sky)
    return total
