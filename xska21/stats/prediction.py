"""The `predict` verb: a model spectrum as it would be measured."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import beside
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import CUBES, ascending, measured
from xska21.core.units import unit_of
from xska21.core.verb import verb
from xska21.geometry.line import LineOfSight
from xska21.instrument.record import response_of
from xska21.sky.signal import Signal
from xska21.stats.estimator import Estimator
from xska21.stats.ideal import Columns, Ideal
from xska21.stats.pairing import Pairing, crossed_dims
from xska21.stats.plan import Plan, SpectrumKind
from xska21.stats.setup import Setup
from xska21.stats.spectrometer import Spectrometer


@verb(*CUBES, whole=crossed_dims)
def predict(
    cube: xr.Dataset,
    /,
    kind: SpectrumKind = "spherical",
    *,
    signal: Any = None,
    cross: Any = None,
    pixel_window: bool | None = None,
    loss: Callable[..., Any] | None = None,
    **options: Any,
) -> xr.Dataset:
    """What `pspec` would measure of a model, with no noise, and no loss to cleaning but ``loss``.

    The model goes through the cube's beam and channels, its mask and weights, and the bins.

    Parameters
    ----------
    cube
        The data. Only their coordinates, weights and gaps are used.
    signal
        `~xska21.sky.HI`, the default, which has a bias, Kaiser's term, fingers of God and shot
        noise; or any function P(k) or P(k, μ), with k in 1/Mpc.
    cross
        ``"split"``, or a catalogue. Then HI gives T̄ r (b + f μ²) (b_g + f μ²) P_m, with the
        catalogue's bias, correlation and dispersion; a function is the cross spectrum itself.
    pixel_window
        Also average over each pixel, as real maps and gridded galaxies do. Simulated ones do not.
        By default, only for a cube that `make_map` made.
    loss
        A function of k and μ that multiplies the model, such as a `~xska21.stats.BrokenLoss`.
        The result is then for a spectrum whose loss is not corrected.
    kind, **options
        As for `pspec`: ``bins``, ``k_perp``, ``k_par``, ``wedge``, ``weighted``, ``taper``.

    Returns
    -------
    xarray.Dataset
        ``power``; and, for an HI model, its ``omega_b``: Ω_HI b r at the mean redshift.
    """
    ds = ascending(cube)
    setup, pairing, model, ideal = prepared(ds, kind, signal, cross, pixel_window, loss, options)
    plan, line = setup.plan(), ideal.line
    data = measured(ds)
    solution = solve(_predict, setup, setup.shared(plan, data), pairing, ideal, data)
    sizes = plan.sizes(len(line.redshift))
    result = setup.labelled(
        sizes, plan.coords(), solution, {"power": model.unit * u.Unit(plan.measure)}, ds.SKY.data
    )
    if (omega_b := model.omega_b(line.redshift.mean())) is not None:
        result["omega_b"] = ((), beside(np.array(omega_b), ds.SKY.data), {"units": "1"})
    result.attrs |= {} if loss is None else {"signal_loss": "modelled"}
    return result.assign_attrs(contents="model, as it would be measured", nyquist=plan.nyquist)


def prepared(
    ds: xr.Dataset,
    kind: str,
    signal: Any,
    cross: Any,
    pixel_window: bool | None,
    loss: Callable[..., Any] | None,
    options: Mapping[str, Any],
) -> tuple[Setup, Pairing, Signal, Ideal]:
    """What a prediction for ascending ``ds`` needs, from the options of `predict`."""
    pairing, partner = Pairing.of(ds, cross)
    if partner:
        raise InputError("predict takes cross= as 'split' or a catalogue, not another cube")
    setup = Setup.of(ds, kind, pairing, **options)
    line, unit = LineOfSight.of(ds), unit_of(ds.SKY)
    population = pairing.galaxies.population if pairing.galaxies else None
    model = Signal.of(signal, unit, cosmology_of(ds), population)
    model.require_range(line.redshift)
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise InputError(
            "loss= must be a function of k and mu; fit one, as BrokenLoss.fit(transfer)"
        )
    power = model if loss is None else partial(_after_loss, model, loss)
    averaged = ds.attrs.get("pixels") == "averaged" if pixel_window is None else bool(pixel_window)
    ideal = Ideal(power, line, response_of(ds), 1 if pairing.galaxies else 2, averaged)
    return setup, pairing, model, ideal


def _after_loss(
    model: Signal, loss: Callable[..., Any], k: np.ndarray, mu: np.ndarray, redshift: np.ndarray
) -> np.ndarray:
    factor = np.asarray(loss(k, mu), float)
    if not (np.isfinite(factor) & (factor >= 0)).all():
        raise InputError(
            f"loss= must be finite and not negative from k = {k.min():.2g} to {k.max():.2g} / Mpc; "
            "extend it to that range"
        )
    return model(k, mu, redshift) * factor


@dataclass(frozen=True)
class _Prediction:
    power: np.ndarray


def _predict(
    setup: Setup, plan: Plan | None, pairing: Pairing, ideal: Ideal, ds: xr.Dataset
) -> _Prediction:
    def expected(estimator: Estimator) -> np.ndarray:
        return estimator.expected(ideal.power(estimator.plan, estimator.depths()))

    return _Prediction(_over_pairs(setup, plan, pairing, ds, expected))


def predict_columns(
    setup: Setup, pairing: Pairing, ideal: Ideal, ds: xr.Dataset, columns: Columns
) -> np.ndarray:
    """(bin, column): `predict` in 3-D for many models at once, from data in memory."""

    def expected(estimator: Estimator) -> np.ndarray:
        factors = estimator.expected_factors()
        found = ideal.transposed(estimator.plan, estimator.depths(), factors, columns)
        return np.where(estimator.empty.T, np.nan, found)

    return _over_pairs(setup, None, pairing, ds, expected)


def _over_pairs(
    setup: Setup,
    plan: Plan | None,
    pairing: Pairing,
    ds: xr.Dataset,
    function: Callable[[Estimator], np.ndarray],
) -> np.ndarray:
    fields, once = pairing.fields(ds), cache(function)
    meter = Spectrometer(setup, plan or setup.plan(), fields, pairing.pairs(len(fields)))
    return meter.mean(lambda estimator, _: once(estimator))
