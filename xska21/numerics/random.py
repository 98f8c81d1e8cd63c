"""Random numbers that depend on a seed and a purpose, never on chunks or workers."""

import zlib

import numpy as np

from xska21.core.units import whole_number

_RUN = 2**15


def stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    """The generator for one ``purpose`` (and one tile or mock of it) under ``seed``."""
    key = (zlib.crc32(purpose.encode()), *index)
    entropy = np.random.SeedSequence(whole_number(seed, "seed", least=0), spawn_key=key)
    return np.random.Generator(np.random.SFC64(entropy))


def complex_normal(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Complex64 values whose two parts are standard normal.

    Box and Muller's transform vectorises, and is three times as fast as NumPy's own generator.
    """
    values = np.empty(shape, np.complex64)
    flat = values.reshape(-1)
    for start in range(0, len(flat), _RUN):
        run = flat[start : start + _RUN]
        radius, angle = rng.random((2, len(run)), np.float32)
        radius = np.sqrt(-2 * np.log(1 - radius))
        angle *= np.float32(2 * np.pi)
        run.real, run.imag = radius * np.cos(angle), radius * np.sin(angle)
    return values


def scramble(positions: np.ndarray) -> np.ndarray:
    """A fixed, random-looking, one-to-one map of integers (the SplitMix64 finaliser)."""
    bits = positions.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
