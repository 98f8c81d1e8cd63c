"""The posterior covariance of the signal and the maps' spectra, if every pixel had equal weights.

Waves of like multipole then share one dense matrix along the band, which knows the flagged
channels, the beam and the foreground spectra. The maps couple those rings, by a Schur complement.
"""

import math

import numpy as np
import scipy.linalg

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.errors import InputError
from xska21.inference.cubes.foregrounds import Foregrounds
from xska21.inference.cubes.waves import Waves

_RING_RATIO = 1.2
_MOST_COEFFICIENTS = 2**14


class Preconditioner:
    """For about the given ``power`` of each wave, which is on the host."""

    def __init__(self, waves: Waves, sky: Foregrounds, power: np.ndarray) -> None:
        if (size := sky.maps.shape[1] * sky.shapes.shape[1]) > _MOST_COEFFICIENTS:
            raise InputError(
                f"channels times modes come to {size:,}, over the limit of {_MOST_COEFFICIENTS:,}; "
                "select a narrower band, or fewer modes"
            )

        def near(array: np.ndarray) -> Array:
            return beside(array.astype(waves.gain.dtype), waves.gain)

        maps = to_host(waves.to_waves(sky.maps)).astype(float)
        gain, along = to_host(waves.gain), to_host(waves.along).astype(float)
        schur, self._rings = np.zeros((size, size)), []
        data, total = np.empty_like(power), np.empty_like(power)
        for rows in rings(waves.multipole):
            middle = rows[len(rows) // 2]
            response, root = (gain[middle, :, None] * along).T @ sky.mean_root, power[middle] ** 0.5
            whitened = root[:, None] * response
            inverse = np.linalg.inv(np.eye(len(root)) + whitened @ whitened.T) * np.outer(
                root, root
            )
            coupling = inverse @ response
            left = np.eye(response.shape[1]) - response.T @ coupling
            schur += np.kron(maps[rows].T @ maps[rows], left)
            data[rows] = np.sum(response**2, axis=1)
            total[rows] = data[middle] + 1 / power[middle]
            self._rings.append(
                (beside(rows, waves.gain), *map(near, (inverse, coupling, maps[rows])))
            )
        self._schur = near(scipy.linalg.inv(schur, overwrite_a=True))
        self._data, self._total = near(data), near(total)

    def scale(self, precision: Array) -> Array:
        """The factor on each wave that suits it to another prior ``precision``."""
        return namespace(precision).sqrt(self._total / (self._data + precision))

    def __call__(self, signal: Array, spectra: Array, scale: Array) -> tuple[Array, Array]:
        """The covariance times a vector, in its two parts."""
        signal = signal * scale
        parts = [signal[rows] for rows, *_ in self._rings]
        for part, (_, _, coupling, maps) in zip(parts, self._rings, strict=True):
            spectra = spectra - maps.T @ part @ coupling
        spectra = (self._schur @ spectra.ravel()).reshape(spectra.shape)
        for part, (rows, inverse, coupling, maps) in zip(parts, self._rings, strict=True):
            signal[rows] = part @ inverse - maps @ (spectra @ coupling.T)
        signal *= scale
        return signal, spectra


def rings(multipole: np.ndarray) -> list[np.ndarray]:
    """The waves in order of their multipole, in runs within which it hardly changes."""
    order = multipole.argsort(kind="stable")
    steps = np.log(multipole[order[1:]] / multipole[order[1]]) // math.log(_RING_RATIO)
    return np.split(order, 1 + np.unique(steps, return_index=True)[1])
