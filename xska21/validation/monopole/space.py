"""The parameters that a fit varies, and the signals that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.stats import qmc

from xska21.core.errors import InputError
from xska21.core.options import require_known
from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.history import History, redshift_of
from xska21.sky.monopole import FlattenedGaussian, flattened_gaussian

if TYPE_CHECKING:
    from astropy.cosmology import FLRW


@dataclass(frozen=True)
class Range:
    """A parameter between two limits. The search sees it as a number from 0 to 1."""

    name: str
    low: float
    high: float
    unit: str = "1"
    is_log: bool = False

    @property
    def label(self) -> str:
        """The name of what is fitted, which may be the logarithm."""
        return f"log10_{self.name}" if self.is_log else self.name

    @property
    def limits(self) -> np.ndarray:
        """Of what is fitted."""
        return np.log10([self.low, self.high]) if self.is_log else np.array([self.low, self.high])

    def at(self, place: Any) -> Any:
        """The parameter itself."""
        place = np.clip(place, 0, 1)
        if self.is_log:
            return np.minimum(self.low * (self.high / self.low) ** place, self.high)
        return self.low + (self.high - self.low) * place


def values_at(ranges: tuple[Range, ...], places: Any) -> dict[str, Any]:
    """Each parameter by its name."""
    return {each.name: each.at(place) for each, place in zip(ranges, places, strict=True)}


# The priors of Park et al. (2019).
_PHYSICAL = (
    Range("stellar_fraction", 1e-3, 1, is_log=True),
    Range("escape_fraction", 1e-3, 1, is_log=True),
    Range("turnover_mass", 1e8, 1e10, is_log=True),
    Range("xray_luminosity", 1e38, 1e42, is_log=True),
    Range("stellar_slope", -0.5, 1),
    Range("escape_slope", -1, 0.5),
    Range("star_formation_time", 0.01, 1),
    Range("xray_threshold", 100, 1500, "eV"),
    Range("xray_index", -1, 3),
)
_USUALLY_FREE = 4
IONOSPHERE = (Range("opacity", 0, 0.2), Range("temperature", 100, 3000, "K"))


@dataclass(frozen=True)
class Signal:
    """A model on some channels, as a function of the places of its free ``ranges``."""

    model: Astrophysics | FlattenedGaussian
    ranges: tuple[Range, ...]
    frequency: tuple[float, ...]
    cosmology: "FLRW" = field(hash=False)

    @classmethod
    def of(
        cls,
        model: Astrophysics | FlattenedGaussian,
        free: Any,
        hertz: np.ndarray,
        cosmology: "FLRW",
    ) -> Self:
        """``free`` is names, or a mapping from names to limits."""
        known = _PHYSICAL if isinstance(model, Astrophysics) else _trough_ranges(hertz)
        if free is None:
            free = [each.name for each in known[:_USUALLY_FREE]]
        if not isinstance(free, str | list | tuple | Mapping):
            raise InputError("free must be names of parameters, or a dict from names to limits")
        free = [free] if isinstance(free, str) else free
        limits = free if isinstance(free, Mapping) else dict.fromkeys(free)
        require_known(limits, [each.name for each in known], "parameter to fit")
        ranges = (_within(model, each, limits[each.name]) for each in known if each.name in limits)
        return cls(model, tuple(ranges), tuple(hertz), cosmology)

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """The brightness in K."""
        values, hertz = values_at(self.ranges, places), np.array(self.frequency)
        if isinstance(self.model, FlattenedGaussian):
            return flattened_gaussian(hertz, **vars(self.model) | values)
        return History(replace(self.model, **values), self.cosmology).brightness(redshift_of(hertz))

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """Places spread through the ranges, and the signal at each."""
        return _examples(self)


@lru_cache(maxsize=4)
def _examples(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    count = min(8 ** len(signal.ranges), 256 if isinstance(signal.model, Astrophysics) else 4096)
    places = qmc.Halton(len(signal.ranges), scramble=False).random(count + 1)[1:]
    if isinstance(signal.model, FlattenedGaussian):
        # Flattening changes the shape fastest while it is small.
        places **= np.array([3 if each.name == "flattening" else 1 for each in signal.ranges])
        return places, np.atleast_2d(signal(places.T[..., None]))
    return places, np.array([signal(place) for place in places])


def _trough_ranges(hertz: np.ndarray) -> tuple[Range, ...]:
    low, high = hertz.min(), hertz.max()
    narrowest = (high - low) * min(max(2 / len(hertz), 0.02), 0.5)
    return (
        Range("amplitude", 0, 10, "K"),
        Range("centre", low, high, "Hz"),
        Range("width", narrowest, high - low, "Hz"),
        Range("flattening", 0, 30),
    )


def _within(model: Any, usual: Range, limits: Any) -> Range:
    """The model itself converts and checks each limit."""
    if limits is None:
        return usual
    if not hasattr(limits, "__len__") or isinstance(limits, str) or len(limits) != 2:
        raise InputError(f"the limits of {usual.name} must be its lowest value and its highest")
    low, high = (getattr(replace(model, **{usual.name: limit}), usual.name) for limit in limits)
    if low >= high or (usual.is_log and low <= 0):
        raise InputError(f"the limits of {usual.name} must rise{', from over 0' * usual.is_log}")
    return replace(usual, low=low, high=high)
