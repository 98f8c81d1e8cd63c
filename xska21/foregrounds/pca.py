"""Principal component analysis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, cast

import numpy as np
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.spectra import map_spectra, reduce_spectra
from xska21.core.units import label, unit_of, whole_number
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.moments import (
    Moments,
    accumulate_if_complete,
    accumulate_moments,
    covariance,
    mean_spectrum,
    pilot_with_basis,
)
from xska21.numerics.eigen import count_bright_modes, with_fixed_signs
from xska21.numerics.lowrank import SampleFit, fit_low_rank
from xska21.numerics.primitives import subtract
from xska21.numerics.projection import SpectralModel, fit_spectra
from xska21.numerics.sampling import glimpse_spectra, sample_spectra

_MOST_CHOSEN_MODES = 64
_FEW_PIXELS = 2048


@METHODS.register("pca")
@dataclass(frozen=True)
class PCA:
    """Remove the mean spectrum and the leading eigenmodes of the frequency covariance.

    Channels are weighted before the decomposition and unweighted after it, and each spectrum is
    fitted on the channels that it has, so neither weights nor gaps leak foregrounds. The cube
    is read three times.

    Parameters
    ----------
    n_modes
        Modes to remove. By default, those whose eigenvalues stand above the floor. Several
        numbers become an ``n_modes`` dimension, from one decomposition.

    References
    ----------
    Spinelli et al. (2022), MNRAS 509, 2048.
    """

    n_modes: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        given: Any = self.n_modes
        if np.ndim(given):
            given = tuple(whole_number(count, "n_modes", least=0) for count in given)
            if not 0 < len(given) == len(set(given)):
                raise InputError("n_modes must be one number, or several that differ")
        elif given is not None:
            given = whole_number(given, "n_modes", least=0)
        object.__setattr__(self, "n_modes", given)

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """The mixing matrix, eigenvalues, mean spectrum, channel weights and number of modes."""
        if isinstance(self.n_modes, Sequence):
            fit = replace(self, n_modes=max(self.n_modes)).fit(cube).drop_vars("n_modes")
            return fit.assign_coords(n_modes=("n_modes", list(self.n_modes), {"units": "1"}))
        channels = cube.sizes["frequency"]
        width = min(channels // 2, _MOST_CHOSEN_MODES) if self.n_modes is None else self.n_modes
        if width >= channels:
            raise InputError(f"{width} modes leave nothing of {channels} channels; ask for fewer")
        found = self._assuming_complete(cube, width)
        pilot, moments = found or self._passes(cube, sample_spectra(cube), accumulate_moments)
        return _labelled(solve(_decompose, moments, pilot, self.n_modes, width), cube, width)

    def _assuming_complete(self, cube: xr.Dataset, width: int) -> tuple[Solution, Solution] | None:
        """Complete data give the same answer with any pilot, so a glimpse can save a pass."""
        is_large = cube.SKY.size > _FEW_PIXELS * cube.sizes["frequency"]
        if not is_large or (glimpse := glimpse_spectra(cube, 128 + 2 * width)) is None:
            return None
        pilot, moments = self._passes(cube, glimpse, accumulate_if_complete)
        return (pilot, moments) if moments.finite else None

    def _passes(
        self, cube: xr.Dataset, sample: Solution, accumulate: Callable[..., Moments]
    ) -> tuple[Solution, Solution]:
        pilot = solve(partial(fit_low_rank, rank=cast("int | None", self.n_modes)), sample)
        return pilot, reduce_spectra(cube, accumulate, add, pilot)

    def adapt(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``fit`` with the mean spectrum of ``cube``, which makes it a linear filter."""
        pilot = solve(pilot_with_basis, sample_spectra(cube), solve(_model_of, fit))
        moments = reduce_spectra(cube, accumulate_moments, add, pilot)
        mean = part_of(solve(_centred, moments, pilot), "mean", fit.frequency.shape, cube.SKY.data)
        return fit.assign(mean_spectrum=("frequency", mean, {"units": label(unit_of(cube.SKY))}))

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the fitted spectra moved from ``SKY`` to ``FOREGROUND``."""
        if fit.n_modes.ndim:
            parts = [self.separate(cube, fit.sel(n_modes=count)) for count in fit.n_modes.values]
            joined = {
                k: xr.Variable.concat([p[k].variable for p in parts], "n_modes")
                for k in ("SKY", "FOREGROUND")
            }
            return cube.assign(joined)
        outputs = dict.fromkeys(("SKY", "FOREGROUND"), cube.SKY.dtype)
        return map_spectra(cube, _separate, solve(_model_of, fit), outputs=outputs)


@dataclass(frozen=True)
class _Decomposition:
    mixing_matrix: np.ndarray
    eigenvalues: np.ndarray
    mean_spectrum: np.ndarray
    channel_weight: np.ndarray
    n_modes: int


def _decompose(
    moments: Moments, pilot: SampleFit, n_modes: int | None, width: int
) -> _Decomposition:
    weight = pilot.model.channel_weight
    live = np.flatnonzero(weight)
    matrix = covariance(moments, pilot)
    eigenvalues = np.pad(matrix.eigenvalues(), (0, len(weight) - len(live)))
    if n_modes is None:
        rank = min(len(live), pilot.pixels - 1)
        n_modes = count_bright_modes(eigenvalues[:rank], min(width, rank // 2))
    mixing = np.zeros((len(weight), width))
    vectors = with_fixed_signs(matrix.eigenvectors(n_modes))
    mixing[live, :n_modes] = vectors / np.sqrt(weight[live])[:, None]
    return _Decomposition(mixing, eigenvalues, mean_spectrum(moments, pilot), weight, n_modes)


def _centred(moments: Moments, pilot: SampleFit) -> SpectralModel:
    return SpectralModel(
        mean_spectrum(moments, pilot), pilot.model.basis, pilot.model.channel_weight
    )


def _labelled(decomposition: Solution, cube: xr.Dataset, width: int) -> xr.Dataset:
    unit, channels = unit_of(cube.SKY), cube.sizes["frequency"]
    sizes = {"frequency": channels, "mode": width, "eigenmode": channels}

    def variable(name: str, dims: tuple[str, ...], units: str, dtype: type = float) -> xr.Variable:
        array = part_of(decomposition, name, [sizes[dim] for dim in dims], cube.SKY.data, dtype)
        return xr.Variable(dims, array, {"units": units})

    layout = [
        ("mixing_matrix", ("frequency", "mode"), "1"),
        ("eigenvalues", ("eigenmode",), label(unit**2)),
        ("mean_spectrum", ("frequency",), label(unit)),
        ("channel_weight", ("frequency",), "1"),
    ]
    variables = {name: variable(name, dims, units) for name, dims, units in layout}
    numbers = {dim: np.arange(1, sizes[dim] + 1) for dim in ("mode", "eigenmode")}
    return xr.Dataset(
        variables | {"n_modes": variable("n_modes", (), "1", int)},
        {"frequency": cube.frequency.variable, **numbers},
    )


def _model_of(fit: xr.Dataset) -> SpectralModel:
    mixing = to_host(fit.mixing_matrix.variable.transpose("frequency", "mode").data)
    mean, weight = to_host(fit.mean_spectrum.data), to_host(fit.channel_weight.data)
    return SpectralModel(np.ascontiguousarray(mean), mixing[:, : int(fit.n_modes.data)], weight)


def _separate(block: Block, model: SpectralModel, residual: Array, foreground: Array) -> None:
    fit = fit_spectra(block, model)
    # A spectrum with no more channels than modes is fitted exactly, and tells nothing.
    kept = (
        None if fit.good is None else fit.good & (fit.good.sum(axis=0, dtype=np.int32) > model.rank)
    )
    subtract(
        block.values,
        model.mean,
        model.basis,
        fit.amplitudes,
        residual=residual,
        fitted=foreground,
        gain=kept,
    )
