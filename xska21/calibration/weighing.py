"""Kernel: the temperature that sets each sample's noise, without that sample's own noise."""

import numpy as np

from xska21.core.backend import Array, beside, namespace

_MOST_WINDOWS, _FEWEST_CHANNELS = 8, 16


def smooth_temperature(values: Array, good: Array) -> tuple[Array, Array]:
    """Of (time, channel) values: a mean spectrum × a level that is smooth along the band.

    Returns that, and the mean spectrum, which is NaN in a channel with no good value.
    """
    xp, windows = namespace(values), beside(_windows(values.shape[1]), values)
    size, present = xp.where(good, values, 0.0), good.astype(np.float64)
    size = xp.abs(size, out=size)
    total = size.sum(axis=0)
    inverse = xp.nan_to_num(present.sum(axis=0) / total, posinf=0.0)
    level = xp.nan_to_num((size @ (windows * inverse).T) / (present @ windows.T))
    # A channel that was flagged while the sky was bright has too low a plain mean.
    spectrum = total / ((level.T @ present) * windows).sum(axis=0)
    return level @ (windows * spectrum), spectrum


def _windows(channels: int) -> np.ndarray:
    """Overlapping triangles that sum to one, as (window, channel)."""
    count = int(np.clip(channels // _FEWEST_CHANNELS, 1, _MOST_WINDOWS))
    place = np.linspace(0, count - 1, channels)
    return (1 - np.abs(place - np.arange(count)[:, None])).clip(0)
