"""1/f noise: wandering of the gain, correlated in time and along the band.

References
----------
Harper et al. (2018), MNRAS 478, 2416.
"""

from dataclasses import dataclass
from typing import Annotated

import ducc0
import numpy as np
from scipy.linalg import toeplitz

from xska21.core.backend import irfftn
from xska21.core.options import Model, Number
from xska21.numerics.random import Key
from xska21.numerics.sequences import MovingAverage

_WAVES_AT_ONCE = 4096
# The correlation has died away within so many bands.
_PADDING = 16


@dataclass(frozen=True)
class Flicker(Model):
    """Noise whose spectrum in each channel is (``knee`` / f)^``alpha`` times the white noise's.

    Along the band its power falls as τ^(-(1 - β) / β) with the delay τ, and levels off below
    half a cycle across the band.

    Parameters
    ----------
    knee
        In Hz, for one channel.
    alpha
        The slope in time.
    beta
        1 for independent channels; toward 0, they all move together.
    """

    knee: Annotated[float, Number("Hz", above=0)] = 0.01
    alpha: Annotated[float, Number(above=0, most=4)] = 1.0
    beta: Annotated[float, Number(least=0.05, most=1)] = 0.25

    def excess(self, frequency: np.ndarray) -> np.ndarray:
        """Its spectrum over the white noise's, at each ``frequency`` in Hz."""
        return (self.knee / frequency) ** self.alpha

    def along_band(self, cycles: np.ndarray) -> np.ndarray:
        """Its relative power at delays of so many ``cycles`` across the band."""
        return (1 + (2 * cycles) ** 4) ** ((self.beta - 1) / (4 * self.beta))

    def correlation(self, band: int) -> np.ndarray:
        """Between channels 0, 1, 2... apart, in a ``band`` of so many."""
        cycles = np.fft.rfftfreq(_PADDING * band) * band
        covariance = np.fft.irfft(self.along_band(cycles))[:band]
        return covariance / covariance[0]

    def shares(self, shapes: np.ndarray) -> np.ndarray:
        """Its power in each column of (channel, mode) unit vectors, over that in one channel."""
        return np.sum(shapes * (toeplitz(self.correlation(len(shapes))) @ shapes), axis=0)

    def draw(
        self, key: Key, steps: np.ndarray, interval: float, channels: np.ndarray, band: int
    ) -> np.ndarray:
        """(channel, time), in units of the white noise's rms.

        ``steps`` counts intervals from the start of a pass, and ``channels`` count from the
        first of a ``band`` of so many.
        """
        # Over twice the length of the pass, so that its end is not tied to its start.
        period = ducc0.fft.good_size(2 * int(steps[-1]) + 2, True)
        average = MovingAverage([band / 8] if self.beta < 1 else [])
        power = self.along_band(average.theta * band / (2 * np.pi))
        root = np.sqrt(power / (power @ average.weight))
        kernel = average.kernels(channels, np.tile(root, (len(channels), 1, 1)))[:, 0]
        frequency = np.fft.rfftfreq(period, interval)
        waves = np.empty((len(channels), len(frequency)), np.complex64)
        for start in range(0, len(frequency), _WAVES_AT_ONCE):
            part = waves[:, start : start + _WAVES_AT_ONCE].view(np.float32)
            part[:] = kernel @ np.concatenate(average.noise((*key, start), channels, part.shape[1]))
        amplitude = np.sqrt(np.r_[0, self.excess(frequency[1:])] / (2 * period))
        return irfftn(waves * amplitude.astype(np.float32), [period]).take(steps, axis=1)
