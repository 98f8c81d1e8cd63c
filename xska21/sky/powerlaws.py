"""Many power laws, each with its own index, as a sum of a few maps."""

import numpy as np

from xska21.sky.scene import Scene, series_terms


def power_laws(
    scene: Scene, pixel: np.ndarray, temperature: np.ndarray, pivot: float, index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Spectra and maps whose products sum to T (ν / ``pivot``)^index, added up in each pixel.

    They are the Taylor series in the index, about the middle of its range and of the band.
    """
    middle = np.sqrt(scene.frequency[0] * scene.frequency[-1])
    centre, spread = (index.max() + index.min()) / 2, np.ptp(index) / 2 or 1e-12
    log = np.log(scene.frequency / middle)
    spectra = series_terms(log * spread) * np.exp(centre * log)[:, None]
    term, step = temperature * (middle / pivot) ** index, (index - centre) / spread
    maps = np.empty((spectra.shape[1], scene.canvas.size))
    for row in maps:
        row[:] = np.bincount(pixel, term, len(row))
        term = term * step
    return spectra, maps
