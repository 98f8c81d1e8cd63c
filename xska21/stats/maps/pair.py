"""Kernels: one field with itself or with another, bin by bin."""

import numpy as np

from xska21.core.threads import in_parallel
from xska21.geometry.modes import pairs
from xska21.stats.estimator import RawPower
from xska21.stats.maps.fields import Cube, Weighed, Weighting
from xska21.stats.maps.smooth import count_bright, drift_doubts, floor_of, foreground_lags


class Pair:
    """One or two ``cubes`` under a ``weighting``."""

    def __init__(self, weighting: Weighting, cubes: list[Cube]) -> None:
        self.weighting, self._norm = weighting, float(weighting.estimator.norm[0])
        self.fields = [weighting.weighed(cube)[0] for cube in cubes]
        #: As (bin, lag).
        self.power = weighting.power(cubes[0], cubes[-1]).T
        self._factors, shapes = weighting.estimator.factors(), weighting.shapes.T
        self._smooth = [
            Weighed(shapes @ field.maps, (shapes @ field.coefficients.view(float)).view(complex))
            for field in self.fields
        ]
        raws = [self._raw(*pair) for pair in pairs(self._smooth)]
        # The correction for the mask brings other bins' foregrounds, whatever their sign.
        sizes = RawPower(np.abs(self._factors.table), np.abs(self._factors.variance))
        autos = [_binned(sizes, raw) for raw in raws[:2]]
        #: In each bin, the number of smooth shapes that hold foregrounds.
        self.bright = [max(map(count_bright, powers)) for powers in zip(*autos, strict=True)]
        by_shape = zip(_binned(self._factors, raws[-1]), self.bright, strict=True)
        self._floors = [floor_of(*item) for item in by_shape]

    def _raw(self, first: Weighed, second: Weighed) -> RawPower:
        table = (first.coefficients * second.coefficients.conj()).real @ self.weighting.rings.T
        return RawPower(table / self._norm, np.vecdot(first.maps, second.maps) / self._norm)

    def shapes(self, number: int) -> np.ndarray:
        """The bright ones of a bin."""
        return self.weighting.shapes[:, : self.bright[number]]

    def foreground(self) -> np.ndarray:
        """What the bright shapes add to the power, as (bin, lag)."""
        return np.array(in_parallel(self._foreground, range(len(self.power))))

    def _foreground(self, number: int) -> np.ndarray:
        if not self.bright[number]:
            return 0 * self.power[number]
        on_coefficients = self._factors.table[number] @ self.weighting.rings
        bright, rows = slice(self.bright[number]), 0.0
        for smooth, other in zip(self._smooth, self.fields[::-1], strict=True):
            waves = (smooth.coefficients[bright] * on_coefficients).view(float)
            rows += waves @ other.coefficients.view(float).T
            rows += self._factors.variance[number] * smooth.maps[bright] @ other.maps.T
        rows = np.divide(rows, self._norm * len(self.fields))
        floor, channel = self._floors[number], self.weighting.channel
        return foreground_lags(self.shapes(number), rows, floor, channel, self.power[number])

    def doubts(self, number: int) -> np.ndarray:
        """The covariance between lags of the error in a bin's drift."""
        if not self.bright[number]:
            return np.zeros((self.power.shape[1],) * 2)
        errors = drift_doubts(self.shapes(number), self._floors[number], self.weighting.channel)
        return errors.T @ errors


def _binned(factors: RawPower, raw: RawPower) -> np.ndarray:
    return factors.table @ raw.table.T + np.outer(factors.variance, raw.variance)
