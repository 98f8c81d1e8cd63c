"""Simulated visibilities, and the sky that is behind them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import beside, dataset_to_host
from xska21.core.cosmology import DEFAULT, cosmology_coords, cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import shared
from xska21.core.options import built_if_wanted, field_names, options_for, require_known
from xska21.core.provenance import with_history
from xska21.core.units import whole_number
from xska21.core.visibilities import PAIR
from xska21.core.waterfalls import Tiling, map_tiles
from xska21.geometry.frames import frame_name, rotated, to_angles
from xska21.geometry.grid import grid_of
from xska21.geometry.line import channel_spacing
from xska21.instrument.electronics import GainErrors, Reflections
from xska21.instrument.emitters import parts_of
from xska21.instrument.feeds import STOKES
from xska21.instrument.interferometer import ARRAY_OPTIONS, load_array
from xska21.instrument.ionosphere import Ionosphere
from xska21.instrument.measurement import noise_variance
from xska21.instrument.prediction import predictor, tile_sizes
from xska21.numerics.random import Key
from xska21.simulate.correlator import Chain, Correlator, correlate, see
from xska21.simulate.fields import reionization_power, signal_cube
from xska21.simulate.stage import in_chunks
from xska21.simulate.tracks import Observation, blank, field_radius
from xska21.sky.points import brightest_sources

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

# In beam widths.
_SOURCE_REACH = 1.5
_EFFECTS = {"gains": GainErrors, "reflections": Reflections, "ionosphere": Ionosphere}


def visibilities(
    telescope: Any = "ska-low-aastar",
    /,
    *,
    sky: Any = None,
    n_sources: int | None = None,
    signal: Any = "auto",
    noise: bool = True,
    components: bool = False,
    seed: int = 0,
    chunks: Any = "auto",
    cosmology: "str | FLRW" = DEFAULT,
    **options: Any,
) -> xr.Dataset:
    """Lazy visibilities of a simulated observation, with the truth.

    Parameters
    ----------
    telescope
        ``"ska-low-aa4"``, ``"ska-low-aastar"``, ``"hexagon"``, or whatever else
        `~xska21.instrument.load_array` takes, such as a layout or its file.
    sky
        Sources from `~xska21.sky.point_sources`, a cube, or a list of those. It replaces the
        drawn sources and the signal, unless those are asked for too.
    n_sources
        How many of the field's brightest sources to draw; 200 by default.
    signal
        P(k) or P(k, μ) in K² Mpc³ of a Gaussian 21-cm signal, or None. By default
        `reionization_power`.
    noise
        Whether to add the thermal noise that ``WEIGHT`` describes.
    components
        Also give ``COMPONENTS``: each part of the sky, without gains or noise.
    seed, chunks, cosmology
        As for `survey`. Each effect has its own draws, so turning one off changes no other.
    **options
        Those of an `Observation` and of `~xska21.instrument.load_array`. Also ``gains``,
        ``reflections`` and ``ionosphere``, each of them True, a mapping of options, or a
        `~xska21.instrument.GainErrors`, `~xska21.instrument.Reflections` or
        `~xska21.instrument.Ionosphere`.

    Returns
    -------
    xarray.Dataset
        ``VISIBILITY`` in Jy, with the primary beam in its coordinates. The truth is ``true_gain``;
        the drawn sources, along ``source``; and ``signal_power``.
    """
    run = Run(telescope, options, (whole_number(seed, "seed", least=0),), cosmology)
    parts: dict[str, Any] = {} if sky is None else {"sky": sky}
    truth: dict[Any, Any] = {}
    if n_sources is None:
        n_sources = 200 if sky is None else 0
    if count := whole_number(n_sources, "n_sources", least=0):
        radius = min(field_radius(run.labels, run.centre, _SOURCE_REACH), 180.0)
        parts["sources"] = brightest_sources(run.centre, radius, count, (seed, "sources"))
        truth |= {f"source_{k}": v.variable for k, v in parts["sources"].items()}
    auto = isinstance(signal, str) and signal == "auto"
    power = (reionization_power if sky is None else None) if auto else signal
    if power is not None and power is not False:
        parts["signal"] = cube = signal_cube(run.labels, run.centre, power, seed)
        truth |= {name: cube[name].variable for name in ("signal_k", "signal_power")}
    ds = run.recorded(parts, noise=noise, components=components).assign_coords(truth)
    given = {"sky": sky, "n_sources": count, "signal": power, "noise": noise, "seed": seed}
    ds = with_history(ds, xr.Dataset(), "simulate.visibilities", [telescope], given | options)
    return in_chunks(ds, chunks)


def true_sources(simulated: xr.Dataset, /) -> xr.Dataset:
    """The sources that `visibilities` drew, as a sky model, in order of their flux."""
    held = [name for name in map(str, simulated.coords) if name.startswith("source_")]
    names = {name: name.removeprefix("source_") for name in held}
    if "source_flux" not in names:
        raise InputError("the data hold no drawn sources; they come from xs.simulate.visibilities")
    return xr.Dataset({new: simulated[old].variable for old, new in names.items()})


class Run:
    """An array, its observation and its faults, from the options of a call."""

    def __init__(
        self, telescope: Any, options: Mapping[str, Any], key: Key, cosmology: Any
    ) -> None:
        known = [*field_names(Observation), *ARRAY_OPTIONS, *_EFFECTS]
        require_known(options, known, "option of an observation")
        self._array = load_array(
            telescope, **{k: options[k] for k in ARRAY_OPTIONS if k in options}
        )
        self._plan, self._key = Observation(**options_for(Observation, options)), key
        self._effects = {k: built_if_wanted(cls, options.get(k), k) for k, cls in _EFFECTS.items()}
        self.labels = self._plan.labels(self._array).assign_coords(cosmology_coords(cosmology))
        self.centre = self._plan.field(self._array)

    def recorded(self, skies: Mapping[str, Any], *, noise: bool, components: bool) -> xr.Dataset:
        """The lazy visibilities of the sum of some ``skies``."""
        frequency, ionosphere = self.labels.frequency.values, self._effects["ionosphere"]
        named = {name: parts_of(sky, frequency) for name, sky in skies.items()}
        parts = [part for each in named.values() for part in each]
        ds, screen = blank(self.labels, parts), ionosphere and ionosphere.screen(self._key[:1])
        tiling = Tiling.of(ds, [slice(0, ds.sizes["time"])], **tile_sizes(ds, parts))
        tiled = partial(map_tiles, ds.drop_vars("FLAG"), tiling, also=["UVW"])
        how, kinds = self._correlator(noise), {"VISIBILITY": np.complex64, "WEIGHT": np.float32}
        found = tiled(correlate, predictor(ds, parts, screen), shared(how), outputs=kinds)
        found["VISIBILITY"].attrs, found["WEIGHT"].attrs = {"units": "Jy"}, {"units": "Jy-2"}
        if how.chain is not None:
            found |= _true_gains(how.chain, ds, tiling)
        if components and named:
            alone = [
                tiled(see, predictor(ds, p, screen), how.polarizations, outputs={"V": np.complex64})
                for p in named.values()
            ]
            found["COMPONENTS"] = xr.Variable.concat([each["V"] for each in alone], "component")
            found["COMPONENTS"].attrs = {"units": "Jy"}
            found["component"] = xr.Variable("component", np.array([*named], object))
        ds = ds.assign(found)
        order = np.argsort(np.argsort(self._plan.frequency))
        return ds if (np.diff(order) > 0).all() else ds.isel(frequency=order)

    def _correlator(self, noise: bool) -> Correlator:
        ds, names = self.labels, list(self._plan.polarization)
        first, second = (ds.indexes["antenna_name"].get_indexer(ds[key].values) for key in PAIR)
        sefd = self._array.sensitivity(ds.frequency.values)
        variance = noise_variance(sefd, channel_spacing(ds.frequency.values), self._plan.exposure)
        how = Correlator(names, (first, second), sefd, variance, self._key if noise else None, None)
        errors, reflections = self._effects["gains"], self._effects["reflections"]
        if errors and errors.leakage and set(names) & set(STOKES):
            raise InputError("leakage acts on correlations, such as XX; simulate those")
        if not (errors or reflections):
            return how
        count = ds.sizes["antenna_name"]
        return replace(how, chain=Chain(errors, reflections, names, count, self._key[:1]))


def _true_gains(chain: Chain, ds: xr.Dataset, tiling: Tiling) -> dict[str, xr.Variable]:
    shape = chain.count, ds.sizes["frequency"], len(chain.jones)
    gains = da.from_array(ds.time.values, tiling.chunks[:1]).map_blocks(
        partial(chain.gains, frequency=ds.frequency.values),
        new_axis=(1, 2, 3),
        chunks=(tiling.chunks[0], *shape),
        meta=np.empty((0,) * 4, complex),
    )
    dims = "time", "antenna_name", "frequency", "jones"
    return {
        "true_gain": xr.Variable(dims, gains.astype(np.complex64), {"units": "1"}),
        "jones": xr.Variable("jones", np.array(chain.jones, object)),
    }


def observed(sky: xr.Dataset, telescope: Any, key: Key, noise: bool, options: Any) -> xr.Dataset:
    """What `~xska21.observe` gives for an interferometer: as lazy as ``sky``, and beside it."""
    grid, defaults = grid_of(sky), {"frequency": sky.frequency.values}
    if not grid.whole_sky:
        middle = rotated(grid.directions.mean(axis=0), frame_name(grid.frame), "icrs")
        defaults["centre"] = tuple(map(float, to_angles(middle)))
    if str(sky.coords.get("polarization", xr.Variable((), "I")).values) != "I":
        raise InputError("an interferometer observes a cube of Stokes I; select that")
    run = Run(telescope, defaults | options, key, cosmology_of(sky))
    ds = run.recorded({"sky": dataset_to_host(sky)}, noise=noise, components=False)
    ds = ds if is_dask_collection(sky) else ds.compute()
    return ds.copy(data={name: beside(values.data, sky.SKY.data) for name, values in ds.items()})
