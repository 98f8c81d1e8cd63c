"""The `first_galaxies` function."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import uniform_filter1d

from xska21.core.backend import dataset_to_host
from xska21.core.catalogue import density_table
from xska21.core.coordinates import even_step
from xska21.core.cosmology import cosmology_of
from xska21.core.epochs import is_light_cone
from xska21.core.errors import InputError
from xska21.core.model import as_dataset, ascending, checked, extra_dims
from xska21.core.options import Number, built, field_names
from xska21.core.provenance import with_history
from xska21.geometry.flat import FlatGrid
from xska21.geometry.frames import frame_name, rotated, to_angles
from xska21.numerics.random import stream
from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.collapse import CRITICAL
from xska21.sky.early.sources import Sources

_MOST_GALAXIES = 2**25
# Galaxies are counted in steps of magnitude, and each run of steps shares a bias.
_BRIGHTEST, _STEP, _RUN = -28.0, 0.05, 10
# In Mpc: along a light cone, the counts are held to their mean over this depth.
_MEAN_DEPTH = 300.0
_UNITS = dict.fromkeys("xyz", "Mpc") | {"redshift": "1", "magnitude": "mag"}
_UNITS |= {"halo_mass": "solMass", "star_formation": "solMass / yr"}


def first_galaxies(
    box: xr.Dataset, /, *, faintest: float = -17.0, seed: int = 0, like: xr.Dataset | None = None
) -> xr.Dataset:
    """A catalogue of the galaxies that lit one result of `reionization`. It is made at once.

    It is a Poisson sample with the model's luminosity function, which follows the box's
    ``density`` with the bias of each galaxy's halo. Galaxies lie evenly within their cells.

    Parameters
    ----------
    box
        A box at one redshift, or a light cone, with its ``density`` and its parameters.
    faintest
        The limit in absolute UV magnitude.
    seed
        Of the sampling.
    like
        A cube that `~xska21.observe` made of this light cone. The galaxies then also have ``ra``,
        ``dec`` and a selection function, as `~xska21.overdensity` and ``cross=`` need.

    Returns
    -------
    xarray.Dataset
        Along ``galaxy``: ``x``, ``y`` and ``z`` in the box's own coordinates and in real space,
        ``redshift``, ``magnitude``, ``halo_mass`` and ``star_formation``.
    """
    ds = ascending(checked(box, "first_galaxies", ("box",)))
    if extra := extra_dims(ds):
        raise InputError(f"first_galaxies needs one box; select one {extra[0]} first")
    names = field_names(Astrophysics)
    if lacking := [name for name in ("density", "redshift", *names) if name not in ds]:
        raise InputError(f"the box has no {lacking[0]}; give a result of simulate.reionization")
    sources = Sources(
        built(Astrophysics, {name: ds[name] for name in names}, "box"), cosmology_of(ds)
    )
    faintest = Number("mag", least=_BRIGHTEST + 1, most=-5)(faintest, "faintest")
    rng = stream(seed, "first galaxies", int(ds.get("seed", 0)))
    cells, magnitude = _sample(ds, sources, faintest, rng)
    found: dict[str, Any] = {
        dim: ds[dim].values[index] + even_step(ds[dim].values, dim) * (rng.random(len(index)) - 0.5)
        for dim, index in zip("xyz", np.unravel_index(cells, _shape(ds)), strict=True)
    }
    redshift = np.interp(found["z"], ds.z.values, ds.redshift.values * np.ones(ds.sizes["z"]))
    mass = sources.halo_mass(magnitude, redshift)
    found |= {"redshift": redshift, "magnitude": magnitude, "halo_mass": mass}
    found["star_formation"] = sources.galaxy_star_formation(mass, redshift)
    variables = {name: ("galaxy", found[name], {"units": unit}) for name, unit in _UNITS.items()}
    catalogue = xr.Dataset(variables, {"cosmology": ds.variables["cosmology"]})
    if like is not None:
        catalogue = catalogue.merge(_on_sky(catalogue, ds, like, sources, faintest))
    options = {"faintest": faintest, "seed": seed}
    return with_history(catalogue, ds, "simulate.first_galaxies", [], options)


def _on_sky(
    catalogue: xr.Dataset, cone: xr.Dataset, cube: xr.Dataset, sources: Sources, faintest: float
) -> xr.Dataset:
    """Where the galaxies are seen, with the cone's axis at the origin of the cube's projection."""
    cube = checked(as_dataset(cube), "like=", ("flat",))
    if not is_light_cone(cone):
        raise InputError("like= needs a light cone; a box at one redshift has no place on the sky")
    redshift = cone.redshift.values
    distances = cosmology_of(cone).comoving_distance(redshift).to_value("Mpc")
    distance, indices = np.interp(catalogue.z.values, cone.z.values, distances), []
    for dim in "yx":
        angle = np.degrees((catalogue[dim].values - cone[dim].values.mean()) / distance)
        indices.append((angle - cube[dim].values[0]) / even_step(cube[dim].values, dim))
    grid = FlatGrid(cube)
    directions = rotated(
        grid.directions_at(np.column_stack(indices)), frame_name(grid.frame), "icrs"
    )
    angles = zip(("ra", "dec"), to_angles(directions), strict=True)

    def density(at: np.ndarray) -> np.ndarray:
        return sources.luminosity_function(_magnitudes(faintest), at[:, None]).sum(axis=1) * _STEP

    selection = density_table(density, redshift.min(), redshift.max())
    return selection.assign({name: ("galaxy", values, {"units": "deg"}) for name, values in angles})


def _magnitudes(faintest: float) -> np.ndarray:
    return np.arange(faintest - _STEP / 2, _BRIGHTEST, -_STEP)


def _shape(ds: xr.Dataset) -> tuple[int, ...]:
    return tuple(ds.sizes[dim] for dim in "xyz")


def _sample(
    ds: xr.Dataset, sources: Sources, faintest: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The cell and the magnitude of each galaxy."""
    steps = [even_step(ds[dim].values, dim) for dim in "xyz"]
    nx, ny, nz = _shape(ds)
    redshift = ds.redshift.values * np.ones(nz)
    magnitudes = _magnitudes(faintest)
    counts = sources.luminosity_function(magnitudes, redshift[:, None])
    counts *= _STEP * np.prod(steps) * nx * ny
    if counts.sum() > _MOST_GALAXIES:
        raise InputError(
            f"{counts.sum():,.0f} galaxies are over the limit of {_MOST_GALAXIES:,}; "
            "make faintest brighter"
        )
    density = dataset_to_host(ds[["density"]]).density.transpose(*"xyz").values
    if not np.isfinite(density).all():
        raise InputError("the box's density has missing values; it needs one for every cell")
    depth = max(round(_MEAN_DEPTH / steps[2]), 1) if is_light_cone(ds) else None
    tracer, cells, drawn = _Tracer(density, depth), [np.zeros(0, int)], [np.zeros(0)]
    for start in range(0, len(magnitudes), _RUN):
        run, expected = magnitudes[start : start + _RUN], counts[:, start : start + _RUN]
        if number := rng.poisson(expected.sum()):
            bias = sources.collapse.bias(sources.halo_mass(run.mean(), redshift), redshift)
            cells.append(tracer.draw(bias, expected.sum(axis=1), number, rng))
            below = expected.cumsum(axis=1)[cells[-1] % nz]
            step = (below < rng.random((number, 1)) * below[:, -1:]).sum(axis=1)
            drawn.append(run[step] + _STEP * (rng.random(number) - 0.5))
    return np.concatenate(cells), np.concatenate(drawn)


class _Tracer:
    """Draws cells in proportion to (1 + δ) exp[(b − 1) δ_L], whose linear bias is b.

    δ_L is the linear overdensity of a sphere that has reached δ. It never passes that of
    collapse, so the few densest cells do not take every galaxy.
    """

    def __init__(self, density: np.ndarray, depth: int | None) -> None:
        self._ratio, self._depth = np.maximum(1 + density, 1e-3), depth
        self._linear = CRITICAL * (1 - self._ratio ** (-1 / CRITICAL))

    def draw(
        self, bias: np.ndarray, counts: np.ndarray, number: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Flat indices, for a ``bias`` and mean ``counts`` in each slice."""
        weights = self._ratio * np.exp((bias - 1).clip(0, 100) * self._linear)
        mean = weights.mean(axis=(0, 1))
        mean = uniform_filter1d(mean, self._depth) if self._depth else mean.mean()
        below = np.cumsum(weights * (counts / mean))
        return below.searchsorted(np.sort(rng.random(number)) * below[-1], "right")
