"""The `fit_tec` and `fit_screen` verbs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xska21.calibration.arrays.dispersion import FEWEST_CHANNELS, fit_phases
from xska21.calibration.arrays.screens import MOST_POINTS, neighbourhoods, predict_screen
from xska21.core.backend import beside, to_host
from xska21.core.errors import InputError
from xska21.core.gains import gains_in
from xska21.core.options import Number
from xska21.core.threads import as_task
from xska21.core.timing import seconds_of
from xska21.core.units import checked_frequency, in_units
from xska21.core.verb import verb
from xska21.core.visibilities import PHASE_CENTRE, POSITION, site_of
from xska21.geometry.frames import to_vectors
from xska21.instrument.feeds import has_leakage
from xska21.instrument.ionosphere import HEIGHT, TEC_PER_RADIAN, pierce_points
from xska21.instrument.rotation import ground_axes

_TECU = "1e16 m-2"
_SLOPES = (1.2, 1.5, 5 / 3, 1.8, 1.9, 1.97)


@verb("gains", "visibilities", whole=lambda _: ["polarization"])
def fit_tec(
    gains: xr.Dataset,
    /,
    *,
    clock: bool = True,
    offset: bool = True,
    reference: str | None = None,
    max_tec: float = 2.0,
) -> xr.Dataset:
    """The ionosphere's total electron content over each antenna, from the phases of its gains.

    The phase is −8.45 × 10⁹ TEC / ν + 2π ν × clock + offset, and may wrap any number of times.
    The three are told apart only by their curvature, so a wide band is needed to fit them all.

    Parameters
    ----------
    gains
        A table of gains, or calibrated visibilities. Any further dimension, such as
        ``direction``, is kept.
    clock, offset
        Whether each antenna also has a delay, and a constant phase.
    reference
        The antenna to which all is relative; by default the first with most solutions.
    max_tec
        The largest difference that is looked for, in TEC units.

    Returns
    -------
    xarray.Dataset
        ``tec`` in units of 10¹⁶ m⁻² and ``clock`` in seconds, with ``tec_error`` and
        ``clock_error`` from the scatter about the fit. They are NaN where under eight channels
        have a gain.
    """
    if "gain" not in gains:
        raise InputError("the visibilities have no gains; calibrate them first")
    gain = gains_in(_with_loaded_labels(gains)).sortby("antenna_name")
    if gain.sizes.get("frequency", 0) < FEWEST_CHANNELS:
        raise InputError(f"TEC needs gains in {FEWEST_CHANNELS} channels or more")
    gain = gain.sortby("frequency")
    if "jones" in gain.indexes:
        gain = gain.sel(jones=[name for name in gain.jones.values if not has_leakage([name])])
    host = gain.copy(data=to_host(gain.data))
    merit = host.notnull().sum(set(gain.dims) - {"antenna_name"})
    if reference is not None:
        if reference not in gain.antenna_name.values:
            raise InputError(f"the gains have no reference antenna {reference!r}; choose another")
        merit = xr.DataArray(gain.antenna_name.values == reference, dims="antenna_name")
    fit = partial(
        fit_phases,
        frequency=checked_frequency(gain.frequency),
        most=Number(least=0, most=100)(max_tec, "max_tec"),
        clock=bool(clock),
        offset=bool(offset),
    )
    units = {"tec": _TECU, "tec_error": _TECU, "clock": "s", "clock_error": "s"}
    inputs = [(host, ["antenna_name", "frequency"]), (merit, ["antenna_name"])]
    found = _each(partial(_relative, fit), inputs, dict.fromkeys(units, ("antenna_name",)), {})
    return _labelled(found, units, gain).sel(antenna_name=gains.antenna_name.values)


def _relative(fit: Callable[..., np.ndarray], gains: np.ndarray, merit: np.ndarray) -> Any:
    found = fit(gains * gains[merit.argmax()].conj())
    found[:, merit.argmax()] *= 0
    return tuple(found)


@verb("screen")
def fit_screen(
    tec: xr.Dataset, /, *, ra: Any, dec: Any, height: Any = HEIGHT, slope: float | None = None
) -> xr.Dataset:
    """Predict the TEC in other directions, by a Gaussian process on a thin layer at each time.

    Parameters
    ----------
    tec
        What `fit_tec` gives, along ``direction`` with the coordinates ``ra`` and ``dec``; or
        for the phase centre alone. Feeds are averaged.
    ra, dec
        The directions to predict, in ICRS degrees.
    height
        Of the layer, in metres.
    slope
        Of the structure function, which is 5/3 for Kolmogorov turbulence. By default it is fitted.

    Returns
    -------
    xarray.Dataset
        ``tec`` and ``tec_error`` along the new ``direction``, relative to the same antenna. Each
        time has its ``slope`` and its ``diffractive_scale`` at 150 MHz, in metres.
    """
    tec = _with_directions(_with_loaded_labels(tec)).sortby("antenna_name")
    values, error = (tec[k].copy(data=to_host(tec[k].data)) for k in ("tec", "tec_error"))
    if "jones" in values.dims:
        weight = (error.clip(1e-12) ** -2).where(np.isfinite(values)).fillna(0)
        total = weight.sum("jones").where(weight.any("jones"))
        values, error = (values * weight).sum("jones") / total, (total**-0.5).where(total < 1e23, 0)
    wanted = np.broadcast_arrays(*(np.ravel(in_units(a, "deg", "ra and dec")) for a in (ra, dec)))
    if not (np.isfinite(wanted[0]).all() and (np.abs(wanted[1]) <= 90).all() and wanted[0].size):
        raise InputError("ra and dec must be finite degrees, with dec within ±90")
    positions = np.column_stack([tec[key].values for key in POSITION])
    predict = partial(
        _at_one_time,
        positions,
        neighbourhoods(positions, tec.sizes["direction"]),
        [to_vectors(*(in_units(tec[k], "deg", k) for k in ("ra", "dec"))), to_vectors(*wanted)],
        Number("m", least=5e4)(height, "height"),
        _SLOPES if slope is None else [Number(above=0, most=1.99)(slope, "slope")],
    )
    axes = xr.DataArray(ground_axes(seconds_of(tec), site_of(tec)), dims=("time", "axis", "icrs"))
    known, new = ["antenna_name", "direction"], ("antenna_name", "target")
    outputs = {"tec": new, "tec_error": new, "diffractive_scale": (), "slope": ()}
    inputs = [(values, known), (error, known), (axes, ["axis", "icrs"])]
    found = _each(predict, inputs, outputs, {"target": len(wanted[0])}).rename(target="direction")
    units = {"tec": _TECU, "tec_error": _TECU, "diffractive_scale": "m", "slope": "1"}
    angles = {
        k: ("direction", 1 * a, {"units": "deg"})
        for k, a in zip(("ra", "dec"), wanted, strict=True)
    }
    return _labelled(found, units, tec.tec).assign_coords(angles)


def _with_loaded_labels(ds: xr.Dataset) -> xr.Dataset:
    """``Dataset.chunk`` makes even coordinates lazy."""
    lazy = {name: values.variable for name, values in ds.coords.items() if values.chunks}
    return ds.assign_coords({k: v.compute(scheduler="synchronous") for k, v in lazy.items()})


def _with_directions(tec: xr.Dataset) -> xr.Dataset:
    if not {"ra", "dec"} <= tec.coords.keys() and set(PHASE_CENTRE) <= tec.coords.keys():
        tec = tec.assign_coords(ra=tec.phase_ra, dec=tec.phase_dec)
    if lacking := [
        k for k in ("ra", "dec", "tec_error", "time", *POSITION) if k not in tec.variables
    ]:
        raise InputError(f"a screen needs {', '.join(lacking)}; add that to what fit_tec gives")
    for dim in {"time", "direction"} - set(tec.dims):
        tec = tec.expand_dims(dim)
    if not {*tec.ra.dims, *tec.dec.dims} <= {"direction"}:
        raise InputError("ra and dec must run along direction; select the times of one field")
    if (count := tec.sizes["direction"]) > MOST_POINTS // 4:
        raise InputError(f"{count} directions are over the limit of {MOST_POINTS // 4}")
    return tec.assign_coords(
        {k: tec[k].variable.set_dims({"direction": count}) for k in ("ra", "dec")}
    )


def _at_one_time(
    positions: np.ndarray,
    groups: np.ndarray,
    directions: list[np.ndarray],
    height: float,
    slopes: Sequence[float],
    tec: np.ndarray,
    error: np.ndarray,
    axes: np.ndarray,
) -> tuple[Any, ...]:
    (places, known, slant), (_, new, new_slant) = (
        pierce_points(positions, each @ axes.T, height) for each in directions
    )
    found = predict_screen(tec / slant, error / slant, places, groups, (known, new), slopes)
    if found is None:
        return *np.full((2, len(places), len(new)), np.nan), np.nan, np.nan
    scale = (TEC_PER_RADIAN**2 / found.structure) ** (1 / found.slope)
    slant = np.where(directions[1] @ axes[2] > 0, new_slant, np.nan)
    return found.tec * slant, found.error * slant, scale, found.slope


def _each(
    function: Callable[..., Any],
    inputs: list[tuple[xr.DataArray, list[str]]],
    outputs: dict[str, tuple[str, ...]],
    sizes: dict[str, int],
) -> xr.Dataset:
    """``function`` of the given axes of each input, at every step along the others."""
    meta = (np.empty(0),) * len(outputs)
    found = xr.apply_ufunc(
        partial(as_task, function),
        *(array for array, _ in inputs),
        input_core_dims=[dims for _, dims in inputs],
        output_core_dims=list(outputs.values()),
        vectorize=True,
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": sizes, "allow_rechunk": True, "meta": meta},
    )
    return xr.Dataset(dict(zip(outputs, found, strict=True)))


def _labelled(found: xr.Dataset, units: dict[str, str], like: xr.DataArray) -> xr.Dataset:
    found = found.transpose("time", "antenna_name", ..., missing_dims="ignore")
    return found.assign(
        {k: (v.dims, beside(v.data, like.data), {"units": units[str(k)]}) for k, v in found.items()}
    )
