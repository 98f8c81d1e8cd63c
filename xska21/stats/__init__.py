"""Summary statistics of cubes and boxes."""

from xska21.stats.suppression import AnisotropicLoss, BrokenLoss, LossModel, PowerLawLoss

__all__ = ["AnisotropicLoss", "BrokenLoss", "LossModel", "PowerLawLoss"]
