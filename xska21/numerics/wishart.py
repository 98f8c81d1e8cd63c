"""Kernels: χ² and its probability, when the covariance is itself measured from samples.

References
----------
Hartlap, Simon & Schneider (2007), A&A 464, 399; Dodelson & Schneider (2013), PRD 88, 063537.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from xska21.core.errors import InputError

# With no more samples than bins plus two, the mean of the inverse covariance is infinite.
_SPARE_SAMPLES = 4


def require_enough(samples: int, bins: int, option: str) -> None:
    """Refuse too few samples to invert the covariance of so many bins."""
    if not has_enough(samples, bins):
        raise InputError(
            f"{samples} samples are too few for the covariance of {bins} bins; give {option}= of "
            f"at least {bins + _SPARE_SAMPLES}, and better {5 * bins}, or use fewer bins"
        )


def has_enough(samples: int, bins: int) -> bool:
    """Whether that covariance can be inverted."""
    return samples >= bins + _SPARE_SAMPLES


def hartlap(samples: int, bins: int) -> float:
    """The factor that makes the inverse of a sample covariance unbiased."""
    return (samples - bins - 2) / (samples - 1)


def inverse(covariance: np.ndarray) -> np.ndarray:
    """The inverse, through the correlation matrix: bins may differ by many powers of ten."""
    scale = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
    return np.linalg.pinv(covariance / scale, hermitian=True) / scale


@dataclass(frozen=True)
class Goodness:
    """χ² with Hartlap's factor, its degrees of freedom, and its exact probability to exceed."""

    chi2: float
    dof: int
    pte: float

    @classmethod
    def of(
        cls, residual: np.ndarray, covariance: np.ndarray, samples: int, fitted: int = 0
    ) -> "Goodness":
        """Of a ``residual`` from which so many amplitudes have been ``fitted`` out."""
        raw, dof = float(residual @ inverse(covariance) @ residual), len(residual) - fitted
        if dof < 1:
            return cls(0.0, 0, np.nan)
        pte = stats.f.sf(raw * (samples - dof) / ((samples - 1) * dof), dof, samples - dof)
        return cls(raw * hartlap(samples, dof), dof, float(pte))


def amplitude(
    data: np.ndarray, model: np.ndarray, covariance: np.ndarray, samples: int
) -> tuple[float, float]:
    """The best multiple of ``model``, and its error, which allows for noise in the covariance."""
    weight, bins = inverse(covariance) @ model, len(data)
    inflation = (samples - 1) * (samples - 2) / ((samples - bins) * (samples - bins - 1))
    return float(weight @ data / (weight @ model)), float(np.sqrt(inflation / (weight @ model)))
