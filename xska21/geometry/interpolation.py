"""The values of smooth maps between their pixels, on any grid."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from xska21.geometry.frames import frame_name, rotated
from xska21.geometry.grid import Grid

_NEIGHBOURS, _DEGREE = 28, 4
_POWERS = [(i, n - i) for n in range(_DEGREE + 1) for i in range(n + 1)]
# The width of the fit's Gaussian weights, in pixels.
_WIDTH = 0.6


class Interpolator:
    """Fits a quartic about each direction. A lower degree would widen the beam in the maps."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._tree = grid, KDTree(grid.directions)

    def __call__(self, maps: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(pixel, map) values in equatorial ``directions``; NaN off the grid or beside a NaN."""
        directions = rotated(directions, "icrs", frame_name(self._grid.frame))
        inside = np.isfinite(directions).all(axis=1)
        inside[inside] = self._grid.locate(directions[inside]) >= 0
        values = np.full((len(directions), maps.shape[1]), np.nan)
        values[inside] = (
            interpolation_matrix(self._tree, self._grid.spacing, directions[inside]) @ maps
        )
        return values


def interpolation_matrix(tree: KDTree, spacing: float, directions: np.ndarray) -> csr_array:
    """(direction, pixel): the shares of the pixels in ``tree``, which are ``spacing`` apart."""
    count = min(_NEIGHBOURS, tree.n)
    pixels = tree.query(directions, range(1, count + 1))[1]
    x, y = _across(directions, tree.data[pixels]) / spacing
    across, up = (np.cumprod([np.ones_like(a), *[a] * _DEGREE], axis=0) for a in (x, y))
    terms = np.stack([across[i] * up[j] for i, j in _POWERS], axis=1)
    weighted = terms * np.exp(-(x * x + y * y) / (2 * _WIDTH**2))[:, None]
    # The ridge settles terms that too few rows or columns of pixels cannot.
    normal = weighted @ terms.mT + 1e-7 * np.diag([i + j for i, j in _POWERS])
    shares = np.linalg.solve(normal, np.eye(len(_POWERS), 1)).mT @ weighted
    starts = count * np.arange(len(pixels) + 1)
    return csr_array((shares.ravel(), pixels.ravel(), starts), (len(pixels), tree.n))


def _across(directions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Two coordinates of the points near each direction, in the plane that touches it."""
    first = np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return np.einsum("adi,dpi->adp", [first, np.cross(directions, first)], points)
