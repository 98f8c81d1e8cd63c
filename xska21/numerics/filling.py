"""The bright, smooth part of each spectrum of a cube, continued across its gaps."""

import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import good_values
from xska21.core.spectra import map_spectra
from xska21.numerics.lowrank import fit_low_rank
from xska21.numerics.projection import SpectralModel, fit_spectra, normal_matrices
from xska21.numerics.sampling import sample_spectra

_FEWEST_CHANNELS = 4
# A spectrum is dropped if its continuation has this many times the variance of the noise.
_MOST_VARIANCE = 4.0


def with_bright_part(cube: xr.Dataset) -> xr.Dataset:
    """``SKY`` with NaN where it is missing; and ``BRIGHT``, if gaps may vary along the band."""
    good = good_values(cube)
    if not is_dask_collection(cube):
        table = good.transpose("frequency", ...).data.reshape(cube.sizes["frequency"], -1)
        if table.all():
            return cube[["SKY"]]
        if table.sum() == table.any(axis=0).sum() * table.any(axis=1).sum():
            return cube[["SKY"]].where(good)
    if cube.sizes["frequency"] < _FEWEST_CHANNELS:
        return cube[["SKY"]].where(good)
    outputs = {"SKY": cube.SKY.dtype, "BRIGHT": np.dtype(float)}
    model = solve(_model, sample_spectra(cube))
    return map_spectra(cube, _continue, model, outputs=outputs)[[*outputs]]


def filled(cube: xr.Dataset) -> tuple[xr.Dataset, xr.DataArray]:
    """``cube`` in float64 with the same pixels in every channel; and which values are its own.

    Gaps hold the bright part, and lost channels hold zero. So an operation on whole maps acts
    alike on every channel, and adds no structure along the band.
    """
    if cube.sizes["frequency"] < _FEWEST_CHANNELS:
        raise InputError(f"this needs {_FEWEST_CHANNELS} channels or more; select more of them")
    parts = with_bright_part(cube)
    sky = parts.SKY.astype(float, copy=False)
    good = np.isfinite(sky + parts.BRIGHT if "BRIGHT" in parts else sky)
    if is_dask_collection(good) or not good.data.all():
        bright = parts.BRIGHT.fillna(0.0).data if "BRIGHT" in parts else 0.0
        seen = good.data.any(axis=good.get_axis_num("frequency"), keepdims=True)
        sky = sky.copy(data=np.where(good.data, sky.data, np.where(seen, bright, np.nan)))
    whole = cube.drop_vars("FLAG", errors="ignore").assign(SKY=sky.assign_attrs(cube.SKY.attrs))
    return whole, good


def _model(sample: Block) -> SpectralModel:
    return fit_low_rank(sample).model


def _continue(block: Block, model: SpectralModel, values: Array, bright: Array) -> None:
    xp, fit = namespace(block.values), fit_spectra(block, model)
    basis = beside(model.basis, block.values)
    covered = np.where(model.channel_weight > 0, model.mean, np.nan)
    values[...] = xp.where(block.good(), block.values, np.nan)
    bright[...] = basis @ fit.amplitudes + beside(covered, basis)[:, None]
    if fit.good is None:
        return
    sound = fit.good.any(axis=0)
    if model.rank:
        normal = normal_matrices(basis, fit.weight / fit.pixel_weight)
        variance = xp.trace(xp.linalg.inv(normal), axis1=1, axis2=2) / len(basis)
        sound &= (variance > 0) & (variance < _MOST_VARIANCE)
    for output in (values, bright):
        output[...] = xp.where(sound, output, np.nan)
