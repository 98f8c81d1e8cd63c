"""Random numbers that depend on a seed and a purpose, never on chunks or workers."""

import math
import zlib
from typing import TypeAlias

import numpy as np

from xska21.core.units import whole_number

#: A seed, and then words and whole numbers that say what the draws are for.
Key: TypeAlias = tuple[int | str, ...]

_RUN = 2**14


def _entropy(seed: int | str, *purpose: int | str) -> np.random.SeedSequence:
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.SeedSequence(whole_number(seed, "seed", least=0), spawn_key=words)


def stream(*key: int | str) -> np.random.Generator:
    """The generator for one `Key`."""
    return np.random.Generator(np.random.SFC64(_entropy(*key)))


def normal_rows(key: Key, rows: slice, width: int) -> np.ndarray:
    """Some ``rows`` of an endless float32 table of standard normal values.

    Box and Muller's transform vectorises, and is three times as fast as NumPy's own generator.
    It also uses a fixed number of bits for each row, so earlier rows can be skipped.
    """
    runs = math.ceil(width / (2 * _RUN))
    run, count = math.ceil(width / (2 * runs)), rows.stop - rows.start
    rng = np.random.Generator(np.random.PCG64(_entropy(*key)).advance(rows.start * runs * run))
    values = np.empty((count * runs, 2, run), np.float32)
    for start in range(0, len(values), _RUN // run):
        batch = values[start : start + _RUN // run]
        uniform = rng.random(batch.shape, np.float32)
        radius = np.sqrt(-2 * np.log(1 - uniform[:, 0]))
        angle = uniform[:, 1] * np.float32(2 * np.pi)
        np.multiply(radius, np.cos(angle), out=batch[:, 0])
        np.multiply(radius, np.sin(angle), out=batch[:, 1])
    return values.reshape(count, -1)[:, :width]


def scramble(positions: np.ndarray) -> np.ndarray:
    """A fixed, random-looking, one-to-one map of integers (the SplitMix64 finaliser)."""
    bits = positions.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
