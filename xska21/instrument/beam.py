"""Primary beams."""

import numpy as np

from xska21.core.units import FWHM_PER_SIGMA

_SPEED_OF_LIGHT = 299792458.0


def gaussian_window(multipole: np.ndarray, fwhm: np.ndarray) -> np.ndarray:
    """The factor by which a Gaussian beam, ``fwhm`` degrees wide, scales each harmonic."""
    sigma = np.radians(fwhm) / FWHM_PER_SIGMA
    return np.exp(-0.5 * multipole * (multipole + 1) * sigma**2)


def dish_fwhm(frequency: np.ndarray, diameter: float, factor: float = 1.16) -> np.ndarray:
    """Beam width in degrees: ``factor`` wavelengths over the ``diameter`` in metres."""
    return np.degrees(factor * _SPEED_OF_LIGHT / (frequency * diameter))
