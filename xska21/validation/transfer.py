"""The `transfer_function` verb: signal loss, measured by injecting mocks."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import solve, solve_each
from xska21.core.model import CUBES
from xska21.core.units import unit_of, whole_number
from xska21.core.verb import verb
from xska21.geometry.bands import monopole_of
from xska21.geometry.line import LineOfSight
from xska21.sky.signal import Signal
from xska21.stats.contents import beam_window
from xska21.stats.loss import LEAST_TRANSFER, cleaning_choices
from xska21.stats.plan import SpectrumKind
from xska21.validation.bench import Chain
from xska21.validation.experiment import Experiment, repeated_dims
from xska21.validation.injection import Component, Injector

# White noise fills every mode, so its loss settles in fewer mocks than the signal's.
_SIGNAL_MOCKS_PER_NOISE_MOCK = 5
# A bin has no signal to measure if the beam passes less than this share of its power, or if
# its own power is less than this share of what the mask leaks into it.
_LEAST_BEAM = 1e-4
_LEAST_OWN_POWER = 0.1


@verb(*CUBES, whole=repeated_dims)
def transfer_function(
    cleaned: xr.Dataset,
    /,
    kind: SpectrumKind = "spherical",
    *,
    n_mocks: int = 100,
    seed: int = 0,
    signal: Any = None,
    cross: Any = None,
    through: Chain | None = None,
    **options: Any,
) -> xr.Dataset:
    """The share of the signal's power that survived the cleaning of ``cleaned``.

    Each Gaussian mock M has the cube's beam and mask, and is added to the data X. The cleaning
    is fitted again, with the same choices, and T = P(clean(X + M) - clean(X), M) / P(M, M).

    Parameters
    ----------
    cleaned
        The Dataset that `clean` returned. It is gathered into the memory of each worker.
    kind, cross, **options
        As for the `pspec` that the result will correct. Splits all get the same mock. A catalogue
        gets mock galaxies G with its selection, and P(·, M) becomes P(·, G).
    through
        A function of a cube, such as ``lambda ds: ds.ska.smooth().ska.clean(n_modes=4)``, to
        repeat in place of the cleaning alone. Call the verb on the cube that it takes.
    n_mocks, seed
        How many mocks, and which. The result does not depend on chunks or workers.
    signal
        The mocks' spectrum: a function P(k) or P(k, μ), with k in 1/Mpc and P in the cube's
        unit squared times Mpc³; a spherical spectrum; or, by default, `~xska21.sky.HI`.

    Returns
    -------
    xarray.Dataset
        ``transfer``, NaN where less than 30% of the signal survives, or next to none passes
        the beam; its ``scatter`` from mock to mock; and ``noise_transfer``, the share of white
        noise that survives.

    References
    ----------
    Cunnington et al. (2023), MNRAS 523, 2453.
    """
    n_mocks, seed = whole_number(n_mocks, "n_mocks", least=1), whole_number(seed, "seed", least=0)
    if through is None and ("cleaning" not in cleaned.attrs or "FOREGROUND" not in cleaned):
        raise InputError(
            "transfer_function needs the whole Dataset that clean returned; clean the cube first"
        )
    experiment = Experiment.of(cleaned, kind, cross, through, options)
    source, result, plan, pairing = (
        experiment.source,
        experiment.result,
        experiment.plan,
        experiment.pairing,
    )
    model = Signal.of(signal, unit_of(source.SKY), cosmology_of(source))
    model.require_range(LineOfSight.of(source).redshift)
    injector = solve(Injector, model, experiment.bench())
    noisy = math.ceil(n_mocks / _SIGNAL_MOCKS_PER_NOISE_MOCK) if pairing.is_auto else 0
    counts = {"signal": n_mocks, "noise": noisy}
    jobs = [(component, seed, n) for component, count in counts.items() for n in range(count)]
    # A radial spectrum's window is NaN, and hides nothing.
    seen = ~(beam_window(plan, [result], once=bool(pairing.galaxies)) < _LEAST_BEAM)
    powers = solve_each(_inject, jobs, injector)
    solution = solve(_summarise, len(plan.shells), seen, n_mocks, *powers)
    loss = experiment.labelled(
        solution, dict.fromkeys(("transfer", "scatter", "noise_transfer"), u.one)
    )
    loss = loss.assign(cleaning_choices(result).data_vars)
    return loss.assign_attrs(cleaning=result.attrs.get("cleaning", "[]"), n_mocks=n_mocks)


def _inject(job: tuple[Component, int, int], injector: Injector) -> np.ndarray:
    return injector.powers(*job)


@dataclass(frozen=True)
class _Transfer:
    transfer: np.ndarray
    scatter: np.ndarray
    noise_transfer: np.ndarray


def _summarise(shells: int, seen: np.ndarray, n_mocks: int, *powers: np.ndarray) -> _Transfer:
    """Ratios of the mocks' mean powers.

    A higher multipole may vanish, so it gets no ratio to itself: it gets the change that
    cleaning makes in it, over the monopole.
    """
    first = np.arange(powers[0].shape[-1]) < shells

    monopole = partial(monopole_of, shells=shells)

    def ratios(mocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cross, own, raw = mocks.swapaxes(0, 1)
        change, own = np.where(first, cross, cross - own), monopole(own)
        total = own.mean(axis=0)
        total = np.where(total > _LEAST_OWN_POWER * monopole(raw).mean(axis=0), total, np.nan)
        ratio = change.mean(axis=0) / total
        spread = np.sqrt(((change - ratio * own) ** 2).sum(axis=0) / (len(mocks) - 1 or np.nan))
        return ratio, spread / total

    transfer, scatter = ratios(np.array(powers[:n_mocks]))
    trusted = np.where(monopole(seen & (transfer >= LEAST_TRANSFER)), 1.0, np.nan)
    noise = ratios(np.array(powers[n_mocks:]))[0] if powers[n_mocks:] else np.nan * transfer
    return _Transfer(transfer * trusted, scatter * trusted, noise)
