"""What the methods share that find one mixing matrix, and project it out of every spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Annotated, Any, TypeAlias

import numpy as np
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.spectra import map_spectra, reduce_spectra
from xska21.core.units import label, unit_of, whole_number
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
from xska21.numerics.projection import SpectraFit, SpectralModel, fit_spectra
from xska21.numerics.sampling import glimpse_spectra, sample_spectra

#: With no ``n_modes``, a method removes at most so many.
MOST_CHOSEN_MODES = 64
_FEW_PIXELS = 2048


@dataclass(frozen=True)
class Decomposition:
    """The first ``n_modes`` columns of ``shapes`` are to be removed; any more are spare."""

    shapes: np.ndarray
    eigenvalues: np.ndarray
    mean_spectrum: np.ndarray
    channel_weight: np.ndarray
    n_modes: int
    width: int
    converged: bool = True

    @property
    def mixing_matrix(self) -> np.ndarray:
        """The modes to remove, padded with zeros to ``width``."""
        return np.pad(self.shapes[:, : self.n_modes], ((0, 0), (0, self.width - self.n_modes)))

    @property
    def model(self) -> SpectralModel:
        """The model of all its shapes, which must be orthonormal."""
        return SpectralModel(self.mean_spectrum, self.shapes, self.channel_weight)


def most_modes(cube: xr.Dataset, n_modes: int | None) -> int:
    """The number of columns that a mixing matrix needs."""
    channels = cube.sizes["frequency"]
    width = min(channels // 2, MOST_CHOSEN_MODES) if n_modes is None else n_modes
    if width >= channels:
        raise InputError(f"{width} modes leave nothing of {channels} channels; ask for fewer")
    return width


def principal_modes(cube: xr.Dataset, n_modes: int | None, spare: int = 0) -> Solution:
    """The `Decomposition` into eigenmodes, with as many of the ``spare`` ones as there are."""
    width = most_modes(cube, n_modes)

    def passes(sample: Solution, accumulate: Callable[..., Moments]) -> tuple[Solution, Solution]:
        pilot = solve(partial(fit_low_rank, rank=n_modes), sample)
        return reduce_spectra(cube, accumulate, add, pilot), pilot

    # Complete data give the same answer with any pilot, so a glimpse can save a pass.
    is_large = cube.SKY.size > _FEW_PIXELS * cube.sizes["frequency"]
    glimpse = glimpse_spectra(cube, 128 + 2 * width) if is_large else None
    found = None if glimpse is None else passes(glimpse, accumulate_if_complete)
    if found is None or not found[0].finite:
        found = passes(sample_spectra(cube), accumulate_moments)
    return solve(_decompose, *found, n_modes, width, spare)


def _decompose(
    moments: Moments, pilot: SampleFit, n_modes: int | None, width: int, spare: int
) -> Decomposition:
    weight = pilot.model.channel_weight
    live = np.flatnonzero(weight)
    matrix, rank = covariance(moments, pilot), min(len(live), pilot.pixels - 1)
    eigenvalues = np.pad(matrix.eigenvalues(), (0, len(weight) - len(live)))
    if n_modes is None:
        n_modes = count_bright_modes(eigenvalues[:rank], min(width, rank // 2))
    vectors = with_fixed_signs(matrix.eigenvectors(min(n_modes + spare, len(live))))
    shapes = np.zeros((len(weight), vectors.shape[1]))
    shapes[live] = vectors / np.sqrt(weight[live])[:, None]
    return Decomposition(shapes, eigenvalues, mean_spectrum(moments, pilot), weight, n_modes, width)


def labelled(decomposition: Solution, cube: xr.Dataset, n_modes: int | None) -> xr.Dataset:
    """A `Decomposition` as a fit."""
    unit, channels = unit_of(cube.SKY), cube.sizes["frequency"]
    sizes = {"frequency": channels, "mode": most_modes(cube, n_modes), "eigenmode": channels}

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


def mixing_of(fit: xr.Dataset) -> np.ndarray:
    """The columns of a fit's mixing matrix that are in use, on the host."""
    mixing = to_host(fit.mixing_matrix.variable.transpose("frequency", "mode").data)
    return mixing[:, : int(fit.n_modes.data)]


def model_of(fit: xr.Dataset) -> SpectralModel:
    """The mean spectrum of a fit, and an orthonormal basis for its mixing matrix."""
    mean, weight = to_host(fit.mean_spectrum.data), to_host(fit.channel_weight.data)
    root = np.sqrt(weight)[:, None]
    basis = np.linalg.qr(mixing_of(fit) * root)[0] / np.where(root > 0, root, np.inf)
    return SpectralModel(np.ascontiguousarray(mean), basis, weight)


def with_own_mean(cube: xr.Dataset, fit: xr.Dataset, model: Solution) -> xr.Dataset:
    """``fit`` with the mean spectrum of ``cube``, whose gaps the `SpectralModel` fills."""
    pilot = solve(pilot_with_basis, sample_spectra(cube), model)
    moments = reduce_spectra(cube, accumulate_moments, add, pilot)
    mean = part_of(solve(_centred, moments, pilot), "mean", fit.frequency.shape, cube.SKY.data)
    return fit.assign(mean_spectrum=("frequency", mean, {"units": label(unit_of(cube.SKY))}))


def _centred(moments: Moments, pilot: SampleFit) -> SpectralModel:
    return SpectralModel(
        mean_spectrum(moments, pilot), pilot.model.basis, pilot.model.channel_weight
    )


def mode_count(value: Any, name: str = "n_modes") -> int | None:
    """``value`` as one whole number, or None."""
    if np.ndim(value):
        raise InputError(f"{name} must be one number; only PCA tries several at once")
    return None if value is None else whole_number(value, name, least=0)


ModeCount: TypeAlias = Annotated[int | None, mode_count]


class Mixture(ABC):
    """A method whose fit is a `labelled` decomposition."""

    @abstractmethod
    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """The mixing matrix, eigenvalues, mean spectrum, channel weights and number of modes."""

    def adapt(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``fit`` with the mean spectrum of ``cube``, which makes it a linear filter."""
        return with_own_mean(cube, fit, solve(model_of, fit))

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the fitted spectra moved from ``SKY`` to ``FOREGROUND``."""
        outputs = dict.fromkeys(("SKY", "FOREGROUND"), cube.SKY.dtype)
        return map_spectra(cube, remove_model, solve(model_of, fit), outputs=outputs)


def kept_values(fit: SpectraFit, model: SpectralModel) -> Array:
    """The good values, unless all are. A spectrum with no more than its modes tells nothing."""
    if fit.good is None:
        return None
    return fit.good & (fit.good.sum(axis=0, dtype=np.int32) > model.rank)


def remove_model(block: Block, model: SpectralModel, residual: Array, foreground: Array) -> None:
    """Fit each spectrum of a block on its good channels, and write both of its parts."""
    fit = fit_spectra(block, model)
    subtract(
        block.values,
        model.mean,
        model.basis,
        fit.amplitudes,
        residual=residual,
        fitted=foreground,
        gain=kept_values(fit, model),
    )
