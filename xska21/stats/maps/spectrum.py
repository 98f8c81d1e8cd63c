"""What ``pspec("maps")`` returns."""

from dataclasses import dataclass, replace
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import beside, dataset_to_host, to_host
from xska21.core.errors import InputError
from xska21.core.graph import computed, part_of, solve
from xska21.core.model import measured
from xska21.core.units import label
from xska21.stats.contents import beam_window, contents
from xska21.stats.loss import on_bins
from xska21.stats.maps.lags import lattice_of
from xska21.stats.maps.measuring import LagMeter
from xska21.stats.noise import WhiteNoise
from xska21.stats.pairing import Pairing
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup

_MOST_COVARIANCES = 2**26
LAGS, MATRIX = ("ell", "lag"), ("ell", "lag", "lag_2")


def maps_spectrum(
    setup: Setup,
    plan: Plan,
    pairing: Pairing,
    fields: list[xr.Dataset],
    unit: u.UnitBase,
    known: Any,
    transfer: xr.Dataset | None,
) -> xr.Dataset:
    """C_ℓ(Δν), from the ``setup`` and ``plan`` of the angular spectrum and the ``known`` noise."""
    if transfer is not None:
        raise InputError("the maps spectrum takes no transfer=; use pspec('cylindrical')")
    sizes, coords = _axes(plan, fields[0])
    if isinstance(known, xr.Dataset):
        known = on_bins(known, "noise", {dim: sizes[dim] for dim in LAGS}, coords)
    inputs = [known, *map(measured, fields)]
    if not any(map(is_dask_collection, fields)):
        inputs = [*map(computed, inputs)]
    solution = solve(_measure, setup, setup.shared(plan, *inputs), pairing, *inputs)
    like = fields[0].SKY.data
    layout = {
        **dict.fromkeys(("power", "error", "drift"), (LAGS, unit)),
        **({} if known is None else {"noise": (LAGS, unit)}),
        **dict.fromkeys(("covariance", "faint_covariance"), (MATRIX, unit**2)),
        **dict.fromkeys(("mode_count", "bright_shapes"), (("ell",), u.one)),
        "pair_count": (("lag",), u.one),
        "mean_frequency": ((), u.Hz),
    }
    spectrum = replace(setup, kind="maps").labelled(sizes, coords, solution, {}, like)
    spectrum = spectrum.assign(parts_of(solution, layout, sizes, like))
    window = beam_window(plan, fields, once=bool(pairing.galaxies)).mean(axis=0)
    spectrum["beam_window"] = ("ell", beside(window, like), {"units": "1"})
    state = contents(
        fields,
        crossed=not pairing.is_auto,
        less_noise=known is not None,
        transfer=False,
        restored=False,
    )
    spectrum.power.attrs["long_name"] = state["contents"]
    low, high = fields[0].frequency.values[[0, -1]].tolist()
    band = {"lowest_frequency": low, "highest_frequency": high, "nyquist": plan.nyquist}
    return spectrum.assign_attrs(state | band)


def parts_of(solution: Any, layout: Any, sizes: Any, like: Any) -> dict[str, xr.Variable]:
    """The parts of ``solution`` to which ``layout`` gives dimensions and a unit."""
    return {
        name: xr.Variable(
            dims, part_of(solution, name, [sizes[d] for d in dims], like), {"units": label(unit)}
        )
        for name, (dims, unit) in layout.items()
    }


def _axes(plan: Plan, cube: xr.Dataset) -> tuple[dict[str, int], dict[str, xr.Variable]]:
    places, step = lattice_of(cube)
    lags, bins = int(places[-1]) + 1, len(plan.bins)
    if bins * lags**2 > _MOST_COVARIANCES:
        raise InputError(
            f"{bins} bins of {lags} lags have over {_MOST_COVARIANCES:,} covariances; "
            "select a narrower band, or use fewer bins"
        )
    coords = {dim: xr.Variable(dim, step * np.arange(lags), {"units": "Hz"}) for dim in MATRIX[1:]}
    return dict(zip(MATRIX, (bins, lags, lags), strict=True)), plan.coords() | coords


@dataclass(frozen=True)
class _Measurement:
    power: np.ndarray
    error: np.ndarray
    drift: np.ndarray
    noise: np.ndarray
    covariance: np.ndarray
    faint_covariance: np.ndarray
    mode_count: np.ndarray
    bright_shapes: np.ndarray
    pair_count: np.ndarray
    mean_frequency: float


def _measure(
    setup: Setup, plan: Plan | None, pairing: Pairing, known: Any, *cubes: xr.Dataset
) -> _Measurement:
    fields = pairing.fields(*map(dataset_to_host, cubes))
    meter = LagMeter(setup, plan or setup.plan(), fields, pairing.pairs(len(fields)))
    (power, drift), (covariance, faint) = meter.power(), meter.covariances()
    noise = np.zeros_like(power) if known is None else _noise(known, meter, fields[0])
    error = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(0))
    shares = meter.channel[lattice_of(fields[0])[0]] ** 2
    return _Measurement(
        power - noise,
        np.where(np.isnan(power), np.nan, error),
        drift,
        noise,
        covariance,
        faint,
        meter.mode_count.round(6),
        meter.bright_shapes,
        (meter.pairs / meter.channel.max() ** 2).round(6),
        np.average(fields[0].frequency.values, weights=shares),
    )


def _noise(known: Any, meter: LagMeter, cube: xr.Dataset) -> np.ndarray:
    """What `known_noise` returned, as (bin, lag). Unless it was measured, it is at zero lag."""
    if isinstance(known, xr.Dataset):
        return to_host(known.power.data)
    noise = np.zeros((len(meter.plan.bins), len(meter.channel)))
    if isinstance(known, WhiteNoise):
        variance = known.variance_in(cube, meter.plan.dims)
        noise[:, 0] = meter.deepest.white_level(variance.reshape(len(variance), -1))
    else:
        noise[:, 0] = np.average(known, axis=0, weights=meter.channel[lattice_of(cube)[0]] ** 2)
    return noise
