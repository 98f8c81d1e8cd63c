"""The `deconvolve` verb."""

from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.model import ascending, good_values, in_order_of, kind_of
from xska21.core.options import Number, field_names, options_for
from xska21.core.units import label, unit_of, whole_number
from xska21.core.verb import verb
from xska21.mapmaking.imaging.beams import Gaussians, psf_of, sampling_of
from xska21.mapmaking.imaging.cleaners import DECONVOLVERS, Deconvolver
from xska21.mapmaking.imaging.cycles import Problem, Restored, State
from xska21.mapmaking.imaging.dirty import Brightness, Dirty, Imager, Images, Recipe
from xska21.mapmaking.imaging.fields import field_for, seen_by_gridder
from xska21.mapmaking.method import mapped

_CUBE = ("frequency", "y", "x")
_BEAM = ("beam_major", "beam_minor", "beam_angle")
_GRID = ("like", "pixel_size", "size")
_CYCLES = ("major_cycles", "major_gain")


@verb("flat", "visibilities")
def deconvolve(
    data: xr.Dataset, /, method: str | Deconvolver = "multifrequency", **options: Any
) -> xr.Dataset:
    """Remove the sidelobes of the synthesised beam by CLEAN, and restore a Gaussian one.

    Parameters
    ----------
    data
        Visibilities, which are read again in each major cycle; or a dirty cube with its ``PSF``,
        which is then taken to be the same across the map. The cube is held in one task's memory.
    method
        ``"multifrequency"``, ``"multiscale"``, ``"hogbom"``, or any
        `~xska21.mapmaking.Deconvolver`.
    **options
        Those of the named method. Visibilities also take those of `make_map`, but for splits;
        ``major_gain`` (0.9), the share of the peak to clean before they are read again; and
        ``major_cycles`` (10), the most times that they are.

    Returns
    -------
    xarray.Dataset
        The dirty cube's variables, with the restored ``SKY``, the ``RESIDUAL`` that is part of it,
        and the ``MODEL`` in flux per pixel. Each channel has ``converged``, ``iterations`` and
        ``major_cycles``.
    """
    imaging = {*_GRID, *_CYCLES, *field_names(Dirty)} & options.keys()
    own = {name: value for name, value in options.items() if name not in imaging}
    cleaner = DECONVOLVERS.resolve(method, own)
    if kind_of(data) == "visibilities":
        return _from_visibilities(data, cleaner, options)
    if imaging:
        raise InputError(f"{min(imaging)}= is for visibilities; this cube is imaged already")
    return _from_cube(data, cleaner)


def _from_visibilities(
    data: xr.Dataset, method: Deconvolver, options: dict[str, Any]
) -> xr.Dataset:
    cycles = whole_number(options.get("major_cycles", 10), "major_cycles", least=1)
    depth = 1 - Number(above=0, most=1)(options.get("major_gain", 0.9), "major_gain")
    ds, dirty = ascending(data).assign_coords(split_number=0), Dirty(**options_for(Dirty, options))
    like, pixel_size, size = map(options.get, _GRID)
    pixels = field_for(ds, like, pixel_size, size, dirty.uv_range)
    imager = Imager.of(dirty, ds, pixels)
    images, recipe = imager.images(), imager.recipe
    problem = solve(_imaged, images, recipe)
    state = solve(State.first, method, problem, depth)
    # A lazy graph cannot stop early, but its later passes grid nothing.
    for left in reversed(range(cycles)):
        if is_dask_collection(state) or any(state.changed):
            sums = imager.residuals(state)
            state = solve(State.following, state, method, problem, depth if left else 1.0, sums)
    cube = imager.labelled(solve(recipe.scaled, images)).isel(split=0)
    restored = solve(Restored.of, state, problem, recipe.scale)
    return mapped(_with_results(cube, restored, recipe.scale), pixels, data)


def _imaged(images: Images, recipe: Recipe) -> Problem:
    dirty, sampling, weight = images.sky[0], images.sampling[0], images.weight_sum[0]
    return Problem(dirty, sampling, recipe.frequency, weight, images.beam, recipe.step)


def _from_cube(data: xr.Dataset, method: Deconvolver) -> xr.Dataset:
    if "PSF" not in data or not {"y", "x"} <= set(data.PSF.dims) <= set(_CUBE):
        raise InputError(
            "deconvolve needs the cube's PSF; pass the whole Dataset that make_map returned, "
            "or the visibilities"
        )
    if "MODEL" in data:
        raise InputError("the cube is deconvolved already; start from the dirty one")
    ds, unit = ascending(data), unit_of(data.SKY)
    step = seen_by_gridder(ds)[0].step
    if "uv_sampling" in ds and not np.allclose(
        [-2 * ds.v.values.min(), 2 * ds.u.values.max()], 1 / np.array(step), rtol=1e-3
    ):
        raise InputError("the pixels are not those of uv_sampling; select a range without a stride")
    scale = Brightness.of(
        unit * u.beam if u.beam in unit.bases else u.Jy, label(unit), ds.frequency.values
    )
    known = [name for name in ("PSF", "uv_sampling", "weight_sum", *_BEAM) if name in ds]
    given = ds[known].assign(SKY=ds.SKY.where(good_values(ds)))
    restored = solve(_by_psf, method, given, scale, step)
    cube = in_order_of(_with_results(ds, restored, scale), data)
    return cube.assign({k: cube[k].transpose(*data.SKY.dims) for k in ("SKY", "RESIDUAL", "MODEL")})


def _by_psf(
    method: Deconvolver, cube: xr.Dataset, scale: Brightness, step: tuple[float, float]
) -> Restored:
    cube = dataset_to_host(cube)
    sky, frequency = cube.SKY.transpose(*_CUBE).values, cube.frequency.values
    sampling = _sampling(cube, step).astype(sky.dtype)
    weight = np.where(np.isfinite(sampling[:, 0, 0]), cube.get("weight_sum", 1.0), 0.0)
    missing = np.isnan(sky)
    if (partly := missing.any(axis=(1, 2)) & ~missing.all(axis=(1, 2))).any():
        raise InputError(
            f"the map at {frequency[partly][0] / 1e6:g} MHz has missing pixels, which CLEAN cannot "
            "pass over; flag the whole channel, or flag the visibilities"
        )
    weight, beam = weight * ~missing[:, 0, 0], _beam(cube, sampling, step)
    dirty = sky / scale(beam)[:, None, None].astype(sky.dtype)
    problem = Problem(dirty, sampling, frequency, weight, beam, step)
    return Restored.of(State.first(method, problem, 0.0).by_convolution(problem), problem, scale)


def _sampling(cube: xr.Dataset, step: tuple[float, float]) -> np.ndarray:
    """For twice the cube's field, which may be part of the one that was imaged."""
    shape = 2 * cube.sizes["y"], 2 * cube.sizes["x"]
    if "uv_sampling" in cube:
        stored = cube.uv_sampling.sortby(["v", "u"]).transpose("frequency", "v", "u").values
        sampling = np.fft.ifftshift(stored, 1) / (step[0] * step[1])
        if sampling.shape[1:] == (shape[0], shape[1] // 2 + 1):
            return sampling
        psfs = np.fft.fftshift(np.fft.irfft2(sampling), (1, 2))
    else:
        psfs = cube.PSF.broadcast_like(cube.SKY).transpose(*_CUBE).values
    return np.array([sampling_of(_centred(psf, shape)) for psf in psfs])


def _centred(psf: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """With a peak of 1 in the middle of ``shape``; NaN if it has none."""
    if not psf.max() > 0:
        return np.full(shape, np.nan)
    peak = np.unravel_index(psf.argmax(), psf.shape)
    rows, columns = (
        slice(start, start + size + 1) for start, size in zip(peak, shape, strict=True)
    )
    padded = np.pad(psf / psf.max(), [(size // 2, size // 2 + 1) for size in shape])[rows, columns]
    # A map with even sides has one more row and column on one side of its peak.
    return np.where(padded == 0, padded[::-1, ::-1], padded)[:-1, :-1]


def _beam(cube: xr.Dataset, sampling: np.ndarray, step: tuple[float, float]) -> Gaussians:
    """The one by which the cube was put in K, if it says."""
    if cube.keys() >= {*_BEAM}:
        major, minor, angle = (np.radians(cube[name].values) for name in _BEAM)
        return Gaussians(major, minor, angle[0])
    if "beam_fwhm" in cube.coords:
        fwhm = np.radians(cube.beam_fwhm.values) * np.ones(len(sampling))
        return Gaussians(fwhm, fwhm, 0.0)
    return Gaussians.fitted(np.array([*map(psf_of, sampling)]), cube.frequency.values, step)


def _with_results(cube: xr.Dataset, restored: Solution, scale: Brightness) -> xr.Dataset:
    sky, unit = cube.SKY, label(scale.unit)
    layout = {
        **dict.fromkeys(("SKY", "RESIDUAL"), (_CUBE, sky.dtype, unit)),
        "MODEL": (_CUBE, sky.dtype, label(scale.flux / u.pix)),
        "converged": (_CUBE[:1], np.dtype(bool), "1"),
        **dict.fromkeys(("iterations", "major_cycles"), (_CUBE[:1], np.dtype(int), "1")),
    }
    for name, (dims, dtype, units) in layout.items():
        data = part_of(restored, name, [cube.sizes[dim] for dim in dims], sky.data, dtype)
        cube = cube.assign({name: (dims, data, {"units": units})})
    return cube
