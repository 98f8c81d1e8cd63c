"""Kernels: how a window mixes power from smooth bands into any set of averages."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from xska21.core.threads import in_parallel, shares
from xska21.geometry.bands import Bands
from xska21.geometry.modes import Lattice, Modes

_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class Window:
    """For each spectrum that is measured, tables and numbers that describe its weights."""

    #: Power of the weights, and of their squares, each scaled so that it convolves.
    power: np.ndarray
    square_power: np.ndarray
    #: The share of the power at k = 0 that each mode loses when the mean is subtracted.
    mean_share: np.ndarray
    #: The weighted mean of the samples' volume; zero for a spectrum with no data.
    cell: np.ndarray


@dataclass(frozen=True)
class Coupling:
    """Each row's average of each convolved band, as (spectrum, row, band).

    ``mixed`` is through the window, and sets the mean power. ``squared`` is through the window
    of the squared weights, and sets its covariance; ``own`` is the same for the row itself.
    """

    mixed: np.ndarray
    squared: np.ndarray
    own: np.ndarray


class Mixer:
    """Sums over pairs of modes of (a row)(a window)(a band), done as products over lags."""

    def __init__(self, modes: Modes, window: Window, bands: Bands) -> None:
        self._modes, self._bands = modes, bands
        self._window, self._square = map(modes.window_lags, (window.power, window.square_power))
        self._band_lags = np.concatenate(in_parallel(self._lags_of(bands), _groups(bands)))
        #: The response of the mode k = 0 to each band.
        self.at_zero = self._window @ self._band_lags.T

    def couple(self, rows: Bands) -> Coupling:
        """The coupling of the bands into ``rows``."""
        lags_of = self._band_lags.__getitem__ if rows is self._bands else self._lags_of(rows)

        def one(group: slice) -> list[np.ndarray]:
            lags = lags_of(group) * rows.inverse_norm[group, None].astype(np.float32)
            own = self._square @ (lags**2).T
            return [self._through(lags, self._window), self._through(lags, self._square), own]

        parts = zip(*in_parallel(one, _groups(rows)), strict=True)
        return Coupling(*(np.concatenate(part, axis=1, dtype=np.float64) for part in parts))

    def _lags_of(self, rows: Bands) -> Callable[[slice], np.ndarray]:
        values = rows.values.tocsr().astype(np.float32)
        return lambda group: self._modes.lags(values[group].toarray())

    def _through(self, lags: np.ndarray, windows: np.ndarray) -> np.ndarray:
        if len(windows) == 1:
            return ((lags * windows) @ self._band_lags.T)[None]
        return np.stack([windows @ (row * self._band_lags).T for row in lags], axis=1)


class PlaneMixer:
    """`Mixer` for rows and bands that are a function of k⊥ times one of k∥. Its sums factor."""

    def __init__(self, modes: Modes, window: Window, bands: Bands) -> None:
        self._modes = cast("Lattice", modes)
        self._window, self._square = (
            modes.window_lags(table).reshape(-1, len(modes.k_par))
            for table in (window.power, window.square_power)
        )
        self._across, self._along = self._lags(bands)
        self.at_zero = (self._across @ self._window @ self._along.T).reshape(1, -1)

    def _lags(self, rows: Bands) -> tuple[np.ndarray, np.ndarray]:
        across, along = (factor.toarray() for factor in rows.factors or ())
        return self._modes.lags_across(across[..., None]), self._modes.lags_along(along)

    def couple(self, rows: Bands) -> Coupling:
        """The coupling of the bands into ``rows``."""
        across, along = self._lags(rows)
        pairs_along = (along[:, None] * self._along).reshape(-1, along.shape[1])
        shape = len(across), len(self._across), len(along), len(self._along)

        def through(window: np.ndarray) -> np.ndarray:
            summed = window @ pairs_along.T
            sums = np.array([(row * self._across) @ summed for row in across], np.float64)
            return sums.reshape(shape).swapaxes(1, 2).reshape(1, len(rows), -1)

        # The rows may leave out the mean, which their factors cannot.
        at_mean = np.kron(*(factor.tocsc()[:, [0]].toarray() for factor in rows.factors or ()))
        left_out = at_mean - rows.values.tocsc()[:, [0]].toarray()
        mixed = through(self._window) - left_out * self.at_zero
        own = (across**2 @ self._square @ along.T**2).reshape(1, -1)
        scale = rows.inverse_norm
        return Coupling(
            mixed * scale[:, None], through(self._square) * scale[:, None], own * scale**2
        )


def _groups(rows: Bands) -> list[slice]:
    return shares(len(rows), math.ceil(len(rows) / _ROWS_AT_ONCE))
