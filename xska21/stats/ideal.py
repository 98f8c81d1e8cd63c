"""Kernels: a model's power in each mode of a spectrum, after the beam and before the window."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from xska21.geometry.canvas import canvas_of
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Harmonics
from xska21.instrument.response import Response
from xska21.sky.projection import Power, Shell, cell_multipole
from xska21.stats.estimator import RawPower
from xska21.stats.plan import Plan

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
        assert plan.grid is not None
        canvas = canvas_of(plan.grid)
        lowest = cell_multipole(canvas.density[0])
        modes = _Modes(canvas.wavenumber.clip(lowest), canvas.density, canvas.pixel_area)
        if plan.space.per_channel:
            tables, variances = zip(
                *(self._of(plan, modes, n) for n in range(len(depths))), strict=True
            )
            return RawPower(np.array(tables), np.array(variances))
        # Each shell stands for an equal share of the data.
        middles = (np.arange(_SHELLS) + 0.5) / _SHELLS * depths.sum()
        channels, repeats = np.unique(
            np.searchsorted(np.cumsum(depths), middles), return_counts=True
        )
        tables, variances = zip(*(self._of(plan, modes, n) for n in channels), strict=True)
        shares = repeats / _SHELLS
        return RawPower((shares @ np.array(tables))[None], np.array([shares @ variances]))

    def _of(self, plan: Plan, modes: "_Modes", channel: int) -> tuple[np.ndarray, float]:
        """One channel's table, and its mean over all the modes that the voxels have."""
        line, k_perp = self.line, plan.modes.k_perp
        distance, width = line.distance[channel], line.width[channel]
        shell = Shell(self.model, line.redshift[channel], distance, width)

        def seen(multipole: np.ndarray, theta: np.ndarray) -> np.ndarray:
            nodes = np.geomspace(modes.wavenumber[0], modes.wavenumber[-1] * 1.5, _MULTIPOLES)
            spline = CubicSpline(np.log(nodes), shell.spectrum(nodes, theta))
            spectrum = spline(np.log(multipole.clip(nodes[0], nodes[-1])))
            return spectrum * self._damping(multipole, channel, modes.pixel_area)[:, None]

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
