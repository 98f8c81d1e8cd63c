"""Kernels: from a predicted sky to what a correlator records, with its noise and its gains."""

from dataclasses import dataclass

import numpy as np

from xska21.core.block import Block
from xska21.core.waterfalls import Tile
from xska21.instrument.electronics import GainErrors, Reflections
from xska21.instrument.feeds import (
    STOKES,
    diagonal_of,
    from_stokes,
    make_powers_real,
    matrix_of,
    terms_of,
)
from xska21.instrument.measurement import with_gains
from xska21.instrument.prediction import Predictor
from xska21.numerics.random import Key, normal_rows


@dataclass(frozen=True)
class Chain:
    """The true gains of ``count`` antennas."""

    errors: GainErrors | None
    reflections: Reflections | None
    polarizations: list[str]
    count: int
    key: Key

    @property
    def jones(self) -> list[str]:
        """The labels of the gains."""
        leaks = self.errors is not None and self.errors.leakage
        return (matrix_of if leaks else diagonal_of)(self.polarizations)

    def gains(self, seconds: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        """(time, antenna, frequency, jones)."""
        feeds = np.ones((len(seconds), self.count, len(frequency), 2), complex)
        if self.reflections is not None:
            feeds *= self.reflections.gains(self.key, self.count, frequency)
        if self.errors is not None:
            feeds *= self.errors.gains(self.key, self.count, seconds, frequency)
            if self.errors.leakage:
                leaked = feeds * self.errors.leakages(self.key, self.count)
                return np.concatenate([feeds[..., :1], leaked, feeds[..., 1:]], axis=-1)
        return feeds[..., [int(name[0] in "YL") for name in self.jones]]


@dataclass(frozen=True)
class Correlator:
    """``variance`` is that of one correlation in each channel, and ``sefd`` its system's flux."""

    polarizations: list[str]
    pairs: tuple[np.ndarray, np.ndarray]
    sefd: np.ndarray
    variance: np.ndarray
    noise: Key | None
    chain: Chain | None

    @property
    def made(self) -> list[str]:
        """The correlations that go into those that are kept."""
        leaks = self.chain is not None and len(self.chain.jones) == 4
        return matrix_of(self.polarizations) if leaks else self.polarizations

    def thermal(self, tile: Tile, rms: np.ndarray) -> np.ndarray:
        """(time, row, frequency, polarization). A draw depends on its time and channel alone."""
        assert self.noise is not None
        rows, count = len(self.pairs[0]), len(self.made)
        draws = [
            normal_rows((*self.noise, "noise", time), tile.channels, 2 * rows * count)
            for time in range(tile.times.start, tile.times.stop)
        ]
        noise = np.stack(draws).view(np.complex64).reshape(len(draws), -1, rows, count)
        noise = noise.swapaxes(1, 2) * (rms / np.sqrt(2)).astype(np.float32)
        if len(autos := np.flatnonzero(np.equal(*self.pairs))):
            # An antenna's own matrix of correlations is Hermitian.
            own, place = noise[:, autos], {name: n for n, name in enumerate(self.made)}
            for name, n in place.items():
                if (mirror := place.get(name[::-1])) is not None:
                    noise[..., n][:, autos] = (own[..., n] + own[..., mirror].conj()) / np.sqrt(2)
        return noise


def correlate(
    _: Block, tile: Tile, sky: Predictor, how: Correlator, values: np.ndarray, weight: np.ndarray
) -> None:
    """Fill in the visibilities and their inverse variances."""
    made = how.made
    total = sky(tile, made) if sky.parts else np.zeros((*values.shape[:3], len(made)), complex)
    total[:, np.equal(*how.pairs)] += how.sefd[tile.channels, None] * from_stokes(made)[0]
    variance = np.outer(how.variance[tile.channels], [0.5 if n in STOKES else 1 for n in made])
    if how.noise is not None:
        total += how.thermal(tile, np.sqrt(variance))
    if how.chain is not None:
        gains = how.chain.gains(tile.labels["time"].ravel(), tile.labels["frequency"].ravel())
        terms = terms_of(how.polarizations, made, how.chain.jones)
        total = with_gains(total, gains, how.pairs, terms)
        variance = with_gains(variance, np.abs(gains) ** 2, how.pairs, terms)
        make_powers_real(total, how.pairs, how.polarizations)
    values[...], weight[...] = total, 1 / variance


def see(_: Block, tile: Tile, sky: Predictor, polarizations: list[str], values: np.ndarray) -> None:
    """Fill in the visibilities of the sky alone."""
    values[...] = sky(tile, polarizations)
