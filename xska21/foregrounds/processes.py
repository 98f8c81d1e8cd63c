"""Kernels: foregrounds, signal and noise as Gaussian processes, fitted to a `Gram`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from xska21.core.errors import InputError
from xska21.foregrounds.gram import Gram
from xska21.numerics.eigen import count_bright_modes
from xska21.numerics.evidence import Search, Term
from xska21.numerics.gaussian import Whitener, posterior_covariance
from xska21.numerics.kernels import Covariance, Kernel, Setting

FEWEST_CHANNELS = 8

# A mode of the data with this many times the usual share of its model is not described by it.
_MISFIT = 4.0
_MOST_LOST = 0.8
_MOST_ROUNDS = 8
# The rms of a shape that is taken out whatever its size, over that of the data.
_UNBOUNDED = 1e5
_SHORTEST_FOREGROUND = 1 / 16
_LONGEST_SIGNAL = 1 / 4


@dataclass(frozen=True)
class Processes:
    """Arrays are in the order of ascending frequency, with zeros for channels that are missing."""

    posterior_covariance: np.ndarray
    prior_covariance: np.ndarray
    #: What was fitted of the foreground, the signal and the noise; NaN for a term left out.
    settings: np.ndarray
    log_likelihood: float
    free_modes: float


def fit_processes(
    gram: Gram, frequency: np.ndarray, foreground: Kernel, signal: Kernel, noise: Setting
) -> Processes:
    """Maximise the marginal likelihood. Bright modes that no kernel describes are set free."""
    live = np.flatnonzero(gram.channel_weight)
    if gram.rank < FEWEST_CHANNELS - 1:
        raise InputError(
            f"gpr needs {FEWEST_CHANNELS} channels and pixels with data; select more, or use pca"
        )
    white = _Noise(1 / gram.channel_weight[live], noise)
    scales, bright = _Scales.of(gram, frequency[live]), len(foreground.terms())
    terms = scales.terms([*foreground.terms(), *signal.terms(), white], bright)
    fit = _settled(_Fit.of(gram, scales, dict(enumerate(terms)), bright, gram.empty))
    posterior = posterior_covariance(fit.kept, fit.whitener)
    _require_plausible(fit, posterior, is_held=noise is not None)
    matrices = np.zeros((2, len(frequency), len(frequency)))
    matrices[:, live[:, None], live] = posterior, fit.kept
    settings = [fit.values.get(n, [np.nan] * len(term.start)) for n, term in enumerate(terms)]
    likelihood = fit.whitener.log_likelihood(gram.root)
    return Processes(
        matrices[0], matrices[1], np.concatenate(settings), likelihood, fit.free.shape[1]
    )


@dataclass(frozen=True)
class _Noise(Kernel):
    profile: np.ndarray
    variance: Setting

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        return Covariance.of(np.diag(next(values) * self.profile))


@dataclass(frozen=True)
class _Fit:
    """The best ``terms``, by number; those below ``bright`` are foregrounds, as ``free`` are."""

    gram: Gram
    scales: "_Scales"
    terms: dict[int, Term]
    bright: int
    free: np.ndarray
    values: dict[int, list[float]]
    parts: dict[int, Covariance]
    converged: bool

    @classmethod
    def of(
        cls, gram: Gram, scales: "_Scales", terms: dict[int, Term], bright: int, free: np.ndarray
    ) -> "_Fit":
        known = Covariance(np.linalg.qr(free)[0] * _UNBOUNDED * np.sqrt(scales.total))
        search = Search(scales.frequency, gram.root, [*terms.values()], known)
        point, converged = search.best()
        values = {number: search.values(point, n) for n, number in enumerate(terms)}
        parts = {number: search.part(point, n) for n, number in enumerate(terms)}
        return cls(gram, scales, terms, bright, free, values, {-1: known} | parts, converged)

    def without(self, number: int | None = None) -> Whitener:
        """Of every part but one."""
        return Whitener(reduce(add, (part for n, part in self.parts.items() if n != number)))

    @cached_property
    def whitener(self) -> Whitener:
        """Of the whole."""
        return self.without()

    @cached_property
    def kept(self) -> np.ndarray:
        """The covariance of signal and noise."""
        return reduce(add, (part for n, part in self.parts.items() if n >= self.bright)).matrix()

    def undescribed(self) -> np.ndarray:
        """The shapes of the data that would stand out of the residual."""
        white, rank = self.whitener.matrix, self.gram.rank
        left = white.T @ (white @ self.gram.root)
        values, vectors = np.linalg.eigh(left.T @ self.kept @ left)
        values, vectors = values[::-1][:rank], vectors[:, ::-1]
        far_out = int((values > _MISFIT * max(values[rank // 4], 1)).sum())
        return self.gram.root @ vectors[:, : min(far_out, count_bright_modes(values, rank // 2))]

    def faint(self) -> int | None:
        """A fitted foreground term that cannot be told from signal.

        It must outshine the rest in some mode, and by more if it is as bright in several.
        """
        for number, term in reversed(self.terms.items()):
            if number < self.bright and term.kernel.is_unscaled():
                values = np.linalg.eigvalsh(self.without(number).whitened(self.parts[number]))
                if values[-1] < 2 * (values > values[-1] / 2).sum() - 1:
                    return number
        return None


def _settled(fit: _Fit) -> _Fit:
    """Fit again until no mode is left out of the model, and no term is idle."""
    for _ in range(_MOST_ROUNDS + fit.bright):
        terms, free = fit.terms, np.hstack([fit.free, extra := fit.undescribed()])
        if free.shape[1] > len(free) // 2:
            break
        if not extra.size:
            if (idle := fit.faint()) is None:
                if fit.converged:
                    return fit
                raise InputError(
                    "gpr's fit did not converge; give fewer kernels, or limits to their options"
                )
            terms = {number: term for number, term in terms.items() if number != idle}
        fit = _Fit.of(fit.gram, fit.scales, terms, fit.bright, free)
    raise InputError(
        "the data hold many bright modes that gpr's kernels do not describe; "
        "flag interference, give other kernels, or clean with pca first"
    )


def _require_plausible(fit: _Fit, posterior: np.ndarray, *, is_held: bool) -> None:
    """Held values can leave the best fit far from the data."""
    channels = len(posterior)
    misfit = np.sum(fit.whitener(fit.gram.root) ** 2) / (channels - fit.free.shape[1])
    if misfit > _MISFIT or (is_held and misfit < 1 / _MISFIT):
        raise InputError(
            f"the data vary {misfit:.2g} times as much as gpr's kernels and noise allow; "
            "leave their variances open"
        )
    if np.trace(np.linalg.solve(fit.kept, posterior)) > _MOST_LOST * channels:
        raise InputError(
            "gpr takes nearly every mode for foreground; "
            "leave the variances open, or give a smoother foreground kernel"
        )


@dataclass(frozen=True)
class _Scales:
    """The data's variance, that of their faint modes, and their channels."""

    total: float
    floor: float
    frequency: np.ndarray

    @classmethod
    def of(cls, gram: Gram, frequency: np.ndarray) -> "_Scales":
        values = np.linalg.svd(gram.root, compute_uv=False)[: gram.rank] ** 2
        total = values.sum() / len(frequency)
        if not total > 1e-26 * np.mean(gram.mean**2):
            raise InputError(
                "every spectrum is the same, so gpr has nothing to fit; check the data"
            )
        floor = np.median(values[len(values) // 2 :]) * len(values) / len(frequency)
        return cls(total, max(floor, 1e-20 * total), frequency)

    def terms(self, kernels: list[Kernel], bright: int) -> list[Term]:
        """With limits for what is left open, and a start for everything that is to be fitted."""
        terms = []
        for number, kernel in enumerate(kernels):
            usual = self._foreground(number) if number < bright else self._signal()
            usual["variance"] = np.divide(usual["variance"], self._size(kernel))
            settings, start = [], []
            for name, given in kernel.settings():
                low, first, high = usual.get(name, (None, np.mean(given or 0), None))
                settings.append(limits := (low, high) if given is None else given)
                start += [float(np.clip(first, *limits))] if isinstance(limits, tuple) else []
            terms.append(Term(kernel, settings, start))
        return terms

    def _foreground(self, number: int) -> dict[str, Any]:
        """The least, the first and the most to try. Later terms start fainter and rougher."""
        band = np.ptp(self.frequency)
        variance = self.floor * (self.total / self.floor) ** (2 / (2 + number))
        return {
            "variance": (1e-3 * self.floor, variance, 1e4 * self.total),
            "length": (_SHORTEST_FOREGROUND * band, 2 * band / 10**number, 100 * band),
            "index": (-12.0, -2.7, 6.0),
        }

    def _signal(self) -> dict[str, Any]:
        band, step = np.ptp(self.frequency), np.diff(self.frequency).min()
        return {
            "variance": (1e-4 * self.floor, self.floor, 1e6 * self.floor),
            "length": (step / 2, step, max(_LONGEST_SIGNAL * band, step)),
            "index": (-8.0, 0.0, 8.0),
        }

    def _size(self, kernel: Kernel) -> float:
        """The mean variance with 1 for each open setting: far from 1 only for a function."""
        guesses = {"variance": 1.0, "length": float(np.ptp(self.frequency)), "index": 0.0}
        values = (guesses[n] if s is None else float(np.mean(s)) for n, s in kernel.settings())
        if not kernel.is_unscaled():
            return 1.0
        return abs(kernel.at(self.frequency, values).matrix().diagonal().mean()) or 1.0
