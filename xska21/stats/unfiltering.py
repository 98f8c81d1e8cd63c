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
from xska21.geometry.bands import graded_nodes, splines
from xska21.geometry.line import LineOfSight, lattice_index
from xska21.sky.hi import HI
from xska21.stats.estimator import Estimator
from xska21.stats.filters import Filter
from xska21.stats.separable import Radial, Separable

_BAND_RATIO = 1.7
_PROBES = 96
_LEAK_PROBES = 4
# Foregrounds that the model puts below this share of any mode are hardly subtracted.
_LEAST_LEAK = 0.002
# The typical k∥ of what is lost, over that at which the first band is measured.
_LOST_WAVENUMBER = 0.3
_WIDEST_MODES = 8


@dataclass(frozen=True)
class _RadialBands:
    """Covariances between channels: of each band, and last of the white noise that they add to.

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


class Unfilter:
    """For the spectrum of one field or two, each with its filter or with None."""

    def __init__(
        self, estimator: Estimator, cube: xr.Dataset, first: Filter | None, second: Filter | None
    ) -> None:
        self._estimator, self._cube, self._model = estimator, cube, Separable(estimator, cube)
        filters, model = [found for found in (first, second) if found], self._model
        frequency = np.unique(np.concatenate([found.frequency for found in filters]))
        whole, left, right = (self._acting(found, frequency) for found in (None, first, second))
        bands, weights = _RadialBands.of(frequency, filters), np.outer(model.scale, model.scale)
        leak = weights * sum(found.leak for found in filters) / 2 * (len(filters) == 2)
        *before, bend = (whole @ band @ whole.T for band in (*bands.covariances, bands.bend))
        *after, bend_after = (left @ band @ right.T for band in (*bands.covariances, bands.bend))
        self._probes = _probes(left if first else right, frequency, leak)
        self._solver = _solver(self._probes, [*after, leak], weights * filters[0].prior)
        self._before, self._after = model.radial(before), model.radial(after)
        self._leak, self._bend = model.radial([leak]), model.radial([bend - bend_after])
        self._slope, self._dip, self._scattered = bands.slope, self._dip_of_hi(bands.first), None
        if (uneven := model.unevenness()) is not None:
            # Gaps that vary from pixel to pixel scatter this share of the loss to all angles.
            self._scattered = model.radial([*(uneven * np.subtract(before, after))])

    def powers(self, *values: Array) -> np.ndarray:
        """For each bin: the power that is lost, the doubt in that, and the share that is kept."""
        model, estimator, amounts = self._model, self._estimator, self._amounts(values)
        bands, leaked = amounts[:-1], amounts[-1:]

        def power(amounts: np.ndarray, radial: Radial | None) -> np.ndarray | float:
            return 0.0 if radial is None else estimator.power(model.raw(amounts, radial))

        before, after = model.raw(bands, self._before), model.raw(bands, self._after)
        lost = estimator.power(before) - estimator.power(after)
        lost += power(bands[:, -1:].repeat(bands.shape[1], axis=1), self._scattered)
        mean, leak = power(self._in_mean(bands), self._before), power(leaked, self._leak)
        signal = bands[:-1][:1, :-1].sum(axis=0, keepdims=True)
        dip = power(model.with_total(self._dip * signal), self._bend)
        trend = power(self._slope[None] @ bands, self._bend)
        doubt = np.sqrt(dip**2 + (trend**2 + leak**2 + mean**2) / 4)
        whole, kept = (estimator.plan.bins.mean(raw.table) for raw in (before, after))
        share = kept / np.where(whole > 0, whole, np.nan)
        return np.array([lost + mean + dip - leak, doubt, share])

    def _amounts(self, values: tuple[Array, ...]) -> np.ndarray:
        """Of each band, and last of the leak."""
        xp, grid = namespace(values[0]), self._model.grid
        fields = [self._estimator.weigh(xp.where(xp.isnan(v), 0, v)) for v in values]
        maps = [beside(self._probes.T.astype(field.dtype), field) @ field for field in fields]
        totals = to_host((maps[0] * maps[-1]).sum(axis=1, dtype=np.float64))
        across = grid.spectra(*maps)[-1] if grid else np.empty((len(totals), 0))
        return self._solver @ np.column_stack([across, totals])

    def _in_mean(self, amounts: np.ndarray) -> np.ndarray:
        """What went out with each channel's mean, judged by the largest angles that stay."""
        grid, share = self._model.grid, self._model.mean_share
        if grid is None or share is None:
            return 0 * amounts
        count = grid.modes.count
        widest = count * (count.cumsum() - count < _WIDEST_MODES * (share @ count))
        level = amounts[:, :-1] @ widest / ((1 - share) @ widest)
        return self._model.with_total(np.outer(level, share))

    def _dip_of_hi(self, first: float) -> np.ndarray | float:
        """The amount of the bend per unit of signal in the first band, at each angular mode.

        No data are left to show it: redshift-space distortions fade toward k∥ = 0.
        """
        if (grid := self._model.grid) is None:
            return 0.0
        try:
            line, cosmology = LineOfSight.of(self._cube), cosmology_of(self._cube)
            distance = np.average(line.distance, weights=self._model.scale**2)
            along = np.array([[_LOST_WAVENUMBER], [1.0]]) * first / line.width.mean()
            k = np.hypot(grid.modes.k_perp / distance, along)
            low, measured = HI().power(k, along / k, line.redshift.mean(), cosmology)
        except InputError:
            return 0.0  # The model does not reach these channels.
        return (low / measured - 1) / (1 - _LOST_WAVENUMBER**2)

    def _acting(self, found: Filter | None, frequency: np.ndarray) -> np.ndarray:
        """From every channel, through a filter, to the estimator's weighted channels."""
        own = self._cube.frequency.values
        matrix = np.zeros((len(own), len(frequency)))
        columns = np.searchsorted(frequency, found.frequency if found else own)
        matrix[:, columns] = found.matrix if found else np.eye(len(own))
        return matrix * self._model.scale[:, None]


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
