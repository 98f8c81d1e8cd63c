"""A cube as a sum of wavelet scales, each with the spectra of the whole."""

import re
from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.errors import InputError
from xska21.core.options import by_name
from xska21.core.slabs import map_slabs
from xska21.foregrounds.method import Cleaner
from xska21.foregrounds.spatial import Spatial
from xska21.foregrounds.steps import Step, prefixed, unprefixed
from xska21.geometry.grid import grid_of
from xska21.geometry.wavelets import WAVELETS, Ladder
from xska21.instrument.convolution import View, see_field

_MOST_CHOSEN_SCALES = 4
# With fewer independent values than this for each channel, a scale's signal looks low in rank.
_MODES_PER_CHANNEL = 8


def wavelet_name(name: Any, what: str) -> str:
    """``name``, if it is a wavelet's."""
    return by_name(name, {key: key for key in WAVELETS}, what)


def ladder_for(cube: xr.Dataset, wavelet: str, scales: int | None) -> Ladder:
    """By default, with as many scales as leave the coarse one modes enough for its channels."""
    grid = grid_of(cube)
    pixels = len(grid.pixel_area)
    if scales is None:
        room = 0.4 * pixels / (_MODES_PER_CHANNEL * cube.sizes["frequency"])
        scales = int(np.clip(np.log(room) / np.log(4), 1, _MOST_CHOSEN_SCALES))
    if 4**scales > pixels:
        raise InputError(f"{scales} wavelet scales are wider than {pixels} pixels; ask for fewer")
    return Ladder(wavelet, scales, grid)


def _smoothed(ladder: Ladder, rung: int, _: slice, maps: Array) -> Array:
    window = {0: ladder.lowpass[rung : rung + 1]}
    seen = see_field(ladder.canvas, maps, window, View(), ladder.grid.whole_sky)
    xp = namespace(seen)
    xp.copyto(seen, np.nan, where=xp.isnan(maps[:1]))
    return seen


def bands_of(ladder: Ladder, maps: Array) -> list[Array]:
    """The scales of a stack of maps that are NaN in the same pixels, finest first.

    Each smoothing is a mean over the pixels that have data, and is the same for every map.
    """
    rungs = [map_slabs(partial(_smoothed, ladder, n + 1), [maps]) for n in range(ladder.scales)]
    bands = [maps - rung for rung in rungs[:1]] or [maps]
    for number in range(len(rungs) - 1):
        rungs[number] -= rungs[number + 1]
    return bands + rungs


class Scalewise(Spatial):
    """A method that gives each scale to a cleaner of its own, and adds up what they leave.

    The fit of each has the prefix ``scale1_`` and so on, and ``n_modes`` runs along ``scale``.
    """

    wavelet: str
    scales: int | None

    @abstractmethod
    def _cleaners(self, cube: xr.Dataset, ladder: Ladder) -> list[Cleaner]:
        """One for each scale, finest first."""

    def _residual(
        self, whole: xr.Dataset, good: xr.DataArray, fit: xr.Dataset | None
    ) -> tuple[xr.Variable, xr.Dataset]:
        ladder = ladder_for(whole, self.wavelet, self.scales if fit is None else _scales_in(fit))
        dims = ("frequency", *ladder.grid.dims)
        bands = bands_of(ladder, whole.SKY.variable.transpose(*dims).data)
        total, fits = 0.0, []
        for number, method in enumerate(self._cleaners(whole, ladder), start=1):
            scale = whole.assign(SKY=(dims, bands.pop(0), whole.SKY.attrs), FLAG=~good)
            given = None if fit is None else unprefixed(fit, f"scale{number}_")
            scale, found = Step(method, given).run(scale)
            total += scale.SKY.variable.transpose(*dims).data
            fits.append(found)
        return xr.Variable(dims, total), _joined(fits, whole)


def _scales_in(fit: xr.Dataset) -> int:
    names = (re.match(r"scale(\d+)_", str(name)) for name in fit.data_vars)
    return max(int(name[1]) for name in names if name) - 1


def _joined(fits: list[xr.Dataset], cube: xr.Dataset) -> xr.Dataset:
    own = [prefixed(fit, f"scale{n}_", cube) for n, fit in enumerate(fits, start=1)]
    joined = xr.merge(own, compat="override", join="exact")
    if not all("n_modes" in fit and fit.n_modes.dims == fits[0].n_modes.dims for fit in fits):
        return joined
    counts = xr.Variable.concat([fit.n_modes.variable for fit in fits], "scale")
    return joined.assign(n_modes=counts).assign_coords(scale=np.arange(1, len(fits) + 1))
