"""The `subtract_foregrounds` verb."""

from dataclasses import dataclass
from typing import Any, Literal

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.options import by_name
from xska21.core.threads import in_parallel
from xska21.core.units import in_units, unit_of, whole_number
from xska21.core.verb import verb
from xska21.sky.projection import Shell
from xska21.sky.signal import Signal
from xska21.stats.maps.fitting import Family, Lags, even_polynomial, extrapolate, polynomial_process
from xska21.stats.maps.reading import band_of, checked_maps
from xska21.stats.maps.smooth import ROUGH_SHAPES
from xska21.stats.maps.spectrum import LAGS, MATRIX, parts_of

# Each family, with the degrees among which the data choose.
_FAMILIES = {
    "polynomial": (even_polynomial, range(0, 14, 2)),
    "gp": (polynomial_process, range(2, 9)),
}
# By default the fit starts where the signal is under this share of its peak, but within
# these shares of the lags.
_NEGLIGIBLE, _STARTS = 0.02, np.array([0.1, 0.25])
_FEWEST_LAGS = 4
_STEPS_PER_SHAPE = 4
_HIGHEST_REDSHIFT = 6.0


@verb("spectrum")
def subtract_foregrounds(
    spectrum: xr.Dataset,
    /,
    method: Literal["polynomial", "gp"] = "polynomial",
    *,
    lag: Any = None,
    degree: int | None = None,
    signal: Any = None,
) -> xr.Dataset:
    """Fit the foregrounds at the long lags of a ``pspec("maps")``, and subtract them from all.

    The spectrum's ``drift``, which no smooth curve could follow, is subtracted with the fit.

    Parameters
    ----------
    spectrum
        The Dataset that ``pspec("maps")`` returned.
    method
        An even ``"polynomial"`` in lag; or ``"gp"``, a Gaussian process with the kernel
        c (Δν Δν' + b)^``degree``, whose c and b have the greatest marginal likelihood.
    lag
        The fit takes the lags beyond this, in Hz: one value, or one for each bin. By default it
        is where ``signal`` has fallen to 2%, but from a tenth to a quarter of the lags.
    degree
        By default the data of each bin choose it.
    signal
        As for `transfer_function`. Only its shape is used: for the default ``lag``, and for
        the error that comes of fitting its tail.

    Returns
    -------
    xarray.Dataset
        ``power`` is the residual; its ``error`` and ``covariance`` include the errors of the
        model. Also ``foreground`` and ``foreground_error``; and for each bin the ``degree``,
        the ``reduced_chi2``, and the lag that the fit lies ``beyond``.

    References
    ----------
    Elahi et al. (2023), arXiv:2308.08284.
    """
    ds = checked_maps(spectrum, "subtract_foregrounds")
    if "faint_covariance" not in ds or "drift" not in ds:
        raise InputError("the foregrounds are subtracted already; start from pspec('maps')")
    family, degrees = by_name(method, _FAMILIES, "method of subtraction")
    model = _model(ds, signal)
    start = _default_lag(ds.lag.values, model) if lag is None else _given_lag(lag, ds)
    fitted = int(np.sum(ds.lag.values > start.max()))
    if degree is not None:
        degree = whole_number(degree, "degree", least=degrees.start // 2)
        if degree % degrees.step:
            raise InputError(f"an even polynomial has no degree {degree}; give an even one")
        degrees = range(degree, degree + 2 * degrees.step, degrees.step)
    if not _within(degrees, fitted):
        raise InputError(
            f"the {fitted} lags beyond {start.max() / 1e6:.3g} MHz are too few to fit; "
            "give a smaller lag= or degree=, or use more channels"
        )
    solution = solve(_subtract, ds, family, degrees, model, start)
    unit, like = unit_of(ds.power), ds.power.data
    layout = {
        **dict.fromkeys(("power", "error", "foreground", "foreground_error"), (LAGS, unit)),
        "covariance": (MATRIX, unit**2),
        "reduced_chi2": (("ell",), u.one),
    }
    result = ds.drop_vars(["faint_covariance", "drift"])
    result = result.assign(parts_of(solution, layout, ds.sizes, like))
    result["degree"] = ("ell", part_of(solution, "degree", start.shape, like, int), {"units": "1"})
    return _marked(result.assign_coords(beyond=("ell", start, {"units": "Hz"})))


def _model(ds: xr.Dataset, signal: Any) -> np.ndarray:
    """The signal in the middle of the band, as (bin, step in k∥), in units of its variance."""
    line, model = band_of(ds)[1], Signal.of(signal, u.K, cosmology_of(ds))
    middle, steps = len(line.width) // 2, _STEPS_PER_SHAPE * len(line.width)
    # The default model's shape hardly changes with redshift, so it serves beyond its range too.
    redshift = min(line.redshift[middle], np.inf if signal is not None else _HIGHEST_REDSHIFT)
    shell = Shell(model, redshift, line.distance[middle], line.width[middle])
    spectrum = shell.spectrum(ds.ell.values, np.linspace(0, np.pi, steps + 1))
    return spectrum / np.fft.irfft(spectrum)[:, :1].clip(1e-300)


def _hidden(model: np.ndarray, shapes: int) -> np.ndarray:
    """The part of one bin's ``model`` in the bright shapes that their floor does not stand for."""
    edge, end = (_STEPS_PER_SHAPE * n for n in (shapes, shapes + ROUGH_SHAPES))
    return (model - model[edge:end].mean()) * (np.arange(len(model)) < edge)


def _default_lag(lags: np.ndarray, model: np.ndarray) -> np.ndarray:
    shape = np.fft.irfft(model)[:, : len(lags)]
    last = np.max((np.abs(shape) > _NEGLIGIBLE) * np.arange(len(lags)), axis=1)
    return lags[last.clip(*(_STARTS * len(lags)).astype(int).clip(1))]


def _given_lag(lag: Any, ds: xr.Dataset) -> np.ndarray:
    start, step = in_units(lag, "Hz", "lag"), ds.lag.values[1]
    if start.shape not in ((), ds.ell.shape) or not np.all(start >= 0):
        raise InputError("lag= must be one frequency, or one for each bin, none negative")
    if np.any((start > 0) & (start < 1e-3 * step)):
        raise InputError(f"lag={start.max():g} Hz is far under a channel; give it in Hz, or a unit")
    # A lag that is given as a whole number of channels is not itself beyond.
    return np.broadcast_to(start * (1 + 1e-9), ds.ell.shape).copy()


def _within(degrees: range, lags: int) -> range:
    """Those that so many lags can fit, with the next one; empty if there are none."""
    usable = [d for d in degrees if lags >= max(_FEWEST_LAGS, 1.5 * (d // degrees.step + 1))]
    return degrees[: len(usable) if len(usable) > 1 else 0]


def _marked(ds: xr.Dataset) -> xr.Dataset:
    text = ds.attrs["contents"].replace("foregrounds not cleaned", "foregrounds subtracted")
    loss = ds.attrs["signal_loss"].replace("not cleaned", "in the errors")
    return ds.assign(power=ds.power.assign_attrs(long_name=text)).assign_attrs(
        contents=text, signal_loss=loss
    )


@dataclass(frozen=True)
class _Residual:
    power: np.ndarray
    error: np.ndarray
    foreground: np.ndarray
    foreground_error: np.ndarray
    covariance: np.ndarray
    degree: np.ndarray
    reduced_chi2: np.ndarray


def _subtract(
    ds: xr.Dataset, family: Family, degrees: range, model: np.ndarray, start: np.ndarray
) -> _Residual:
    """A bin that has too few lags to fit is NaN, with a degree of -1."""
    ds, lag = dataset_to_host(ds), ds.lag.values
    power, drift, given = ds.power.values, ds.drift.values, ds.faint_covariance.values
    foreground, doubt = np.full((2, *power.shape), np.nan)
    covariance, chi2 = np.full(given.shape, np.nan), np.full(len(power), np.nan)
    degree, modes = np.full(len(power), -1), ds.mode_count.values

    def fit(n: int) -> None:
        has = np.flatnonzero(np.isfinite(power[n] + given[n].diagonal()))
        beyond, square = lag[has] > start[n], np.ix_(has, has)
        if usable := _within(degrees, beyond.sum()):
            even = (power[n] - drift[n])[has]
            hidden = _hidden(model[n], int(ds.bright_shapes.values[n]))
            shape, hidden = np.fft.irfft([model[n], hidden])[:, has]
            lags = Lags(has / has[-1], even, given[n][square], shape, hidden, beyond, modes[n])
            found = extrapolate(lags, family, usable)
            foreground[n, has], covariance[n][square] = found.foreground, found.covariance
            doubt[n, has] = found.foreground_covariance.diagonal()
            degree[n], chi2[n] = found.degree, found.reduced_chi2

    in_parallel(fit, range(len(power)))
    if (degree < 0).all():
        raise InputError("too few of the long lags have data to fit; give a smaller lag=")
    foreground += drift
    error = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    return _Residual(
        power - foreground, error, foreground, np.sqrt(doubt), covariance, degree, chi2
    )
