"""A fit of the power laws that physics expects."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import pixel_dims
from xska21.core.options import Number, Switch, Whole
from xska21.core.pixels import map_pixels
from xska21.core.units import label, unit_of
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
from xska21.numerics.powerlaws import PowerLaws, Reduced, fit_power_laws, tangent_fit

_FIXED_INDICES = {"free_free": -2.1, "constant": 0.0}
_INDEX_SPREAD, _CURVATURE_SPREAD = 0.5, 0.2
_SLOPES = ("spectral_index", "curvature")
_MOST_FAILURES = 0.1
_TILE_PIXELS = 8192


@METHODS.register("powerlaw")
@dataclass(frozen=True)
class PowerLaw(Parametric):
    """Remove from each spectrum A ν^(β + c ln ν) + F ν^-2.1 + C, with ν over the band's middle.

    The amplitudes may have either sign. A, β and c have wide Gaussian priors, since a narrow band
    hardly tells them apart. What is removed is the best combination of the fitted terms and
    their derivatives, so with a given fit the cleaning is a linear filter.

    Parameters
    ----------
    index
        The middle of the prior of β. That of c is zero.
    curvature, free_free, constant
        Whether to fit c, F and C.
    iterations
        The most to take. A spectrum that needs more has NaN parameters, and loses a smooth
        curve that includes every such model. If over 10% do, the cube is refused.
    """

    index: Annotated[float, Number(least=-4, most=0)] = USUAL_INDEX
    curvature: Switch = True
    free_free: Switch = True
    constant: Switch = True
    iterations: Annotated[int, Whole(1)] = 200

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """Maps of the parameters, of the errors of β and c, and of where the fit ``converged``."""
        model, unit = self._model(cube), label(unit_of(cube.SKY))
        units = dict.fromkeys([*_SLOPES, *(f"{name}_error" for name in _SLOPES)], "1")
        units |= dict.fromkeys(["synchrotron", *self._fixed], unit) | {"converged": "1"}
        kernel = partial(_fit, model, self.iterations)
        rows = map_pixels(cube, kernel, rows=len(units), width=_TILE_PIXELS)
        maps = dict(zip(units, (rows[row] for row in range(len(units))), strict=True))
        # It is NaN where there was nothing to fit, which is no failure.
        maps["converged"] = maps["converged"] != 0
        fit = {name: (pixel_dims(cube.SKY), maps[name], {"units": units[name]}) for name in units}
        scalars = {"pivot": scalar(pivot_of(cube), cube, "Hz"), "n_modes": scalar(model.size, cube)}
        return xr.Dataset(fit | scalars)

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the fitted spectra moved from ``SKY`` to ``FOREGROUND``."""
        counts = (~fit.converged).data.sum(), np.isfinite(fit.spectral_index).data.sum()
        verdict = solve(_require_converged, *counts)
        slopes = xr.Variable.concat([fit[name].variable for name in _SLOPES], "slope")
        model = partial(_spectra, self._model(cube))
        return separated(cube, model, verdict, maps=slopes, width=_TILE_PIXELS)

    @property
    def _fixed(self) -> dict[str, float]:
        return {name: index for name, index in _FIXED_INDICES.items() if getattr(self, name)}

    def _model(self, cube: xr.Dataset) -> PowerLaws:
        x = log_frequency(cube, 2 + self.curvature + len(self._fixed))
        spread = _INDEX_SPREAD, _CURVATURE_SPREAD * self.curvature
        return PowerLaws(x, tuple(self._fixed.values()), (self.index, 0.0), spread)


def _fit(model: PowerLaws, iterations: int, block: Block, _: None, out: Array) -> None:
    xp, good = namespace(out), block.good()
    fit = fit_power_laws(Reduced.of(block, good, model), iterations)
    # A real sky may be fitted poorly too, but one without its mean is no power law at all.
    sound = fit.converged & ~(fit.doubtful & (good & (block.values <= 0)).any(axis=0))
    out[:-1] = xp.where(sound, xp.vstack([fit.slopes, fit.errors, fit.amplitudes]), np.nan)
    out[-1] = sound
    out[...] = xp.where(is_determined(good, model.size), out, np.nan)


def _require_converged(failures: Array, successes: Array) -> None:
    failed, tried = int(failures), int(failures) + int(successes)
    if not tried:
        raise InputError(
            "no spectrum has more good channels than the fit has terms; check FLAG and WEIGHT"
        )
    if failed > _MOST_FAILURES * tried:
        raise InputError(
            f"the power laws did not converge on {failed:,} of {tried:,} spectra; restore any mean "
            "that was taken from the maps, raise iterations=, or use a polynomial"
        )


def _spectra(model: PowerLaws, block: Block, slopes: Array, _: None) -> tuple[Array, Array]:
    xp, good = namespace(slopes), block.good()
    terms = xp.where(xp.isfinite(slopes[0]), model.size, len(model.nodes))
    return tangent_fit(Reduced.of(block, good, model), slopes), good & is_determined(good, terms)
