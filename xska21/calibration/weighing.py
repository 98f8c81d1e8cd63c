"""Kernel: the temperature that sets each sample's noise, without that sample's own noise."""

import numpy as np

from xska21.core.backend import Array, beside, namespace

_MOST_WINDOWS, _FEWEST_CHANNELS = 8, 16


def smooth_temperature(values: Array, bad: Array) -> tuple[Array, Array]:
    """Of (time, channel) values: a mean spectrum × a level that is smooth along the band.

    Returns that, and the mean spectrum, which is NaN in a channel with no good value. Single
    precision is ample for weights.
    """
    xp, windows = namespace(values), beside(_windows(values.shape[1]), values)
    size, present = values.astype(np.float32), (~bad).astype(np.float32)
    xp.copyto(xp.abs(size, out=size), 0, where=bad)
    ones = xp.ones(len(size), np.float32)
    total = ones @ size
    inverse = xp.nan_to_num(ones @ present / total, posinf=0.0)
    level = xp.nan_to_num((size @ (windows * inverse).T) / (present @ windows.T))
    # A channel that was flagged while the sky was bright has too low a plain mean.
    spectrum = total / ((level.T @ present) * windows).sum(axis=0)
    return xp.matmul(level, windows * spectrum, out=size), spectrum


def _windows(channels: int) -> np.ndarray:
    """Overlapping triangles that sum to one, as (window, channel)."""
    count = int(np.clip(channels // _FEWEST_CHANNELS, 1, _MOST_WINDOWS))
    place = np.linspace(0, count - 1, channels)
    return (1 - np.abs(place - np.arange(count)[:, None])).clip(0).astype(np.float32)
