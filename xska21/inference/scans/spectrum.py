"""A power law in time as a sum of exponentials, whose likelihood takes linear time."""

import numpy as np

from xska21.numerics.drifts import Drifts

#: The least and the greatest slope.
ALPHAS = (0.5, 3.0)
# In cycles per stretch: the spectrum turns over here, since slower changes are the smooth gain's.
_TURNOVER = 0.3
# What is left at zero frequency keeps the fit positive.
_FLOOR = 0.05
_RATE_RATIO, _FASTEST = 2.3, 3.0
_STEPS, _FREQUENCIES = 250, 120


class PowerLaw:
    """Noise of (knee / f)^α times the white noise's spectrum, in stretches of up to ``span``."""

    def __init__(self, interval: float, span: float) -> None:
        self.interval, self.span = interval, span
        slowest, fastest = 2 * np.pi * _TURNOVER / span / 1.5, _FASTEST / interval
        count = 2 + round(np.log(fastest / slowest) / np.log(_RATE_RATIO))
        self.rates = np.geomspace(slowest, fastest, count)
        frequency = np.geomspace(0.03 / span, 0.5 / interval, _FREQUENCIES)[:, None]
        kept = np.exp(-self.rates * interval)
        wave = np.sin(np.pi * frequency * interval)
        spectra = (1 - kept**2) / ((1 - kept) ** 2 + 4 * kept * wave**2)
        # The shape of the turnover matters less than the power law above it.
        weight = np.where(frequency * span < 1, 0.3, 1)
        self._pivot = (span * interval) ** -0.5
        self._table = np.array(
            [
                _fitted(spectra / self.excess(frequency, self._pivot, alpha), weight)
                for alpha in np.linspace(*ALPHAS, _STEPS + 1)
            ]
        )

    def excess(self, frequency: np.ndarray, knee: float, alpha: float) -> np.ndarray:
        """The spectrum over the white noise's."""
        square, turn = frequency**2, (_TURNOVER / self.span) ** 2
        return knee**alpha * (square + _FLOOR * turn) / (square**2 + turn**2) ** (0.5 + alpha / 4)

    def drifts(self, knee: np.ndarray, alpha: np.ndarray) -> Drifts:
        """The terms of one series for each ``knee`` and ``alpha``."""
        place = (alpha - ALPHAS[0]) / np.ptp(ALPHAS) * _STEPS
        row = place.astype(int).clip(0, _STEPS - 1)
        below, above = self._table[row].T, self._table[row + 1].T
        variances = below + (place - row) * (above - below)
        return Drifts(self.rates, variances * (knee / self._pivot) ** alpha)


def _fitted(shares: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The amounts of the columns whose sum is nearest to one."""
    norm = np.linalg.norm(shares, axis=0)
    return np.linalg.lstsq(weight * shares / norm, weight[:, 0])[0] / norm
