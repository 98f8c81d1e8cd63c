"""The `to_cylindrical` verb."""

import json
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.units import unit_of
from xska21.core.verb import verb
from xska21.geometry.bands import Reach, bin_edges, bin_index, indicator
from xska21.geometry.modes import cosine_matrix, mirror_counts
from xska21.stats.maps.reading import band_of, checked_maps
from xska21.stats.maps.spectrum import parts_of

_WAVENUMBER = "1 / Mpc"
_PLANE = ("k_perp", "k_par")
# The far end of the band over the near one. One multipole spans this ratio in k⊥.
_DEEPEST = 2.0


@verb("spectrum")
def to_cylindrical(spectrum: xr.Dataset, /, *, bins: Any = None) -> xr.Dataset:
    """P(k⊥, k∥) from a ``pspec("maps")``: r² Y ∫ C_ℓ(Δν) cos(k∥ Y Δν) dΔν, at k⊥ = ℓ / r.

    Parameters
    ----------
    spectrum
        What ``pspec("maps")`` or `subtract_foregrounds` returned. Lags up to half the band are
        used, which gives the modes that the cube itself has.
    bins
        A count, or edges in 1/Mpc, along the line of sight. Those across it are the multipoles'.

    Returns
    -------
    xarray.Dataset
        A cylindrical spectrum, with the ``covariance`` between the bins of each k⊥.
    """
    ds = checked_maps(spectrum, "to_cylindrical")
    frequency, line = band_of(ds)
    if line.distance.max() > _DEEPEST * line.distance.min():
        raise InputError(
            f"distances differ by over {_DEEPEST:g} times along this band, so a multipole has no "
            "one wavenumber; measure a narrower band"
        )
    share = 1 / (line.distance**2 * line.width)
    distance = np.exp(np.average(np.log(line.distance), weights=share))
    width, last = np.average(line.width, weights=share), min(ds.sizes["lag"] - 1, len(share) // 2)
    k, count = np.pi / (width * last) * np.arange(last + 1), mirror_counts(2 * last)
    edges = bin_edges(bins, Reach(0.0, k[1], k[-1]), _WAVENUMBER, 12)
    members = indicator(bin_index(k, edges), len(edges) - 1).toarray() * count
    if not members.any():
        raise InputError(f"no mode lies within the bins; these data reach {k[-1]:.3g} / Mpc")
    modes = members.sum(axis=1)
    average = members / np.where(modes > 0, modes, np.nan)[:, None]
    transform = _Transform(
        average @ cosine_matrix(2 * last) / share.mean(),
        modes / count.sum(),
        frequency,
        np.log(line.distance / np.interp(frequency.mean(), frequency, line.distance)),
    )
    unit, sizes = unit_of(ds.power) * u.Mpc**3 / u.sr, {"k_perp": ds.sizes["ell"]}
    layout = {
        **{name: (_PLANE, unit) for name in ("power", "error", "noise") if name in ds},
        **dict.fromkeys(("mode_count", "beam_window"), (_PLANE, u.one)),
        "covariance": ((*_PLANE, "k_par_2"), unit**2),
    }
    sizes |= dict.fromkeys(("k_par", "k_par_2"), len(modes))
    variables = parts_of(solve(_transform, ds, transform), layout, sizes, ds.power.data)
    variables["power"].attrs["long_name"] = ds.attrs["contents"]
    along = np.where(modes > 0, average @ k, (edges[1:] + edges[:-1]) / 2)
    across = {f"k_perp{end}": ds[f"ell{end}"].values / distance for end in ("", "_lower", "_upper")}
    coords = {name: ("k_perp", values) for name, values in across.items()}
    coords |= {"k_par_lower": ("k_par", edges[:-1]), "k_par_upper": ("k_par", edges[1:])}
    coords |= {dim: (dim, along) for dim in ("k_par", "k_par_2")}
    result = xr.Dataset(
        variables, {k: (*axis, {"units": _WAVENUMBER}) for k, axis in coords.items()}, ds.attrs
    )
    estimator = json.loads(ds.attrs["estimator"]) | {"kind": "cylindrical from maps"}
    return result.assign_coords(
        {k: v.variable for k, v in ds.coords.items() if not v.ndim}
    ).assign_attrs(
        kind="cylindrical",
        estimator=json.dumps(estimator, sort_keys=True),
        nyquist=float(min(ds.attrs["nyquist"] / distance, k[-1])),
    )


@dataclass(frozen=True)
class _Transform:
    """From lags to bins; each bin's share of the modes; and ln r, less that at mid-band."""

    matrix: np.ndarray
    share: np.ndarray
    frequency: np.ndarray
    log_distance: np.ndarray


@dataclass(frozen=True)
class _Plane:
    power: np.ndarray
    error: np.ndarray
    noise: np.ndarray
    covariance: np.ndarray
    mode_count: np.ndarray
    beam_window: np.ndarray


def _transform(ds: xr.Dataset, transform: _Transform) -> _Plane:
    ds = dataset_to_host(ds)
    # Labels cannot wait for the flags, so k⊥ and r² are the whole band's wherever its data lie.
    shift = 2 * np.interp(ds.mean_frequency.item(), transform.frequency, transform.log_distance)
    rings = [_ring(ds.isel(ell=n), transform.matrix, shift) for n in range(ds.sizes["ell"])]
    power, noise, covariance = map(np.array, zip(*rings, strict=True))
    return _Plane(
        power,
        np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(0)),
        noise,
        covariance,
        np.outer(ds.mode_count.values * ds.pair_count.values[0], transform.share).round(6),
        np.outer(ds.beam_window.values, np.where(transform.share > 0, 1.0, np.nan)),
    )


def _ring(ds: xr.Dataset, matrix: np.ndarray, shift: float) -> tuple[np.ndarray, ...]:
    """The power, the noise and the covariance at one k⊥."""
    power, covariance, used = ds.power.values, ds.covariance.values, matrix.shape[1]
    has = np.flatnonzero(np.isfinite(power + covariance.diagonal()))
    if len(has) < 2:
        return np.nan * matrix[:, 0], np.nan * matrix[:, 0], np.nan * (matrix @ matrix.T)
    # A lag that no pair of channels has is interpolated, and may be as wrong as its neighbours
    # are apart.
    filling = np.array([np.interp(np.arange(used), has, row) for row in np.eye(len(has))]).T
    lost = np.setdiff1d(np.arange(used), has)
    after = np.searchsorted(has, lost).clip(1, len(has) - 1)
    doubts = list(matrix.T[lost] * np.diff(power[has])[after - 1, None])
    matrix = matrix @ filling
    found = matrix @ power[has]
    doubts += [shift * found, matrix @ ds.get("drift", 0 * ds.power).values[has]]
    spread = matrix @ covariance[np.ix_(has, has)] @ matrix.T + np.transpose(doubts) @ doubts
    return found, matrix @ ds.get("noise", 0 * ds.power).values[has], spread
