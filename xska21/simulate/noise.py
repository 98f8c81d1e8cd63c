"""The radiometer noise of a map."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xska21.geometry.line import channel_spacing
from xska21.instrument.coverage import Coverage
from xska21.instrument.telescope import Telescope
from xska21.numerics.random import Key, normal_rows


@dataclass(frozen=True)
class Radiometer:
    """``rate`` is the inverse variance that each channel gains in a second: 2 δν Σ T_sys⁻²."""

    rate: np.ndarray
    key: Key

    @classmethod
    def of(cls, telescope: Telescope, frequency: np.ndarray, key: Key) -> Self:
        """For ascending channels."""
        return cls(telescope.weights(frequency).sum(axis=0) * channel_spacing(frequency), key)

    def weight(self, channels: slice, coverage: Coverage) -> np.ndarray:
        """(channel, pixel), in 1/K²."""
        return np.outer(self.rate[channels], coverage.seconds)

    def noise(self, channels: slice, coverage: Coverage) -> np.ndarray:
        """(channel, pixel), in K; NaN where no time was spent."""
        rms = np.outer(
            self.rate[channels] ** -0.5, coverage.blank / coverage.seconds.clip(1e-300) ** 0.5
        )
        return rms * normal_rows((*self.key, "noise"), channels, len(coverage.seconds))
