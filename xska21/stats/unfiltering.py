"""Kernels: the power that a filter along frequency removed, estimated from what it left.

At each angular scale, the unfiltered covariance is taken to be a sum of broad bands in k∥, the
first of which runs on into the lost modes. Their amounts follow linearly from the angular spectra
of some maps of the residual. So neither the signal's kernel nor a model of the beam is relied on.
This is the quadratic estimator of Kern & Liu (2021), MNRAS 501, 1463, on smooth bands.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.geometry.bands import Bands, graded_nodes, splines
from xska21.geometry.line import LineOfSight, lattice_index
from xska21.geometry.modes import Harmonics
from xska21.sky.hi import HI
from xska21.stats.estimator import Estimator, RawPower
from xska21.stats.filters import Filter

_BAND_RATIO = 1.7
_PROBES = 96
_LEAK_PROBES = 4
# Foregrounds that the model puts below this share of any mode are hardly subtracted.
_LEAST_LEAK = 0.002
# The typical k∥ of what is lost, over that at which the first band is measured.
_LOST_WAVENUMBER = 0.3
_DISTANCE_STEP = 0.05


@dataclass(frozen=True)
class _RadialBands:
    """Covariances between channels: of each band, the last being the noise.

    Below ``first`` radians per channel, the first band is flat, and ``bend`` is a parabola that
    rises from zero to one at k∥ = 0. The bands' amounts times ``slope`` are the amount of it
    that would continue their trend.
    """

    covariances: list[np.ndarray]
    first: float
    bend: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, frequency: np.ndarray, filters: list[Filter]) -> Self:
        index = lattice_index(frequency).astype(int)
        span, lags = index[-1] + 1, np.abs(np.subtract.outer(index, index))
        theta, step = np.pi * (np.arange(4 * span) + 0.5) / (4 * span), np.pi / span
        first = min(step * (max(found.lost_modes for found in filters) + 1.5), 2.0)
        nodes = graded_nodes(first, 3 * step, np.pi, _BAND_RATIO)
        shapes = np.vstack([splines(theta, nodes, 1).toarray()[:-1], 1 - (theta / first) ** 2])
        correlations = shapes.clip(0) @ np.cos(np.outer(theta, np.arange(span))) / len(theta)
        *bands, bend = (row[lags] for row in correlations)
        noise = np.diag(np.interp(frequency, filters[0].frequency, filters[0].noise))
        slope = np.zeros(len(nodes))
        if len(nodes) > 2:
            slope[:2] = np.array([1, -1]) / ((nodes[1] / first) ** 2 - 1)
        return cls([*bands, noise], first, bend, slope)


@dataclass(frozen=True)
class _Radial:
    """Of some covariances: the variances, and the power at each k∥ by group of channels."""

    variances: np.ndarray
    powers: np.ndarray


class Unfilter:
    """For the spectrum of one field or two, each with its filter or with None."""

    def __init__(
        self, estimator: Estimator, cube: xr.Dataset, first: Filter | None, second: Filter | None
    ) -> None:
        self._estimator, self._plan, self._cube = estimator, estimator.plan, cube
        filters = [found for found in (first, second) if found]
        frequency = np.unique(np.concatenate([found.frequency for found in filters]))
        self._scale, self._starts = self._channel_amplitudes(), self._groups()
        whole, left, right = (self._acting(found, frequency) for found in (None, first, second))
        bands, weights = _RadialBands.of(frequency, filters), np.outer(self._scale, self._scale)
        leak = weights * sum(found.leak for found in filters) / 2 * (len(filters) == 2)
        kept = [left @ band @ right.T for band in bands.covariances]
        self._probes = _probes(left if first else right, frequency, leak)
        self._solver = _solver(self._probes, [*kept, leak], weights * filters[0].prior)
        self._kept, self._leak = self._radial(kept), self._radial([leak])
        self._whole = self._radial([whole @ band @ whole.T for band in bands.covariances])
        self._bend = self._radial([whole @ bands.bend @ whole.T - left @ bands.bend @ right.T])
        self._slope, self._dip = bands.slope, self._dip_of_hi(bands.first)

    def powers(self, *values: Array) -> np.ndarray:
        """For each bin: the power that is lost, the doubt in that, and the share that is kept."""
        estimator, xp = self._estimator, namespace(values[0])
        fields = [estimator.weigh(xp.where(xp.isnan(v), 0, v)) for v in values]
        maps = [beside(self._probes.T.astype(field.dtype), field) @ field for field in fields]
        totals = to_host((maps[0] * maps[-1]).sum(axis=1, dtype=np.float64))
        grid = None if self._plan.scale is None else self._plan.grid
        across = grid.spectra(*maps)[-1] if grid else totals
        *bands, leaked = self._solver @ np.column_stack([across, totals])
        kept, whole = (self._raw(np.array(bands), part) for part in (self._kept, self._whole))
        lost = estimator.power(RawPower(whole.table - kept.table, whole.variance - kept.variance))
        leak, trend, dip = (
            estimator.power(self._raw(amounts[None], part))
            for amounts, part in (
                (leaked, self._leak),
                (self._slope @ bands, self._bend),
                (self._dip * (bands[0] - bands[-1]), self._bend),
            )
        )
        before, after = (self._plan.bins.mean(raw.table) for raw in (whole, kept))
        doubt = np.sqrt(dip**2 + (trend**2 + leak**2) / 4)
        return np.array([lost + dip - leak, doubt, after / np.where(before > 0, before, np.nan)])

    def _dip_of_hi(self, first: float) -> np.ndarray | float:
        """The amount of the bend, per unit of signal in the first band, at each angular mode.

        No data are left to show it: redshift-space distortions fade toward k∥ = 0.
        """
        if self._plan.scale is None or self._plan.grid is None:
            return 0.0
        try:
            line, cosmology = LineOfSight.of(self._cube), cosmology_of(self._cube)
            multipole = self._plan.grid.modes.k_perp
            along = np.array([[_LOST_WAVENUMBER], [1.0]]) * first / line.width.mean()
            k = np.hypot(multipole / np.average(line.distance, weights=self._scale**2), along)
            low, measured = HI().power(k, along / k, line.redshift.mean(), cosmology)
        except InputError:
            return 0.0  # The model does not reach these channels.
        return np.r_[low / measured - 1, 0] / (1 - _LOST_WAVENUMBER**2)

    def _channel_amplitudes(self) -> np.ndarray:
        """The factor along frequency in the estimator's weights, of mean square one."""
        amplitude = self._estimator.amplitude
        if amplitude is None:
            return np.ones(self._estimator.shape[0])
        square = to_host((amplitude * amplitude).sum(axis=1, dtype=np.float64))
        return np.sqrt(square / square.mean())

    def _acting(self, found: Filter | None, frequency: np.ndarray) -> np.ndarray:
        """From every channel, through a filter, to the estimator's weighted channels."""
        own = self._cube.frequency.values
        matrix = np.zeros((len(own), len(frequency)))
        columns = np.searchsorted(frequency, found.frequency if found else own)
        matrix[:, columns] = found.matrix if found else np.eye(len(own))
        return matrix * self._scale[:, None]

    def _groups(self) -> np.ndarray:
        """The first of each run of channels that turn multipoles into k⊥ much alike."""
        scale = self._plan.scale
        steps = np.zeros(1) if scale is None else np.log(scale / scale[0]) // _DISTANCE_STEP
        return np.sort(np.unique(steps, return_index=True)[1])

    def _radial(self, covariances: list[np.ndarray]) -> _Radial:
        plan, variances = self._plan, np.array([matrix.diagonal() for matrix in covariances])
        if plan.space.per_channel:
            return _Radial(variances, np.empty(0))
        phase = np.outer(LineOfSight.of(self._cube).distance, plan.modes.k_par)
        waves = np.stack([np.cos(phase), np.sin(phase)])
        # An unrolled sky is transformed shell by shell, and has one scale in each.
        is_whole = plan.scale is None or np.diff(plan.scale).all()
        together = 1.0 if plan.scale is None or is_whole else plan.scale[:, None] == plan.scale
        powers = [np.sum((together * matrix) @ waves * waves, axis=0) for matrix in covariances]
        return _Radial(variances, np.add.reduceat(powers, self._starts, axis=1))

    def _raw(self, amounts: np.ndarray, radial: _Radial) -> RawPower:
        """Of covariances with these ``amounts`` at each angular mode, and last over all pixels."""
        space, norm = self._plan.space, self._estimator.norm
        norm = norm / space.cell.mean() if self._estimator.amplitude is None else norm
        across, variance = amounts[:, :-1], amounts[:, -1] @ radial.variances
        if space.per_channel:
            return RawPower(radial.variances.T @ across / norm[:, None], variance / norm)
        table = np.tensordot(self._at_k_perp(across), radial.powers, ((0, 1), (0, 1)))
        return RawPower(table.reshape(1, -1) / norm, variance.sum() / norm)

    def _at_k_perp(self, across: np.ndarray) -> np.ndarray:
        """Angular spectra, smoothed, at the estimator's k⊥ in each group of channels."""
        plan = self._plan
        if plan.scale is None or plan.grid is None:
            return across[:, None]
        modes = plan.grid.modes
        multipole = modes.k_perp + 0.5 * isinstance(modes, Harmonics)
        nodes = graded_nodes(0.0, multipole[1], multipole[-1], 1.06)
        bands = Bands(splines(multipole, nodes, 1), modes)
        used = bands.norm > 0
        middles, smooth = bands.mean(multipole)[used], bands.mean(across)[:, used]
        scales = [run.mean() for run in np.split(plan.scale, self._starts[1:])]
        wanted = np.outer(scales, plan.modes.k_perp)
        return np.array([np.interp(wanted, middles, row) for row in smooth])


def _probes(acting: np.ndarray, frequency: np.ndarray, leak: np.ndarray) -> np.ndarray:
    """Columns: some of the residual's modes from smooth to rough, and those that leak most."""
    red = np.exp(-np.abs(np.subtract.outer(frequency, frequency)) / np.ptp(frequency))
    values, vectors = np.linalg.eigh(acting @ red @ acting.T)
    vectors = vectors[:, values > 1e-9 * values[-1]][:, ::-1]
    picks = np.unique(np.geomspace(8, vectors.shape[1] + 7, _PROBES).round().astype(int) - 8)
    values, leaking = np.linalg.eigh(leak)
    leaking = leaking[:, values > 0.1 * max(values[-1], 0)]
    return np.hstack([vectors[:, picks], leaking[:, -_LEAK_PROBES:]])


def _solver(probes: np.ndarray, kept: list[np.ndarray], prior: np.ndarray) -> np.ndarray:
    """The matrix from the power in each probe to the amount of each covariance.

    The ``prior`` only weights the probes, so a wrong one costs precision and adds no bias.
    """
    *columns, scale = (np.sum(matrix @ probes * probes, axis=0) for matrix in (*kept, prior))
    design = np.vstack([np.transpose(columns) / scale[:, None], np.zeros(len(kept))])
    design[-1, -1] = _LEAST_LEAK
    lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    return np.linalg.pinv(design / lengths, rcond=1e-4)[:, :-1] / np.outer(lengths, scale)
