"""From a labelled scan to its sampler, and from the chains back to labels."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.calibration.record import DIMS, diode_temperature, holds_diode, stated_unit
from xska21.core.backend import beside, dataset_to_host
from xska21.core.diode import CALIBRATED, diode_on
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import ascending, in_order_of, measured
from xska21.core.options import Model, Number, Switch, Whole
from xska21.core.timing import sampling_interval, seconds_of, stretches
from xska21.core.units import FWHM_PER_SIGMA, label
from xska21.geometry.grid import grid_of
from xska21.inference.chains import Chains
from xska21.inference.checkpoints import Record
from xska21.inference.posteriors import labelled_draws, mean_and_deviation
from xska21.inference.scans.reading import SAMPLES_PER_TERM, Gains, pointing_matrix, read_stretches
from xska21.inference.scans.reference import compared, reference_maps
from xska21.inference.scans.sampler import ScanSampler
from xska21.inference.scans.sky import sky_modes
from xska21.inference.scans.spectrum import PowerLaw
from xska21.inference.scans.stretches import roughness
from xska21.mapmaking.method import mapped
from xska21.mapmaking.pointing import pixels_for, with_pixels

_MOST_VALUES, _MOST_PIXELS, _MOST_ENTRIES, _HIGHEST_DEGREE = 2**21, 2**12, 2**27, 12
_PIXELS_PER_BEAM = 2.0
# The prior's finest scale: a share of the stated beam, which need not be Gaussian; or in pixels.
_SHARE_OF_BEAM, _SMOOTH_PIXELS, _LEVEL_PIXELS = 0.85, 0.8, 0.3
# Of the mean gain and of its drift: about what `calibrate` leaves, and what a receiver does.
_CALIBRATED_ERRORS, _RAW_ERRORS = (0.002, 0.0005), (0.01, 0.01)


@dataclass(frozen=True)
class ScanOptions(Model):
    """Those that `gibbs` takes for a scan, besides the chains'."""

    like: Any = None
    pixel_size: Any = None
    nside: int | None = None
    reference: Any = None
    degree: Annotated[int, Whole()] = 3
    gain_error: Annotated[float | None, Number(above=0, most=0.2)] = None
    smooth: Annotated[bool | None, get_args(Switch)[1]] = None


def sample_scan(scan: xr.Dataset, chains: Chains, options: ScanOptions) -> dict[str, xr.Dataset]:
    """The groups of the posterior of a scan."""
    _require_small(scan.SPECTRUM.size, _MOST_VALUES, "values", "select channels or dishes")
    ds = ascending(scan)
    gains = _gains(ds, options)
    grid_options = options.like, options.pixel_size, options.nside
    unset = all(option is None for option in grid_options)
    pixels = pixels_for(ds, options.reference if unset else options.like, *grid_options[1:])
    reference = None if options.reference is None else reference_maps(options.reference, pixels, ds)
    sampler, places, runs, unit = scan_sampler(ds, pixels, gains, options.smooth)
    inputs = [a for line in sampler.lines for a in line.stretch.arrays()]
    records = chains.run(sampler, *inputs, unit, ds.frequency.values, sampler.modes.shape)
    maps = _maps(records, sampler, places, pixels)
    maps = maps if reference is None else compared(maps, reference)
    maps = maps.map(lambda m: m.copy(data=beside(m.data, scan.SPECTRUM.data)), keep_attrs=True)
    groups = _draws(records, sampler, unit, runs, ds)
    prior = "a mean of 1 +- {:g}, and drifts of {:g}".format(*gains.errors)
    groups["posterior"].attrs["gain_set_by"] = prior if gains.diode is None else "the diode"
    groups["posterior"] = in_order_of(groups["posterior"], scan.isel(time=[0]))
    return groups | {
        "maps": mapped(maps, pixels, scan).drop_attrs(deep=False).assign_attrs(pixels.attrs)
    }


def scan_sampler(
    scan: xr.Dataset, pixels: xr.Dataset, gains: Gains, smooth: bool | None
) -> tuple[ScanSampler, np.ndarray, list[slice], np.ndarray]:
    """For an ascending scan; with the pixels and stretches in use, and the rough gains."""
    runs = [
        run
        for run in stretches(scan)
        if run.stop - run.start >= SAMPLES_PER_TERM * (gains.degree + 2)
    ]
    if not runs or not (interval := sampling_interval(seconds_of(scan))):
        raise InputError("no stretch of the scan is long enough for its gain; lower degree=")
    firing = diode_on(scan)
    scan, places, centres = with_pixels(scan.drop_vars("noise_diode", errors="ignore"), pixels)
    if len(places) < 2:
        raise InputError("the scan points at only one pixel; give a smaller pixel_size=")
    fewer, longest = "give a larger pixel_size=, or select", max(r.stop - r.start for r in runs)
    _require_small(len(places), _MOST_PIXELS, "pixels", f"{fewer} a part of it")
    entries = len(places) * max(len(places) * scan.sizes["frequency"], longest)
    what = "of pixels² × channels, or of pixels × samples in a stretch"
    _require_small(entries, _MOST_ENTRIES, what, f"{fewer} channels or times")
    beam = np.radians(scan.beam_fwhm.values.min()) if "beam_fwhm" in scan.coords else 0.0
    smooth = True if smooth is None and beam >= _PIXELS_PER_BEAM * centres.spacing else smooth
    scan, grid = _total_power(scan.assign_coords(firing=firing)), grid_of(pixels)
    read = {
        kind: read_stretches(scan, runs, pointing_matrix(scan, grid, places, kind), gains)
        for kind in ([True, False] if smooth is None else [smooth])
    }
    smooth = min(read, key=lambda kind: roughness(read[kind][0])) if smooth is None else smooth
    parts, unit = read[smooth]
    finest = max(_SHARE_OF_BEAM * beam / FWHM_PER_SIGMA, _SMOOTH_PIXELS * centres.spacing)
    law = PowerLaw(interval, max(part.clock[-1] for part in parts) + interval)
    modes = sky_modes(centres, finest if smooth else _LEVEL_PIXELS * centres.spacing)
    return ScanSampler(parts, modes, law, gains.diode is not None), places, runs, unit


def _require_small(count: int, most: int, what: str, fix: str) -> None:
    if count > most:
        raise InputError(f"the scan has {count:,} {what}, over gibbs's limit of {most:,}; {fix}")


def _gains(scan: xr.Dataset, options: ScanOptions) -> Gains:
    """A diode sets the scale, unless it has no temperature or ``gain_error`` is given."""
    if options.degree > _HIGHEST_DEGREE:
        raise InputError(f"degree must be at most {_HIGHEST_DEGREE}")
    if "scan_cleaning" in scan.attrs or "cleaning" in scan.attrs:
        raise InputError("the scan has been cleaned; give gibbs its total power before that")
    diode = diode_temperature(scan) if holds_diode(scan) and not options.gain_error else None
    if diode is None and not stated_unit(scan.SPECTRUM).is_equivalent(u.K):
        raise InputError(
            "nothing sets the scale of this scan; give it noise_diode and diode_temperature, or "
            "calibrate it on a source or the sky"
        )
    usual = _CALIBRATED_ERRORS if CALIBRATED in scan.SPECTRUM.attrs else _RAW_ERRORS
    errors = (options.gain_error,) * 2 if options.gain_error else usual
    per_kelvin = u.K.to(stated_unit(scan.SPECTRUM)) if diode is None else 1.0
    return Gains(options.degree, diode, errors, per_kelvin)


def _total_power(scan: xr.Dataset) -> xr.Dataset:
    """In memory. Gains and noise multiply the receiver too, so what was taken out goes back in."""
    ds = measured(scan)
    if CALIBRATED in scan.SPECTRUM.attrs and "receiver_temperature" in scan:
        ds["SPECTRUM"] = ds.SPECTRUM.copy(data=(ds.SPECTRUM + scan.receiver_temperature).data)
    return dataset_to_host(computed(ds))


def _draws(
    records: list[Record],
    sampler: ScanSampler,
    unit: np.ndarray,
    runs: list[slice],
    scan: xr.Dataset,
) -> dict[str, xr.Dataset]:
    """A series without data has NaN."""
    dims, raw = DIMS[1:], stated_unit(scan.SPECTRUM)
    live = np.where(sampler.live, 1, np.nan)
    factors = {"gain": (unit * live)[..., None], "system_temperature": live}
    factors |= dict.fromkeys(("knee", "alpha", "white"), np.where(sampler.live.any(0), 1, np.nan))
    layout = {
        "gain": (("stretch", *dims, "degree"), label(raw / u.K)),
        "system_temperature": (("stretch", *dims), "K"),
        **{"knee": (dims, "Hz"), "alpha": (dims, "1"), "white": (dims, "1")},
    }

    def unfolded(name: str, draws: np.ndarray) -> np.ndarray:
        axis = 1 + layout[name][0].index("antenna_name")
        shape = (*draws.shape[:axis], sampler.dishes, -1, *draws.shape[axis + 1 :])
        return (draws * factors[name]).reshape(shape)

    records = [
        replace(r, posterior={name: unfolded(name, r.posterior[name]) for name in layout})
        for r in records
    ]
    coords = {dim: scan[dim].variable for dim in dims if dim in scan.coords}
    for name, ends in (("start", [r.start for r in runs]), ("stop", [r.stop - 1 for r in runs])):
        coords[name] = xr.Variable("stretch", scan.time.values[ends], scan.time.attrs)
    coords["degree"] = xr.Variable("degree", np.arange(sampler.lines[0].terms.shape[1] - 1))
    return labelled_draws(records, layout, coords)


def _maps(
    records: list[Record], sampler: ScanSampler, places: np.ndarray, pixels: xr.Dataset
) -> xr.Dataset:
    """NaN where the scan never points, and in channels without data."""
    grid, channels = grid_of(pixels), sampler.best.shape[1]
    live = sampler.live.reshape(-1, channels).any(axis=0)
    maps = xr.Dataset()
    found = mean_and_deviation(records, "sky", sampler.best)
    for name, values in zip(("sky_mean", "sky_std"), found, strict=True):
        full = np.full((channels, math.prod(grid.shape)), np.nan)
        full[:, places] = np.where(live, values, np.nan).T
        maps[name] = ("frequency", *grid.dims), full.reshape(-1, *grid.shape), {"units": "K"}
    return maps
