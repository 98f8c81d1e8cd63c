"""Kernels: sums over the pairs of channels at each lag. Channels lie on an even lattice."""

import numpy as np
import scipy.fft
import xarray as xr
from scipy import sparse

from xska21.core.errors import InputError
from xska21.core.threads import in_parallel, shares
from xska21.geometry.line import channel_spacing, lattice_index

_TILE_VALUES = 2**18
# In channels.
_MOST_OFFSET = 0.1


def lattice_of(cube: xr.Dataset) -> tuple[np.ndarray, float]:
    """Each ascending channel's place on the lattice, and the lattice's step in Hz."""
    frequency = cube.frequency.values
    if len(frequency) < 2:
        raise InputError("one channel has no lags; select more, or use pspec('angular')")
    places = lattice_index(frequency, channel_spacing(frequency))
    step = np.ptp(frequency) / places[-1]
    if np.abs((frequency - frequency[0]) / step - places).max() > _MOST_OFFSET:
        raise InputError(
            "lags need evenly spaced channels, of which any may be missing; "
            "select an even part of the band, or use pspec('cylindrical')"
        )
    return places.astype(int), float(step)


def lag_sums(matrix: np.ndarray) -> np.ndarray:
    """The sum along each diagonal of a matrix of channels, as the mean of its two sides."""
    index = np.arange(len(matrix))
    sums = np.bincount(np.abs(index - index[:, None]).ravel(), matrix.ravel())
    return sums / np.where(index, 2, 1)


def lag_means(matrix: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """`lag_sums` over those of the weights ``channel``; NaN at a lag that no pair has."""
    pairs = pair_sums(channel)
    return lag_sums(matrix) / np.where(pairs > 0, pairs, np.nan)


def pair_sums(channel: np.ndarray) -> np.ndarray:
    """For each lag, the sum over its pairs of the product of their weights."""
    return np.correlate(channel, channel, "full")[len(channel) - 1 :]


def lag_tables(first: np.ndarray, second: np.ndarray, rings: sparse.csc_array) -> np.ndarray:
    """`lag_sums` of the cross power, as (lag, ring), from (channel, coefficient) arrays."""
    size = scipy.fft.next_fast_len(2 * len(first) - 1)

    def by_delay(run: slice) -> np.ndarray:
        one = scipy.fft.fft(first[:, run].T, size)
        other = one if second is first else scipy.fft.fft(second[:, run].T, size)
        return rings[:, run] @ (one.real * other.real + one.imag * other.imag)

    def over(part: slice) -> np.ndarray:
        return sum(map(by_delay, tiles[part]))  # type: ignore[return-value]

    tiles = shares(first.shape[1], max(1, first.shape[1] * size // _TILE_VALUES))
    total = np.sum(in_parallel(over, shares(len(tiles))), axis=0)
    return scipy.fft.rfft(total)[:, : len(first)].real.T / size


def delay_form(matrices: np.ndarray) -> np.ndarray:
    """Matrices of channels in the form whose products `lag_covariance` takes."""
    size = scipy.fft.next_fast_len(2 * matrices.shape[-1] - 1, real=True)
    return scipy.fft.fft(scipy.fft.rfft(matrices, size), size, axis=-2, overwrite_x=True)


def lag_covariance(product: np.ndarray, lags: int) -> np.ndarray:
    """Half the covariance of the `lag_sums` of one Gaussian mode.

    ``product`` is the real part of its covariance's `delay_form` times the conjugate of that.
    """
    both = scipy.fft.irfft2(product, (len(product),) * 2)[:lags]
    matrix = (both[:, :lags] + both[:, -np.arange(lags)]) / 2
    return (matrix + matrix.T) / 2
