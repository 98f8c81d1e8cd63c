"""Principal component analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.units import whole_number
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.mixture import Mixture, labelled, principal_modes


@METHODS.register("pca")
@dataclass(frozen=True)
class PCA(Mixture):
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
        return labelled(principal_modes(cube, self.n_modes), cube, self.n_modes)

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the fitted spectra moved from ``SKY`` to ``FOREGROUND``."""
        if fit.n_modes.ndim:
            parts = [self.separate(cube, fit.sel(n_modes=count)) for count in fit.n_modes.values]
            joined = {
                k: xr.Variable.concat([p[k].variable for p in parts], "n_modes")
                for k in ("SKY", "FOREGROUND")
            }
            return cube.assign(joined)
        return super().separate(cube, fit)
