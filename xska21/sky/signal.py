"""The forms in which a user may give a signal's power spectrum."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.catalogue import Population
from xska21.core.errors import InputError
from xska21.core.units import in_units
from xska21.sky.hi import HI

if TYPE_CHECKING:
    from astropy.cosmology import FLRW


@dataclass(frozen=True)
class Signal:
    """P(k, μ, z) in ``unit`` Mpc³, from an `HI` model or from a function of k or of k and μ.

    With ``galaxies``, it is the cross spectrum with them.
    """

    model: HI | Callable[..., Any]
    unit: u.UnitBase
    cosmology: "FLRW"
    galaxies: Population | None = None

    @classmethod
    def of(
        cls, signal: Any, sky: u.UnitBase, cosmology: "FLRW", galaxies: Population | None = None
    ) -> "Signal":
        """From None (the fiducial model), a model, a function, or a spherical spectrum."""
        unit = sky if galaxies else sky**2
        if isinstance(signal, xr.Dataset | xr.DataArray):
            table = signal.get("power") if isinstance(signal, xr.Dataset) else signal
            if table is None or table.dims != ("k",):
                raise InputError("a spectrum given as signal= must be a power on k alone")
            signal = PowerTable.of(table.k.values, in_units(table, unit * u.Mpc**3, "signal"))
        if signal is not None and not isinstance(signal, HI) and not callable(signal):
            raise InputError(
                "signal= must be a function P(k) or P(k, mu), a spectrum, or xs.sky.HI"
            )
        if (signal is None or isinstance(signal, HI)) and not sky.is_equivalent(u.K):
            raise InputError("the HI model is in K and the cube is not; give signal= as P(k)")
        return cls(HI() if signal is None else signal, unit, cosmology, galaxies)

    def omega_b(self, redshift: float) -> float | None:
        """Ω_HI b r, if the model has them."""
        if not isinstance(self.model, HI):
            return None
        return (
            float(self.model.omega_b(np.array(redshift)))
            * (self.galaxies or Population()).correlation
        )

    def require_range(self, redshift: np.ndarray) -> None:
        """Raise now, and not in the middle of a computation, if the model fails at ``redshift``."""
        self(np.array([0.1]), np.array([0.5]), redshift)

    def __call__(self, k: np.ndarray, mu: np.ndarray, redshift: np.ndarray) -> np.ndarray:
        """The power, in the broadcast shape of the arguments."""
        if isinstance(self.model, HI) and self.galaxies:
            pair, place = (self.model, self.model.for_galaxies(self.galaxies)), (k, mu, redshift)
            power = np.sqrt(np.prod([part.clustering(*place, self.cosmology) for part in pair], 0))
            level = self.galaxies.correlation * self.model.mean_temperature(
                redshift, self.cosmology
            )
            power = level * power * u.K * u.Mpc**3
        elif isinstance(self.model, HI):
            power = self.model.power(k, mu, redshift, self.cosmology) * u.K**2 * u.Mpc**3
        else:
            power = self.model(k, mu) if _takes_mu(self.model) else self.model(k)
        power = in_units(power, self.unit * u.Mpc**3, "signal")
        if not (np.isfinite(power) & (power >= 0)).all():
            raise InputError(
                f"signal= must be finite and not negative from k = {k.min():.2g} to "
                f"{k.max():.2g} / Mpc; extend it to that range"
            )
        return np.broadcast_to(power, np.broadcast_shapes(k.shape, mu.shape, redshift.shape))


@dataclass(frozen=True)
class PowerTable:
    """P(k) by log-log interpolation: flat below the table, and on its last slope above it."""

    log_k: np.ndarray
    log_power: np.ndarray

    @classmethod
    def of(cls, k: np.ndarray, power: np.ndarray) -> "PowerTable":
        """From the rows of a table in which both values are positive."""
        usable = (k > 0) & (power > 0)
        k, first = np.unique(k[usable], return_index=True)
        if len(k) < 2:
            raise InputError("a table of P(k) needs two rows or more with positive k and power")
        return cls(np.log(k), np.log(power[usable][first]))

    def __call__(self, k: np.ndarray) -> np.ndarray:
        """The power at ``k``."""
        slope = min(0.0, np.diff(self.log_power[-2:])[0] / np.diff(self.log_k[-2:])[0])
        beyond = (np.log(k) - self.log_k[-1]).clip(0)
        return np.exp(np.interp(np.log(k), self.log_k, self.log_power) + slope * beyond)


def _takes_mu(function: Callable[..., Any]) -> bool:
    if isinstance(function, np.ufunc):
        return function.nin == 2
    options = inspect.signature(function).parameters.values()
    positional = [p for p in options if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return sum(p.default is p.empty for p in positional) >= 2
