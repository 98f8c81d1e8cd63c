"""The measurement equation, V₁₂ = G₁ (Σ K₁* B K₂ + n) G₂ᴴ, in the strict array API.

Nothing here writes in place or looks at a value, so JAX can differentiate and compile it. Channel
frequencies and indices are NumPy arrays, which are constants to JAX. An ``offset`` is a source's
(l, m, n − 1). Leading axes, such as time, broadcast.

References
----------
Smirnov (2011), A&A 527, A106.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from xska21.core.backend import Array
from xska21.instrument.beam import SPEED_OF_LIGHT

#: The phase of one TEC unit (10¹⁶ electrons / m²) at 1 Hz, in radians.
PHASE_PER_TEC = -8.44797245e9

# In Hz. On a baseline of 100 km it is a phase of 2 × 10⁻⁷.
_SAME_STEP = 1e-4


class Term(NamedTuple):
    """For each polarisation: the entries of G₁, V and G₂ whose product is one term of it."""

    left: np.ndarray
    middle: np.ndarray
    right: np.ndarray


def phasors(uvw: Array, offsets: Array, frequency: np.ndarray) -> Iterator[Array]:
    """exp(+2πi uvw · offset / λ) as (row, source), for each channel in turn.

    Along even channels each comes from the last by one product, which is ten times as fast.
    """
    xp = _namespace(uvw, offsets)
    phase = (2 * math.pi / SPEED_OF_LIGHT) * (uvw @ xp.matrix_transpose(offsets))
    reached, step, turn = float(frequency[0]), math.inf, 1.0
    phasor = _turn(phase * reached)
    yield phasor
    for wanted in frequency[1:].tolist():
        if abs(wanted - reached - step) > _SAME_STEP:
            step = wanted - reached
            turn = _turn(phase * step)
        phasor, reached = phasor * turn, reached + step
        yield phasor


def sum_sources(phasor: Array, brightness: Array) -> Array:
    """(row, stokes), from one of `phasors` and a ``brightness`` of (stokes, source)."""
    xp = _namespace(phasor, brightness)
    return phasor @ xp.astype(xp.matrix_transpose(brightness), phasor.dtype)


def baseline_visibilities(
    uvw: Array, offsets: Array, frequency: np.ndarray, brightness: Array
) -> Array:
    """(baseline, frequency, stokes) of sources whose ``brightness`` is (frequency, stokes, source).

    ``uvw`` is (baseline, 3) in metres, and ``offsets`` is (source, 3).
    """
    xp = _namespace(uvw, offsets, brightness)
    channels = [
        sum_sources(phasor, brightness[..., channel, :, :])
        for channel, phasor in enumerate(phasors(uvw, offsets, frequency))
    ]
    return xp.stack(channels, axis=-2)


def array_visibilities(
    uvw: Array,
    offsets: Array,
    frequency: np.ndarray,
    brightness: Array,
    pairs: tuple[np.ndarray, np.ndarray],
    tec: Array = None,
) -> Array:
    """`baseline_visibilities` from the ``uvw`` of each antenna, as one matrix product a channel.

    Baselines run from the first of ``pairs`` to the second. ``tec`` is (antenna, source).
    """
    xp, channels = _namespace(uvw, offsets, brightness, tec), []
    wanted = xp.asarray(pairs[0] * uvw.shape[-2] + pairs[1])
    for channel, phasor in enumerate(phasors(uvw, offsets, frequency)):
        if tec is not None:
            phasor = phasor * xp.conj(ionospheric_gain(tec, float(frequency[channel])))
        field = phasor[..., None, :, :]
        lit = xp.conj(field) * brightness[..., channel, :, None, :]
        matrix = lit @ xp.matrix_transpose(field)
        channels.append(xp.take(xp.reshape(matrix, (*matrix.shape[:-2], -1)), wanted, axis=-1))
    return xp.moveaxis(xp.stack(channels, axis=-2), (-1, -3), (-3, -1))


def gaussian_beam(angle: Array, fwhm: Array) -> Array:
    """The power response at an ``angle`` from the axis."""
    return _namespace(angle, fwhm).exp(-4 * math.log(2) * (angle / fwhm) ** 2)


def power_law(flux: Array, index: Array, ratio: Array) -> Array:
    """The flux at ``ratio`` times its reference frequency."""
    return flux * ratio**index


def ionospheric_gain(tec: Array, frequency: Array) -> Array:
    """The gain of a path through so many TEC units."""
    return _turn(tec * (PHASE_PER_TEC / frequency))


def delay_gain(delay: Array, frequency: Array) -> Array:
    """exp(+2πi τ ν): the gain of a clock or cable error of ``delay`` seconds."""
    return _turn(2 * math.pi * delay * frequency)


def reflection_gain(amplitude: Array, delay: Array, frequency: Array) -> Array:
    """The gain of a cable that repeats its signal, times a complex ``amplitude``, after a delay."""
    return 1 + amplitude * delay_gain(delay, frequency)


def with_gains(
    values: Array, gains: Array, pairs: tuple[np.ndarray, np.ndarray], terms: Sequence[Term]
) -> Array:
    """G₁ V G₂ᴴ of (baseline, frequency, polarization), with gains (antenna, frequency, jones)."""
    xp = _namespace(values, gains)
    first, second = (xp.asarray(index) for index in pairs)
    total = None
    for left, middle, right in terms:
        one = xp.take(xp.take(gains, xp.asarray(left), axis=-1), first, axis=-3)
        other = xp.take(xp.conj(xp.take(gains, xp.asarray(right), axis=-1)), second, axis=-3)
        in_place = np.array_equal(middle, np.arange(values.shape[-1]))
        term = one * other * (values if in_place else xp.take(values, xp.asarray(middle), axis=-1))
        total = term if total is None else total + term
    return total


def noise_variance(sefd: Array, bandwidth: Array, seconds: Array) -> Array:
    """The variance of one correlation between two antennas, each with this SEFD in one feed."""
    return sefd**2 / (bandwidth * seconds)


def _turn(phase: Array) -> Array:
    xp = _namespace(phase)
    return xp.exp(xp.astype(phase, xp.result_type(phase.dtype, xp.complex64)) * 1j)


def _namespace(*arrays: Array) -> Any:
    """That of the first array that is not NumPy's, since the others are then constants."""
    found = [array for array in arrays if hasattr(array, "shape")]
    foreign = [array for array in found if not isinstance(array, np.ndarray | np.generic)]
    return array_namespace(foreign[0]) if foreign else np
