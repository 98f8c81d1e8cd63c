"""The maps that a mixing matrix mixes, and the `sources` verb."""

from dataclasses import dataclass, replace
from operator import add, attrgetter

import numpy as np
import xarray as xr

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.model import CUBES, ascending, in_order_of, measured, voxels_of
from xska21.core.spectra import reduce_spectra
from xska21.core.units import label, unit_of
from xska21.core.verb import verb
from xska21.foregrounds.mixture import Decomposition, mixing_of, model_of
from xska21.geometry.grid import grid_of
from xska21.numerics.eigen import with_fixed_signs
from xska21.numerics.projection import SpectralModel, fit_spectra


@dataclass(frozen=True)
class Amplitudes:
    """(mode, pixel), with each pixel's position and its number of good channels."""

    values: np.ndarray
    position: np.ndarray
    channels: np.ndarray

    @property
    def sound(self) -> np.ndarray:
        """The pixels with so much of the band that gaps cannot pass for bright sources."""
        return self.channels > max(len(self.values), self.channels.max() / 2)


def amplitudes_of(cube: xr.Dataset, model: Solution) -> Solution:
    """The `Amplitudes` of every pixel under a `SpectralModel`, in the ascending grid's order."""
    return solve(_in_order, reduce_spectra(cube, _amplitudes, add, model, placed=True))


def reduced(cube: xr.Dataset, decomposition: Solution) -> Solution:
    """The `Amplitudes` of all the shapes of a `Decomposition`."""
    return amplitudes_of(cube, solve(attrgetter("model"), decomposition))


def _amplitudes(block: Block, model: SpectralModel) -> list[Amplitudes]:
    fit = fit_spectra(block, model)
    full = np.full(len(block.position), len(block.values))
    channels = full if fit.good is None else to_host(fit.good.sum(axis=0))
    return [Amplitudes(to_host(fit.amplitudes), block.position, channels)]


def _in_order(parts: list[Amplitudes]) -> Amplitudes:
    fields = [np.concatenate([vars(p)[name] for p in parts], axis=-1) for name in vars(parts[0])]
    order = fields[1].argsort()
    return Amplitudes(*(field[..., order] for field in fields))


def remixed(decomposition: Decomposition, mixing: np.ndarray) -> Decomposition:
    """With these combinations of its shapes as modes: of unit length, and the brightest first."""
    mixing = mixing / np.linalg.norm(mixing, axis=0)
    power = np.linalg.pinv(mixing) ** 2 @ decomposition.eigenvalues[: len(mixing)]
    shapes = with_fixed_signs(decomposition.shapes @ mixing[:, (-power).argsort()])
    return replace(decomposition, shapes=shapes)


@verb(*CUBES)
def sources(cleaned: xr.Dataset, /) -> xr.Dataset:
    """The map of each mode that PCA, FastICA or GMCA removed.

    Returns
    -------
    xarray.Dataset
        ``source`` along ``mode``, with the ``mixing_matrix``. Their product plus the mean spectrum
        is ``FOREGROUND``. The maps are gathered into one task's memory.
    """
    names = ["mixing_matrix", "mean_spectrum", "channel_weight", "n_modes"]
    if not {*names, "FOREGROUND"} <= cleaned.variables.keys():
        raise InputError("sources needs a cube cleaned by pca, fastica or gmca, with its fit")
    ds = ascending(cleaned)
    fit = ds[[name for name in (*names, "converged") if name in ds.variables]]
    fit = fit.reset_coords(["n_modes"] if "n_modes" in fit.coords else [])
    amplitudes = amplitudes_of(measured(ds).assign(SKY=ds.FOREGROUND), solve(model_of, fit))
    grid = grid_of(ds)
    maps = part_of(
        solve(_unmix, amplitudes, fit), "values", (ds.sizes["mode"], *grid.shape), ds.SKY.data
    )
    source = xr.Variable(("mode", *grid.dims), maps, {"units": label(unit_of(ds.SKY))})
    return in_order_of(voxels_of(ds).assign(source=source, mixing_matrix=ds.mixing_matrix), cleaned)


def _unmix(amplitudes: Amplitudes, fit: xr.Dataset) -> Amplitudes:
    if "converged" in fit and not fit.converged.data:
        raise InputError(
            "FastICA did not converge, so its residual holds but its sources do not; two or more "
            "may be Gaussian: lower n_modes, or raise iterations"
        )
    values = np.linalg.solve(model_of(fit).dual @ mixing_of(fit), amplitudes.values)
    values = np.pad(values, ((0, fit.sizes["mode"] - len(values)), (0, 0)))
    return replace(amplitudes, values=np.where(amplitudes.channels > 0, values, np.nan))
