"""Kernels: from the sums of all the tiles to power, errors and window functions in bins."""

from dataclasses import dataclass

import numpy as np

from xska21.geometry.bands import indicator
from xska21.stats.delay.binning import Binning
from xska21.stats.delay.sums import Correlator, Sums, Totals
from xska21.stats.delay.transform import Transform

_LEAST_CORRELATION, _HOUR_ANGLES = 1e-3, 4096


@dataclass(frozen=True)
class Observed:
    """Which patches of sky and of the uv plane the data see."""

    #: `sampled_uvw`, and each time's sidereal time in degrees if it is a drift scan.
    uvw: np.ndarray
    sidereal: np.ndarray | None
    #: How many splits share the sky, and so enter the product of signal and noise.
    splits: int


@dataclass(frozen=True)
class Estimate:
    """Flat arrays over the bins."""

    power: np.ndarray
    error: np.ndarray
    noise_error: np.ndarray
    upper_limit: np.ndarray
    mode_count: np.ndarray
    window: np.ndarray | None


def estimate(sums: Sums, how: Correlator, binning: Binning, observed: Observed) -> Estimate:
    """The variance of one product of signal S with noise N is S² + S N + N² / 2."""
    totals, index = Totals(*sums.totals), binning.index[sums.cells]

    def binned(table: np.ndarray) -> np.ndarray:
        return np.bincount(index.ravel() + 1, table.ravel(), binning.count + 1)[1:]

    def scatter(variance: np.ndarray) -> np.ndarray:
        """The variance of each bin's mean, given that the taper correlates nearby delays."""
        root, found = np.sqrt(variance), variance.copy()
        correlation = how.filler.band.correlation()[: (index.shape[1] + 1) // 2]
        for lag in np.flatnonzero(correlation > _LEAST_CORRELATION)[1:]:
            together = index == np.roll(index, lag, 1)
            found += 2 * correlation[lag] * root * np.roll(root, lag, 1) * together
        return binned(found) / weight**2

    weight = binned(totals.weight)
    weight = np.where(weight > 0, weight, np.nan)
    power = binned(totals.power) / weight
    noise = binned(totals.difference) / (binned(totals.variance) + 0 * weight)
    signal, thermal = np.maximum(power, 0), noise**2 / 2 * scatter(totals.quadratic)
    sampling = scatter(totals.weight**2 * _repetition(sums, how, observed)[:, None])
    mixed = signal * noise * (observed.splits - 1) * scatter(totals.linear)
    error = np.sqrt(thermal + mixed + signal**2 * sampling)
    window = None if binning.source is None else _window(sums, how, binning) / weight[:, None]
    return Estimate(
        power, error, np.sqrt(thermal), signal + 2 * error, np.nan_to_num(2 / sampling), window
    )


def _repetition(sums: Sums, how: Correlator, observed: Observed) -> np.ndarray:
    """For each cell, one over the number of independent samples of the sky at one delay.

    Spectra see the same modes if they lie in one patch of the uv plane, of the area over which a
    Gaussian beam correlates their power. A patch that several cells share counts in each.
    """
    band, uvw = how.filler.band, observed.uvw
    cell = how.cells.index(uvw, slice(0, uvw.shape[1]))
    weight = np.broadcast_to(sums.by_baseline / max(sums.by_baseline.max(), 1e-300), cell.shape)
    weight, uv, cell = weight[cell >= 0], uvw[cell >= 0, :2], cell[cell >= 0]
    patch = np.round(uv * np.sqrt(2 * band.beam_area) / band.wavelength).astype(int)
    patch = abs(patch @ [2**32, 1])
    if how.cells.edges is None:
        patch = np.unique(patch, return_inverse=True)[1] * uvw.shape[1] + cell
    patch = np.unique(patch, return_inverse=True)[1]
    size = max(sums.cells.max(initial=0), cell.max(initial=0)) + 1
    shared = np.bincount(cell, weight * np.bincount(patch, weight)[patch], size)[sums.cells]
    total = np.bincount(cell, weight, size)[sums.cells]
    across = np.divide(shared, total**2, np.ones(len(total)), where=total**2 > 0)
    return across * _overlap(sums.by_time, how, observed)


def _overlap(weight: np.ndarray, how: Correlator, observed: Observed) -> float:
    """One over the number of beams that drifted by."""
    if observed.sidereal is None or how.latitude is None or not weight.any():
        return 1.0
    shares = np.histogram(observed.sidereal, _HOUR_ANGLES, (0, 360), weights=weight / weight.sum())[
        0
    ]
    pairs = np.fft.irfft(abs(np.fft.rfft(shares)) ** 2)
    angle = 2 * np.pi * np.fft.fftfreq(_HOUR_ANGLES) * np.cos(np.radians(how.latitude))
    return float(pairs @ np.exp(-np.pi * angle**2 / (2 * how.filler.band.beam_area)))


def _window(sums: Sums, how: Correlator, binning: Binning) -> np.ndarray:
    """(bin, source bin) weighted sums of each cell's window, which its level's masks give."""
    assert binning.source is not None
    band, columns = how.filler.band, [*binning.sizes.values()][-1]
    orders, steps = abs(band.orders), band.size // 2 + 1
    window, levels = np.zeros((binning.count, columns)), np.array(sorted(sums.masks))

    def of_level(level: int) -> np.ndarray:
        total = np.zeros((steps, steps))
        for mask, weight in sums.masks[level].items():
            good = np.unpackbits(np.frombuffer(mask, np.uint8), count=band.size).astype(bool)
            transform = Transform(how.filler, level, good[None])
            # The floor gives a shape even to delays that none of the sampled masks measured.
            trust = weight * transform.trust()[0, :steps, None].clip(1e-12)
            total += trust * transform.window(0)
        return total / total.sum(axis=1, keepdims=True).clip(1e-300)

    wanted = how.filler.level(binning.horizon[sums.cells])
    for number, level in enumerate(levels):
        own = np.flatnonzero(abs(wanted[:, None] - levels).argmin(axis=1) == number)
        mixing = of_level(level) if len(own) else None
        for cell, weight in zip(sums.cells[own], Totals(*sums.totals).weight[own], strict=True):
            bins, place = np.unique(binning.index[cell, :steps], return_inverse=True)
            rows = indicator(place, len(bins)) * np.bincount(orders, weight) @ mixing
            found = rows @ indicator(binning.source[cell, :steps], columns).T
            window[bins[bins >= 0]] += found[bins >= 0]
    return window
