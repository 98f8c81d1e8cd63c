"""Flagging a cube by what is left when its foregrounds are taken away."""

from dataclasses import dataclass
from typing import ClassVar

import xarray as xr

from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import CUBES, Kind
from xska21.core.spectra import map_spectra
from xska21.numerics.sampling import sample_spectra
from xska21.rfi.method import METHODS
from xska21.rfi.normality import learn_normality
from xska21.rfi.spectra import mark_outliers

_FEWEST_CHANNELS = 8


@METHODS.register("outliers")
@dataclass(frozen=True)
class Outliers:
    """Flag channels, pixels and voxels that stand out from a robust foreground model.

    The model has as many spectral modes as the foregrounds need, and is learned from a sample
    of spectra without letting interference become one of them. Voxels of low weight are allowed
    their larger noise. The cube is read twice.

    Parameters
    ----------
    threshold
        A voxel is bad if its residual is this many standard deviations.
    excess
        A channel or pixel is bad if its residual is this many times the usual one, and also
        further from it than ``threshold`` times the spread among channels or pixels.
    """

    kinds: ClassVar[tuple[Kind, ...]] = CUBES
    threshold: float = 6.0
    excess: float = 2.0

    def __post_init__(self) -> None:
        if not (self.threshold > 1 and self.excess > 1):
            raise InputError("threshold and excess must both be greater than 1")

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every voxel."""
        if data.sizes["frequency"] < _FEWEST_CHANNELS:
            raise InputError(
                f"{data.sizes['frequency']} channel(s) are too few to tell foregrounds from "
                f"interference; flag needs {_FEWEST_CHANNELS}, so skip it"
            )
        options = data.frequency.values, self.threshold, self.excess
        normality = solve(learn_normality, sample_spectra(data), *options)
        return map_spectra(data, mark_outliers, normality, outputs={"FLAG": bool})
