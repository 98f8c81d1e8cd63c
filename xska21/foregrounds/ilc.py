"""The internal linear combination."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.fft
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.graph import part_of, solve
from xska21.core.options import Model, Number
from xska21.core.spectra import map_spectra
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.mixture import (
    Decomposition,
    Mixture,
    kept_values,
    labelled,
    model_of,
    principal_modes,
)
from xska21.numerics.projection import SpectralModel, fit_spectra


@METHODS.register("ilc")
@dataclass(frozen=True)
class ILC(Mixture, Model):
    """Measure each cosine wave along the band with unit response and the least variance.

    The signal has no one spectrum, but its waves are nearly independent, so each wave c can be a
    target of its own, with the weights C⁻¹ c / (cᵀ C⁻¹ c). It needs no prior and no number of
    modes. C is the data's bright modes plus the measured variance of each wave: with all of its
    chance correlations, the weights would cancel signal. Gaps are filled by `PCA` first.

    Parameters
    ----------
    overlap
        A wave is dropped if more than this share of it lies within the bright modes, since
        holding its response at one would multiply its variance by 1 / (1 - overlap).

    References
    ----------
    Bennett et al. (2003), ApJS 148, 97; Delabrouille et al. (2009), A&A 493, 835.
    """

    overlap: Annotated[float, Number(above=0, most=0.9)] = 0.25

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """What `PCA` finds, and ``ilc_weights``, whose ``input_channel`` ascends in frequency."""
        channels, order = cube.sizes["frequency"], cube.frequency.values.argsort()
        principal = principal_modes(cube, None, channels)
        weights = solve(_Combination, principal, order, self.overlap)
        matrix = part_of(weights, "matrix", (channels, channels), cube.SKY.data)
        dims = ("frequency", "input_channel")
        return labelled(principal, cube, None).assign(ilc_weights=(dims, matrix, {"units": "1"}))

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the combinations as ``SKY``, and the rest as ``FOREGROUND``."""
        outputs = dict.fromkeys(("SKY", "FOREGROUND"), cube.SKY.dtype)
        return map_spectra(cube, _combine, solve(_filter_of, fit), outputs=outputs)


class _Combination:
    def __init__(self, principal: Decomposition, order: np.ndarray, overlap: float) -> None:
        live = order[principal.channel_weight[order] > 0]
        root, values = np.sqrt(principal.channel_weight[live]), principal.eigenvalues[: len(live)]
        vectors = principal.shapes[live] * root[:, None]
        waves = scipy.fft.dct(vectors, norm="ortho", axis=0)
        bright, faint = np.split(waves, [principal.n_modes], axis=1)
        outside = np.sum(faint**2, axis=1)
        floor = faint**2 @ values[principal.n_modes :] / outside + 1e-20 * values[0] + 1e-200
        scaled = bright / floor[:, None]
        inner = np.diag(1 / values[: principal.n_modes]) + bright.T @ scaled
        precision = np.diag(1 / floor) - scaled @ np.linalg.solve(inner, scaled.T)
        gain = np.where(outside >= 1 - overlap, 1 / precision.diagonal(), 0.0)
        weights = scipy.fft.idct(precision * gain[:, None], norm="ortho", axis=1)
        matrix = np.zeros((len(order), len(order)))
        matrix[np.ix_(live, live)] = scipy.fft.idct(weights * root, norm="ortho", axis=0)
        matrix[live] /= root[:, None]
        self.matrix = matrix[:, order]


def _filter_of(fit: xr.Dataset) -> tuple[SpectralModel, np.ndarray]:
    matrix = to_host(fit.ilc_weights.variable.transpose("frequency", "input_channel").data)
    return model_of(fit), matrix[:, fit.frequency.values.argsort().argsort()]


def _combine(
    block: Block, tools: tuple[SpectralModel, np.ndarray], residual: Array, foreground: Array
) -> None:
    xp, (model, matrix) = namespace(block.values), tools
    fit = fit_spectra(block, model)
    values = block.values - beside(model.mean, block.values)[:, None]
    if (kept := kept_values(fit, model)) is not None:
        values = xp.where(kept, values, beside(model.basis, values) @ fit.amplitudes)
    values = beside(matrix, values) @ values
    residual[...] = values = values if kept is None else xp.where(kept, values, np.nan)
    foreground[...] = block.values - values
