"""The `moments` verb."""

import math
from functools import partial
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import CUBES, good_values
from xska21.core.slabs import sum_slabs
from xska21.core.units import unit_of, whole_number
from xska21.core.verb import verb
from xska21.stats.shapes.volume import epoch_coords, epoch_dim, field_of, labelled


@verb("box", *CUBES)
def moments(
    data: xr.Dataset, /, *, bins: int | None = None, field: str | None = None
) -> xr.Dataset:
    """The mean, variance, skewness and kurtosis of a box, or at each redshift, with noise left in.

    Parameters
    ----------
    data
        A box; or a light cone or a cube, which is read a few slices at a time.
    bins
        The number of runs of slices to pool. Each slice keeps its own mean, so that the mean's
        evolution is no variance.
    field
        The variable to measure, in place of ``SKY``.

    Returns
    -------
    xarray.Dataset
        ``mean_value``, ``variance``, ``skewness``, excess ``kurtosis`` and ``voxel_count``, along
        the ``z`` of a light cone or the ``frequency`` of a cube, with its ``redshift``.
    """
    data = field_of(data, field)
    dim = epoch_dim(data)
    if dim is None and bins is not None:
        raise InputError("a box at one redshift has one set of moments; omit bins=")
    along = dim or data.SKY.dims[0]
    size = data.sizes[along]
    group, coords = np.zeros(size, int), {}
    if dim:
        if (count := size if bins is None else whole_number(bins, "bins", least=1)) > size:
            raise InputError(f"bins must be at most the number of slices, {size}")
        group = data[dim].values.argsort().argsort() * count // size
        group = group if bins else np.arange(size)
        coords = {
            name: xr.Variable(dim, np.bincount(group, v.values) / np.bincount(group), v.attrs)
            for name, v in epoch_coords(data).items()
        }
    values = data.SKY if len(data) == 1 else data.SKY.where(good_values(data))
    sums = sum_slabs(partial(_central_sums, size), [values.variable.transpose(along, ...).data])
    unit, dims = unit_of(data.SKY), (dim,) if dim else ()
    units = {"mean_value": unit, "variance": unit**2, "skewness": u.one, "kurtosis": u.one}
    variables = {name: (dims, v, float) for name, v in units.items()}
    solution = solve(_pooled, sums, group, bool(dim))
    return labelled(solution, data, variables | {"voxel_count": (dims, u.one, int)}, coords)


def _central_sums(size: int, run: slice, slab: Array) -> tuple[Array]:
    """For each slice of the run: its count, its mean, and its sums of powers 2 to 4 about that."""
    xp = namespace(slab)
    sums, good = xp.zeros((5, size)), Block(slab).good()
    values = xp.where(good, slab, 0).astype(np.float64, order="C")
    sums[0, run] = good.sum(axis=1)
    sums[1, run] = values.sum(axis=1) / sums[0, run].clip(1)
    values -= sums[1, run, None]
    values *= good
    squares = values * values
    for row, (a, b) in enumerate([(values, values), (squares, values), (squares, squares)], 2):
        sums[row, run] = xp.einsum("ij,ij->i", a, b)
    return (sums,)


def _pooled(sums: tuple[Array], group: np.ndarray, own_means: bool) -> SimpleNamespace:
    count, means, *powers = to_host(sums[0])
    total = np.bincount(group, count)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.bincount(group, count * means) / total
        shift, central = 0 * means if own_means else means - mean, [count, 0 * count, *powers]
        second, third, fourth = (
            np.bincount(
                group, sum(math.comb(n, j) * central[j] * shift ** (n - j) for j in range(n + 1))
            )
            / total
            for n in (2, 3, 4)
        )
        # What varies by rounding alone has no shape.
        spread = np.where(second > (1e-12 * mean) ** 2, second, np.nan)
    return SimpleNamespace(
        mean_value=mean,
        variance=second,
        skewness=third / spread**1.5,
        kurtosis=fourth / spread**2 - 3,
        voxel_count=total,
    )
