"""Band powers, and their draw from waves that were seen under independent noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.errors import InputError
from xska21.geometry.bands import Reach, bin_edges
from xska21.numerics.antithetic import antithetic_step

_BANDS, _MOST_BANDS, _FEWEST_WAVES, _CLEAR_SHARE = 12, 256, 30, 0.5
# Precisions are raised to the next of these steps, so that the likelihood has few terms.
_STEP = 0.05
# The prior's range, about the larger of a first estimate and the noise.
_LOWEST, _HIGHEST = 1e-12, 1e4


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


def stepped(precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few precisions, and for each of those given, which is the least that is no lower."""
    steps, index = np.unique(np.floor(np.log(precision) / _STEP) + 1, return_inverse=True)
    return np.exp(_STEP * steps), index.reshape(precision.shape)


@dataclass(frozen=True)
class Bands:
    """A wave of power p seen with the precision D gives a sum of variance D + p D².

    The prior is 1 / (p + noise), which is nearly Jeffreys's: flat under the noise, and flat in ln p
    above it.
    """

    #: For each wave, its band times the number of ``levels``, plus its level.
    group: Array
    levels: np.ndarray
    #: (band, level): how many waves.
    counts: np.ndarray
    estimate: np.ndarray

    @classmethod
    def of(
        cls,
        band: np.ndarray,
        level: np.ndarray,
        levels: np.ndarray,
        estimate: np.ndarray,
        like: Array,
    ) -> "Bands":
        """From each wave's band and level, and a first ``estimate`` of each band's power."""
        group = (band * len(levels) + level).ravel()
        counts = np.bincount(group, minlength=len(estimate) * len(levels))
        return cls(beside(group, like), levels, counts.reshape(len(estimate), -1), estimate)

    @property
    def noise(self) -> np.ndarray:
        """The power of the noise in each band's best waves."""
        return (self.counts @ self.levels) / (self.counts @ self.levels**2)

    @property
    def limits(self) -> np.ndarray:
        """The least and the most power of each band."""
        return np.outer([_LOWEST, _HIGHEST], np.maximum(self.estimate, self.noise))

    def draw(self, sums: Array, power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The next powers, with the waves integrated out."""
        squares = namespace(sums).bincount(self.group, (sums * sums).ravel(), self.counts.size)
        band, level = np.nonzero(self.counts)
        precision, count, noise = self.levels[level], self.counts[band, level], self.noise
        squares = to_host(squares).reshape(self.counts.shape)[band, level] / precision

        firsts = np.searchsorted(band, np.arange(len(power)))

        def density(log: np.ndarray) -> np.ndarray:
            p = np.exp(log)
            total = 1 + p[:, band] * precision
            terms = squares / total + count * np.log(total)
            return -0.5 * np.add.reduceat(terms, firsts, axis=1) - np.log1p(noise / p)

        return np.exp(antithetic_step(density, np.log(power), np.log(self.limits), rng))
