"""Kernels: a model's power in each mode of a spectrum, after the beam and before the window."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.interpolate import CubicSpline

from xska21.geometry.canvas import canvas_of
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Harmonics
from xska21.instrument.response import Response
from xska21.sky.projection import Power, Shell, cell_multipole
from xska21.stats.estimator import RawPower
from xska21.stats.plan import Plan

#: From `Shell.waves` and a redshift to S of many models, as (multipole × theta, model).
Columns = Callable[..., Any]

_SHELLS = 12
_MULTIPOLES = 192
# Radians per channel. They crowd toward zero, where the power of narrow channels is.
_THETA = np.pi * np.linspace(0, 1, 129) ** 3


@dataclass(frozen=True)
class Ideal:
    """A ``model`` along a ``line``, in which so many of the two fields have the ``beam``."""

    model: Power
    line: LineOfSight
    beam: Response | None
    beams: int
    pixel_window: bool

    def power(self, plan: Plan, depths: np.ndarray) -> RawPower:
        """The power by mode and over all modes; ``depths`` is each channel's share of the data."""
        modes = _Modes.of(plan)
        if plan.space.per_channel:
            tables, variances = zip(
                *(self._of(plan, modes, n) for n in range(len(depths))), strict=True
            )
            return RawPower(np.array(tables), np.array(variances))
        channels, shares = _shells(depths)
        tables, variances = zip(*(self._of(plan, modes, n) for n in channels), strict=True)
        return RawPower((shares @ np.array(tables))[None], np.array([shares @ variances]))

    def _of(self, plan: Plan, modes: "_Modes", channel: int) -> tuple[np.ndarray, float]:
        """One channel's table, and its mean over all the modes that the voxels have."""
        line, k_perp = self.line, plan.modes.k_perp
        distance, width = line.distance[channel], line.width[channel]
        shell = Shell(self.model, line.redshift[channel], distance, width)

        def seen(multipole: np.ndarray, theta: np.ndarray) -> np.ndarray:
            return self._seen(shell.spectrum(modes.nodes, theta), modes, multipole, channel)

        def over_theta(multipole: np.ndarray) -> np.ndarray:
            return np.trapezoid(seen(multipole, _THETA), _THETA) / np.pi

        variance, theta = modes.density @ over_theta(modes.wavenumber), plan.modes.k_par * width
        if plan.kind == "angular":
            is_sphere = isinstance(plan.modes, Harmonics)
            return over_theta(np.sqrt(k_perp * (k_perp + is_sphere))), variance * modes.pixel_area
        if plan.kind == "radial":
            return modes.density @ seen(modes.wavenumber, theta) * width, variance * width
        assert plan.scale is not None
        depth = distance**2 * width
        return seen(
            k_perp * plan.scale[channel], theta
        ).ravel() * depth, variance * modes.pixel_area * depth

    def transposed(
        self, plan: Plan, depths: np.ndarray, factors: RawPower, columns: Columns
    ) -> np.ndarray:
        """(row, column): rows of ``factors`` on the 3-D `power` of each of many models at once."""
        assert plan.scale is not None
        modes, line, unit = _Modes.of(plan), self.line, np.eye(_MULTIPOLES)
        table = factors.table.reshape(len(factors.table), len(plan.modes.k_perp), -1)
        over_theta, total = np.trapezoid(np.eye(len(_THETA)), _THETA) / np.pi, np.zeros(())
        for channel, share in zip(*_shells(depths), strict=True):
            distance, width = line.distance[channel], line.width[channel]
            shell = Shell(self.model, line.redshift[channel], distance, width)
            by_mode = self._seen(unit, modes, plan.modes.k_perp * plan.scale[channel], channel)
            overall = modes.density @ self._seen(unit, modes, modes.wavenumber, channel)
            rows = (by_mode.T @ table).reshape(len(table), -1)
            row = np.outer(overall * modes.pixel_area, over_theta).ravel()
            found = rows @ columns(
                *shell.waves(modes.nodes, plan.modes.k_par * width), shell.redshift
            )
            variance = row @ columns(*shell.waves(modes.nodes, _THETA), shell.redshift)
            total = (
                total + (found + np.outer(factors.variance, variance)) * share * distance**2 * width
            )
        return total

    def _seen(
        self, at_nodes: np.ndarray, modes: "_Modes", multipole: np.ndarray, channel: int
    ) -> np.ndarray:
        nodes = np.log(modes.nodes)
        spectrum = CubicSpline(nodes, at_nodes)(np.log(multipole.clip(*modes.nodes[[0, -1]])))
        return spectrum * self._damping(multipole, channel, modes.pixel_area)[:, None]

    def _damping(self, multipole: np.ndarray, channel: int, pixel_area: float) -> np.ndarray:
        # The mean over angle of a square pixel's window, to within 2% up to its Nyquist multipole.
        damping = np.exp(-(multipole**2) * pixel_area / 11.5 * self.pixel_window)
        if self.beam is None:
            return damping
        return damping * self.beam[channel : channel + 1].window(multipole)[0] ** self.beams


@dataclass(frozen=True)
class _Modes:
    wavenumber: np.ndarray
    density: np.ndarray
    pixel_area: float

    @classmethod
    def of(cls, plan: Plan) -> Self:
        assert plan.grid is not None
        canvas = canvas_of(plan.grid)
        lowest = cell_multipole(canvas.density[0])
        return cls(canvas.wavenumber.clip(lowest), canvas.density, canvas.pixel_area)

    @property
    def nodes(self) -> np.ndarray:
        """The multipoles at which a model is evaluated."""
        return np.geomspace(self.wavenumber[0], self.wavenumber[-1] * 1.5, _MULTIPOLES)


def _shells(depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Channels that stand for all, and their shares of the data."""
    middles = (np.arange(_SHELLS) + 0.5) / _SHELLS * depths.sum()
    channels, repeats = np.unique(np.searchsorted(np.cumsum(depths), middles), return_counts=True)
    return channels, repeats / _SHELLS
