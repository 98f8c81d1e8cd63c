"""The scattering transform with solid harmonic wavelets.

References
----------
Eickenberg et al. (2018), J. Chem. Phys. 148, 241732; Zhao et al. (2024), ApJ 973, 41.
"""

import math
from collections.abc import Iterator, Sequence

import ducc0
import numpy as np

from xska21.core.backend import Array, beside, irfftn, namespace, rfftn
from xska21.core.threads import in_parallel

# A modulus is sampled this often in each width of its wavelet, if the data are that fine.
_SAMPLES = 2
# The margin beyond an open face, in widths of the widest wavelet.
_MARGIN = 2


class _Scale:
    """Wavelets of one width, on the coarsest grid that does them justice."""

    def __init__(self, width: float, sides: np.ndarray, finest: Sequence[int], like: Array) -> None:
        enough = np.ceil(_SAMPLES * sides / width).astype(int).tolist()
        self.shape = tuple(np.minimum([2 * _good(-(-n // 2)) for n in enough], finest).tolist())
        index = [np.fft.fftfreq(size, 1 / size).round().astype(int) for size in self.shape]
        index[2] = np.arange(self.shape[2] // 2 + 1)
        self._index = np.ix_(*index)
        k = [2 * np.pi * width / side * i for side, i in zip(sides, self._index, strict=True)]
        # A Nyquist plane has no one sign, and so no odd wavelet.
        kept = [2 * abs(i) < size for i, size in zip(self._index, self.shape, strict=True)]
        self._x, self._y, self._z = (beside(part.astype(like.dtype), like) for part in k)
        self._kept = [beside(part, like) for part in kept]
        self._squares = self._x**2 + self._y**2 + self._z**2

    def cropped(self, spectrum: Array) -> Array:
        """The modes of a spectrum on a finer grid that this one has."""
        if spectrum.shape == self._squares.shape:
            return spectrum
        return spectrum[..., : self._squares.shape[2]][
            self._index[0][..., 0], self._index[1][..., 0]
        ]

    def modulus(self, spectrum: Array, order: int) -> Array:
        """The root sum of squares of a field's convolutions with the wavelets of an ``order``."""
        xp = namespace(spectrum)
        x, y, z = (
            xp.exp(-0.5 * k**2) * kept
            for k, kept in zip((self._x, self._y, self._z), self._kept, strict=True)
        )
        smooth = self.cropped(spectrum) * (x * y * z) * (_amplitude(order) * 1j ** (order % 2))
        total = xp.zeros(self.shape, self._x.dtype)
        for harmonic in self._harmonics(order):
            part = irfftn(smooth * harmonic, self.shape)
            part *= part
            total += part
        return xp.sqrt(total, out=total)

    def _harmonics(self, order: int) -> Iterator[Array]:
        """The real solid harmonics, whose squares add up to k to twice the ``order``."""
        for m in range(order + 1):
            norm = math.sqrt((2 if m else 1) / math.prod(range(order - m + 1, order + m + 1)))
            before, legendre = 0.0, norm * math.prod(range(1, 2 * m, 2))
            for n in range(m + 1, order + 1):
                following = (2 * n - 1) / (n - m) * self._z * legendre
                if n > m + 1:
                    following = following - (n + m - 1) / (n - m) * before * self._squares
                before, legendre = legendre, following
            turning = (self._x + 1j * self._y) ** m
            for part in (turning.real, turning.imag)[: 2 if m else 1]:
                yield legendre * part


def _good(size: int) -> int:
    return ducc0.fft.good_size(size, True)


def _amplitude(order: int) -> float:
    """Eickenberg's normalisation, for harmonics whose squares add up to one."""
    if not order:
        return 1.0
    if order % 2:
        return 2 ** (-order / 2 - 1) * math.sqrt(math.pi) / math.factorial((order + 1) // 2)
    return 1 / math.prod(range(1, order + 2, 2))


def coefficients(
    field: Array,
    known: Array | None,
    cell: Sequence[float],
    periodic: Sequence[bool],
    widths: np.ndarray,
    orders: int,
    exponent: float,
) -> tuple[np.ndarray, np.ndarray]:
    """(order, width) and (order, width, wider): the mean of each modulus to the ``exponent``.

    Past an open face the field is mirrored, and no mean is taken there or where it is unknown.
    """
    xp = namespace(field)
    margins = [
        0 if wraps else _good(size + math.ceil(2 * _MARGIN * widths[-1] / side)) - size
        for size, side, wraps in zip(field.shape, cell, periodic, strict=True)
    ]
    counted = known
    if any(margins):
        pads = [(margin // 2, margin - margin // 2) for margin in margins]
        counted = xp.pad(xp.ones(field.shape, bool) if known is None else known, pads)
        known = None if known is None else xp.pad(known, pads, mode="symmetric")
        field = xp.pad(field, pads, mode="symmetric")
    sides = np.multiply(field.shape, cell)
    scales = [_Scale(width, sides, field.shape, field) for width in widths.tolist()]
    weights = [None if counted is None else _weight(counted, field, scale) for scale in scales]
    spectrum = _spectrum(field)
    first = np.empty((orders, len(scales)))
    second = np.full((*first.shape, len(scales)), np.nan)

    def mean(modulus: Array, scale: int) -> float:
        values = modulus if exponent == 1 else modulus**exponent
        values = values if weights[scale] is None else values * weights[scale]
        return float(values.mean(dtype=np.float64))

    def descend(path: tuple[int, int]) -> None:
        order, scale = path
        modulus = scales[scale].modulus(spectrum, order)
        first[path] = mean(modulus, scale)
        if known is not None:
            # Or else the edge of a wide gap would be the strongest feature of the modulus.
            present = (_weight(known, field, scales[scale]) * float(known.mean())).clip(0, 1)
            modulus = modulus * present + float((modulus * weights[scale]).mean()) * (1 - present)
        deeper = _spectrum(modulus)
        for wider in range(scale + 1, len(scales)):
            second[order, scale, wider] = mean(scales[wider].modulus(deeper, order), wider)

    in_parallel(descend, [(n, j) for j in range(len(scales)) for n in reversed(range(orders))])
    return first, second


def _spectrum(field: Array) -> Array:
    spectrum = rfftn(field)
    spectrum *= 1 / field.size
    return spectrum


def _weight(known: Array, like: Array, scale: _Scale) -> Array:
    """The weight, of mean one, that gives the mean over ``known`` on a scale's grid."""
    weight = known.astype(like.dtype) / float(known.mean())
    if scale.shape == known.shape:
        return weight
    return irfftn(scale.cropped(_spectrum(weight)), scale.shape)
