"""The best fit to one spectrum, found from many starts, and what can be said of its errors."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import chi2

from xska21.sky.monopole import FlattenedGaussian
from xska21.validation.monopole.problem import Problem, Setup

_STARTS, _APART, _MOST_CALLS, _STEP = 8, 0.15, 200, 1e-6
# Noise alone gains this rarely from one set of parameters, and rarely enough from a search.
_FALSE_ALARM = 1e-4
# Another minimum is a rival if its χ² is so close, and it lies so many errors away.
_RIVAL_CHI2, _RIVAL_ERRORS = 4.0, 4.0
# The ionosphere starts from a quiet night.
_NIGHT = (0.025, 0.25)


@dataclass(frozen=True)
class _Minimum:
    places: np.ndarray
    misfit: float
    converged: bool


def fit_spectrum(
    setup: Setup, kelvin: np.ndarray, weight: np.ndarray, is_absolute: bool
) -> SimpleNamespace:
    """The variables of `fit_signal`. Unless ``is_absolute``, the residual sets the noise."""
    good = weight > 0
    if (dof := int(good.sum()) - setup.n_terms - len(setup.ranges)) < 1:
        return _unfitted(setup, np.where(good, kelvin, np.nan))
    data = np.where(good, kelvin, 0), np.sqrt(weight if is_absolute else weight / weight.max())
    problem, smooth = Problem(setup, *data), Problem(replace(setup, signal=None), *data)
    without = _descend(smooth, night := np.array(_NIGHT[: len(setup.layers)]))
    # With no signal in the fit, the ionosphere may stray far to stand in for one.
    anchors = [without.places, night] if setup.layers else [night]
    minima = [_descend(problem, at) for each in anchors for at in _starts(setup, smooth, each)]
    best = min(minima, key=lambda minimum: minimum.misfit)
    variance = 1.0 if is_absolute else max(best.misfit / dof, 1e-300)
    errors, correlation = _errors(problem, best.places, variance)
    count, parts = len(best.places), problem.parts(best.places)
    gain = (without.misfit - best.misfit) / variance
    constrained = _constrained(best, minima, errors[:count], variance)
    if own := count - len(setup.layers):
        constrained[:own] &= gain > chi2.isf(_FALSE_ALARM, own)
    measured = np.where(good, kelvin, np.nan)
    residual = measured - parts.foreground - parts.signal
    before = measured - smooth.parts(without.places).foreground
    return SimpleNamespace(
        **_named(setup, best.places, errors[:count]),
        measured=measured,
        signal=parts.signal,
        foreground=parts.foreground,
        residual=residual,
        foreground_residual=before,
        residual_rms=np.sqrt(np.nanmean(residual**2)),
        foreground_residual_rms=np.sqrt(np.nanmean(before**2)),
        coefficients=parts.coefficients,
        coefficients_error=errors[count:],
        correlation=correlation[:count, :count],
        constrained=constrained,
        converged=best.converged,
        chi2=best.misfit if is_absolute else np.nan,
        dof=dof,
        pte=chi2.sf(best.misfit, dof) if is_absolute else np.nan,
        delta_chi2=gain,
    )


def _unfitted(setup: Setup, measured: np.ndarray) -> SimpleNamespace:
    """Too few channels are left."""
    count = len(setup.ranges)
    blank = np.full(count, np.nan)
    curves = ("signal", "foreground", "residual", "foreground_residual")
    numbers = ("residual_rms", "foreground_residual_rms", "chi2", "pte", "delta_chi2")
    return SimpleNamespace(
        **_named(setup, blank, blank),
        **dict.fromkeys(curves, measured * np.nan),
        **dict.fromkeys(numbers, np.nan),
        **dict.fromkeys(("coefficients", "coefficients_error"), np.full(setup.n_terms, np.nan)),
        measured=measured,
        correlation=np.outer(blank, blank),
        constrained=np.zeros(count, bool),
        converged=False,
        dof=0,
    )


def _named(setup: Setup, places: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
    found = {}
    for each, place, error in zip(setup.ranges, places, errors, strict=True):
        low, high = each.limits
        found[each.label] = low + (high - low) * place
        found[f"{each.label}_error"] = (high - low) * error
    return found


def _descend(problem: Problem, start: np.ndarray) -> _Minimum:
    if not len(start):
        return _Minimum(start, float(np.sum(problem.residual(start) ** 2)), True)
    # SciPy's differences are a share of the value, so the places are moved clear of zero.
    found = least_squares(
        lambda moved: problem.residual(moved - 1),
        start.clip(1e-4, 1 - 1e-4) + 1,
        bounds=(1, 2),
        diff_step=_STEP,
        max_nfev=_MOST_CALLS,
        ftol=1e-7,
        gtol=1e-14,
    )
    return _Minimum(found.x - 1, 2 * found.cost, found.success)


def _starts(setup: Setup, smooth: Problem, layers: np.ndarray) -> list[np.ndarray]:
    """The signal's examples that best explain what foregrounds cannot, and are not alike."""
    if setup.signal is None:
        return [layers]
    places, curves = setup.signal.examples()
    absorbed = np.linalg.qr(_slopes(smooth, layers))[0]
    curves = curves * (smooth.root_weight * smooth.parts(layers).transmission)
    curves -= curves @ absorbed @ absorbed.T
    overlap, norm = curves @ smooth.residual(layers), np.sum(curves**2, axis=1).clip(1e-300)
    scale, first = np.ones(len(places)), setup.signal.ranges[:1]
    if isinstance(setup.signal.model, FlattenedGaussian) and first and first[0].name == "amplitude":
        depth, (low, high) = first[0].at(places[:, 0]), first[0].limits
        best = np.clip(depth * overlap / norm, low, high)
        scale = np.divide(best, depth, out=scale, where=depth != 0)
        places = np.column_stack([(best - low) / (high - low), places[:, 1:]])
    chosen: list[np.ndarray] = []
    for place in places[np.argsort(scale**2 * norm - 2 * scale * overlap)]:
        # The first three parameters shape the signal most, and so set which minimum is reached.
        if all(np.abs(place - other)[:3].max() > _APART for other in chosen):
            chosen.append(place)
        if len(chosen) == _STARTS or not len(place):
            break
    return [np.r_[place, layers] for place in chosen]


def _slopes(problem: Problem, places: np.ndarray) -> np.ndarray:
    """(channel, parameter): the weighted model's change with each place, and each coefficient."""
    parts, columns = problem.parts(places), []
    for nudge in 10 * _STEP * np.eye(len(places)):
        low, high = (places - nudge).clip(0, 1), (places + nudge).clip(0, 1)
        below, above = (problem.residual(at, parts.coefficients) for at in (low, high))
        columns.append((below - above) / (high - low).sum())
    return np.column_stack([*columns, parts.slopes])


def _errors(problem: Problem, places: np.ndarray, variance: float) -> tuple[np.ndarray, np.ndarray]:
    """With their correlations, from the curvature. What has no effect gets a vast error."""
    slopes = _slopes(problem, places)
    scale = np.linalg.norm(slopes, axis=0).clip(1e-100)
    _, strengths, directions = np.linalg.svd(slopes / scale, full_matrices=False)
    spread = directions.T / strengths.clip(1e-14)
    sizes = np.linalg.norm(spread, axis=1)
    return np.sqrt(variance) * sizes / scale, spread @ spread.T / np.outer(sizes, sizes)


def _constrained(
    best: _Minimum, minima: list[_Minimum], errors: np.ndarray, variance: float
) -> np.ndarray:
    """Whether each parameter is two errors inside its limits, and has no rival value."""
    constrained = np.minimum(best.places, 1 - best.places) > 2 * errors
    for other in minima:
        if other.misfit - best.misfit < _RIVAL_CHI2 * variance:
            constrained &= np.abs(other.places - best.places) <= _RIVAL_ERRORS * errors + _STEP
    return constrained & best.converged
