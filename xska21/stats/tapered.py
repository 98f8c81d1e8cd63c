"""The Tapered Gridded Estimator: the angular spectrum between channels, straight from visibilities.

References
----------
Choudhuri et al. (2016), MNRAS 463, 4093; Bharadwaj et al. (2019), MNRAS 483, 5694.
"""

import json
import math
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import astropy.units as u
import ducc0
import numpy as np
import xarray as xr
from scipy.constants import speed_of_light

from xska21.core.celestial import local_axes
from xska21.core.coordinates import grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import ascending
from xska21.core.options import Model, Number, built, by_name
from xska21.core.threads import shares
from xska21.core.units import kelvin_per
from xska21.geometry.bands import Reach, bin_edges
from xska21.geometry.frames import to_angles
from xska21.geometry.gridding import Field
from xska21.geometry.planes import Planes
from xska21.instrument.aperture import (
    cross_lengths,
    flux_unit,
    is_steady,
    middle_pointing,
    primary_fwhm,
)
from xska21.instrument.rotation import Aim
from xska21.stats.maps.lags import lattice_of
from xska21.stats.maps.spectrum import LAGS, MATRIX, parts_of
from xska21.stats.tapered_sums import Taper

_WIDTH_PER_FWHM = 1 / math.sqrt(math.log(16))
# The field in widths of the widest Gaussian, and the reach of a kernel in its standard deviations.
_FIELD, _KERNEL = 6.4, 5.5
# Cells along a side of the grid: by default, and at all.
_USUAL_CELLS, _MOST_CELLS = 256, 2048
_MOST_VALUES, _MOST_COVARIANCES = 2**27, 2**26


@dataclass(frozen=True)
class _Options(Model):
    fraction: Annotated[float, Number(least=0.2, most=2)] = 0.8
    cross: Annotated[str | None, lambda given, _: by_name(given, {"time": "time"}, "cross")] = None


def tapered_spectrum(data: xr.Dataset, *, bins: Any = None, **options: Any) -> xr.Dataset:
    """C_ℓ(Δν) of visibilities, as ``pspec("maps")`` gives it, but free of the beam and of noise.

    Parameters
    ----------
    data
        Visibilities of one field, whose coordinates give the primary beam.
    bins
        A count, or edges in multipole.
    **options
        ``fraction``, the taper's width over the beam's (0.8); and ``cross="time"``, to multiply
        interleaved times instead of leaving out each visibility's product with itself.
    """
    chosen, ds = built(_Options, options, "the tge spectrum"), ascending(data)
    if (fwhm := primary_fwhm(ds)) is None:
        raise InputError(
            "the tge spectrum needs the primary beam; assign the coordinate beam_fwhm in degrees, "
            "or antenna_diameter in metres"
        )
    if not is_steady(axes := Aim.of(ds).field, fwhm):
        raise InputError("the beam moves over the sky; select one field, or a shorter drift")
    if chosen.cross:
        if ds.sizes["time"] < 2:
            raise InputError("cross='time' needs two times or more; leave it out")
        ds = ds.assign_coords(split_number=("time", np.arange(ds.sizes["time"]) % 2))
    taper, step = _taper(ds, np.radians(fwhm) * _WIDTH_PER_FWHM, bins, chosen)
    channels, turns = len(fwhm), local_axes(*to_angles(middle_pointing(axes))) @ axes.mT
    limits = 0.0, 0.5 / taper.field.step[0]
    planes = Planes(shares(channels, channels), math.prod(taper.field.shape), turns, limits)
    return _labelled(ds, solve(taper.measure, planes.sum(ds, taper.images)), taper, step, chosen)


def _taper(ds: xr.Dataset, width: np.ndarray, bins: Any, chosen: _Options) -> tuple[Taper, float]:
    """The estimator, and the Hz from one lag to the next."""
    frequency, fraction, flux = ds.frequency.values, chosen.fraction, flux_unit(ds)
    places, step = lattice_of(ds) if len(frequency) > 1 else (np.zeros(1, int), 0.0)
    side = _FIELD * width.max() * max(math.hypot(1, fraction), math.sqrt(2) * fraction)
    # The standard deviation of the taper's kernel, as a multipole.
    blur = math.sqrt(2) / (fraction * width.min())
    seen = 2 * np.pi * cross_lengths(ds) * frequency.mean() / speed_of_light
    lowest = max(seen.min() - blur, blur)
    highest = min(seen.max() + blur, np.pi * _USUAL_CELLS / side - _KERNEL * blur)
    edges = bin_edges(bins, Reach(lowest, 4 * blur, max(highest, lowest + blur)), "", 12)
    top = min(edges[-1], seen.max() * frequency.max() / frequency.mean() + _KERNEL * blur)
    cells = 2 * ducc0.fft.good_size(math.ceil((top + _KERNEL * blur) * side / (2 * np.pi)), True)
    sizes = len(frequency) * cells**2, (len(edges) - 1) * (places[-1] + 1) ** 2
    if cells > _MOST_CELLS or sizes[0] > _MOST_VALUES or sizes[1] > _MOST_COVARIANCES:
        raise InputError(
            f"{len(frequency)} channels of {cells}² cells in {len(edges) - 1} bins are too many; "
            "select a narrower band, or give fewer bins that stop at a lower multipole"
        )
    is_sky = flux.is_equivalent((u.Jy, u.K * u.sr))
    kelvin = kelvin_per(flux / u.sr, frequency, None) if is_sky else np.ones(len(frequency))
    field = Field((cells, cells), (side / cells, side / cells))
    return Taper(field, frequency, places, width, fraction, kelvin, edges, bool(chosen.cross)), step


def _labelled(
    ds: xr.Dataset, found: Any, taper: Taper, step: float, chosen: _Options
) -> xr.Dataset:
    flux, edges, lags = flux_unit(ds), taper.edges, step * np.arange(taper.places[-1] + 1)
    unit = u.K**2 * u.sr if flux.is_equivalent((u.Jy, u.K * u.sr)) else flux**2 / u.sr
    layout = {
        **dict.fromkeys(("power", "error", "drift"), (LAGS, unit)),
        **dict.fromkeys(("covariance", "faint_covariance"), (MATRIX, unit**2)),
        **dict.fromkeys(("mode_count", "bright_shapes"), (("ell",), u.one)),
        **dict.fromkeys(("effective_ell", "beam_window"), (("ell",), u.one)),
        "pair_count": (("lag",), u.one),
        "mean_frequency": ((), u.Hz),
    }
    low, high = edges[:-1], edges[1:]
    ells = {"ell": (low + high) / 2, "ell_lower": low, "ell_upper": high}
    coords: dict[str, Any] = {
        name: ("ell", values, {"units": "1"}) for name, values in ells.items()
    }
    coords |= {dim: (dim, lags, {"units": "Hz"}) for dim in MATRIX[1:]}
    coords |= {name: ds[name].variable for name in ["cosmology"] if name in ds.coords}
    sizes = dict(zip(MATRIX, (len(low), len(lags), len(lags)), strict=True))
    loss = "uncorrected" if "cleaning" in ds.attrs else "not cleaned"
    words = "signal loss not corrected" if "cleaning" in ds.attrs else "foregrounds not cleaned"
    attrs = {
        "kind": "maps",
        "estimator": json.dumps({"kind": "tge", **asdict(chosen)}, sort_keys=True),
        "grid": grid_fingerprint(ds),
        "noise": "subtracted",
        "beam": "removed",
        "signal_loss": loss,
        "contents": f"noise subtracted, beam removed, {words}",
        "lowest_frequency": float(taper.frequency[0]),
        "highest_frequency": float(taper.frequency[-1]),
        "nyquist": float(np.pi / taper.field.step[0]),
    }
    spectrum = xr.Dataset(parts_of(found, layout, sizes, ds.VISIBILITY.data), coords, attrs)
    spectrum.power.attrs["long_name"] = attrs["contents"]
    return spectrum
