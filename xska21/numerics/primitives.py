"""Inner loops over blocks of spectra: fused by numba on the host, array code on a device.

Every sum and difference is float64, whatever the values are stored as.
"""

import numpy as np

from xska21.core.backend import Array, beside, namespace, on_host
from xska21.core.compiled import kernel


def project(rows: np.ndarray, values: Array) -> Array:
    """``rows @ values``, for a few rows."""
    if on_host(values):
        return _project(np.ascontiguousarray(rows), values)
    return beside(rows, values) @ values


@kernel
def _project(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    channels, pixels = values.shape
    out = np.zeros((len(rows), pixels))
    for first in range(0, channels, 4):
        # Four channels at a time quarter the traffic to the sums; spare slots get no weight.
        last = min(first + 3, channels - 1)
        w = np.ascontiguousarray(values[first])
        x = np.ascontiguousarray(values[min(first + 1, last)])
        y = np.ascontiguousarray(values[min(first + 2, last)])
        z = np.ascontiguousarray(values[last])
        for row in range(len(rows)):
            a = rows[row, first]
            b = rows[row, first + 1] if first + 1 < channels else 0.0
            c = rows[row, first + 2] if first + 2 < channels else 0.0
            d = rows[row, first + 3] if first + 3 < channels else 0.0
            total = out[row]
            for pixel in range(pixels):
                total[pixel] += a * w[pixel] + b * x[pixel] + c * y[pixel] + d * z[pixel]
    return out


def weigh(
    values: Array, good: Array, weight: Array | None, mean: np.ndarray
) -> tuple[Array, Array]:
    """The weights, and the weights times the centred values: both zero where not ``good``."""
    xp = namespace(values)
    if on_host(values):
        weight = None if weight is None else np.broadcast_to(weight, values.shape)
        return _weigh(values, good, weight, mean)
    weight = xp.where(good, 1.0 if weight is None else weight.astype(np.float64), 0.0)
    return weight, weight * xp.where(good, values - beside(mean, values)[:, None], 0.0)


@kernel
def _weigh(
    values: np.ndarray, good: np.ndarray, weight: np.ndarray | None, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weights, weighted = np.empty(values.shape), np.empty(values.shape)
    for channel in range(len(values)):
        source, keep = np.ascontiguousarray(values[channel]), np.ascontiguousarray(good[channel])
        w, wx, centre = weights[channel], weighted[channel], mean[channel]
        for pixel in range(len(source)):
            given = 1.0 if weight is None else weight[channel, pixel]
            product = given * (source[pixel] - centre)
            w[pixel] = given if keep[pixel] else 0.0
            wx[pixel] = product if keep[pixel] else 0.0
    return weights, weighted


def subtract(
    values: Array,
    mean: np.ndarray,
    basis: np.ndarray,
    amplitudes: Array,
    *,
    residual: Array,
    fitted: Array | None = None,
    scale: np.ndarray | None = None,
    gain: Array | None = None,
    fill: float = np.nan,
) -> None:
    """Write ``mean + basis @ amplitudes`` to ``fitted``, and what is left to ``residual``.

    The residual is multiplied by each channel's ``scale`` and each value's ``gain``. Where the
    gain is zero, both outputs are ``fill``. Their rows must be contiguous.
    """
    scale = np.ones(len(values)) if scale is None else scale
    if on_host(values):
        rank = len(amplitudes)
        padded = max(4, rank + -rank % 4)
        shapes, sizes = np.zeros((len(basis), padded)), np.zeros((padded, values.shape[1]))
        shapes[:, :rank], sizes[:rank] = basis, amplitudes
        _subtract(values, mean, shapes, sizes, residual, fitted, scale, gain, fill)
        return
    xp = namespace(values)
    spectra = beside(basis, values) @ amplitudes + beside(mean, values)[:, None]
    left = (values - spectra) * beside(scale, values)[:, None]
    residual[...] = left if gain is None else xp.where(gain > 0, left, fill) * gain
    if fitted is not None:
        fitted[...] = spectra if gain is None else xp.where(gain > 0, spectra, fill)


@kernel
def _subtract(
    values: np.ndarray,
    mean: np.ndarray,
    basis: np.ndarray,
    amplitudes: np.ndarray,
    residual: np.ndarray,
    fitted: np.ndarray | None,
    scale: np.ndarray,
    gain: np.ndarray | None,
    fill: float,
) -> None:
    rest = np.zeros(values.shape[1])
    for channel in range(len(values)):
        for mode in range(4, len(amplitudes), 4):
            a, b, c, d = basis[channel, mode : mode + 4]
            w, x, y, z = (
                amplitudes[mode],
                amplitudes[mode + 1],
                amplitudes[mode + 2],
                amplitudes[mode + 3],
            )
            for pixel in range(len(rest)):
                so_far = rest[pixel] if mode > 4 else 0.0
                rest[pixel] = so_far + a * w[pixel] + b * x[pixel] + c * y[pixel] + d * z[pixel]
        a, b, c, d = basis[channel, :4]
        w, x, y, z = amplitudes[0], amplitudes[1], amplitudes[2], amplitudes[3]
        source, left = (
            np.ascontiguousarray(values[channel]),
            np.ascontiguousarray(residual[channel]),
        )
        model_row = left if fitted is None else np.ascontiguousarray(fitted[channel])
        if gain is not None:
            gains = np.ascontiguousarray(gain[channel])
        centre, factor = mean[channel], scale[channel]
        for pixel in range(len(rest)):
            model = centre + rest[pixel] + a * w[pixel] + b * x[pixel] + c * y[pixel] + d * z[pixel]
            difference = (source[pixel] - model) * factor
            if gain is not None:
                difference = difference * gains[pixel] if gains[pixel] > 0 else fill
                model = model if gains[pixel] > 0 else fill
            if fitted is not None:
                model_row[pixel] = model
            left[pixel] = difference
