"""Galaxies that trace the matter of a simulated survey."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.catalogue import Population, rows_of, selection_of
from xska21.core.errors import InputError
from xska21.core.provenance import with_history
from xska21.core.slabs import runs_of
from xska21.core.threads import in_parallel
from xska21.core.units import REST_FREQUENCY, in_units
from xska21.geometry.frames import rotated, to_angles
from xska21.geometry.grid import Grid
from xska21.numerics.random import stream
from xska21.simulate.design import Survey
from xska21.simulate.stage import Stage
from xska21.sky.hi import HI, Sampler, Tracer

_MOST_GALAXIES = 2**27
# No part of a pixel is further than this many of its spacings from its centre.
_PIXEL_REACH = 1.15


def galaxies(
    preset: str | Survey = "meerklass-l",
    /,
    *,
    density: float | Callable[[np.ndarray], Any] = 3e-4,
    bias: float = 1.5,
    correlation: float = 1.0,
    dispersion: Any = 0.0,
    seed: int = 0,
    like: xr.Dataset | xr.DataArray | None = None,
    **changes: Any,
) -> xr.Dataset:
    """A catalogue that traces the same matter as the HI of a `survey`. It is made at once.

    It is a Poisson sample of a lognormal field, spread evenly within each voxel. It is in
    redshift space unless the survey's HI is not.

    Parameters
    ----------
    preset, seed, like, **changes
        Those of the survey. Only its grid and its seed affect the matter.
    density
        The mean number in a comoving Mpc³: a constant, or a function of redshift.
    bias, correlation, dispersion
        As for `~xska21.catalogue`.

    Returns
    -------
    xarray.Dataset
        A catalogue, with the observed redshifts and its own selection function.
    """
    stage = Stage(preset, like, seed, changes)
    in_real_space = any(isinstance(hi, HI) and not hi.redshift_space for hi in stage.design.hi)
    population = Population(bias, correlation, dispersion)
    tracer = Tracer(HI(redshift_space=not in_real_space).for_galaxies(population), stage.scene)
    mean = _per_voxel(density, tracer, len(stage.grid.pixel_area))
    runs = [run for run in runs_of(stage.slabs) if run.start < len(mean)]
    found = np.hstack(
        in_parallel(lambda run: _sample(tracer, mean, run, population.correlation), runs)
    )
    catalogue = rows_of(dict(zip(("ra", "dec", "redshift"), found, strict=True)), "galaxy")
    catalogue = catalogue.merge(_selection(stage, mean / tracer.volume))
    catalogue.attrs = population.attrs()
    options = {"density": density, "bias": bias, "seed": seed} | changes
    return with_history(catalogue, xr.Dataset(), "simulate.galaxies", [preset], options)


def _selection(stage: Stage, density: np.ndarray) -> xr.Dataset:
    """The density in each channel, which holds over the whole grid."""
    redshift = REST_FREQUENCY / stage.frequency[: len(density)] - 1
    edges = (
        REST_FREQUENCY
        / (stage.frequency[[0, len(density) - 1]] + stage.scene.width[[0, -1]] * [-0.5, 0.5])
        - 1
    )
    if not density.any():
        return xr.Dataset()
    return selection_of(lambda z: np.interp(z, redshift[::-1], density[::-1]), edges)


def _per_voxel(density: Any, tracer: Tracer, pixels: int) -> np.ndarray:
    redshift = tracer.line.redshift
    if not len(redshift):
        raise InputError("every channel lies above the 21-cm line, so there is no volume to fill")
    number = in_units(density(redshift) if callable(density) else density, "Mpc-3", "density")
    if number.shape not in ((), redshift.shape) or not (number >= 0).all():
        raise InputError("density must be a number, or a function of redshift, and not negative")
    mean = number * tracer.volume
    if (total := mean.sum() * pixels) > _MOST_GALAXIES:
        raise InputError(
            f"{total:,.0f} galaxies are over the limit of {_MOST_GALAXIES:,}; lower the density"
        )
    return mean


def _sample(tracer: Tracer, mean: np.ndarray, channels: slice, correlation: float) -> np.ndarray:
    scene, grid = tracer.scene, tracer.scene.canvas.grid
    rng = stream(*scene.key, "galaxies", channels.start)
    area = grid.pixel_area / scene.canvas.pixel_area
    contrast = Sampler(tracer, channels).density(scene.key, correlation)
    counts = rng.poisson(scene.canvas.crop(contrast) * mean[channels, None] * area)
    row, pixel = (index.repeat(counts[counts > 0]) for index in counts.nonzero())
    offset = rng.uniform(-0.5, 0.5, len(row)) * scene.width[channels][row]
    directions = rotated(_within(grid, pixel, rng), scene.frame, "icrs")
    return np.array(
        [*to_angles(directions), REST_FREQUENCY / (scene.frequency[channels][row] + offset) - 1]
    )


def _within(grid: Grid, pixel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A direction drawn evenly from each pixel: points near it are tried until one is inside."""
    found, left = np.empty((len(pixel), 3)), np.arange(len(pixel))
    while len(left):
        centre = grid.directions[pixel[left]]
        step = np.cross(centre, rng.standard_normal(centre.shape))
        length = _PIXEL_REACH * grid.spacing * np.sqrt(rng.random((len(left), 1)))
        step /= np.linalg.norm(step, axis=1, keepdims=True)
        found[left] = centre * np.cos(length) + step * np.sin(length)
        left = left[grid.locate(found[left]) != pixel[left]]
    return found
