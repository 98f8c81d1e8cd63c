"""Simulated cubes: the true sky, any one part of it, and a survey of it."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.graph import later
from xska21.core.options import by_name
from xska21.core.units import label, parse_unit, whole_number
from xska21.instrument.convolution import see_canvas
from xska21.instrument.coverage import Coverage, Schedule
from xska21.instrument.record import beam_coords
from xska21.instrument.response import Response
from xska21.simulate.design import SKY_PARTS, Survey
from xska21.simulate.noise import Radiometer
from xska21.simulate.stage import Stage, drawn
from xska21.sky.scene import Component, Layer, Scene


def survey(
    preset: str | Survey = "meerklass-l",
    /,
    *,
    seed: int = 0,
    chunks: Any = "auto",
    like: xr.Dataset | xr.DataArray | None = None,
    noise: bool = True,
    splits: int | None = None,
    **changes: Any,
) -> xr.Dataset:
    """A lazy cube of a simulated survey, in which every part of the truth is kept.

    Parameters
    ----------
    preset
        The name of a built-in survey, or a `Survey`.
    seed
        With the design, it fixes every value, whatever the chunks or the workers.
    chunks
        ``"auto"`` for slabs of whole maps, in which it is made; sizes by dimension; or None to
        compute it now.
    like
        A cube whose channels, pixels and cosmology are used in place of the preset's.
    noise
        Whether to add the radiometer noise that ``WEIGHT`` describes.
    splits
        Share the observing evenly between so many maps, along ``split``, each with its own noise.
    **changes
        Any option of the `Survey`, its strategy, its `~xska21.instrument.Telescope`, or the
        telescope's `~xska21.instrument.Beam` or `~xska21.instrument.Dishes`.

    Returns
    -------
    xarray.Dataset
        ``SKY`` is the sum of ``COMPONENTS``, each as it is observed. ``WEIGHT`` is the inverse
        variance of the noise. Pixels that the strategy never visits are NaN.
    """
    stage = Stage(preset, like, seed, changes)
    telescope, scene = stage.design.telescope, stage.shared_scene
    response = telescope.response(stage.frequency)
    count = 1 if splits is None else whole_number(splits, "splits", least=2)
    rate = Radiometer.of(telescope, stage.frequency, ()).rate / count
    radiometers = [Radiometer(rate, (stage.seed, n)) for n in range(count)]
    coverage = later(_coverage, stage.schedule(), not response.is_round, scene)
    parts = {
        name: stage.maps(partial(_observed, response), scene, coverage, layers)
        for name, layers in stage.layers().items()
    }
    cubes = [
        stage.cube(parts | ({"noise": stage.maps(radiometer.noise, coverage)} if noise else {}))
        for radiometer in radiometers
    ]
    cube = (
        cubes[0]
        if splits is None
        else xr.concat(cubes, xr.DataArray(np.arange(count), dims="split", name="split"))
    )
    cube = cube.assign_coords(beam_coords(telescope, stage.frequency))
    weight = stage.maps(radiometers[0].weight, coverage)
    cube["WEIGHT"] = (stage.dims, weight, {"units": label(parse_unit("K-2"))})
    cube.attrs["telescope"] = telescope.name
    options = (
        {"seed": seed}
        | ({} if noise else {"noise": noise})
        | ({"splits": splits} if splits else {})
        | changes
    )
    return stage.delivered(cube, chunks, "simulate.survey", preset, **options)


def sky(
    preset: str | Survey = "meerklass-l",
    /,
    *,
    seed: int = 0,
    chunks: Any = "auto",
    like: xr.Dataset | xr.DataArray | None = None,
    **changes: Any,
) -> xr.Dataset:
    """The true sky behind the `survey` of the same arguments: with no beam, noise or gaps."""
    stage = Stage(preset, like, seed, changes)
    return stage.delivered(_true_sky(stage), chunks, "simulate.sky", preset, seed=seed, **changes)


def component(
    model: str | Component,
    preset: str | Survey = "meerklass-l",
    /,
    *,
    seed: int = 0,
    chunks: Any = "auto",
    like: xr.Dataset | xr.DataArray | None = None,
    **changes: Any,
) -> xr.Dataset:
    """One part of the true `sky`, as the ``SKY`` of a cube.

    ``model`` is the name of a part, such as ``"hi"``, or any model from `xska21.sky`.
    """
    if isinstance(model, Component):
        only = dict.fromkeys(SKY_PARTS) | {"hi": model}
    else:
        kept = by_name(model, {name: name for name in SKY_PARTS}, "part of the sky")
        only = {name: None for name in SKY_PARTS if name != kept}
    stage = Stage(preset, like, seed, changes | only)
    cube = _true_sky(stage).drop_dims("component")
    return stage.delivered(cube, chunks, "simulate.component", model, preset, seed=seed, **changes)


def _true_sky(stage: Stage) -> xr.Dataset:
    layers = stage.layers().items()
    return stage.cube({name: stage.maps(_true, stage.shared_scene, part) for name, part in layers})


def _true(channels: slice, scene: Scene, layers: list[Layer]) -> np.ndarray:
    read, crop = scene.canvas.read, scene.canvas.crop
    return np.sum([(read if np.iscomplexobj(s) else crop)(s) for s in drawn(layers, channels)], 0)


def _coverage(schedule: Schedule, turning: bool, scene: Scene) -> Coverage:
    return schedule.coverage(scene.canvas.grid, scene.canvas, turning)


def _observed(
    response: Response, channels: slice, scene: Scene, coverage: Coverage, layers: list[Layer]
) -> np.ndarray:
    windows = response[channels].windows(scene.canvas.wavenumber)
    seen = [see_canvas(scene.canvas, s, windows, coverage.view) for s in drawn(layers, channels)]
    return sum(seen[1:], seen[0]) * coverage.blank
