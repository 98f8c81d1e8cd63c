"""Whether Markov chains have mixed. Draws are (chain, draw, parameter).

References
----------
Vehtari et al. (2021), Bayesian Analysis 16, 667.
"""

import numpy as np
import scipy.fft
from scipy.special import ndtri
from scipy.stats import rankdata


def r_hat(draws: np.ndarray) -> np.ndarray:
    """The rank-normalised split R̂: the worse of that for the draws and for their spread."""
    halves = _halves(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    variances = [_variances(_normal_scores(values)) for values in (halves, folded)]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(np.fmax(*(pooled / within for within, pooled in variances)))


def effective_size(draws: np.ndarray) -> np.ndarray:
    """The number of independent draws that would fix the bulk of the posterior as well."""
    scores = _normal_scores(_halves(draws))
    chains, length = scores.shape[:2]
    within, pooled = _variances(scores)
    spectra = np.abs(scipy.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length, 1)) ** 2
    covariance = scipy.fft.irfft(spectra.mean(0), axis=0)[: length - length % 2] / length
    correlation = 1 - (within - covariance) / np.where(pooled > 0, pooled, np.nan)
    correlation[0] = 1
    # Geyer's sums of neighbouring lags are positive and fall, until noise takes over.
    pairs = np.minimum.accumulate(correlation[::2] + correlation[1::2]).clip(0)
    total = chains * length
    return total / np.maximum(2 * pairs.sum(0) - 1, 1 / np.log10(total))


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    ranks = rankdata(draws.reshape(-1, draws.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within a chain, and of all the chains together."""
    within = draws.var(1, ddof=1).mean(0)
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(1).var(0, ddof=1)
