"""Summary statistics of cubes and boxes."""

from xska21.stats.shapes.segmenting import SEGMENTERS, Histogram, Segmenter, Threshold
from xska21.stats.suppression import AnisotropicLoss, BrokenLoss, LossModel, PowerLawLoss

__all__ = [
    "SEGMENTERS",
    "AnisotropicLoss",
    "BrokenLoss",
    "Histogram",
    "LossModel",
    "PowerLawLoss",
    "Segmenter",
    "Threshold",
]
