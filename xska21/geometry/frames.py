"""Directions on the sky as unit vectors, and the rotations between frames."""

from functools import cache

import numpy as np

from xska21.core.options import by_name

#: The names of the longitude and the latitude in each frame.
FRAMES = {"icrs": ("ra", "dec"), "galactic": ("glon", "glat"), "ecliptic": ("elon", "elat")}

_ASTROPY = {"icrs": "icrs", "galactic": "galactic", "ecliptic": "barycentricmeanecliptic"}


def frame_name(angles: tuple[str, str]) -> str | None:
    """The frame whose longitude and latitude have these names, if there is one."""
    return next((name for name, pair in FRAMES.items() if pair == angles), None)


def to_vectors(longitude: np.ndarray | float, latitude: np.ndarray | float) -> np.ndarray:
    """Unit vectors along a new last axis, from degrees."""
    longitude, latitude = np.broadcast_arrays(np.radians(longitude), np.radians(latitude))
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], -1)


def to_angles(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Longitude and latitude in degrees."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def rotated(vectors: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """``vectors`` in the frame ``target``. A frame that is not stated is taken to be the other."""
    if source is None or target is None or source == target:
        return vectors
    return vectors @ _rotation(source, target)


@cache
def _rotation(source: str, target: str) -> np.ndarray:
    from astropy.coordinates import SkyCoord

    start, end = (by_name(name, _ASTROPY, "frame") for name in (source, target))
    axes = SkyCoord([0, 90, 0], [0, 0, 90], unit="deg", frame=start).transform_to(end)
    return axes.cartesian.xyz.value.T


def bearing(directions: np.ndarray, toward: np.ndarray) -> np.ndarray:
    """The position angle of ``toward`` as seen from ``directions``: radians from north to east."""
    east = directions[..., 0] * toward[..., 1] - directions[..., 1] * toward[..., 0]
    north = toward[..., 2] - directions[..., 2] * np.sum(directions * toward, axis=-1)
    return np.arctan2(east, north)
