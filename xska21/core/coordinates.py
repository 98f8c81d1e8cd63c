"""The coordinates that carry geometry, so that it stays true under any xarray operation."""

import json
import math
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.units import checked_frequency, in_units

if TYPE_CHECKING:
    from astropy.wcs import WCS


def record_coordinate(record: Any) -> xr.Variable:
    """A scalar coordinate that holds ``record`` as JSON.

    Its value is a checksum, so xarray itself notices when two records differ.
    """
    text = json.dumps(record, sort_keys=True)
    return xr.Variable((), zlib.crc32(text.encode()), {"json": text})


def read_record(ds: xr.Dataset, name: str, default: Any) -> Any:
    """What `record_coordinate` stored under ``name``."""
    if name not in ds.coords:
        return default
    if len(np.unique(ds[name].values)) > 1:
        raise InputError(f"the data mix more than one {name}; join only data that agree on it")
    if "json" not in ds[name].attrs:
        if ds[name].values.flat[0] == record_coordinate(default).values:
            return default
        raise InputError(
            f"the {name} coordinate has lost its attributes; copy it from the original"
        )
    return json.loads(ds[name].attrs["json"])


def channel_coords(frequency: Any, count: int, beam_fwhm: Any = None) -> dict[str, xr.Variable]:
    """The coordinates along ``frequency``."""
    hertz = checked_frequency(frequency)
    if len(hertz) != count:
        raise InputError(f"{len(hertz)} frequencies were given for {count} channels; give one each")
    coords = {"frequency": xr.Variable("frequency", hertz, {"units": "Hz"})}
    if beam_fwhm is not None:
        degrees = in_units(
            beam_fwhm(hertz) if callable(beam_fwhm) else beam_fwhm, "deg", "beam_fwhm"
        )
        if degrees.shape not in ((), (count,)) or not (np.isfinite(degrees) & (degrees > 0)).all():
            raise InputError(f"beam_fwhm must be positive: one width, or {count}, in degrees")
        coords["beam_fwhm"] = xr.Variable("frequency", degrees * np.ones(count), {"units": "deg"})
    return coords


def healpix_coords(nside: int, cell_ids: np.ndarray) -> dict[str, xr.Variable]:
    """RING pixel numbers, with the attributes that xdggs reads."""
    size = {"level": nside.bit_length() - 1} if nside.bit_count() == 1 else {"nside": nside}
    attrs = {"grid_name": "healpix", "indexing_scheme": "ring", **size}
    return {"cell_ids": xr.Variable("cell", cell_ids.astype(np.int64), attrs)}


def nside_of(pixel_count: int) -> int | None:
    """The HEALPix resolution that has this many pixels, if there is one."""
    nside = math.isqrt(pixel_count // 12)
    return nside if nside and 12 * nside**2 == pixel_count else None


def equal_area_projection(longitude: float = 0.0, latitude: float = 0.0) -> dict[str, Any]:
    """The projection of a cube that was given only a pixel size."""
    return {"CTYPE1": "RA---ZEA", "CTYPE2": "DEC--ZEA", "CRVAL1": longitude, "CRVAL2": latitude}


def flat_coords(x: np.ndarray, y: np.ndarray, projection: dict[str, Any]) -> dict[str, xr.Variable]:
    """Degrees in the projection plane, and the FITS cards that take them to the sky."""
    return {
        "y": xr.Variable("y", y, {"units": "deg"}),
        "x": xr.Variable("x", x, {"units": "deg"}),
        "projection": record_coordinate(projection),
    }


def wcs_coords(wcs: "WCS", nx: int, ny: int) -> dict[str, xr.Variable]:
    """`flat_coords` of a map with ``nx`` pixels along the longitude axis of ``wcs``."""
    if not wcs.has_celestial or wcs.has_distortion:
        raise InputError("the WCS needs two sky axes without distortion terms; reproject the cube")
    sky = wcs.sub(["longitude", "latitude"])
    matrix = sky.pixel_scale_matrix
    step = np.hypot(*matrix) * np.where(matrix.diagonal() < 0, -1, 1)
    cards = sky.to_header()
    keys = ("CTYPE", "CRVAL", "PV", "LONPOLE", "LATPOLE", "RADESYS", "EQUINOX")
    projection = {key: cards[key] for key in cards if key.startswith(keys)}
    rotation = (matrix / step).round(12) + 0.0
    projection |= {f"PC{i + 1}_{j + 1}": float(value) for (i, j), value in np.ndenumerate(rotation)}
    x = (np.arange(1, nx + 1) - sky.wcs.crpix[0]) * step[0]
    y = (np.arange(1, ny + 1) - sky.wcs.crpix[1]) * step[1]
    return flat_coords(x, y, projection)


def even_step(values: np.ndarray, name: str) -> float:
    """The step of an evenly spaced axis."""
    if len(values) < 2:
        raise InputError(
            f"the data have one pixel along {name}, so no spacing; select more of them"
        )
    step = (values[-1] - values[0]) / (len(values) - 1)
    if not step or not np.allclose(np.diff(values), step, rtol=1e-3, atol=0):
        raise InputError(f"{name} is unevenly spaced; flag the unwanted pixels, do not drop them")
    return float(step)


def grid_fingerprint(ds: xr.Dataset) -> str:
    """A short string that is the same for data on the same grid, in whatever order."""
    names = [name for name in ("frequency", "x", "y", "z", "cell_ids") if name in ds.coords]
    # Rounding lets a grid match itself after a trip through a FITS header.
    digits = {"frequency": 0}
    parts = [np.sort(ds[name].values, None).round(digits.get(name, 7)) + 0.0 for name in names]
    checksum = zlib.crc32(np.concatenate(parts).tobytes())
    return f"{'x'.join(str(part.size) for part in parts)}-{checksum:08x}"


def require_same_grid(
    ds: xr.Dataset, other: xr.Dataset, option: str, than: str = "the data"
) -> None:
    """Refuse ``other`` unless it samples the same places as ``ds``, in the same cosmology."""
    for name, default in (("cosmology", "Planck18"), ("projection", None)):
        if read_record(ds, name, default) != read_record(other, name, default):
            raise InputError(f"{option} has another {name} than {than}; use the same for both")
    if grid_fingerprint(ds) != grid_fingerprint(other):
        raise InputError(f"{option} is on another grid than {than}; select the same part of both")
