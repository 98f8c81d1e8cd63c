"""Band powers, and their draw from waves that were seen under independent noise."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.errors import InputError
from xska21.geometry.bands import Reach, bin_edges
from xska21.numerics.antithetic import antithetic_step

_BANDS, _MOST_BANDS, _FEWEST_WAVES, _CLEAR_SHARE = 12, 256, 30, 0.5
# A wave's power is rounded to these steps in its logarithm, so that the likelihood has few terms.
_STEP = 0.04
# The prior's range, about the larger of a first estimate and the noise.
_LOWEST, _HIGHEST = 1e-12, 1e4
# Matter's spectrum levels off near this k; and its curvature and slope above that, with margins.
_TURNOVER = 0.025
_SHAPE, _SHAPE_WIDTHS = np.array([[0.0], [-1.5]]), np.array([[0.15], [0.8]])
# The least fractional error of a rough power.
_ROUGHNESS = 0.1

Shape: TypeAlias = Callable[[np.ndarray], np.ndarray]


def band_edges(bins: Any, k: np.ndarray, clear: np.ndarray, step: float) -> np.ndarray:
    """Edges that take in every wave. By default the first band has enough that are ``clear``."""
    order = k.argsort(None)
    running = np.cumsum(clear.ravel()[order])
    enough = (running >= _FEWEST_WAVES) & (running >= _CLEAR_SHARE * np.arange(k.size))
    highest = max(k[0].max(), k[:, 0].max() / np.sqrt(2))
    lowest = min(k.ravel()[order[enough.argmax() if enough.any() else -1]], highest / 2)
    inner = bin_edges(bins, Reach(lowest, step, highest), "1 / Mpc", _BANDS)
    inner = inner if np.ndim(bins) else inner[:-1]
    if len(inner) >= _MOST_BANDS:
        raise InputError(f"there may be at most {_MOST_BANDS} bands; ask for fewer")
    edges = np.unique(np.r_[0, inner[inner < k.max()], k.max() * (1 + 1e-9)])
    return np.r_[0, edges[1:-1][np.histogram(k, edges)[0][1:] > 0], edges[-1]]


def fitted_shape(k: np.ndarray, power: np.ndarray, error: np.ndarray) -> Shape:
    """A smooth curve through rough band powers. It goes on as a power law, and then levels off."""
    x = np.log(np.hypot(k, _TURNOVER))
    weight = 1 / np.hypot(error / power, _ROUGHNESS)
    terms = np.vstack([np.vander(x - x[0], 3) * weight[:, None], np.eye(2, 3) / _SHAPE_WIDTHS])
    wanted = np.r_[np.log(power) * weight, np.ravel(_SHAPE / _SHAPE_WIDTHS)]
    curvature, slope, _ = np.linalg.lstsq(terms, wanted)[0]

    def shape(k: np.ndarray) -> np.ndarray:
        step = np.log(np.hypot(k, _TURNOVER)) - x[0]
        return np.exp(slope * step + curvature * step.clip(0) ** 2)

    return shape


class Bands:
    """A wave of power p seen with the precision D gives a sum of variance D + p D².

    Within a band the power follows a fixed shape, which alone speaks for the waves that foregrounds
    hide. The prior is 1 / (p + noise), which is nearly Jeffreys's: flat under the noise, and flat
    in ln p above it.

    Arrays of waves come from the host: their ``k``, their ``sums`` in the data, about the
    ``precision`` of those, and the ``bound`` that `draw` will see in its place.
    """

    def __init__(
        self,
        edges: np.ndarray,
        shape: Shape | None,
        k: np.ndarray,
        sums: np.ndarray,
        precision: np.ndarray,
        bound: np.ndarray,
        like: Array,
    ) -> None:
        self.edges, self.band = edges, np.searchsorted(edges, k, "right") - 1
        norm = self._total(precision**2)
        error = np.sqrt(2 / np.maximum(norm, 1e-12 * norm.max()))
        #: A rough power for each band, no lower than its error.
        self.estimate = np.maximum(self._total(sums**2 - precision) * error**2 / 2, error)
        told = (precision / (1 + self.estimate[self.band] * precision)) ** 2
        #: The mean of each band's waves, weighted by what they tell of its power.
        self.k = self._total(told * k) / self._total(told)
        shape = shape or fitted_shape(self.k, self.estimate, np.sqrt(2 / self._total(told)))
        steps = np.rint(np.log(bound * shape(k) / shape(self.k)[self.band]) / _STEP).astype(int)
        self._levels = np.exp(_STEP * np.arange(steps.min(), steps.max() + 1))
        #: Each wave's power over its band's.
        self.relative = self._levels[steps - steps.min()] / bound
        group = (self.band * len(self._levels) + steps - steps.min()).ravel()
        counts = np.bincount(group, minlength=len(norm) * len(self._levels))
        self._group, self._counts = beside(group, like), counts.reshape(len(norm), -1)
        #: The power of the noise in each band's best waves.
        self.noise = (self._counts @ self._levels) / (self._counts @ self._levels**2)
        self.limits = np.outer([_LOWEST, _HIGHEST], np.maximum(self.estimate, self.noise))

    def _total(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.band.ravel(), terms.ravel())

    def draw(self, scores: Array, power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The next powers, with the waves integrated out, given each one's sum² over D."""
        squares = namespace(scores).bincount(self._group, scores.ravel(), self._counts.size)
        band, level = np.nonzero(self._counts)
        precision, count, noise = self._levels[level], self._counts[band, level], self.noise
        squares = to_host(squares).reshape(self._counts.shape)[band, level]
        firsts = np.searchsorted(band, np.arange(len(power)))

        def density(log: np.ndarray) -> np.ndarray:
            p = np.exp(log)
            total = 1 + p[:, band] * precision
            terms = squares / total + count * np.log(total)
            return -0.5 * np.add.reduceat(terms, firsts, axis=1) - np.log1p(noise / p)

        return np.exp(antithetic_step(density, np.log(power), np.log(self.limits), rng))
