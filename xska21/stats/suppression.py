"""Signal loss as a factor on the model, with a few parameters."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Positive, Real, Size, field_names, require_known

Wavenumber = Annotated[float, Number("1 / Mpc", least=0)]
Pivot = Annotated[float, Number("1 / Mpc", above=0)]

_SAMPLES = 12
# No such model is better than this, however small the scatter of the mocks.
_LEAST_ERROR = 0.01


@dataclass(frozen=True)
class LossModel(Model):
    """The share of the power at (k, μ) that survives cleaning, with k in 1/Mpc."""

    #: For each parameter, the limits of a fit and its start; a wavenumber's are in units of the
    #: bins' least.
    _search: ClassVar[dict[str, tuple[float, float, float]]]
    _wavenumbers: ClassVar[tuple[str, ...]] = ("pivot",)
    _kinds: ClassVar[tuple[str, ...]] = ("spherical", "cylindrical")

    def __call__(self, k: Any, mu: Any = 1.0) -> np.ndarray:
        """The factor on the power."""
        raise NotImplementedError

    @classmethod
    def fit(cls, transfer: xr.Dataset, **held: Any) -> Self:
        """The model whose mean over each bin is nearest to a transfer function. It runs at once.

        Parameters
        ----------
        transfer
            From `~xska21.transfer_function`. Its NaN bins are left out.
        **held
            Parameters to keep at the given values.
        """
        from scipy.optimize import least_squares

        require_known(held, field_names(cls), f"parameter of {cls.__name__}")
        bins = _Bins.of(transfer, cls.__name__, cls._kinds)
        free = [name for name in cls._search if name not in held]
        if len(bins.transfer) < len(free):
            raise InputError(
                f"{len(bins.transfer)} bins cannot fix {len(free)} parameters; "
                "use more bins, or hold some parameters"
            )
        least = bins.k.mean(axis=1).min()
        units = np.array([least if name in cls._wavenumbers else 1.0 for name in free])

        def model(point: np.ndarray) -> Any:
            return cls(**held, **dict(zip(free, point * units, strict=True)))

        if not free:
            return cls(**held)
        low, high, start = np.array([cls._search[name] for name in free]).T
        scaled = np.array([name in cls._wavenumbers for name in free])
        fits = [
            least_squares(lambda p: bins.misfit(model(p)), start * far**scaled, bounds=(low, high))
            for far in (0.5, 2.0, 6.0)
        ]
        return model(min(fits, key=lambda found: found.cost).x)


@dataclass(frozen=True)
class PowerLawLoss(LossModel):
    """(k / ``pivot``) to the power ``slope``. It passes 1 at the pivot."""

    slope: Real
    pivot: Pivot

    _search: ClassVar = {"slope": (-5, 5, 0.1), "pivot": (1e-3, 1e4, 3)}

    def __call__(self, k: Any, mu: Any = 1.0) -> np.ndarray:
        """The factor on the power."""
        return (np.divide(k, self.pivot) + 0 * np.asarray(mu)) ** self.slope


@dataclass(frozen=True)
class BrokenLoss(LossModel):
    """``level`` × (k / ``pivot``) to the power ``slope`` below the pivot, or ``high_slope``."""

    slope: Real
    pivot: Pivot
    high_slope: Real = 0.0
    level: Positive = 1.0

    _search: ClassVar = {
        "slope": (-10, 10, 0.5),
        "pivot": (0.1, 1e3, 1.5),
        "high_slope": (-5, 5, 0.01),
        "level": (0.01, 10, 0.9),
    }

    def __call__(self, k: Any, mu: Any = 1.0) -> np.ndarray:
        """The factor on the power."""
        ratio = np.divide(k, self.pivot) + 0 * np.asarray(mu)
        return self.level * ratio ** np.where(ratio < 1, self.slope, self.high_slope)


@dataclass(frozen=True)
class AnisotropicLoss(LossModel):
    """``level`` × [1 − exp(−(k∥ / ``k_par``)ᵃ)] × [1 − exp(−(k⊥ / ``k_perp``)ᵇ)].

    a and b are ``par_slope`` and ``perp_slope``. A wavenumber of zero means no loss that way.
    """

    k_par: Wavenumber
    k_perp: Wavenumber = 0.0
    par_slope: Size = 2.0
    perp_slope: Size = 2.0
    level: Positive = 1.0

    _search: ClassVar = {
        "k_par": (1e-4, 1e3, 0.5),
        "k_perp": (1e-4, 1e3, 0.1),
        "par_slope": (0.2, 10, 2),
        "perp_slope": (0.2, 10, 2),
        "level": (0.01, 10, 0.95),
    }
    _wavenumbers: ClassVar = ("k_par", "k_perp")
    _kinds: ClassVar = ("cylindrical",)

    def __call__(self, k: Any, mu: Any = 1.0) -> np.ndarray:
        """The factor on the power."""
        along, across = np.abs(np.multiply(k, mu)), k * np.sqrt((1 - np.square(mu)).clip(0))
        factor = self.level + 0 * along
        for own, cut, slope in (
            (along, self.k_par, self.par_slope),
            (across, self.k_perp, self.perp_slope),
        ):
            factor = factor * -np.expm1(-((own / cut) ** slope)) if cut else factor
        return factor


@dataclass(frozen=True)
class _Bins:
    """A transfer function, and points that fill each of its bins: (bin, point)."""

    transfer: np.ndarray
    error: np.ndarray
    k: np.ndarray
    mu: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, ds: xr.Dataset, name: str, kinds: tuple[str, ...]) -> Self:
        if (
            not isinstance(ds, xr.Dataset)
            or "transfer" not in ds
            or ds.attrs.get("kind") not in kinds
        ):
            raise InputError(
                f"{name} is fitted to a {' or '.join(kinds)} transfer function; make one of those"
            )
        dims = ("k",) if ds.attrs["kind"] == "spherical" else ("k_perp", "k_par")
        if extra := [dim for dim in ds.transfer.dims if dim not in dims]:
            raise InputError(f"the transfer function has a {extra[0]} dimension; select along it")
        ds = dataset_to_host(ds[["transfer", "scatter"]].transpose(*dims).compute())
        steps = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
        points = [
            np.outer(ds[f"{dim}_lower"], 1 - steps) + np.outer(ds[f"{dim}_upper"], steps)
            for dim in dims
        ]
        if len(points) == 1:
            k, mu, weight = points[0], np.ones_like(points[0]), points[0] ** 2
        else:
            pair = np.broadcast_arrays(points[0][:, None, :, None], points[1][:, None])
            weight, along = (part.reshape(-1, _SAMPLES**2) for part in pair)
            mu = along / (k := np.hypot(weight, along))
        transfer, scatter = ds.transfer.values.ravel(), np.nan_to_num(ds.scatter.values.ravel())
        error = np.hypot(scatter / np.sqrt(ds.attrs["n_mocks"]), _LEAST_ERROR)
        return cls(*(part[np.isfinite(transfer)] for part in (transfer, error, k, mu, weight)))

    def misfit(self, model: LossModel) -> np.ndarray:
        mean = np.average(model(self.k, self.mu), weights=self.weight, axis=1)
        return (mean - self.transfer) / self.error
