"""The factor by which an interferometer's sampling and primary beam scale a cube's power.

A white sky is a sum of independent points. So what the estimator makes of it is the sum of what it
makes of the PSF at each place, times the square of the primary beam there. A few places suffice.
"""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import scipy.fft
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.model import as_block, measured
from xska21.core.threads import in_parallel
from xska21.instrument.aperture import primary_response
from xska21.stats.estimator import Estimator, RawPower
from xska21.stats.pairing import Pairing
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup

if TYPE_CHECKING:
    from xska21.geometry.flat import FlatGrid
    from xska21.geometry.modes import Lattice

_RECORD = ["uv_sampling", "beam_major", "beam_minor"]
_MOST_CHANNELS, _LEAST_PADDED = 16, 512
# Within the map, and outside it.
_PLACES = (12, 4)
_GOLDEN = (math.sqrt(5) - 1) / 2


def with_sampling(
    spectrum: xr.Dataset, setup: Setup, plan: Plan, pairing: Pairing, fields: list[xr.Dataset]
) -> xr.Dataset:
    """``spectrum`` with that factor in its ``beam_window``, if a field is a dirty cube."""
    if not any("uv_sampling" in field for field in fields):
        return spectrum
    window = spectrum.beam_window
    if plan.scale is None:
        return spectrum.assign(beam_window=window.copy(data=window.data * np.nan))
    if any("uv_sampling" in field and not field.keys() >= {*_RECORD} for field in fields):
        raise InputError(f"a dirty cube needs {', '.join(_RECORD)}; keep all that make_map gave")
    inputs = [field[[*measured(field), *(k for k in _RECORD if k in field)]] for field in fields]
    each = "frequency" in window.dims
    found = solve(_window, setup, setup.shared(plan, *inputs), pairing, each, *inputs)
    factor = part_of(found, "real", window.shape, spectrum.power.data)
    other = window.data[:1] if "multipole" in window.dims else window.data
    return spectrum.assign(beam_window=window.copy(data=other * factor))


def _window(setup: Setup, plan: Plan | None, pairing: Pairing, each: bool, *cubes: Any) -> Any:
    """As (spectrum, bin); the mean over channels unless ``each`` is wanted."""
    plan, fields = plan or setup.plan(), pairing.fields(*map(dataset_to_host, cubes))
    pairs = [[fields[n] for n in pair] for pair in pairing.pairs(len(fields))]
    found = np.ma.masked_invalid([_of_pair(setup, plan, pair) for pair in pairs])
    mean = found.mean(axis=0 if each else (0, 1)).filled(np.nan)
    # A bin that the array does not sample holds only what leaks from others.
    return np.where(plan.is_monopole & (mean <= 0), np.nan, mean)


def _of_pair(setup: Setup, plan: Plan, pair: list[xr.Dataset]) -> np.ndarray:
    shape = tuple(pair[0].sizes[dim] for dim in plan.dims)
    estimator = Estimator(plan, setup.weight(plan, [as_block(f, plan.dims) for f in pair]), shape)
    shares, each = estimator.depths(), plan.space.per_channel
    chosen = np.flatnonzero(shares)
    if not each:
        step = math.ceil(len(chosen) / _MOST_CHANNELS)
        chosen = chosen[step // 2 :: step]
    dirty = [field for field in (pair[0], pair[-1]) if "uv_sampling" in field]

    def of_channel(n: int) -> tuple[np.ndarray, float]:
        weight = estimator.weight[n].astype(float)
        maps = _responses([field.isel(frequency=[n]) for field in dirty], len(pair), n)
        maps = [(m - each * (m @ weight / weight.sum())[:, None]) * weight for m in maps]
        return _table(plan, n, maps) / shares[n], np.vdot(maps[0], maps[-1]) / shares[n]

    tables, variance = np.zeros((shape[0], len(plan.modes.k_perp))), np.zeros(shape[0])
    tables[chosen], variance[chosen] = zip(*in_parallel(of_channel, chosen.tolist()), strict=True)
    if each:
        return estimator.power(RawPower(tables, variance))
    table, mean = (np.average(a[chosen], 0, shares[chosen]) for a in (tables, variance))
    return estimator.power(RawPower(table.repeat(len(plan.modes.k_par))[None], mean[None]))


def _table(plan: Plan, channel: int, maps: list[np.ndarray]) -> np.ndarray:
    """The summed power of the maps at each k⊥ of the plan."""
    grid, modes = cast("FlatGrid", plan.grid), cast("Lattice", plan.modes)
    if plan.space.per_channel:
        return grid.spectra(*maps)[-1].sum(axis=0)
    # A box has x first. Some multiple of its period is very nearly a whole number of pixels.
    periods = modes.lengths[:2] / (grid.sides[::-1] * cast("np.ndarray", plan.scale)[channel])
    times = math.ceil(_LEAST_PADDED / periods.min())
    padded = np.rint(times * periods).astype(int)
    rows = times * np.fft.fftfreq(modes.shape[0], 1 / modes.shape[0]).round().astype(int)
    columns = (times * np.arange(modes.shape[1] // 2 + 1)).clip(max=padded[1] // 2)
    first, *rest = (
        scipy.fft.fft(
            scipy.fft.rfft(stack.reshape(-1, *grid.shape).mT, padded[1])[..., columns], padded[0], 1
        )[:, rows, :, None]
        for stack in maps
    )
    return modes.average(first, rest[0] if rest else first).sum(axis=0)


def _responses(planes: list[xr.Dataset], fields: int, turn: int) -> list[np.ndarray]:
    """For each of the ``fields``, (place, pixel) maps whose products add up to a white sky's."""
    first = planes[0]
    shape = first.sizes["v"], 2 * first.sizes["u"] - 2
    pixels, inside, seen = _lattice(first, shape)
    seen = seen ** len(planes)
    places, roots = [], []
    for region, count in zip((seen * inside, seen * ~inside), _PLACES, strict=True):
        running = np.cumsum(region)
        wanted = (np.arange(count) + (0.5 + turn * _GOLDEN) % 1) / count * running[-1]
        places += [*np.searchsorted(running, wanted)]
        roots += [math.sqrt(running[-1] / count)] * count
    rows, columns = (
        (pixel - place[:, None]) % size
        for pixel, place, size in zip(pixels, np.unravel_index(places, shape), shape, strict=True)
    )
    psfs = [*map(_psf, planes[:fields])]
    if len(psfs) < fields:
        psfs.append(np.eye(1, math.prod(shape)).reshape(shape))
    moved = (psf[rows[:, :, None], columns[:, None]].reshape(len(places), -1) for psf in psfs)
    return [maps * np.array(roots)[:, None] for maps in moved]


def _lattice(plane: xr.Dataset, shape: tuple[int, int]) -> tuple[list[np.ndarray], Any, Any]:
    """Where the map lies in the PSF's lattice; which of its cells that is; and the beam in each.

    A primary beam that is not known is taken as 1 within the map.
    """
    pixels, offsets = [], []
    for dim, dual, size in zip("yx", "vu", shape, strict=True):
        step, values = np.degrees(0.5 / np.abs(plane[dual].values).max()), plane[dim].values
        start = values[len(values) // 2] - step * (size // 2)
        pixels.append(np.rint((values - start) / step).astype(int))
        centre = float(plane.coords.get(f"primary_beam_{dim}", 0))
        offsets.append(start + step * np.arange(size) - centre)
    inside = np.zeros(shape, bool)
    inside[np.ix_(*pixels)] = True
    if (response := primary_response(plane)) is None:
        return pixels, inside, 1.0 * inside
    angles = np.hypot(offsets[0][:, None], offsets[1])
    fine = np.linspace(0, angles.max(), 4 * max(shape))
    profile = response.profile(fine, np.array(np.pi / 4))[0]
    return pixels, inside, np.interp(angles, fine, np.abs(profile) / profile[0])


def _psf(plane: xr.Dataset) -> np.ndarray:
    """The response to one pixel of unit brightness, with the zero offset first."""
    widths = np.radians([plane.beam_major.item(), plane.beam_minor.item()])
    sampling = plane.uv_sampling.sortby(["v", "u"]).transpose("frequency", "v", "u").values[0]
    return scipy.fft.irfft2(np.fft.ifftshift(sampling, 0)) * math.log(16) / (np.pi * widths.prod())
