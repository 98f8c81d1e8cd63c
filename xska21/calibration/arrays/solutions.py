"""From each channel's solution to a table: one gauge, a mean over time, smoothness and flags."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import xarray as xr

from xska21.calibration.arrays.descent import Minimum
from xska21.calibration.arrays.gauges import Gauge, mean_square
from xska21.calibration.arrays.samples import Samples
from xska21.calibration.arrays.schedule import Shapes
from xska21.calibration.arrays.smoothing import Smoother
from xska21.core.options import Model, Number, Seconds, Size, Switch, Whole

# Of the data's mean square: the least that counts as misfit, so that rounding sets no weights.
_LEAST_MISFIT = 1e-13
_FEWEST_CHANNELS, _MUCH_FREEDOM = 3, 8


def interval_option(value: object, name: str) -> float:
    """Seconds, which may be infinite."""
    return (
        value if isinstance(value, float) and value == np.inf else Number("s", above=0)(value, name)
    )


@dataclass(frozen=True, kw_only=True)
class Solving(Model):
    """The options that `StEFCal` and `Redundant` share.

    Parameters
    ----------
    interval
        The most seconds that share a solution; by default each time has its own. An interval
        never spans a gap in time, so ``numpy.inf`` gives one for each unbroken stretch.
    smooth
        Whether gains are smooth along the band. Otherwise each channel keeps its own, and
        whatever the model lacks spreads foregrounds to the delays of the longest baselines.
    max_delay
        The longest delay, in seconds, in a smooth gain once its own delay is taken out.
    min_baseline, max_baseline
        Limits, in metres, on the baselines that are solved on. All are calibrated.
    min_snr
        A gain with a lower signal-to-noise ratio is flagged.
    tolerance, max_iterations
        A solution has converged when no gain moves by this share of their rms, or all move by a
        thousandth of their noise. One that has not is flagged.
    """

    interval: Annotated[float | None, interval_option] = None
    smooth: Switch = True
    max_delay: Seconds = 1e-7
    min_baseline: Annotated[float, Number("m", least=0)] = 0.0
    max_baseline: Annotated[float | None, Number("m", above=0)] = None
    min_snr: Size = 3.0
    tolerance: Annotated[float, Number(above=0, most=0.1)] = 1e-7
    max_iterations: Annotated[int, Whole(1)] = 2000


class Raw(NamedTuple):
    """Solutions with axes (time or interval, channel, feed). A Jones matrix is one feed.

    ``gain`` goes on to (antenna, n, n), and its ``precision``, zero if it failed, to (antenna).
    ``misfit`` is χ² for each degree of ``freedom``.
    """

    gain: np.ndarray
    precision: np.ndarray
    misfit: np.ndarray
    freedom: np.ndarray
    converged: np.ndarray

    @classmethod
    def of(cls, found: Minimum, power: np.ndarray, count: np.ndarray, unknowns: np.ndarray) -> Self:
        """From flattened problems, each with ``count`` complex data of this summed ``power``."""
        shape, (_, antennas) = count.shape, found.precision.shape
        side = round((found.gains.shape[1] / antennas) ** 0.5)
        converged = found.converged & (count.ravel() > 0) & np.isfinite(found.misfit)
        live = converged[:, None] & (found.precision > 0)
        freedom = count - unknowns.reshape(shape) - side**2 * live.sum(axis=1).reshape(shape)
        misfit = np.maximum(found.misfit.reshape(shape), _LEAST_MISFIT * power) / freedom.clip(0.5)
        gain = np.where(live[..., None], found.gains.reshape(*live.shape, -1), np.eye(side).ravel())
        converged = converged.reshape(shape)
        return cls(
            gain.reshape(*shape, antennas, side, side),
            np.where(live, found.precision, 0).reshape(*shape, antennas),
            np.where(converged, misfit, 0),
            np.where(converged, freedom.clip(0.5), 0),
            converged,
        )

    @classmethod
    def joined(cls, parts: "tuple[Raw, ...]", axis: int) -> Self:
        """Along time or along the band."""
        return cls(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))

    def strength(self) -> np.ndarray:
        """At each time, the median squared signal-to-noise ratio of the gains that were found."""
        scatter = np.where(self.converged, self.misfit, np.inf)[..., None]
        signal = self.precision * mean_square(self.gain) / scatter
        return np.array([np.median(each[each > 0]) if each.any() else 0.0 for each in signal])

    def shared(self, group: np.ndarray) -> Self:
        """For channels that each have an even share in the solution of their ``group``."""
        each, size = self.at(np.s_[:], group), np.bincount(group)[group, None]
        return each._replace(
            precision=each.precision / size[..., None], freedom=each.freedom / size
        )

    def at(self, *index: Any) -> Self:
        """The same part of each array."""
        return type(self)(*(array[index] for array in self))


@dataclass(frozen=True)
class Finisher:
    """``solution`` numbers the solution that each channel of the data is in."""

    solution: np.ndarray
    smoother: Smoother | None
    min_snr: float

    @classmethod
    def of(cls, method: Solving, frequency: np.ndarray, solution: np.ndarray) -> Self:
        """For a method's options."""
        middles = np.bincount(solution, frequency) / np.bincount(solution)
        smooth = method.smooth and len(middles) >= _FEWEST_CHANNELS
        smoother = Smoother.of(middles, frequency, method.max_delay) if smooth else None
        return cls(solution, smoother, method.min_snr)

    def __call__(self, raw: Raw, gauges: list[Gauge]) -> tuple[np.ndarray, ...]:
        """The `layout` of one interval, from its solutions at one time or more, by feed."""
        feeds = [self._gains(raw.at(np.s_[:], np.s_[:], n), each) for n, each in enumerate(gauges)]
        gain = np.concatenate([each.reshape(*each.shape[:2], -1) for each in feeds], axis=-1)
        freedom = raw.freedom.sum(axis=0)
        misfit = (raw.misfit * raw.freedom).sum(axis=0) / np.where(freedom > 0, freedom, np.nan)
        shape = len(self.solution), gain.shape[-1]
        rest = (np.broadcast_to(a[self.solution], shape) for a in (freedom > 0, misfit))
        return gain.swapaxes(0, 1), *rest

    def _gains(self, raw: Raw, gauge: Gauge) -> np.ndarray:
        """(channel, antenna, n, n), NaN where they failed."""
        # With few degrees of freedom, a channel that fits better than most is only lucky.
        usual = np.median(raw.misfit[raw.converged]) if raw.converged.any() else 1.0
        scatter = np.where(raw.freedom > _MUCH_FREEDOM, raw.misfit, np.maximum(raw.misfit, usual))
        weight = raw.precision / np.where(scatter > 0, scatter, np.inf)[..., None]
        gains, first = gauge.fix(raw.gain, weight)
        weight = weight * mean_square(raw.gain) / mean_square(gains).clip(1e-300)
        first = weight * (first > 0)
        if len(gains) > 1:
            gains = gauge.align(gains, weight, _mean(gains, first))
        gains, weight, first = _mean(gains, weight), weight.sum(axis=0), first.sum(axis=0)
        if self.smoother is None:
            signal, gains = (weight * mean_square(gains))[self.solution], gains[self.solution]
        else:
            gains, signal = self.smoother(gains, weight, first, gauge.align)
            gains = gauge.settle(gains)
        good = (weight[self.solution] > 0) & (signal >= self.min_snr**2)
        return np.where(good[..., None, None], gains, np.nan)


def layout(ds: xr.Dataset, samples: Samples) -> Shapes:
    """The sizes, types and units of what a `Finisher` gives."""
    sizes = {"frequency": ds.sizes["frequency"], "jones": len(samples.jones)}
    return {
        "gain": ({"antenna_name": len(samples.names)} | sizes, gain_type(ds), "1"),
        "converged": (sizes, bool, "1"),
        "chi_squared": (sizes, float, "1"),
    }


def gain_type(ds: xr.Dataset) -> np.dtype:
    """Gains are as precise as the data."""
    return np.result_type(ds.VISIBILITY.dtype, np.complex64)


def _mean(gains: np.ndarray, weight: np.ndarray) -> np.ndarray:
    share = weight / weight.sum(axis=0).clip(1e-300)
    return (gains * share[..., None, None]).sum(axis=0)
