"""What is known of a parameter before the data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xska21.core.errors import InputError
from xska21.core.units import in_units


class Standard(NamedTuple):
    """A value, or its logarithm, as ``offset`` + ``scale`` × x, where x has about unit variance.

    The density of x is exp(−``stiffness`` x² / 2) between the values ``least`` and ``most``.
    """

    offset: Any
    scale: Any
    is_log: Any
    stiffness: Any
    least: Any
    most: Any


@dataclass(frozen=True, eq=False)
class Prior:
    """Its numbers may be arrays, with one value for each element of the parameter."""

    def standard(self, unit: str, name: str) -> Standard:
        """Its standard form, for the parameter ``name``."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Uniform(Prior):
    """Even from ``low`` to ``high``. A tuple of the two means the same."""

    low: Any
    high: Any

    def standard(self, unit: str, name: str) -> Standard:
        """Its standard form."""
        low, high = _numbers(name, unit, self.low, self.high)
        _require(np.isfinite([low, high]) & (low <= high), name, "finite limits, the lower first")
        return Standard((low + high) / 2, (high - low) / np.sqrt(12), False, 0.0, low, high)


@dataclass(frozen=True, eq=False)
class LogUniform(Uniform):
    """Even in the logarithm, from ``low`` to ``high``."""

    def standard(self, unit: str, name: str) -> Standard:
        """Its standard form."""
        *_, low, high = super().standard(unit, name)
        _require(low > 0, name, "positive limits")
        return Standard(
            np.log(low * high) / 2, np.log(high / low) / np.sqrt(12), True, 0.0, low, high
        )


@dataclass(frozen=True, eq=False)
class Normal(Prior):
    """A Gaussian, cut off at ``low`` and ``high``. A ``width`` of zero holds the ``mean``."""

    mean: Any
    width: Any
    low: Any = -np.inf
    high: Any = np.inf

    def standard(self, unit: str, name: str) -> Standard:
        """Its standard form."""
        mean, width, low, high = _numbers(name, unit, self.mean, self.width, self.low, self.high)
        _require(np.isfinite([mean, width]) & (width >= 0), name, "a finite mean and width")
        _require(low < high, name, "the lower limit first")
        return Standard(mean, width, False, 1.0, low, high)


@dataclass(frozen=True, eq=False)
class LogNormal(Prior):
    """Gaussian in the natural logarithm, so that a small ``width`` is a share of the ``median``."""

    median: Any
    width: Any

    def standard(self, unit: str, name: str) -> Standard:
        """Its standard form."""
        median = _numbers(name, unit, self.median)[0]
        _require(median > 0, name, "a positive median")
        form = Normal(np.log(median), self.width).standard("", name)
        return form._replace(is_log=True, least=0.0)


def standard_of(prior: Any, unit: str, name: str) -> Standard:
    """That of a `Prior`; of a tuple of limits; or of a number or array, which is held."""
    if isinstance(prior, list) or (isinstance(prior, tuple) and len(prior) != 2):
        raise InputError(
            f"the prior of {name} is unclear; give limits as (low, high), or an array to hold"
        )
    if not isinstance(prior, Prior):
        prior = Uniform(*prior) if isinstance(prior, tuple) else Uniform(prior, prior)
    return prior.standard(unit, name)


def _numbers(name: str, unit: str, *values: Any) -> tuple[np.ndarray, ...]:
    arrays = [in_units(value, unit or "1", f"the prior of {name}") for value in values]
    try:
        return np.broadcast_arrays(*arrays)
    except ValueError:
        raise InputError(f"the numbers in the prior of {name} must have one shape") from None


def _require(met: np.ndarray, name: str, what: str) -> None:
    if not np.all(met):
        raise InputError(f"the prior of {name} needs {what}")
