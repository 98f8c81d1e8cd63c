"""Maps from scans through their 1/f noise, and images from visibilities."""

from xska21.mapmaking.imaging.cleaners import (
    DECONVOLVERS,
    Deconvolver,
    Hogbom,
    MultiFrequency,
    MultiScale,
)
from xska21.mapmaking.imaging.dirty import Dirty
from xska21.mapmaking.mapping import make_map
from xska21.mapmaking.method import METHODS, Mapper
from xska21.mapmaking.methods import GLS, Bin, Destripe, Wiener

__all__ = [
    "DECONVOLVERS",
    "GLS",
    "METHODS",
    "Bin",
    "Deconvolver",
    "Destripe",
    "Dirty",
    "Hogbom",
    "Mapper",
    "MultiFrequency",
    "MultiScale",
    "Wiener",
    "make_map",
]
