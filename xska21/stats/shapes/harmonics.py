"""The scattering transform with solid harmonic wavelets.

References
----------
Eickenberg et al. (2018), J. Chem. Phys. 148, 241732; Zhao et al. (2024), ApJ 973, 41.
"""

import math
from collections.abc import Iterator

import ducc0
import numpy as np

from xska21.core.backend import Array, beside, irfftn, namespace, rfftn
from xska21.core.threads import in_parallel
from xska21.stats.shapes.volume import Volume

# A modulus is sampled this often in each width of its wavelet, if the data are that fine.
_SAMPLES = 2
# The margin beyond an open face, in widths of the widest wavelet.
_MARGIN = 2


class _Scale:
    """Wavelets of one width, on the coarsest grid that serves; or if ``exact``, the finest."""

    def __init__(
        self, width: float, sides: np.ndarray, finest: np.ndarray, like: Array, exact: bool
    ) -> None:
        enough = np.ceil(_SAMPLES * sides / width).astype(int).tolist()
        coarsest = np.minimum([2 * _good(-(-n // 2)) for n in enough], finest)
        self.shape = tuple((finest if exact else coarsest).tolist())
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


class _Frame:
    """A box with room past its open faces for wavelets of some ``widths``. It is mirrored there."""

    def __init__(
        self, volume: Volume, field: Array, known: Array | None, widths: list[float], exact: bool
    ) -> None:
        xp = namespace(field)
        margins = [
            0 if wraps else _good(size + math.ceil(2 * _MARGIN * widths[-1] / side)) - size
            for size, side, wraps in zip(volume.shape, volume.cell, volume.periodic, strict=True)
        ]
        self._pads = [(margin // 2, margin - margin // 2) for margin in margins]
        self.inner = tuple(
            slice(m // 2, m // 2 + n) for m, n in zip(margins, field.shape, strict=True)
        )
        self.spectrum = self.spectrum_of(field)
        shape = np.add(field.shape, margins)
        sides = shape * volume.cell
        self.scales = {width: _Scale(width, sides, shape, field, exact) for width in widths}
        counted = known
        if any(margins):
            counted = xp.pad(xp.ones(field.shape, bool) if known is None else known, self._pads)
        self._weights, self._present = (
            {} if mask is None else self._on_each_grid(mask.astype(field.dtype))
            for mask in (counted, None if known is None else self._mirrored(known))
        )
        for width, present in self._present.items():
            # A wavelet that hangs over a gap sees too little, so it hardly counts.
            self._weights[width] = self._weights[width] * (
                self.scales[width].modulus(_spectrum(present), 0) ** 8
            )

    def _mirrored(self, field: Array) -> Array:
        return namespace(field).pad(field, self._pads, "symmetric") if np.any(self._pads) else field

    def _on_each_grid(self, mask: Array) -> dict[float, Array]:
        coarse = {width: s for width, s in self.scales.items() if s.shape != mask.shape}
        spectrum = _spectrum(mask) if coarse else None
        resampled = {width: irfftn(s.cropped(spectrum), s.shape) for width, s in coarse.items()}
        return dict.fromkeys(self.scales, mask) | resampled

    def spectrum_of(self, field: Array) -> Array:
        """Of a field in the box."""
        return _spectrum(self._mirrored(field))

    def mean(self, values: Array, width: float) -> float:
        """Over the cells that are known, of values on the grid of a ``width``."""
        if (weight := self._weights.get(width)) is None:
            return float(values.mean(dtype=np.float64))
        return float((values * weight).sum(dtype=np.float64) / weight.sum(dtype=np.float64))

    def levelled(self, modulus: Array, width: float) -> Array:
        """With its mean where it is unknown, or else a gap's edge would be its chief feature."""
        if (present := self._present.get(width)) is None:
            return modulus
        level = self.mean(modulus, width)
        return level + (modulus - level) * present.clip(0, 1)


def coefficients(
    field: Array,
    known: Array | None,
    volume: Volume,
    widths: list[float],
    orders: int,
    exponent: float,
) -> tuple[np.ndarray, np.ndarray]:
    """(order, width) and (order, width, wider): the mean of each modulus to the ``exponent``."""
    # Narrow wavelets need the finest grid but little margin, so they get a frame of their own.
    narrow = [w for w in widths if w <= _SAMPLES * max(volume.cell) and not all(volume.periodic)]
    frames: dict[float, _Frame] = {}
    for group in filter(None, (narrow, widths[len(narrow) :])):
        frames |= dict.fromkeys(group, _Frame(volume, field, known, group, group is narrow))
    first = np.empty((orders, len(widths)))
    second = np.full((*first.shape, len(widths)), np.nan)

    def measured(spectrum: Array, order: int, width: float) -> tuple[Array, float]:
        modulus = frames[width].scales[width].modulus(spectrum, order)
        return modulus, frames[width].mean(modulus if exponent == 1 else modulus**exponent, width)

    def descend(path: tuple[int, int]) -> None:
        order, width = path[0], widths[path[1]]
        own, spectra = frames[width], {}
        modulus, first[path] = measured(own.spectrum, order, width)
        modulus = own.levelled(modulus, width)
        for number, wider in list(enumerate(widths))[path[1] + 1 :]:
            if (frame := frames[wider]) not in spectra:
                moved = frame is not own
                spectra[frame] = (
                    frame.spectrum_of(modulus[own.inner]) if moved else _spectrum(modulus)
                )
            second[(*path, number)] = measured(spectra[frame], order, wider)[1]

    in_parallel(descend, [(n, j) for j in range(len(widths)) for n in reversed(range(orders))])
    return first, second


def _spectrum(field: Array) -> Array:
    spectrum = rfftn(field)
    spectrum *= 1 / field.size
    return spectrum
