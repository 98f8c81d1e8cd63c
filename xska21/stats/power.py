"""The `pspec` verb."""

from dataclasses import dataclass
from typing import Any, Literal

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import beside
from xska21.core.errors import InputError
from xska21.core.graph import computed, solve
from xska21.core.model import CUBES, ascending, kind_of, measured
from xska21.core.options import require_known
from xska21.core.units import in_units, unit_of
from xska21.core.verb import verb
from xska21.geometry.bands import monopole_of
from xska21.stats.contents import beam_window, contents
from xska21.stats.delay.spectrum import KINDS, delay_spectrum
from xska21.stats.filters import recorded_filters
from xska21.stats.loss import cleaning_choices, corrected, on_bins, require_suitable
from xska21.stats.maps.spectrum import maps_spectrum
from xska21.stats.noise import known_noise, noise_power
from xska21.stats.pairing import Pairing, crossed_dims
from xska21.stats.plan import Plan, SpectrumKind
from xska21.stats.restoration import Restoration
from xska21.stats.sampling import with_sampling
from xska21.stats.setup import Setup
from xska21.stats.spectrometer import Spectrometer
from xska21.stats.tapered import tapered_spectrum


@verb(*CUBES, "box", "visibilities", whole=crossed_dims)
def pspec(
    data: xr.Dataset,
    /,
    kind: SpectrumKind | Literal["maps", "delay", "tge"] | None = None,
    *,
    bins: Any = None,
    k_perp: Any = None,
    k_par: Any = None,
    wedge: Any = None,
    cross: str | xr.Dataset | xr.DataArray | None = None,
    noise: Any = None,
    transfer: xr.Dataset | Literal[False] | None = None,
    weighted: bool = True,
    taper: Any = None,
    **options: Any,
) -> xr.Dataset:
    """The power spectrum of a cube, a box or visibilities, free of the effects of gaps and taper.

    Parameters
    ----------
    data
        A flat cube, a HEALPix cube or a box, which is gathered into one task's memory; or
        visibilities, which are read a tile at a time.
    kind
        ``"spherical"``, ``"cylindrical"``, ``"multipoles"`` (0, 2 and 4), ``"radial"``;
        ``"angular"``, which gives one spectrum for each channel; or ``"maps"``, the angular
        spectrum between channels at each ``lag``, with its ``covariance``. The default is
        ``"spherical"``. For visibilities it is ``"delay"``, which is cylindrical; they also take
        ``"spherical"``, which averages that outside the wedge, and ``"tge"``, the Tapered Gridded
        Estimator.
    bins
        A count, or edges in 1/Mpc or in multipole. A cylindrical spectrum also takes a pair of
        those, across the line of sight and along it.
    k_perp, k_par
        The least and the most to keep, in 1/Mpc, before modes are averaged; either may be None.
    wedge
        Drop the modes of the foreground wedge too: True for the horizon's, an angle in degrees,
        or ``{"angle": 30, "buffer": 0.05}`` with the buffer in 1/Mpc.
    cross
        A second field on the same grid; a `catalogue`; or the name of a dimension, such as
        ``"split"``, for the mean over all distinct pairs along it, which has no noise bias.
    noise
        The noise to subtract, as it was before any cleaning: ``"weight"`` for 1 / ``WEIGHT``;
        a temperature quantity for the rms of a voxel, or of one in each channel; a bare number
        or array for the power itself; a spectrum measured in the same bins; or ``"shot"``, for
        the `overdensity` of galaxies.
    transfer
        The result of `transfer_function`, to correct for the signal lost in cleaning. Without
        one, the loss to `~xska21.foregrounds.GPR` is restored from its filter, unless this is
        False.
    weighted
        Whether to weight voxels by ``WEIGHT``. Missing voxels are left out either way.
    taper
        A SciPy window along the line of sight, or a mapping from dimensions to windows. For a
        delay spectrum the default is ``"blackmanharris"``.
    **options
        For a delay spectrum: ``beam_fwhm`` in degrees or ``beam_area``, the integral of the
        squared power beam; ``dpss=False`` to let gaps leak; the ``margin`` in seconds by
        which foregrounds pass the horizon; ``rephase=False`` to multiply alternate times as they
        are; and ``by_baseline=True`` for every delay of every baseline.

    Returns
    -------
    xarray.Dataset
        ``power``, its ``error``, the ``mode_count`` and the ``beam_window``, on the mean
        wavenumber of each bin's modes. The attributes ``noise``, ``beam`` and ``signal_loss``
        say what is still in it, and ``correction`` how any loss was corrected. A delay
        spectrum has no ``beam_window``, and adds ``noise_error``, ``upper_limit`` and ``window``.
    """
    if kind_of(data) == "visibilities":
        named = {"k_perp": k_perp, "k_par": k_par, "wedge": wedge, "cross": cross, "taper": taper}
        named |= {"noise": noise, "transfer": transfer, "weighted": None if weighted else False}
        options |= {name: value for name, value in named.items() if value is not None}
        return _of_visibilities(data, kind or "delay", bins, options)
    if options or kind in ("delay", "tge"):
        raise InputError(
            f"pspec takes {next(iter(options), kind)!r} only for visibilities; omit it"
        )
    kind = kind or "spherical"
    order = data.frequency.values.argsort() if "frequency" in data.dims else np.arange(0)
    ds = ascending(data)
    pairing, partner = Pairing.of(ds, cross)
    if noise is not None and pairing.name:
        raise InputError(f"a cross spectrum of {pairing.name} has no noise bias; omit noise=")
    options = {"bins": bins, "k_perp": k_perp, "k_par": k_par, "weighted": weighted, "taper": taper}
    binned = "angular" if kind == "maps" else kind
    setup, fields = Setup.of(ds, binned, pairing, wedge=wedge, **options), [ds, *partner]
    plan = setup.plan()
    sizes, coords = plan.sizes(len(order)), plan.coords()
    unit = spectrum_unit(plan, pairing, fields)
    known = None if noise is None else known_noise(noise, ds, plan, unit, order)
    filters = recorded_filters(fields) if transfer is None else []
    transfer = None if transfer is False else transfer
    if kind == "maps":
        spectrum = maps_spectrum(setup, plan, pairing, fields, unit, known, transfer)
        return with_sampling(spectrum, setup, plan, pairing, fields)
    if isinstance(known, xr.Dataset):
        known = on_bins(known, "noise", sizes, coords)
    cleaned = next((field for field in fields if "cleaning" in field.attrs), ds)
    if transfer is not None:
        require_suitable(transfer, cleaned, setup.record())
        transfer = on_bins(transfer, "transfer", sizes, coords)
    inputs = [known, transfer, cleaning_choices(cleaned), *map(measured, fields), *filters]
    if not any(map(is_dask_collection, fields)):
        inputs = [*map(computed, inputs)]
    solution = solve(_measure, setup, setup.shared(plan, *inputs), pairing, len(fields), *inputs)
    units = {"power": unit, "error": unit, "mode_count": u.one}
    units |= {} if noise is None else {"noise": unit}
    spectrum = setup.labelled(sizes, coords, solution, units, ds.SKY.data)
    window = beam_window(plan, fields, once=bool(pairing.galaxies)).reshape(tuple(sizes.values()))
    spectrum["beam_window"] = (tuple(sizes), beside(window, ds.SKY.data), {"units": "1"})
    spectrum = with_sampling(spectrum, setup, plan, pairing, fields)
    state = contents(
        fields,
        crossed=not pairing.is_auto,
        less_noise=noise is not None,
        transfer=transfer is not None,
        restored=bool(filters),
    )
    spectrum.power.attrs["long_name"] = state["contents"]
    census = pairing.galaxies.census() if pairing.galaxies else {}
    return spectrum.assign_attrs({**state, **census, "nyquist": plan.nyquist})


def _of_visibilities(data: xr.Dataset, kind: str, bins: Any, options: dict[str, Any]) -> xr.Dataset:
    require_known([kind], (*KINDS, "tge"), "spectrum of visibilities")
    # As coordinates, values for each channel follow any sorting of the channels.
    for name, unit in {
        "beam_fwhm": "deg",
        **({} if kind == "tge" else {"beam_area": "sr"}),
    }.items():
        if (given := options.pop(name, None)) is not None:
            values = in_units(given, unit, name)
            if values.shape not in ((), data.frequency.shape) or not np.all(values > 0):
                raise InputError(f"{name} must be positive: one value, or one for each channel")
            data = data.assign_coords(
                {name: (("frequency",) * values.ndim, values, {"units": unit})}
            )
    if kind == "tge":
        return tapered_spectrum(data, bins=bins, **options)
    return delay_spectrum(data, kind, bins=bins, **options)


def spectrum_unit(plan: Plan, pairing: Pairing, fields: list[xr.Dataset]) -> u.UnitBase:
    """The unit of the power."""
    other = u.one if pairing.galaxies else unit_of(fields[-1].SKY)
    return unit_of(fields[0].SKY) * other * u.Unit(plan.measure)


@dataclass(frozen=True)
class _Measurement:
    power: np.ndarray
    error: np.ndarray
    mode_count: np.ndarray
    noise: np.ndarray


def _measure(
    setup: Setup,
    plan: Plan | None,
    pairing: Pairing,
    count: int,
    known: Any,
    transfer: xr.Dataset | None,
    choices: xr.Dataset,
    *inputs: xr.Dataset,
) -> _Measurement:
    cubes, filters = inputs[:count], inputs[count:]
    plan, fields = plan or setup.plan(), pairing.fields(*cubes)
    meter = Spectrometer(setup, plan, fields, pairing.pairs(len(fields)))
    source = Restoration(meter, pairing, fields, filters) if filters else meter
    (power, error), estimator = source.measure(len(fields)), meter.deepest
    noise = np.zeros_like(power) if known is None else noise_power(known, estimator, cubes[0])
    shells = len(plan.shells)
    variance = monopole_of(estimator.unit_variance, shells)
    mode_count = 2 / np.where(estimator.empty | (variance <= 0), np.inf, variance)
    if transfer is None:
        return _Measurement(power - noise, error, mode_count.round(6), noise)
    power, error = corrected(power, error, noise, transfer, choices, shells)
    return _Measurement(power, error, mode_count.round(6), noise)
