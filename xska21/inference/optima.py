"""A best fit, its errors, and what the data leave undecided."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.linalg import qr, solve_triangular

from xska21.core.errors import ConvergenceWarning
from xska21.inference.posteriors import caller
from xska21.inference.spaces import Space

# The share of a parameter's variance that its priors may set, if it is to count as measured.
_FROM_PRIORS = 0.25
# The precision, in units of the prior's, of a parameter that would be measured were it alone.
_ALONE = 16.0
# In errors: how far off another mode lies, if they say nothing of it.
_FAR = 3.0


@dataclass(frozen=True)
class Curvature:
    """The ``strengths`` of a misfit's curvature along the columns of ``ways``.

    They span many powers of ten, so the matrix is never inverted.
    """

    strengths: np.ndarray
    ways: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        """In no direction is it wider than the priors."""
        strengths, ways = np.linalg.eigh((matrix + matrix.T) / 2)
        return cls(np.abs(strengths).clip(1), ways)

    def diagonal(self, power: int) -> np.ndarray:
        """That of a power of the matrix: −1 gives the variances."""
        return self.ways**2 @ self.strengths**power

    @property
    def covariance(self) -> np.ndarray:
        """Its inverse."""
        return (self.ways / self.strengths) @ self.ways.T

    def root(self, apart: np.ndarray) -> np.ndarray:
        """A root of the covariance, less that among numbers that each keep an axis ``apart``."""
        order, count = np.argsort(apart, kind="stable"), np.count_nonzero(~apart)
        upper = qr((self.ways * np.sqrt(self.strengths))[order].T, mode="r")[0]
        upper *= np.sign(upper.diagonal())[:, None]
        upper[count:] = np.diag(self.diagonal(-1)[order] ** -0.5)[count:]
        back = order.argsort()
        return solve_triangular(upper, np.eye(len(order)))[np.ix_(back, back)]


@dataclass(frozen=True)
class Optimum:
    """The mode ``x``, and the ``curvature`` there unless it is too large to find."""

    x: np.ndarray
    curvature: Curvature | None
    log_likelihood: float
    converged: bool
    #: Other modes that fit nearly as well.
    rivals: tuple[np.ndarray, ...] = ()


def labelled_optimum(space: Space, optimum: Optimum, fault: str | None = None) -> xr.Dataset:
    """Every parameter and its error; the ``status`` and ``correlation`` of the free numbers.

    A ``fault`` is any further reason to hold that the fit has not converged.
    """
    fault = fault or (None if optimum.converged else "start nearer, or narrow the priors")
    x, curvature = optimum.x, optimum.curvature
    widths = np.full(len(x), np.nan) if curvature is None else np.sqrt(curvature.diagonal(-1))
    errors, variables = space.errors(x, widths), dict[str, Any]()
    for name, values in space.values(x).items():
        dims, unit = space.layout[name]
        variables[name] = (dims, values, {"units": unit})
        variables[f"{name}_error"] = (dims, errors[name], {"units": unit})
    variables["log_likelihood"] = ((), optimum.log_likelihood, {"units": "1"})
    variables["converged"] = ((), not fault, {"units": "1"})
    ds = xr.Dataset(variables, space.coords)
    if fault:
        ds.attrs["convergence"] = f"the fit has not converged: {fault}"
        warnings.warn(ds.attrs["convergence"], ConvergenceWarning, stacklevel=caller())
    if curvature is None:
        return ds
    names, status = np.array(space.names(), object), _status(space, optimum, curvature)
    correlation = curvature.covariance / np.outer(widths, widths)
    ds["status"] = ("parameter", status.astype(object), {"units": "1"})
    ds["correlation"] = (("parameter", "parameter_2"), correlation, {"units": "1"})
    notes = [
        f"{state}: {_listed(names[status == state])}" for state in sorted({*status} - {"measured"})
    ]
    ds.attrs |= {"unmeasured": "; ".join(notes)} if notes else {}
    return ds.assign_coords(parameter=names, parameter_2=names)


def _status(space: Space, optimum: Optimum, curvature: Curvature) -> np.ndarray:
    x, variance = optimum.x, curvature.diagonal(-1)
    far = ((np.array([x, *optimum.rivals]) - x) ** 2 > _FAR**2 * variance).any(axis=0)
    loose = curvature.diagonal(-2) > _FROM_PRIORS * variance
    firm_alone = curvature.diagonal(1) > _ALONE
    near_limit = np.minimum(x - space.axes.low, space.axes.high - x) < np.sqrt(variance)
    return np.select(
        [loose & firm_alone, loose, far, near_limit],
        ["degenerate", "unconstrained", "ambiguous", "near a limit"],
        "measured",
    )


def _listed(names: np.ndarray) -> str:
    counts = Counter(name.partition("[")[0] for name in names)
    return ", ".join(name if name in names else f"{n} of {name}" for name, n in counts.items())
