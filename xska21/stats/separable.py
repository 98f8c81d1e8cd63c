"""Kernels: the raw power of a field whose covariance is an angular spectrum times a matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from xska21.core.backend import to_host
from xska21.core.errors import InputError
from xska21.geometry.bands import Bands, graded_nodes, splines
from xska21.geometry.grid import Grid
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Harmonics
from xska21.numerics.eigen import leading_modes
from xska21.stats.estimator import Estimator, RawPower
from xska21.stats.plan import Plan

_SAMPLE = 8192
_DISTANCE_STEP = 0.05
_MULTIPOLE_RATIO = 1.06


@dataclass(frozen=True)
class Radial:
    """Of some matrices between channels: the variances, and the power at each k∥ by distance."""

    variances: np.ndarray
    powers: np.ndarray


class Separable:
    """What an estimator would measure of a sum of such fields, once it has weighed them.

    Each field's "amounts" are its power at each angular mode of ``grid``, as `Grid.spectra` gives
    it, and last its sum of squares over all pixels.
    """

    def __init__(self, estimator: Estimator, cube: xr.Dataset) -> None:
        self._estimator, self._plan, self._cube = estimator, estimator.plan, cube
        self.grid = _angular_grid(self._plan)
        #: The factor along frequency in the estimator's weights, of mean square one.
        self.scale = np.ones(estimator.shape[0])
        if (amplitude := estimator.amplitude) is not None:
            square = to_host((amplitude * amplitude).sum(axis=1, dtype=np.float64))
            self.scale = np.sqrt(square / square.mean())
        distance = np.ones(1) if self._plan.scale is None else self._plan.scale
        steps = np.log(distance / distance[0]) // _DISTANCE_STEP
        #: The first of each run of channels that turn multipoles into k⊥ much alike.
        self._starts = np.sort(np.unique(steps, return_index=True)[1])

    def radial(self, matrices: list[np.ndarray]) -> Radial:
        """The part that does not depend on the amounts."""
        plan, variances = self._plan, np.array([matrix.diagonal() for matrix in matrices])
        if plan.space.per_channel:
            return Radial(variances, np.empty(0))
        phase = np.outer(LineOfSight.of(self._cube).distance, plan.modes.k_par)
        waves = np.stack([np.cos(phase), np.sin(phase)])
        if plan.scale is not None and not np.diff(plan.scale).all():
            # An unrolled sky is transformed shell by shell, and has one scale in each.
            matrices = [matrix * (plan.scale[:, None] == plan.scale) for matrix in matrices]
        powers = [np.sum(matrix @ waves * waves, axis=0) for matrix in matrices]
        return Radial(variances, np.add.reduceat(powers, self._starts, axis=1))

    def raw(self, amounts: np.ndarray, radial: Radial) -> RawPower:
        """With one row of ``amounts`` for each of the matrices."""
        space, norm = self._plan.space, self._estimator.norm
        norm = norm / space.cell.mean() if self._estimator.amplitude is None else norm
        across, variance = amounts[:, :-1], amounts[:, -1] @ radial.variances
        if space.per_channel:
            return RawPower(radial.variances.T @ across / norm[:, None], variance / norm)
        across = amounts[:, None, -1:] if self._plan.scale is None else self._at_k_perp(across)
        table = np.tensordot(across, radial.powers, ((0, 1), (0, 1)))
        return RawPower(table.reshape(1, -1) / norm, variance.sum() / norm)

    def _at_k_perp(self, across: np.ndarray) -> np.ndarray:
        """Angular spectra, smoothed, at the estimator's k⊥ in each run of channels."""
        assert self._plan.scale is not None
        bands, middles = self._smoothing
        scales = [run.mean() for run in np.split(self._plan.scale, self._starts[1:])]
        wanted, used = np.outer(scales, self._plan.modes.k_perp), bands.norm > 0
        return np.array([np.interp(wanted, middles[used], row[used]) for row in bands.mean(across)])

    @cached_property
    def _smoothing(self) -> tuple[Bands, np.ndarray]:
        assert self.grid is not None
        modes = self.grid.modes
        multipole = modes.k_perp + 0.5 * isinstance(modes, Harmonics)
        nodes = graded_nodes(0.0, multipole[1], multipole[-1], _MULTIPOLE_RATIO)
        bands = Bands(splines(multipole, nodes, 1), modes)
        return bands, bands.mean(multipole)

    def with_total(self, across: np.ndarray) -> np.ndarray:
        """Amounts, from their part at each angular mode."""
        total = np.zeros(len(across))
        if self.grid is not None:
            modes = self.grid.modes
            total = across @ modes.count * self.grid.pixel_area.mean() / modes.volume
        return np.column_stack([across, total])

    @cached_property
    def mean_share(self) -> np.ndarray | None:
        """The share of white noise at each angular mode that goes with the mean of a map.

        None if the estimator allows for that itself.
        """
        amplitude = self._estimator.amplitude
        if self.grid is None or amplitude is None or self._plan.space.per_channel:
            return None
        weight = amplitude.mean(axis=0, dtype=np.float64)[None]
        weight /= weight.sum()
        own, _, cross = self.grid.spectra(weight, weight**2 / (weight**2).sum())
        return (2 * cross - own)[0]

    def unevenness(self) -> np.ndarray | None:
        """By what share two channels overlap more than separable weights would; None if by none."""
        if (amplitude := self._estimator.amplitude) is None:
            return None
        sample = amplitude[:, :: 1 + amplitude.shape[1] // _SAMPLE].astype(np.float64)
        overlap = to_host(sample @ sample.T)
        value, vector = leading_modes(overlap, 1)
        even = value * vector @ vector.T
        uneven = (overlap - even) / np.maximum(even, 0.1 * even.mean() + 1e-300)
        return uneven if np.abs(uneven).max() > 1e-3 else None


def _angular_grid(plan: Plan) -> Grid | None:
    """None for a map that has no angular spectrum, which a radial one can do without."""
    assert plan.grid is not None
    try:
        return plan.grid if plan.grid.modes else None
    except InputError as error:
        if plan.scale is None:
            return None
        raise InputError(f"{error}; or give transfer=False, to leave the signal loss in") from None
