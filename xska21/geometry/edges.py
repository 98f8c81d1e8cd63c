"""How far each pixel lies from the nearest one without data."""

import numpy as np
import scipy.ndimage
import scipy.spatial

from xska21.geometry.flat import FlatGrid
from xska21.geometry.grid import Grid
from xska21.geometry.sphere import HealpixGrid, healpix_base


def depth_within(grid: Grid, has_data: np.ndarray, most: float) -> np.ndarray:
    """The angle in radians, up to ``most``, to a pixel that is off the grid or has no data."""
    if isinstance(grid, FlatGrid):
        framed = np.pad(has_data.reshape(grid.shape), 1)
        depth = scipy.ndimage.distance_transform_edt(framed, grid.sides)[1:-1, 1:-1]
        return depth.ravel().clip(max=most)
    assert isinstance(grid, HealpixGrid)
    base, cells = healpix_base(grid.nside), grid.cells[has_data]
    outside = np.ones(base.npix() + 1, bool)
    outside[cells] = outside[-1] = False  # -1 is the neighbour that some corners lack
    beside = base.neighbors(cells)
    tree = scipy.spatial.KDTree(base.pix2vec(np.unique(beside[outside[beside]])))
    chord = tree.query(grid.directions, distance_upper_bound=most)[0]
    return (2 * np.arcsin(chord.clip(max=2) / 2)).clip(max=most) * has_data
