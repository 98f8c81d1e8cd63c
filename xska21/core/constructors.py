"""Datasets of each kind, from plain arrays."""

from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core import coordinates
from xska21.core.backend import Array, beside
from xska21.core.cosmology import DEFAULT, cosmology_coords
from xska21.core.epochs import redshift_coords
from xska21.core.errors import InputError
from xska21.core.model import LAYOUTS, storage_dtype
from xska21.core.units import in_units, kelvin_per, label, parse_unit

if TYPE_CHECKING:
    from astropy.cosmology import FLRW
    from astropy.wcs import WCS


def cube(
    data: Array,
    *,
    frequency: Any,
    pixel_size: Any = None,
    center: Any = (0.0, 0.0),
    wcs: "WCS | None" = None,
    nside: int | None = None,
    cell_ids: Any = None,
    beam_fwhm: Any = None,
    units: str | None = None,
    weight: Array | None = None,
    flag: Array | None = None,
    cosmology: "str | FLRW" = DEFAULT,
) -> xr.Dataset:
    """A sky cube: flat from ``(frequency, y, x)`` data, HEALPix from ``(frequency, cell)``.

    Parameters
    ----------
    data
        NumPy, CuPy or dask array. It is not copied.
    frequency
        Channel centres, in Hz or as a quantity.
    pixel_size, center
        For a flat cube in an equal-area projection: the side of a pixel, and the right
        ascension and declination of the middle of the map, in degrees.
    wcs
        For a flat cube in any projection, in place of ``pixel_size``.
    nside, cell_ids
        For part of a HEALPix sky: the resolution, and the RING number of each cell.
    beam_fwhm
        Width of the Gaussian beam in degrees: one value, one per channel, or a function of
        frequency in Hz.
    units
        Unit of ``data``, K by default. Jy/beam and Jy/sr are converted to K.
    weight, flag
        Inverse variance, and True where a value is bad. Each has the shape of ``data``, of
        one map or of one spectrum.
    cosmology
        An astropy cosmology, or the name of a built-in one.
    """
    data, unit = _bare(data, units)
    if data.ndim == 2:
        dims, coords = LAYOUTS["healpix"][1], _healpix(data.shape[1], nside, cell_ids)
    elif data.ndim == 3:
        dims, coords = _flat(data.shape[1:], pixel_size, center, wcs)
    else:
        raise InputError(
            f"a cube is (frequency, y, x) or (frequency, cell), not {data.ndim}-dimensional; "
            "join several cubes with xarray.concat"
        )
    coords |= coordinates.channel_coords(frequency, len(data), beam_fwhm)
    ds = _dataset("SKY", dims, data, unit, weight, flag, coords | cosmology_coords(cosmology))
    return ds if unit.is_equivalent(u.K) or unit == u.one else _in_kelvin(ds, unit)


def box(
    data: Array,
    *,
    size: Any,
    redshift: Any = None,
    units: str | None = None,
    weight: Array | None = None,
    flag: Array | None = None,
    cosmology: "str | FLRW" = DEFAULT,
) -> xr.Dataset:
    """A periodic comoving box from ``(x, y, z)`` data; ``z`` is the line of sight.

    ``size`` is one side or all three, in Mpc. ``redshift`` is one number, or one for each slice
    along ``z``, which makes the box a light cone. The other options are those of `cube`.
    """
    data, unit = _bare(data, units)
    sides = in_units(size, "Mpc", "size")
    if data.ndim != 3 or sides.shape not in ((), (3,)) or not (sides > 0).all():
        raise InputError("a box needs (x, y, z) data, and size= as one positive length or three")
    dims = LAYOUTS["box"][1]
    coords = {
        dim: xr.Variable(dim, (np.arange(count) + 0.5) * side / count, {"units": "Mpc"})
        for dim, count, side in zip(dims, data.shape, sides * np.ones(3), strict=True)
    }
    coords |= {} if redshift is None else redshift_coords(redshift, data.shape[2])
    return _dataset("SKY", dims, data, unit, weight, flag, coords | cosmology_coords(cosmology))


def scan(
    data: Array,
    *,
    time: Any,
    frequency: Any,
    ra: Any,
    dec: Any,
    noise_diode: Any = None,
    beam_fwhm: Any = None,
    units: str | None = None,
    weight: Array | None = None,
    flag: Array | None = None,
    cosmology: "str | FLRW" = DEFAULT,
) -> xr.Dataset:
    """Time-ordered data: ``(time, frequency)`` for one dish, or ``(time, dish, frequency)``.

    ``time`` is in seconds. ``ra`` and ``dec`` are in degrees, for each time or for each time and
    dish. ``noise_diode`` is True at the times when it fires. The other options are those of `cube`.
    """
    data, unit = _bare(data, units)
    if data.ndim not in (2, 3):
        raise InputError("a scan needs (time, frequency) or (time, dish, frequency) data")
    dims = LAYOUTS["scan"][1] if data.ndim == 3 else ("time", "frequency")
    coords = coordinates.channel_coords(frequency, data.shape[-1], beam_fwhm)
    coords |= cosmology_coords(cosmology)
    if noise_diode is not None:
        if np.shape(noise_diode) != data.shape[:1]:
            raise InputError("noise_diode must be True or False for each time")
        coords["noise_diode"] = xr.Variable("time", np.asarray(noise_diode, bool), {"units": "1"})
    for name, value, bare in (("time", time, "s"), ("ra", ra, "deg"), ("dec", dec, "deg")):
        values = in_units(value, bare, name)
        if values.shape not in (data.shape[:1], data.shape[: 1 if name == "time" else -1]):
            raise InputError(f"{name} has shape {values.shape}; give one value for each time")
        coords[name] = xr.Variable(dims[: values.ndim], values, {"units": bare})
    ds = _dataset("SPECTRUM", dims, data, unit, weight, flag, coords)
    if data.ndim == 2:
        ds["SPECTRUM"] = ds.SPECTRUM.expand_dims("antenna_name", axis=1)
    names = [f"dish{number}" for number in range(ds.sizes["antenna_name"])]
    return ds.assign_coords(antenna_name=np.array(names, dtype=object))


def global_spectrum(
    data: Array,
    *,
    frequency: Any,
    beam_fwhm: Any = None,
    units: str | None = None,
    weight: Array | None = None,
    flag: Array | None = None,
    cosmology: "str | FLRW" = DEFAULT,
) -> xr.Dataset:
    """The temperature of the whole sky in each channel. The options are those of `cube`."""
    data, unit = _bare(data, units)
    if data.ndim != 1 or not unit.is_equivalent(u.K):
        raise InputError("a global spectrum needs one temperature for each channel, in K or mK")
    coords = coordinates.channel_coords(frequency, len(data), beam_fwhm)
    coords |= cosmology_coords(cosmology)
    return _dataset(*LAYOUTS["global"], data, unit, weight, flag, coords)


def _bare(data: Any, units: str | None) -> tuple[Array, u.UnitBase]:
    """The plain floating-point array in ``data``, and its unit."""
    unit = parse_unit("K" if units is None else units)
    if isinstance(data, u.Quantity):
        unit = data.unit if units is None else unit
        data = in_units(data, unit, "data")
    data = _as_array(data)
    if data.dtype.kind not in "fiub":
        raise InputError(f"the data hold {data.dtype} values; give real numbers")
    masked = isinstance(data, np.ma.MaskedArray)
    data = data.astype(storage_dtype(data.dtype), copy=False)
    return data.filled(np.nan) if masked else data, unit


def _as_array(value: Any) -> Array:
    if isinstance(value, xr.DataArray):
        return value.data
    return value if hasattr(value, "dtype") and hasattr(value, "ndim") else np.asarray(value)


def _healpix(count: int, nside: int | None, cell_ids: Any) -> dict[str, xr.Variable]:
    if cell_ids is None:
        whole = coordinates.nside_of(count)
        if whole is None or nside not in (None, whole):
            raise InputError(
                f"{count} cells are not a whole HEALPix sky; give (frequency, cell) data, with "
                "nside= and cell_ids= for part of a sky"
            )
        return coordinates.healpix_coords(whole, np.arange(count))
    ids = np.asarray(cell_ids)
    distinct = ids.dtype.kind in "iu" and ids.shape == np.unique(ids).shape == (count,)
    if nside is None or not distinct or ids.min() < 0 or ids.max() >= 12 * nside**2:
        raise InputError(
            f"cell_ids must be {count} distinct RING pixel numbers at the given nside="
        )
    return coordinates.healpix_coords(int(nside), ids)


def _flat(
    shape: tuple[int, ...], pixel_size: Any, center: Any, wcs: "WCS | None"
) -> tuple[tuple[str, ...], dict[str, xr.Variable]]:
    if (pixel_size is None) == (wcs is None):
        raise InputError("a flat cube needs either pixel_size= in degrees or wcs=")
    if wcs is not None:
        if wcs.has_celestial and wcs.wcs.lat < wcs.wcs.lng:
            return ("frequency", "x", "y"), coordinates.wcs_coords(wcs, *shape)
        return LAYOUTS["flat"][1], coordinates.wcs_coords(wcs, *shape[::-1])
    step = in_units(pixel_size, "deg", "pixel_size")
    if step.ndim or not step > 0:
        raise InputError("pixel_size must be one positive angle, in degrees; otherwise give wcs=")
    y, x = ((np.arange(count) - (count - 1) / 2) * step for count in shape)
    projection = coordinates.equal_area_projection(*in_units(center, "deg", "center").tolist())
    return LAYOUTS["flat"][1], coordinates.flat_coords(x, y, projection)


def _dataset(
    name: str,
    dims: tuple[str, ...],
    data: Array,
    unit: u.UnitBase,
    weight: Array | None,
    flag: Array | None,
    coords: dict[str, xr.Variable],
) -> xr.Dataset:
    main = xr.Variable(dims, data, {"units": label(unit)})
    variables: dict[str, xr.Variable] = {name: main}
    if weight is not None:
        if isinstance(weight, u.Quantity):
            weight = in_units(weight, unit**-2, "weight")
        variables["WEIGHT"] = _companion("weight", weight, main, None, label(unit**-2))
    if flag is not None:
        variables["FLAG"] = _companion("flag", flag, main, np.dtype(bool), "1")
    return xr.Dataset(variables, coords)


def _companion(
    option: str, value: Any, main: xr.Variable, dtype: np.dtype | None, units: str
) -> xr.Variable:
    """Weights or flags, on just the dimensions along which they vary."""
    array = _as_array(value)
    dims = value.dims if isinstance(value, xr.DataArray) else _infer_dims(option, array.shape, main)
    if any(n not in (1, main.sizes.get(dim)) for dim, n in zip(dims, array.shape, strict=True)):
        raise InputError(
            f"{option} has shape {array.shape}, which does not fit data of {main.shape}"
        )
    array = beside(array.astype(dtype or storage_dtype(array.dtype), copy=False), main.data)
    return xr.Variable(dims, array, {"units": units}).squeeze()


def _infer_dims(option: str, shape: tuple[int, ...], main: xr.Variable) -> tuple[Any, ...]:
    trailing = main.dims[main.ndim - len(shape) :]
    if len(shape) > main.ndim:
        raise InputError(f"{option} has shape {shape}, which does not fit data of {main.shape}")
    if shape != (main.sizes.get("frequency"),):
        return trailing
    if trailing == ("cell",) and shape == main.shape[-1:]:
        raise InputError(
            f"{option} could run along frequency or cell; give it shape (n, 1) or (1, n)"
        )
    return ("frequency",)


def _in_kelvin(ds: xr.Dataset, unit: u.UnitBase) -> xr.Dataset:
    beam = ds.beam_fwhm.values if "beam_fwhm" in ds.coords else None
    factors = kelvin_per(unit, ds.frequency.values, beam)
    factor = xr.Variable("frequency", beside(factors, ds.SKY.data))
    ds["SKY"] = (ds.SKY * factor).assign_attrs(units="K")
    if "WEIGHT" in ds:
        ds["WEIGHT"] = (ds.WEIGHT / factor**2).assign_attrs(units=label(u.K**-2))
    return ds
