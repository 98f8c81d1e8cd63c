"""Undoing the mixing of power between modes by a survey's mask, weights and taper.

Inverting the mixing bin by bin fails as soon as bins are narrower than the window. So the true
spectrum is solved for on broad, smooth bands, where the inverse is stable, and each bin is
corrected by what the window does to that smooth spectrum. One further unknown stands for the
power beyond the measured modes, which the variance of the data fixes. The result is linear in
the measured power, exact for white noise, and indifferent to the choice of bins.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from xska21.geometry.bands import Bands, graded_nodes, splines
from xska21.geometry.modes import Lattice, magnitudes
from xska21.stats.mixing import Coupling, Mixer, PlaneMixer, Window
from xska21.stats.plan import Plan

_LEAST_RESPONSE = 0.05
# With less than this share of the data's modes unmeasured, the variance says too little of them.
_LEAST_OUTSIDE = 0.2
# The share of missing voxels past which the power in a wedge is taken into account.
_MOST_SCATTERED = 0.03


@dataclass(frozen=True)
class Decoupling:
    """What to add to each bin's raw power, and the variance that results."""

    bands: Bands
    #: (spectrum, bin, band): the factors on each band's raw power, and last on the variance.
    factors: np.ndarray
    #: (spectrum, bin, band): the weight that the correction gives to each of a band's modes.
    gain: np.ndarray
    among: Coupling
    onto: Coupling
    window: Window

    @cached_property
    def variance(self) -> np.ndarray:
        """The variance of each bin where the raw power is 1 in every mode."""
        return self.variance_for(np.ones(self.gain.shape[:2]), np.ones(self.gain.shape[::2]))

    def variance_for(self, in_bins: np.ndarray, in_bands: np.ndarray) -> np.ndarray:
        """The variance of each bin where the raw power has these levels."""
        gain = self.gain * in_bands[:, None]
        shared = 2 * self.onto.squared * in_bins[..., None]
        shared += gain @ (self.among.squared * self.bands.norm[:, None])
        return 2 * (self.onto.own * in_bins**2 + np.sum(gain * shared, axis=-1))

    def correction(self, tables: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The amount to add to the raw power in each bin."""
        return self.applied(np.column_stack([self.bands.mean(tables), variance]))

    def applied(self, observed: np.ndarray) -> np.ndarray:
        """`correction`, from the raw power in each band and then the variance."""
        return (self.factors @ observed[:, :, None])[:, :, 0]


def decouple(plan: Plan, window: Window) -> Decoupling:
    """The correction for ``window`` in the bins of ``plan``."""
    model = _SmoothModel(plan, window)
    among, onto = model.mixer.couple(model.bands), model.mixer.couple(plan.bins)
    lost = model.ideal(plan.shells) - model.actual(plan.bins, plan.shells, onto)
    factors = lost @ model.solver(among)
    # Each corrected bin is a weighted sum over modes, and so is the variance of the data.
    gain = factors[..., :-1] + factors[..., -1:] * (model.inside * model.white)[:, None]
    return Decoupling(model.bands, factors, gain * model.bands.inverse_norm, among, onto, window)


class Convolution:
    """The raw power that a window makes of true ``tables``, whose mean over all modes is known."""

    def __init__(
        self, plan: Plan, window: Window, tables: np.ndarray, variance: np.ndarray
    ) -> None:
        modes, self._window, self._tables = plan.modes, window, tables
        rows = sparse.csr_array(np.vstack([tables, np.ones_like(modes.count)]))
        self._mixer = Mixer(modes, window, Bands(rows, modes))
        share = window.cell / modes.volume
        outside = 1 - share * modes.count.sum()
        left = (variance - share * (tables @ modes.count)).clip(0)
        self._beyond = np.where(
            outside > _LEAST_OUTSIDE, left / outside.clip(_LEAST_OUTSIDE), np.nan
        )
        self._at_zero = self._whole(self._mixer.at_zero[:, None], np.ones(1), tables[:, :1])
        #: Of the data, once their mean is taken out.
        self.variance = variance - share * (window.mean_share @ modes.count) * self._at_zero[:, 0]

    def mean(self, rows: Bands) -> np.ndarray:
        """Its average over each of ``rows``."""
        white, own = rows.mean(np.ones_like(rows.count)), rows.mean(self._tables)
        mixed = self._whole(self._mixer.couple(rows).mixed, white, own)
        return mixed - rows.mean(self._window.mean_share) * self._at_zero

    def _whole(self, mixed: np.ndarray, white: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Add what the window brings from beyond the modes: their power, or else the row's own."""
        beyond = np.where(np.isnan(self._beyond)[:, None], own, self._beyond[:, None])
        each = np.arange(len(mixed))
        return mixed[each, :, each] + (white - mixed[..., -1]) * beyond


def convolution_factors(plan: Plan, window: Window, rows: Bands) -> np.ndarray:
    """The transpose of a 3-D `Convolution`, with factors on each mode and last on the variance.

    Its rows give the mean over each of ``rows`` and, last, the variance of the data.
    """
    modes = cast("Lattice", plan.modes)
    lags, size = modes.window_lags(window.power), len(modes.count)
    values, share = (
        rows.values.toarray() * rows.inverse_norm[:, None],
        window.cell[0] / modes.volume,
    )
    # The last row is the mode k = 0, for now.
    own = np.pad(np.vstack([values * modes.count, np.eye(1, size)]), ((0, 0), (0, 1)))
    parts = [modes.from_lags(modes.lags(row[None]) * lags) for row in values]
    mixed = np.pad(np.vstack([*parts, modes.from_lags(lags)]), ((0, 0), (0, 1)))
    outside = 1 - share * modes.count.sum()
    beyond = np.r_[-share * modes.count, 1] / outside if outside > _LEAST_OUTSIDE else own
    whole = mixed + (own - mixed).sum(axis=1, keepdims=True) * beyond
    lost = np.r_[rows.mean(window.mean_share)[0], share * window.mean_share[0] @ modes.count]
    return np.vstack([whole[:-1], np.eye(1, size + 1, size)]) - np.outer(lost, whole[-1])


class _SmoothModel:
    """The true spectrum as a coefficient for each band and, last, the power outside them all."""

    def __init__(self, plan: Plan, window: Window) -> None:
        modes = plan.modes
        self.window, self.orders = window, len(plan.orders)
        sides = _sides_of_wedge(plan, window)
        self.monopoles = _parted(_smooth_bands(plan, window), sides, plan)
        self.bands = self.monopoles.multipoles(modes, plan.orders)
        self.mixer = (Mixer if self.bands.factors is None else PlaneMixer)(
            modes, window, self.bands
        )
        #: The bands' coefficients for white noise of unit power.
        self.white = 1.0 * (np.arange(len(self.bands)) < len(self.monopoles))
        #: The share of the data's variance that a unit of each band makes, and of the outside.
        self.inside = np.outer(window.cell / modes.volume, self.bands.values @ modes.count)
        self.outside = 1 - self.inside @ self.white
        self.has_outside = len(sides) != 1 and self.outside[window.cell > 0].min() > _LEAST_OUTSIDE

    def ideal(self, shells: Bands) -> np.ndarray:
        """How each multipole of each of ``shells`` would respond to the unknowns with no window."""
        overlap = ((shells.values * shells.count) @ self.monopoles.values.T).toarray()
        response = np.kron(np.eye(self.orders), overlap * shells.inverse_norm[:, None])
        return np.pad(response, ((0, 0), (0, 1)))

    def actual(self, rows: Bands, shells: Bands, coupling: Coupling) -> np.ndarray:
        """How ``rows``, the multipoles of ``shells``, do respond."""
        own = np.tile(self.ideal(shells)[: len(shells), :-1], (self.orders, 1))
        response = self._with_outside(coupling.mixed, rows.mean(np.ones_like(rows.count)), own)
        first = np.eye(1, len(self.bands))
        at_zero = self._with_outside(self.mixer.at_zero[:, None], np.ones(1), first)
        return response - rows.mean(self.window.mean_share)[..., None] * at_zero

    def _with_outside(self, mixed: np.ndarray, white: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Add what the window brings from beyond the modes: their power, or else the row's own."""
        rest = (white - mixed @ self.white)[..., None]
        parts = (mixed, rest) if self.has_outside else (mixed + rest * own, 0 * rest)
        return np.concatenate(parts, axis=-1)

    def solver(self, among: Coupling) -> np.ndarray:
        """The matrices that take the bands' raw power and the variance to the unknowns."""
        actual = self.actual(self.bands, self.monopoles, among)
        variance = np.column_stack([self.inside, self.outside])[:, None] * self.has_outside
        system = np.concatenate([actual, variance], axis=1)
        unmix = np.linalg.pinv(self.ideal(self.monopoles)[:, :-1], rcond=1e-6)
        naive = self._with_variance(unmix)
        # A blend of bands that the window all but hides gets a guess that is right for white noise.
        level = actual @ np.r_[self.white, 1]
        guess = self._with_variance(unmix * (self.white / level.clip(1e-3))[:, None])
        left, strength, right = np.linalg.svd(naive @ system)
        strength = np.where(strength > _LEAST_RESPONSE, strength, np.inf)
        inverse = (right.mT / strength[:, None]) @ left.mT
        return guess + inverse @ (naive - naive @ system @ guess)

    def _with_variance(self, unmix: np.ndarray) -> np.ndarray:
        """``unmix``, with a row that gives the outside whatever variance the bands leave."""
        size = len(self.bands) + 1
        full = np.zeros((len(self.inside), size, size))
        full[:, :-1, :-1] = unmix
        if self.has_outside:
            left = np.eye(size)[-1] - (self.inside[:, None] @ full[:, :-1])[:, 0]
            full[:, -1] = left / self.outside[:, None]
        return full


def _smooth_bands(plan: Plan, window: Window) -> Bands:
    """Splines that sum to one at every mode and are no narrower than the window."""
    modes = plan.modes
    volume = min(np.median(window.power[window.cell > 0, 0]), modes.volume)
    step = 2 * np.pi / volume ** (1 / modes.ndim)
    if plan.kind == "cylindrical":
        across = graded_nodes(0.0, max(step, modes.k_perp[1]), modes.k_perp[-1], 1.6)
        along = graded_nodes(0.0, max(step, 2 * modes.k_par[1]), modes.k_par[-1], 1.8)
        parts = splines(modes.k_perp, across, 1), splines(modes.k_par, along, 1)
        return Bands(sparse.kron(*parts, format="csr"), modes, factors=parts)
    k = magnitudes(modes)
    nodes = graded_nodes(0.0 if plan.kind == "radial" else step / 2, 1.5 * step, k.max(), 1.4)
    return Bands(splines(k, nodes, 2), modes)


def _sides_of_wedge(plan: Plan, window: Window) -> list[np.ndarray]:
    """The parts of the modes that are modelled, each on its own; none if there is no wedge.

    What lies in the wedge may be very bright and is not smooth, so any guess at its leakage could
    swamp the rest. It is modelled only where gaps scatter so much that it cannot be ignored.
    """
    if plan.in_wedge is None:
        return []
    modes = plan.modes
    far = np.tile(modes.k_par > modes.k_par[-1] / 2, len(modes.k_perp))
    scattered = np.average(window.power[0], weights=modes.count * far) / window.cell[0]
    return [plan.in_wedge, ~plan.in_wedge] if scattered > _MOST_SCATTERED else [~plan.in_wedge]


def _parted(bands: Bands, sides: list[np.ndarray], plan: Plan) -> Bands:
    if not sides:
        return bands
    values = sparse.vstack([bands.values.multiply(side) for side in sides], format="csr")
    return Bands(values[np.flatnonzero(values @ plan.modes.count)], plan.modes)
