"""Kernel: draws of the noise of each series given the sky, with the gains integrated out.

A ``place`` is (..., series, 2): the logits of ln knee and of α within their uniform priors.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from xska21.inference.scans.likelihood import Evidence
from xska21.inference.scans.spectrum import ALPHAS, PowerLaw
from xska21.inference.scans.stretches import Linear
from xska21.numerics.drifts import Drifts

# The prior's lowest knee in cycles per stretch, and its highest in cycles per sample.
_LOWEST_KNEE, _HIGHEST_KNEE = 0.25, 2.0
_VALUES_AT_ONCE = 2**17
# Proposals follow Student's t of so many degrees, a little wider than the posterior.
_DEGREES, _WIDER = 4, 1.15
_LEAPS = 2
_SPACING = 1.2
_GRID = _SPACING * (np.indices((5, 5)).reshape(2, -1).T - 2)


def knee_and_alpha(law: PowerLaw, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that a place stands for."""
    low, high, share = _LOWEST_KNEE / law.span, _HIGHEST_KNEE / law.interval, expit(place)
    return low * (high / low) ** share[..., 0], ALPHAS[0] + np.ptp(ALPHAS) * share[..., 1]


def drifts_at(law: PowerLaw, place: np.ndarray) -> Drifts:
    """The terms of the noise at each place, in turn."""
    return law.drifts(*knee_and_alpha(law, place.reshape(-1, 2)))


@dataclass(frozen=True)
class Noise:
    """Where the noise's posterior lies: about the ``centre``, with the ``root`` of a covariance."""

    law: PowerLaw
    centre: np.ndarray
    root: np.ndarray
    white: np.ndarray
    #: How many samples of each series are not spent on its terms.
    count: np.ndarray

    @classmethod
    def guessed(cls, law: PowerLaw, lines: list[Linear]) -> Self:
        """From the prior, and the steps between neighbouring samples."""
        count = total = np.zeros(len(lines[0].terms))
        for line in lines:
            good = line.stretch.weight > 0
            count = count + good.sum(axis=0) - line.terms.shape[1] * good.any(axis=0)
            steps = np.diff(line.columns[-1], axis=0) * good[1:] * good[:-1]
            total = total + np.sum(steps**2, axis=0) / 2
        count, centre = count.clip(1), np.tile([0.0, -0.7], (len(count), 1))
        white = np.sqrt(np.where(total > 0, total / count, 1))
        return cls(law, centre, np.tile(np.eye(2), (len(count), 1, 1)), white, count)

    def refined(self, lines: list[Linear], residuals: list[np.ndarray]) -> Self:
        """Moved to the moments of the posterior, on a grid that spans this one."""
        places = self._placed(_GRID[:, None])
        density, white = self._density(lines, residuals, places)
        share = softmax(density, axis=0)
        centre = np.einsum("ts,tsi->si", share, places)
        spread, shift = places - centre, centre - self.centre
        # The cells' own size and the shift keep it from closing before it has arrived.
        covariance = np.einsum("ts,tsi,tsj->sij", share, spread, spread)
        covariance += _SPACING**2 / 12 * self.root @ self.root.mT
        covariance += 0.2 * shift[:, None] * shift[..., None]
        white = np.exp(np.sum(share * np.log(white), axis=0))
        return replace(self, centre=centre, root=np.linalg.cholesky(covariance), white=white)

    def scattered(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A state from twice the posterior's width."""
        place = self._placed(2 * rng.standard_normal(self.centre.shape))
        return {"place": place, "white": self.white * rng.lognormal(0, (2 / self.count) ** 0.5)}

    def draw(
        self,
        state: dict[str, np.ndarray],
        lines: list[Linear],
        residuals: list[np.ndarray],
        rng: np.random.Generator,
    ) -> tuple[dict[str, np.ndarray], float]:
        """The next state, by one Metropolis step and a few leaps; and the share that moved."""
        series = np.arange(len(self.centre))
        here = np.linalg.solve(self.root, (state["place"] - self.centre)[..., None])[..., 0]
        shape = (_LEAPS, *here.shape)
        leaps = rng.standard_normal(shape) * _WIDER
        leaps /= np.sqrt(rng.chisquare(_DEGREES, (*shape[:2], 1)) / _DEGREES)
        steps = np.array([here, here + 1.2 * rng.standard_normal(here.shape), *leaps])
        places, scatter = self._placed(steps), rng.chisquare(self.count, steps.shape[:2])
        density, white = self._density(
            lines, residuals, places, scatter / self.count, state["white"]
        )
        proposed = -(1 + _DEGREES / 2) * np.log1p(np.sum(steps**2, -1) / (_DEGREES * _WIDER**2))
        chosen = np.zeros(len(series), int)
        for trial in range(1, len(steps)):
            odds = density - proposed * (trial > 1)
            taken = odds[trial] > odds[chosen, series] - rng.exponential(size=len(series))
            chosen[taken] = trial
        moved = float(np.mean(chosen > 0))
        return {"place": places[chosen, series], "white": white[chosen, series]}, moved

    def _placed(self, steps: np.ndarray) -> np.ndarray:
        return self.centre + (self.root @ steps[..., None])[..., 0]

    def _density(
        self,
        lines: list[Linear],
        residuals: list[np.ndarray],
        places: np.ndarray,
        scatter: np.ndarray | float = 1.0,
        first: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log posterior of each trial over the chance of its white noise; and that noise.

        That noise leaves a reduced χ² of ``scatter``, unless it is given for the ``first`` trial.
        """
        found = [self._evidence(*each, places) for each in zip(lines, residuals, strict=True)]
        misfit = sum(each.at(self.white)[0] for each in found)
        best = self.white * np.sqrt(np.maximum(misfit, 1e-6) / self.count)
        white = best / np.sqrt(scatter)
        if first is not None:
            white[0] = first
        reduced = (best / white) ** 2
        energy = sum(sum(each.at(white)) for each in found)
        energy -= self.count * (reduced - np.log(reduced))
        return np.sum(log_expit(places) + log_expit(-places), axis=-1) - energy / 2, white

    def _evidence(self, line: Linear, residual: np.ndarray, places: np.ndarray) -> Evidence:
        """Few series are filtered beside their other trials, which is several times faster."""
        batch = 1 + _VALUES_AT_ONCE // residual.size
        parts = [
            Evidence.of(line, residual, drifts_at(self.law, places[start : start + batch]))
            for start in range(0, len(places), batch)
        ]
        gram = np.concatenate([part.gram for part in parts])
        return Evidence(gram, np.concatenate([part.log_determinant for part in parts]), line)
