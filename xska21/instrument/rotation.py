"""Earth rotation: the axes of an array, and of its (u, v, w), as ICRS directions."""

from dataclasses import dataclass
from typing import Self

import erfa
import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

from xska21.core.celestial import UNIX_EPOCH_JD, local_axes
from xska21.core.timing import seconds_of
from xska21.core.visibilities import PHASE_CENTRE, SITE, site_of, tracks


@dataclass(frozen=True)
class Aim:
    """(time, 3, 3) rows of unit vectors: ``field`` is u, v, w, and ``ground`` is east, north, up.

    Tracked data that do not state their site have no ``ground``.
    """

    field: np.ndarray
    ground: np.ndarray | None
    tracks: bool

    @classmethod
    def of(cls, ds: xr.Dataset) -> Self:
        """That of some visibilities."""
        seconds = seconds_of(ds)
        if not tracks(ds):
            ground = ground_axes(seconds, site_of(ds))
            return cls(ground, ground, tracks=False)
        angles = (ds[key].variable.set_dims({"time": len(seconds)}).values for key in PHASE_CENTRE)
        field = local_axes(*angles)
        placed = set(SITE) <= ds.variables.keys()
        return cls(field, ground_axes(seconds, site_of(ds), field[:, 2]) if placed else None, True)

    def __getitem__(self, times: slice) -> Self:
        ground = None if self.ground is None else self.ground[times]
        return type(self)(self.field[times], ground, self.tracks)

    def projection(self) -> np.ndarray:
        """(time, 3, 3) matrices that take rows of east, north and up to u, v and w."""
        assert self.ground is not None
        return self.ground @ self.field.swapaxes(1, 2)

    def offsets(self, directions: np.ndarray) -> np.ndarray:
        """(time, source, 3): l, m and n − 1 of ICRS unit vectors."""
        return directions @ self.field.swapaxes(1, 2) - [0, 0, 1]

    def is_up(self, directions: np.ndarray) -> np.ndarray:
        """(time, source): whether each is above the horizon."""
        return (self.field if self.ground is None else self.ground)[:, 2] @ directions.T > 0


def ground_axes(
    seconds: np.ndarray, site: tuple[float, ...], toward: np.ndarray | None = None
) -> np.ndarray:
    """(time, 3, 3): east, north and up, with precession and nutation. UTC stands for UT1.

    They are turned so as to take out aberration in one direction: by default the zenith.
    """
    days = seconds / 86400
    axes = local_axes(*site[:2]) @ erfa.c2t00b(UNIX_EPOCH_JD, days, UNIX_EPOCH_JD, days, 0.0, 0.0)
    velocity = erfa.ufunc.epv00(UNIX_EPOCH_JD, days)[1]["v"] / erfa.DC
    turn = np.cross(axes[:, 2] if toward is None else toward, velocity)
    return axes @ Rotation.from_rotvec(turn).as_matrix()
