"""Flagging power that fluctuates more, or less, than noise does."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import WATERFALLS, Kind
from xska21.core.options import Model, Number, Whole
from xska21.rfi.fitting import is_positive, levels, outliers, states_of
from xska21.rfi.fringes import CONTRAST, score_fringes
from xska21.rfi.method import METHODS, Threshold
from xska21.rfi.robust import median, running_median, transposed
from xska21.rfi.tiles import Waterfall, over_waterfalls

_FEWEST, _NEIGHBOURS = 8, 51


@METHODS.register("kurtosis")
@dataclass(frozen=True)
class SpectralKurtosis(Model):
    """Flag the blocks of time in which a channel's power varies unlike noise.

    Pulses vary more, and a steady carrier less. Each spectrum is first divided by its own level,
    which takes out the sky and the gain. A scan must hold total power, with nothing subtracted.

    Parameters
    ----------
    threshold
        The significance that a block needs, in standard deviations.
    samples
        The length of a block.
    accumulations
        How many powers were averaged into each value. By default the channels nearby tell.

    References
    ----------
    Nita & Gary (2010), MNRAS 406, L60.
    """

    kinds: ClassVar[tuple[Kind, ...]] = WATERFALLS
    threshold: Threshold = 5.0
    samples: Annotated[int, Whole(_FEWEST)] = 64
    accumulations: Annotated[float | None, Number(above=0)] = None

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every value."""
        return data.assign(over_waterfalls(data, self._find))

    def _find(self, waterfall: Waterfall) -> tuple[np.ndarray, ...]:
        power = _levelled(waterfall)
        blocks = np.array_split(power, max(power.shape[1] // self.samples, 1), axis=1)
        found = [
            np.abs(significance(block, self.accumulations)) > self.threshold for block in blocks
        ]
        return (np.stack(found, axis=1).repeat([block.shape[1] for block in blocks], axis=1),)


def _levelled(waterfall: Waterfall) -> np.ndarray:
    values, states = waterfall.values, states_of(waterfall.firing)
    power = _fringeless(values) ** 2 if values.dtype.kind == "c" else values.astype(float)
    if not is_positive(power):
        raise InputError(
            "kurtosis needs total power, but the scan has negative values; use sumthreshold"
        )
    power /= levels(power, states).T[:, states.argmax(axis=0)]
    return power / median(transposed(power))


def _fringeless(values: np.ndarray) -> np.ndarray:
    """Amplitudes, without the fringes if those can be fitted: their beats are not noise."""
    found = score_fringes(values, None, outliers)
    return (np.abs(values) if found is None else found[0] + CONTRAST).astype(float)


def significance(power: np.ndarray, accumulations: float | None) -> np.ndarray:
    """Of each row's spectral kurtosis, taken as lognormal with its exact mean and variance."""
    m = (~np.isnan(power)).sum(axis=1)
    m = np.where(m >= _FEWEST, m, np.nan)
    spread = (m * np.nansum(power**2, axis=1) / np.nansum(power, axis=1) ** 2 - 1) / (m - 1)
    n = accumulations or 1 / running_median(spread / (1 - spread) * m, _NEIGHBOURS)
    variance = np.log1p(2 * m**2 * n * (n + 1) / ((m - 1) * (m * n + 2) * (m * n + 3)))
    return (np.log((m * n + 1) * np.maximum(spread, 0)) + variance / 2) / np.sqrt(variance)
