"""Undoing the mixing of power between modes by a survey's mask, weights and taper.

Inverting the mixing bin by bin fails as soon as bins are narrower than the window. So the true
spectrum is solved for on broad, smooth bands, where the inverse is stable, and each bin is
corrected by what the window does to that smooth spectrum. One further band stands for the power
beyond the measured modes, which the variance of the data fixes. The result is linear in the
measured power, exact for white noise, and indifferent to the choice of bins.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from xska21.core.threads import in_parallel, shares
from xska21.geometry.bands import Bands, graded_nodes, splines
from xska21.geometry.modes import Modes, magnitudes
from xska21.stats.plan import Plan

_ROWS_AT_ONCE = 8
_LEAST_RESPONSE = 0.05
# With less than this share of the data's modes unmeasured, the variance says too little of them.
_LEAST_OUTSIDE = 0.2


@dataclass(frozen=True)
class Window:
    """For each spectrum that is measured, tables and numbers that describe its weights."""

    #: Power of the weights, and of their squares, each scaled so that it convolves.
    power: np.ndarray
    square_power: np.ndarray
    #: The share of the power at k = 0 that each mode loses when the mean is subtracted.
    mean_share: np.ndarray
    #: The weighted mean of the samples' volume.
    cell: np.ndarray


@dataclass(frozen=True)
class Decoupling:
    """What to add to each bin's raw power, and the variance that results."""

    bands: Bands
    #: (spectrum, bin, band): the factors on each band's raw power, and last on the variance.
    factors: np.ndarray
    #: The variance of each bin where the raw power is 1 in every mode.
    variance: np.ndarray

    def correction(self, tables: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The amount to add to the raw power in each bin."""
        observed = np.column_stack([self.bands.mean(tables), variance])
        return (self.factors @ observed[:, :, None])[:, :, 0]


def decouple(plan: Plan, window: Window) -> Decoupling:
    """The correction for ``window`` in the bins of ``plan``."""
    modes = plan.modes
    smooth = _smooth_bands(plan, window)
    bands = smooth.multipoles(modes, plan.orders)
    mixer = _Mixer(modes, window, bands)
    monopoles = np.r_[np.ones(len(smooth)), np.zeros(len(bands) - len(smooth))]
    # The share of the variance that lies in each band, and beyond them all.
    inside = np.outer(window.cell / modes.volume, bands.values @ modes.count)
    outside = 1 - inside @ monopoles
    has_outside = outside[window.cell > 0].min() > _LEAST_OUTSIDE

    def response(rows: Bands, parents: Bands, mixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How each row responds to each band's true power: as it is, and as it should."""
        overlap = ((parents.values * modes.count) @ smooth.values.T).toarray()
        overlap *= parents.inverse_norm[:, None]
        ideal = np.kron(np.eye(len(plan.orders)), overlap)
        level = np.kron(np.eye(1, len(plan.orders)).repeat(len(plan.orders), axis=0), overlap)

        def complete(found: np.ndarray, white: np.ndarray, own: np.ndarray) -> np.ndarray:
            # What the window takes from beyond the modes: their power, or else the row's own.
            rest = (white - found @ monopoles)[..., None]
            parts = (found, rest) if has_outside else (found + rest * own, 0 * rest)
            return np.concatenate(parts, axis=-1)

        actual = complete(mixed, rows.mean(np.ones(len(modes.count))), level)
        at_zero = complete(mixer.at_zero[:, None], np.ones(1), np.eye(1, len(bands)))
        actual -= rows.mean(window.mean_share)[..., None] * at_zero
        return actual, np.pad(ideal, ((0, 0), (0, 1)))

    among, among_square, _ = mixer.couple(bands)
    solver = _solver(*response(bands, smooth, among), inside, outside if has_outside else None)
    mixed, mixed_square, own_square = mixer.couple(plan.bins)
    actual, ideal = response(plan.bins, plan.shells, mixed)
    factors = (ideal - actual) @ solver
    # The variance of the data is itself a sum over modes.
    gain = (
        factors[..., :-1] + factors[..., -1:] * (inside * monopoles)[:, None]
    ) * bands.inverse_norm
    variance = own_square + np.sum(
        gain * (2 * mixed_square + gain @ _unscaled(among_square, bands)), -1
    )
    return Decoupling(bands, factors, 2 * variance)


def _unscaled(coupling: np.ndarray, rows: Bands) -> np.ndarray:
    return coupling * rows.norm[:, None]


def _solver(
    actual: np.ndarray, ideal: np.ndarray, inside: np.ndarray, outside: np.ndarray | None
) -> np.ndarray:
    """The matrices that take the bands' raw power and the variance to their true power."""
    size = actual.shape[-1]
    # What the solution would be with no window at all.
    naive = np.zeros((len(actual), size, size))
    naive[:, :-1, :-1] = np.linalg.pinv(ideal[:, :-1], rcond=1e-6)
    variance = np.zeros((len(actual), 1, size))
    if outside is not None:
        variance[:, 0] = np.column_stack([inside, outside])
        naive[:, -1] = (np.eye(size)[-1] - (inside[:, None] @ naive[:, :-1])[:, 0]) / outside[
            :, None
        ]
    system = naive @ np.concatenate([actual, variance], axis=1)
    # A blend of bands that the window all but hides keeps its raw power.
    left, strength, right = np.linalg.svd(system)
    inverse = right.mT / np.where(strength > _LEAST_RESPONSE, strength, np.inf)[:, None] @ left.mT
    return naive + inverse @ (naive - system @ naive)


def _smooth_bands(plan: Plan, window: Window) -> Bands:
    """Spline bands that sum to one at every mode and are no narrower than the window."""
    modes = plan.modes
    live = window.cell > 0
    # A spectrum of several pieces has the resolution of one of them.
    volume = min(np.median(window.power[live, 0]), modes.volume)
    step = 2 * np.pi / volume ** (1 / modes.ndim)
    if plan.kind == "cylindrical":
        across = graded_nodes(0.0, max(step, modes.k_perp[1]), modes.k_perp[-1], 1.6)
        along = graded_nodes(0.0, max(step, 2 * modes.k_par[1]), modes.k_par[-1], 1.8)
        parts = splines(modes.k_perp, across, 1), splines(modes.k_par, along, 1)
        return Bands.of(sparse.kron(*parts, format="csr"), modes)
    k = magnitudes(modes)
    nodes = graded_nodes(0.0 if plan.kind == "radial" else step / 2, 1.5 * step, k.max(), 1.4)
    return Bands.of(splines(k, nodes, 2), modes)


class _Mixer:
    """Sums over pairs of modes of (a row)(a window)(a band), done as products over lags."""

    def __init__(self, modes: Modes, window: Window, bands: Bands) -> None:
        self.modes, self.bands = modes, bands
        weight = modes.lag_weight / np.float32(modes.volume)
        self.window, self.square = (
            modes.lags(t) * weight for t in (window.power, window.square_power)
        )
        self.band_lags = np.concatenate(in_parallel(lambda g: self._lags(bands, g), _groups(bands)))
        self.at_zero = self.window @ self.band_lags.T

    def _lags(self, rows: Bands, group: slice) -> np.ndarray:
        return self.modes.lags(sparse.csr_array(rows.values)[group].astype(np.float32).toarray())

    def couple(self, rows: Bands) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's average of each band through the two windows, and of itself through the second."""
        rows = (
            Bands(sparse.csr_array(rows.values), rows.count, rows.norm)
            if rows is not self.bands
            else rows
        )

        def one(group: slice) -> list[np.ndarray]:
            lags = self.band_lags[group] if rows is self.bands else self._lags(rows, group)
            lags = lags * rows.inverse_norm[group, None].astype(np.float32)
            return [
                *(self._through(lags, w) for w in (self.window, self.square)),
                self.square @ (lags**2).T,
            ]

        parts = zip(*in_parallel(one, _groups(rows)), strict=True)
        mixed, square, own = (np.concatenate(part, axis=1).astype(np.float64) for part in parts)
        return mixed, square, own

    def _through(self, lags: np.ndarray, window: np.ndarray) -> np.ndarray:
        if len(window) == 1:
            return ((lags * window) @ self.band_lags.T)[None]
        return np.stack([window @ (row * self.band_lags).T for row in lags], axis=1)


def _groups(rows: Bands) -> list[slice]:
    return shares(len(rows), -(-len(rows) // _ROWS_AT_ONCE))
