"""Kernel: one step of the sampler. Channels are independent, and are drawn side by side.

A step draws the sky, the gains and the levels together, since they are degenerate; and then the
noise given the sky alone. The model is made linear once, about its best fit.

References
----------
Zhang et al. (2026), for the model.
Papandreou & Yuille (2010), Advances in Neural Information Processing Systems 23, 1858.
"""

from typing import Any

import numpy as np

from xska21.core.errors import InputError
from xska21.inference.chains import Draw
from xska21.inference.scans.likelihood import Weighting
from xska21.inference.scans.noise import Noise, drifts_at, knee_and_alpha
from xska21.inference.scans.sky import band_powers
from xska21.inference.scans.spectrum import PowerLaw
from xska21.inference.scans.stretches import Stretch
from xska21.numerics.conjugate import conjugate_gradients
from xska21.numerics.drifts import Drifts
from xska21.numerics.random import Key, stream

# The square of a draw's error in posterior widths, summed over the modes of a channel.
_TOLERANCE, _MOST_ITERATIONS = 1e-2, 500
# Before the chains: so many fits of the sky, with so many of the noise between them.
_ROUNDS, _NOISE_FITS = 4, 3


class ScanSampler:
    """``scale_known`` says whether a diode fixes the gains, or else only their prior does."""

    def __init__(
        self, stretches: list[Stretch], modes: np.ndarray, law: PowerLaw, scale_known: bool
    ) -> None:
        self.modes, self.scale_known = modes, scale_known
        self.dishes = stretches[0].dishes
        channels = len(stretches[0].mean) // self.dishes
        #: (stretch, series): which have data.
        self.live = np.array([stretch.weight.any(axis=0) for stretch in stretches])
        #: (mode, channel): the best amplitudes so far, and their prior variances.
        self.best = np.zeros((modes.shape[1], channels))
        self._most = max(stretch.data.max() for stretch in stretches) ** 2
        self.power = np.full(self.best.shape, self._most)
        self.lines = [stretch.about(stretch.mean, modes @ self.best) for stretch in stretches]
        self.noise = Noise.guessed(law, self.lines)
        self._covariance = np.empty((channels, len(self.best), len(self.best)))
        rng = stream(0, "fit")
        for number in range(_ROUNDS):
            for _ in range(_NOISE_FITS if number else 0):
                change = self.fields(self._usual(), rng)[0]
                self.noise = self.noise.refined(self.lines, self._residuals(change))
            self._fit(self._usual())

    def weightings(self, drifts: Drifts, white: np.ndarray) -> list[Weighting]:
        """Each stretch under this noise."""
        return [Weighting(line, drifts, white) for line in self.lines]

    def _usual(self) -> list[Weighting]:
        return self.weightings(drifts_at(self.noise.law, self.noise.centre), self.noise.white)

    def _fit(self, weightings: list[Weighting]) -> None:
        """Fit the sky's prior, and take a step of Gauss and Newton."""
        offsets = [line.stretch.mean - line.terms for line in self.lines]
        pull = self.modes.T @ sum(
            each.gathered(each.residual, offset)
            for each, offset in zip(weightings, offsets, strict=True)
        )
        if not np.isfinite(pull).all():
            raise InputError("the scan does not fit gain × temperature; flag its interference")
        self._precisions(weightings)
        change = np.empty(self.best.shape)
        for channel, matrix in enumerate(self._covariance):
            best = self.best[:, channel]
            self.power[:, channel], matrix[:] = band_powers(
                matrix, pull[:, channel] + matrix @ best, self.power[:, channel], self._most
            )
            change[:, channel] = matrix @ (pull[:, channel] - best / self.power[:, channel])
        terms = self._terms(weightings, [each.residual for each in weightings], offsets, change)
        self.best = self.best + change
        maps = self.modes @ self.best
        self.lines = [old.stretch.about(t, maps) for old, t in zip(self.lines, terms, strict=True)]

    def _precisions(self, weightings: list[Weighting]) -> None:
        """Put what the data say of each channel's amplitudes in place of its covariance."""
        self._covariance[:], channels = 0, len(self._covariance)
        for each, live in zip(weightings, self.live, strict=True):
            pointing = each.line.stretch.pointing
            aims = pointing.shape[0] // len(each.residual)
            for dish in range(self.dishes):
                if dish < aims:
                    modes = pointing[dish::aims] @ self.modes
                for channel in np.flatnonzero(live.reshape(self.dishes, -1)[dish]).tolist():
                    self._covariance[channel] += each.precision(dish * channels + channel, modes)

    def fields(
        self, weightings: list[Weighting], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """A draw of the amplitudes less the ``best``, and of the (stretch, series, term) terms.

        It is the best fit to data and priors that have each had their own noise added.
        """
        data = [each.residual + rng.standard_normal(each.residual.shape) for each in weightings]
        offsets = [rng.normal(ln.stretch.mean, ln.stretch.width) - ln.terms for ln in self.lines]
        right = self.modes.T @ sum(map(Weighting.gathered, weightings, data, offsets))
        right += rng.normal(-self.best, np.sqrt(self.power)) / self.power

        def product(amplitudes: np.ndarray) -> np.ndarray:
            maps = self.modes @ amplitudes
            pull = sum(each.gathered(each.seen(maps)) for each in weightings)
            return self.modes.T @ pull + amplitudes / self.power

        def guess(vector: np.ndarray) -> np.ndarray:
            return (self._covariance @ np.ascontiguousarray(vector.T)[..., None])[..., 0].T

        solved = conjugate_gradients(product, right, guess, _TOLERANCE, _MOST_ITERATIONS)
        stats = {"iterations": solved.iterations.max(), "unsolved": not solved.converged.all()}
        return solved.values, self._terms(weightings, data, offsets, solved.values), stats

    def _terms(
        self,
        weightings: list[Weighting],
        data: list[np.ndarray],
        offsets: list[np.ndarray],
        change: np.ndarray,
    ) -> np.ndarray:
        maps = self.modes @ change
        parts = zip(weightings, data, offsets, strict=True)
        return np.array([w.line.terms + w.fitted(d - w.seen(maps), o) for w, d, o in parts])

    def _residuals(self, change: np.ndarray) -> list[np.ndarray]:
        maps = self.modes @ change
        return [line.columns[-1] - line.seen(maps) for line in self.lines]

    def start(self, key: Key) -> dict[str, np.ndarray]:
        """The noise is all that one step hands to the next."""
        return self.noise.scattered(stream(*key))

    def step(self, state: dict[str, np.ndarray], key: Key, number: int) -> Draw:
        """The sky and the gains given the noise, and then the noise."""
        rng, law = stream(*key), self.noise.law
        weightings = self.weightings(drifts_at(law, state["place"]), state["white"])
        change, terms, stats = self.fields(weightings, rng)
        factor = np.ones(change.shape[1]) if self.scale_known else self._rescaling(terms, rng)
        mean = terms[..., :1] * np.tile(factor, self.dishes)[:, None]
        knee, alpha = knee_and_alpha(law, state["place"])
        posterior = {
            "gain": np.concatenate([mean, mean * terms[..., 1:-1]], axis=-1),
            "system_temperature": terms[..., -1] / mean[..., 0],
            **{"knee": knee, "alpha": alpha, "white": state["white"]},
        }
        state, stats["acceptance_rate"] = self.noise.draw(
            state, self.lines, self._residuals(change), rng
        )
        return Draw(state, posterior, stats, {"sky": self.modes @ (self.best + change) / factor})

    def _rescaling(self, terms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The factor that draws each channel's mean gain afresh from its prior.

        No data tell it from the sky's scale, and a prior that was fitted to the sky must not.
        """
        fresh = [rng.normal(line.stretch.mean, line.stretch.width)[:, 0] for line in self.lines]
        new, old = (
            np.reshape(gains * self.live, (-1, self.best.shape[1])).sum(axis=0)
            for gains in (np.array(fresh), terms[..., 0])
        )
        return np.divide(new, old, np.ones(len(old)), where=old != 0)
