"""Models of the sky, for simulation and fitting alike."""

from xska21.sky.hi import HI
from xska21.sky.matter import growth, linear_power

__all__ = ["HI", "growth", "linear_power"]
