"""Maps from time-ordered data, and the 1/f noise that stands in their way."""

from xska21.mapmaking.mapping import make_map
from xska21.mapmaking.method import METHODS, Mapper
from xska21.mapmaking.methods import GLS, Bin, Destripe, Wiener

__all__ = ["GLS", "METHODS", "Bin", "Destripe", "Mapper", "Wiener", "make_map"]
