"""The `global_signal` function."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import xarray as xr

from xska21.core.coordinates import channel_coords
from xska21.core.cosmology import DEFAULT, cosmology_coords, cosmology_of
from xska21.core.errors import InputError
from xska21.core.options import field_names, require_known
from xska21.core.provenance import with_history
from xska21.core.threads import as_task
from xska21.core.units import REST_FREQUENCY, checked_frequency, in_units
from xska21.simulate.early.tables import UNITS, parameter_coords
from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.history import CLUMPING, History, checked_clumping, redshift_of
from xska21.sky.monopole import signal_model

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

_CURVES = {
    "SPECTRUM": "K",
    "neutral_fraction": "1",
    "spin_temperature": "K",
    "kinetic_temperature": "K",
    "cmb_temperature": "K",
    "lyman_coupling": "1",
    "collisional_coupling": "1",
}
_ROWS_PER_TASK = 64


def global_signal(
    model: Any = "physical",
    /,
    *,
    frequency: Any = None,
    redshift: Any = None,
    table: Any = None,
    clumping: float = CLUMPING,
    cosmology: "str | FLRW" = DEFAULT,
    **parameters: Any,
) -> xr.Dataset:
    """The 21-cm brightness of the whole sky, from the dark ages to the end of reionization.

    Parameters
    ----------
    model
        ``"physical"`` or an `~xska21.sky.Astrophysics`; or ``"flattened-gaussian"`` or a
        `~xska21.sky.FlattenedGaussian`.
    frequency, redshift
        Either gives the channels, in any order. By default, every 0.5 MHz from 40 to 240.
    table
        For the physical model, rows of parameters, as `reionization` takes them. They become a
        lazy dimension ``realization``.
    clumping
        How many times faster ionised gas recombines than if it were smooth.
    **parameters
        Any of the model's.

    Returns
    -------
    xarray.Dataset
        ``SPECTRUM`` in K. The physical model adds ``neutral_fraction`` and ``thomson_depth``;
        and, for the gas outside bubbles, ``spin_temperature``, ``kinetic_temperature``,
        ``cmb_temperature``, ``lyman_coupling`` and ``collisional_coupling``.
    """
    model, hertz = signal_model(model), _channels(frequency, redshift)
    require_known(parameters, field_names(model), "parameter")
    model, redshifts = replace(model, **parameters), redshift_of(hertz)
    coords = channel_coords(hertz, len(hertz)) | cosmology_coords(cosmology)
    ds = xr.Dataset(coords=coords | {"redshift": ("frequency", redshifts, {"units": "1"})})
    options = {k: v for k, v in vars(model).items() if v != getattr(type(model), k)}
    if isinstance(model, Astrophysics):
        options["clumping"] = clumping = checked_clumping(clumping)
        ds = ds.assign_coords(parameter_coords(model, 0, table, parameters)).drop_vars("seed")
        ds = _with_curves(ds, partial(_curves, redshifts, cosmology_of(ds), clumping))
    elif table is not None:
        raise InputError("a table is for the physical model; join flattened Gaussians with concat")
    else:
        ds["SPECTRUM"] = ("frequency", model(hertz), {"units": "K"})
    return with_history(ds, xr.Dataset(), "simulate.global_signal", [type(model)], options)


def _channels(frequency: Any, redshift: Any) -> np.ndarray:
    if redshift is None:
        return checked_frequency(np.arange(80, 481) * 0.5e6 if frequency is None else frequency)
    if frequency is not None:
        raise InputError("give either frequency= or redshift=")
    values = in_units(redshift, "", "redshift")
    if not ((values >= 0) & (values <= 1400)).all():
        raise InputError("redshift must be from 0 to 1400")
    return checked_frequency(REST_FREQUENCY / (1 + values))


def _with_curves(ds: xr.Dataset, curves: Any) -> xr.Dataset:
    outer = ("realization",) * ("realization" in ds.dims)
    sizes, channels = {dim: ds.sizes[dim] for dim in outer}, ds.sizes["frequency"]
    rows = np.stack([ds[name].variable.set_dims(sizes).values for name in UNITS], axis=-1)
    if outer:
        lazy = da.from_array(rows, chunks=(_ROWS_PER_TASK, -1))
        chunks = (lazy.chunks[0], (len(_CURVES) * channels + 1,))
        values = lazy.map_blocks(partial(as_task, curves), chunks=chunks, meta=np.empty((0, 0)))
    else:
        values = as_task(curves, rows[None])[0]
    parts = {
        name: (
            (*outer, "frequency"),
            values[..., n * channels : (n + 1) * channels],
            {"units": unit},
        )
        for n, (name, unit) in enumerate(_CURVES.items())
    }
    return ds.assign(parts).assign(thomson_depth=(outer, values[..., -1], {"units": "1"}))


def _curves(
    redshift: np.ndarray, cosmology: "FLRW", clumping: float, rows: np.ndarray
) -> np.ndarray:
    """For each row of parameters, `_CURVES` end to end, and then the Thomson depth."""

    def joined(row: np.ndarray) -> np.ndarray:
        history = History(Astrophysics(**dict(zip(UNITS, row, strict=True))), cosmology, clumping)
        gas = history.gas(redshift)
        means = history.brightness(redshift), history.neutral_fraction(redshift)
        temperatures = gas.spin_temperature(), gas.temperature, gas.cmb
        couplings = gas.lyman_coupling(), gas.collisional_coupling()
        return np.hstack([*means, *temperatures, *couplings, history.thomson_depth()])

    return np.array([joined(row) for row in rows])
