"""The `global_spectrum` that one antenna measures."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import beside, dataset_to_host
from xska21.core.coordinates import channel_coords
from xska21.core.errors import InputError
from xska21.core.model import as_dataset, checked, extra_dims, good_values
from xska21.core.options import Number
from xska21.core.provenance import with_history
from xska21.core.units import in_units, label, parse_unit, unit_of
from xska21.geometry.line import channel_spacing
from xska21.geometry.sphere import HealpixGrid
from xska21.instrument.layers import DIPOLE_FWHM, LayeredIonosphere, Rays, layers_of
from xska21.numerics.random import stream
from xska21.sky.monopole import SmoothForeground

_USUAL = SmoothForeground()


def global_spectrum(
    signal: xr.Dataset | xr.DataArray,
    /,
    *,
    foreground: Any = _USUAL,
    zenith: Any = None,
    ionosphere: Any = False,
    beam_fwhm: Any = DIPOLE_FWHM,
    hours: Any = 100.0,
    receiver_temperature: Any = 100.0,
    noise: bool = True,
    seed: int = 0,
) -> xr.Dataset:
    """What a calibrated antenna measures of a global signal, its foregrounds and the ionosphere.

    Parameters
    ----------
    signal
        From `global_signal` or `~xska21.global_spectrum`. It gives the channels, and each step
        along any further dimension gets its own noise.
    foreground
        A `~xska21.sky.SmoothForeground` or another function of frequency, which is the same in
        every direction; a HEALPix cube of the whole sky, on the same channels; or None.
    zenith
        For a cube: the longitude and latitude overhead, in degrees in its frame.
    ionosphere
        True, or a `~xska21.instrument.LayeredIonosphere` or a table of its options.
    beam_fwhm
        Of a Gaussian beam, in degrees: one width, one for each channel, or a function of frequency.
    hours, receiver_temperature
        The noise of a channel is (T + receiver_temperature) / √(its width × the time).
    noise, seed
        Whether to add that noise, and which draw of it.

    Returns
    -------
    xarray.Dataset
        ``SPECTRUM`` and its ``WEIGHT``, and the ``signal`` above the ionosphere.
    """
    ds = checked(as_dataset(signal), "global_spectrum", ("global",))
    hertz = ds.frequency.values
    ds = ds.assign_coords(channel_coords(hertz, len(hertz), beam_fwhm))
    true = (ds.SPECTRUM * unit_of(ds.SPECTRUM).to("K")).where(good_values(ds))

    def placed(values: Any, dims: Any = "frequency") -> xr.Variable:
        return xr.Variable(dims, beside(values, true.data))

    layers = layers_of(ionosphere) or LayeredIonosphere(tec=0, opacity=0)
    rays = layers.rays(hertz, ds.beam_fwhm.values)
    rest = _through(rays, foreground, hertz, zenith) + rays.emission
    seen = true * placed(rays.transmission) + placed(rest)
    system = seen + Number("K", least=0)(receiver_temperature, "receiver_temperature")
    band = channel_spacing(np.sort(hertz))[hertz.argsort().argsort()]
    weight = placed(band * 3600 * Number("h", above=0)(hours, "hours")) / system.variable**2
    if noise:
        seen = seen + placed(_draws(ds, seed), (*extra_dims(ds), "frequency")) / weight**0.5
    variables = {"SPECTRUM": seen.variable, "WEIGHT": weight, "signal": true.variable}
    units = {"WEIGHT": label(parse_unit("K-2"))}
    result = ds.coords.to_dataset().assign(
        {
            name: (true.dims, values.transpose(*true.dims).data, {"units": units.get(name, "K")})
            for name, values in variables.items()
        }
    )
    options = {"foreground": foreground, "zenith": zenith, "ionosphere": ionosphere, "hours": hours}
    options |= {"receiver_temperature": receiver_temperature, "noise": noise, "seed": seed}
    return with_history(result, ds, "simulate.global_spectrum", [], options)


def _through(rays: Rays, foreground: Any, hertz: np.ndarray, zenith: Any) -> np.ndarray:
    """The K of the foreground that reach the antenna."""
    if isinstance(foreground, xr.Dataset | xr.DataArray):
        return _under_beam(rays, as_dataset(foreground), hertz, zenith)
    if zenith is not None:
        raise InputError("zenith= is for a foreground that is a cube; omit it")
    if foreground is not None and not callable(foreground):
        raise InputError("foreground must be a SmoothForeground, a function, a cube or None")
    kelvin = in_units(0 if foreground is None else foreground(hertz), "K", "the foreground")
    return rays.transmission * kelvin


def _under_beam(rays: Rays, cube: xr.Dataset, hertz: np.ndarray, zenith: Any) -> np.ndarray:
    """Pixels have equal areas, so in order of zenith angle they are even steps of its cosine."""
    cube = dataset_to_host(checked(cube, "a foreground", ("healpix",)))
    if zenith is None:
        raise InputError("a cube needs zenith=, the longitude and latitude overhead in degrees")
    grid = HealpixGrid(cube)
    if extra_dims(cube) or not grid.whole_sky:
        raise InputError("the foreground must be one cube of the whole sky; select or fill it")
    if cube.sizes["frequency"] != len(hertz) or not np.allclose(cube.frequency, hertz, rtol=1e-9):
        raise InputError("the foreground has other channels than the signal; make both on one set")
    overhead = np.radians(Number("deg", pair=True)(zenith, "zenith"))
    longitude, latitude = np.radians(grid.sky_angles())
    height = np.cos(latitude) * np.cos(overhead[1]) * np.cos(longitude - overhead[0])
    order = np.argsort(-height - np.sin(latitude) * np.sin(overhead[1]))
    steps, total = np.linspace(0, 2, len(order) + 1), []
    maps = cube.SKY.where(good_values(cube)).transpose("frequency", "cell").values
    for sky, edges, share in zip(maps, rays.edges, rays.share, strict=True):
        weights = np.diff(np.interp(steps, 1 - np.cos(edges), np.r_[0, share.cumsum()]))
        total.append(weights[weights > 0] @ sky[order[weights > 0]])
    return np.array(total) * unit_of(cube.SKY).to("K")


def _draws(ds: xr.Dataset, seed: int) -> np.ndarray:
    """Unit noise that goes with the labels, so a part of a table gets a part of the same."""
    dims, rank = extra_dims(ds), ds.frequency.values.argsort().argsort()
    labels = [ds[dim].values.astype(str).tolist() for dim in dims]
    draws = np.empty((*map(len, labels), len(rank)))
    for index in np.ndindex(draws.shape[:-1]):
        key = (names[step] for names, step in zip(labels, index, strict=True))
        draws[index] = stream(seed, "radiometer", *key).normal(size=len(rank))[rank]
    return draws
