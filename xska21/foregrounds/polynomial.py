"""A polynomial in log T against log ν."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, get_args

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.model import pixel_dims
from xska21.core.options import Switch, Whole
from xska21.core.pixels import map_pixels
from xska21.core.spectra import reduce_spectra
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.parametric import (
    USUAL_INDEX,
    Parametric,
    is_determined,
    log_frequency,
    pivot_of,
    scalar,
    separated,
)
from xska21.numerics.eigen import count_bright_modes
from xska21.numerics.projection import solve_normal
from xska21.numerics.sampling import sample_spectra

# Past this, coefficients of plain powers no longer describe the curve in float64.
_HIGHEST_DEGREE = 24
_MOST_CHOSEN_TERMS = 16
_SPECTRA_TO_CHOOSE_BY = 384
_TILE_VALUES = 2**18
# A polynomial may run wild across a gap.
_LARGEST_EXPONENT = 40.0


@METHODS.register("polynomial")
@dataclass(frozen=True)
class Polynomial(Parametric):
    """Remove from each spectrum a polynomial in ln T against ln ν.

    The fit has the weights ``WEIGHT`` × T², and ends with a step of least squares in T itself.
    That step is all that ``like=`` repeats, so with a given fit the cleaning is a linear filter.

    Parameters
    ----------
    degree
        By default, that of the last term to remove much more than the later ones; at most 15,
        and under a third of the channels.
    logarithmic
        If False, remove ν^-2.7 times a polynomial in ln ν. That is the same model to first
        order, and suits values of either sign. By default, True if every value is positive.

    References
    ----------
    Wang et al. (2006), ApJ 650, 529; Bowman, Morales & Hewitt (2009), ApJ 695, 183.
    """

    degree: Annotated[int | None, Whole(0)] = None
    logarithmic: Annotated[bool | None, *get_args(Switch)[1:]] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.degree or 0) > _HIGHEST_DEGREE:
            raise InputError(f"degree must be at most {_HIGHEST_DEGREE}, not {self.degree}")

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """Maps of the ``coefficients`` of powers of ln(ν / ``pivot``), and the choices made."""
        most = max(1, min(_MOST_CHOSEN_TERMS, cube.sizes["frequency"] // 3))
        terms = most if self.degree is None else self.degree + 1
        x = log_frequency(cube, terms)
        sample = sample_spectra(cube) if self.degree is None else None
        choice = solve(
            partial(_choose, self, x, terms), reduce_spectra(cube, _lowest_value, min), sample
        )
        maps = map_pixels(cube, _fit_logarithms, choice, rows=terms, width=_width(cube))
        made = {"degree": int, "n_modes": int, "logarithmic": bool}
        return xr.Dataset(
            {
                "coefficients": (("order", *pixel_dims(cube.SKY)), maps, {"units": "1"}),
                "pivot": scalar(pivot_of(cube), cube, "Hz"),
                **{
                    name: ((), part_of(choice, name, (), cube.SKY.data, dtype), {"units": "1"})
                    for name, dtype in made.items()
                },
            },
            {"order": np.arange(terms)},
        )

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the fitted spectra moved from ``SKY`` to ``FOREGROUND``."""
        choice = solve(partial(_recalled, log_frequency(cube, 0)), fit[["degree", "logarithmic"]])
        return separated(cube, _spectra, choice, maps=fit.coefficients.variable, width=_width(cube))


@dataclass(frozen=True)
class _Choice:
    """A polynomial in ``x``, which is ln(ν / pivot)."""

    x: np.ndarray
    degree: int
    logarithmic: bool

    @property
    def n_modes(self) -> int:
        return self.degree + 1

    @cached_property
    def powers(self) -> np.ndarray:
        return np.vander(self.x, self.n_modes, increasing=True)

    @cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal polynomials of rising degree."""
        return np.linalg.qr(np.polynomial.legendre.legvander(self.x / self.x.max(), self.degree))[0]

    @cached_property
    def to_powers(self) -> np.ndarray:
        """The matrix that takes amplitudes of the `basis` to those of the `powers`."""
        return np.linalg.inv(np.triu(self.basis.T @ self.powers))


def _width(cube: xr.Dataset) -> int:
    return max(_TILE_VALUES // cube.sizes["frequency"], 64)


def _lowest_value(block: Block) -> float:
    if block.is_plain() and 0 < (lowest := float(block.values.min())) < np.inf:
        return lowest
    return float(namespace(block.values).where(block.good(), block.values, np.inf).min())


def _choose(
    method: Polynomial, x: np.ndarray, terms: int, lowest: float, sample: Block | None
) -> _Choice:
    if lowest == np.inf:
        raise InputError("every voxel is flagged, blank or of zero weight; check FLAG and WEIGHT")
    if method.logarithmic and lowest <= 0:
        raise InputError(
            f"the cube holds values down to {lowest:.3g}, which have no logarithm; "
            "flag them, restore the cube's mean, or omit logarithmic="
        )
    logarithmic = lowest > 0 if method.logarithmic is None else method.logarithmic
    if sample is not None:
        terms = _bright_terms(sample[slice(_SPECTRA_TO_CHOOSE_BY)], x, terms, logarithmic)
    return _Choice(x, terms - 1, logarithmic)


def _recalled(x: np.ndarray, fit: xr.Dataset) -> _Choice:
    return _Choice(x, int(to_host(fit.degree.data)), bool(to_host(fit.logarithmic.data)))


def _bright_terms(sample: Block, x: np.ndarray, most: int, logarithmic: bool) -> int:
    """How many terms each take more out of the spectra than signal and noise would give."""
    shape = sample.values if logarithmic else np.exp(USUAL_INDEX * x)[:, None]
    shape = np.where(sample.weight > 0, shape, 1.0)
    target = np.log(shape) if logarithmic else sample.values / shape
    basis = _Choice(x, min(most + 3, len(x) - 1), logarithmic).basis
    system = np.dstack([np.broadcast_to(basis, (target.shape[1], *basis.shape)), target.T])
    system *= (np.sqrt(sample.weight) * shape).T[:, :, None]
    triangle = np.asarray(np.linalg.qr(system, "r"))
    taken = (triangle[:, : basis.shape[1], -1] ** 2).sum(axis=0)
    # A term may be faint by chance before a bright one.
    return max(1, count_bright_modes(np.maximum.accumulate(taken[::-1])[::-1], most))


def _fit_logarithms(block: Block, _: None, choice: _Choice, out: Array) -> None:
    xp = namespace(block.values)
    out[...] = np.nan
    if not choice.logarithmic:
        return
    good = block.good()
    values = _filled(block.values, good, 1.0)
    weight, weighted = _weighted(xp.square(values), block, good), xp.log(values)
    weighted *= weight
    amplitudes = _least_squares(choice.basis, weight, weighted)
    out[...] = 0.0
    out[: choice.n_modes] = beside(choice.to_powers, out) @ amplitudes
    out[...] = xp.where(is_determined(good, choice.n_modes), out, np.nan)


def _spectra(block: Block, coefficients: Array, choice: _Choice) -> tuple[Array, Array]:
    """Each spectrum's best fit by its `_shape` times a polynomial, and which values it serves."""
    good, shape = block.good(), _shape(coefficients, choice)
    weight = _weighted(shape, block, good)
    amplitudes = _least_squares(
        choice.basis, weight * shape, weight * _filled(block.values, good, 0.0)
    )
    spectra = beside(choice.basis, shape) @ amplitudes
    spectra *= shape
    return spectra, good if good.all() else good & is_determined(good, choice.n_modes)


def _shape(coefficients: Array, choice: _Choice) -> Array:
    """The fitted spectra over their values at the pivot; the usual one where there is no fit."""
    xp = namespace(coefficients)
    exponent = beside(choice.powers[:, 1:], coefficients) @ coefficients[1 : choice.n_modes]
    if not (fitted := xp.isfinite(coefficients[0])).all():
        exponent = xp.where(fitted, exponent, beside(USUAL_INDEX * choice.x, exponent)[:, None])
    return xp.exp(xp.minimum(exponent, _LARGEST_EXPONENT, out=exponent), out=exponent)


def _filled(values: Array, good: Array, fill: float) -> Array:
    values = values if good.all() else namespace(values).where(good, values, fill)
    return values.astype(np.float64, copy=False)


def _weighted(values: Array, block: Block, good: Array) -> Array:
    """Finite ``values`` times their weights, which are zero where data are missing."""
    if block.weight is None:
        return values if good.all() else values * good
    return values * _filled(block.weight, good, 0.0)


def _least_squares(basis: np.ndarray, weight: Array, weighted: Array) -> Array:
    design = beside(basis, weight)
    level = design[:, 0] ** 2 @ weight
    level = namespace(level).where(level > 0, level, 1.0)
    return solve_normal(design, weight, design.T @ weighted, level=level)
