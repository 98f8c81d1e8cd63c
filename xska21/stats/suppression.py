"""Signal loss as a factor on the model, with a few parameters."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr

from xska21.core.backend import Array, dataset_to_host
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
    wavenumbers: ClassVar[tuple[str, ...]] = ("pivot",)
    _kinds: ClassVar[tuple[str, ...]] = ("spherical", "cylindrical")

    def __call__(self, k: Any, mu: Any = 1.0) -> np.ndarray:
        """The factor on the power."""
        return self.factor(np, np.asarray(k), np.asarray(mu), **vars(self))

    @staticmethod
    def factor(xp: Any, k: Array, mu: Array, **given: Array) -> Array:
        """The same for any parameters, in NumPy or JAX."""
        raise NotImplementedError

    @classmethod
    def limits(cls, least: float) -> dict[str, tuple[float, float]]:
        """Of each parameter in a fit to bins that start at the wavenumber ``least``."""
        units = {name: least if name in cls.wavenumbers else 1 for name in cls._search}
        return {
            name: (cls._search[name][0] * u, cls._search[name][1] * u) for name, u in units.items()
        }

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
        units = np.array([least if name in cls.wavenumbers else 1.0 for name in free])

        def model(point: np.ndarray) -> Any:
            return cls(**held, **dict(zip(free, point * units, strict=True)))

        if not free:
            return cls(**held)
        low, high, start = np.array([cls._search[name] for name in free]).T
        scaled = np.array([name in cls.wavenumbers for name in free])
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

    @staticmethod
    def factor(xp: Any, k: Array, mu: Array, **given: Array) -> Array:
        """The factor on the power."""
        return (k / given["pivot"] + 0 * mu) ** given["slope"]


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

    @staticmethod
    def factor(xp: Any, k: Array, mu: Array, **given: Array) -> Array:
        """The factor on the power."""
        ratio = k / given["pivot"] + 0 * mu
        return given["level"] * ratio ** xp.where(ratio < 1, given["slope"], given["high_slope"])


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
    wavenumbers: ClassVar = ("k_par", "k_perp")
    _kinds: ClassVar = ("cylindrical",)

    @staticmethod
    def factor(xp: Any, k: Array, mu: Array, **given: Array) -> Array:
        """The factor on the power."""
        along, across = xp.abs(k * mu), k * xp.sqrt(xp.maximum(1 - mu**2, 0))
        factor = given["level"]
        for own, way in ((along, "par"), (across, "perp")):
            cut, slope = given[f"k_{way}"], given[f"{way}_slope"]
            # Zeros are kept out of the power, whose gradient would be NaN.
            ratio = xp.where(own > 0, own, 1) / xp.where(cut > 0, cut, 1)
            factor = factor * xp.where(cut > 0, -xp.expm1(-(ratio**slope)) * (own > 0), 1)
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
