"""A whole Dataset in one FITS file.

A cube's ``SKY`` is a standard image with a WCS, or a standard HEALPix table, which other
programs read. Every other array has an image extension, and a last extension holds JSON that
names the dimensions and carries the attributes.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from astropy.io import fits

from xska21.core.coordinates import equal_area_projection, even_step, read_record
from xska21.core.errors import InputError
from xska21.core.model import CUBES, extra_dims, kind_of
from xska21.geometry.sphere import HealpixGrid
from xska21.io.fits_file import Image
from xska21.io.fits_header import STOKES
from xska21.io.fits_healpix import read_healpix
from xska21.io.source import lazy_variable

MANIFEST = "XSKA21"

_DEFINING = re.compile(r"NAXIS|C(TYPE|UNIT|RVAL|RPIX|DELT|D\d)|PC\d|[BT]UNIT|NSIDE|ORDERING")
_MOST_COLUMNS = 998
_STAND_INS: dict[str, Any] = {"b": np.uint8, "m": np.int64, "M": np.int64}
_COORDSYS = {"galactic": "G", "icrs": "C", "ecliptic": "E"}


def write_dataset(ds: xr.Dataset, path: Path) -> None:
    """Write ``ds``, which is first computed whole."""
    kind, hdus = kind_of(ds), [fits.PrimaryHDU()]
    if kind == "healpix":
        ds = ds.isel(cell=HealpixGrid(ds).cells.argsort())
    ds = ds.compute()
    entries = {}
    for name, variable in ds.variables.items():
        entry = {"dims": variable.dims, "attrs": variable.attrs, "dtype": variable.dtype.str}
        entries[name] = entry | {"coordinate": name in ds.coords}
        if name == "SKY" and kind == "flat":
            hdus[0], entries[name]["dims"] = _flat_image(ds)
            entries[name]["hdu"] = 0
        elif name == "SKY" and kind == "healpix":
            hdus.insert(1, _healpix_table(ds))
            entries[name] |= {"hdu": "SKY", "dims": ("frequency", "cell")}
        elif variable.ndim and variable.size and variable.dtype.kind in "fibmM":
            values = variable.values.view(_STAND_INS.get(variable.dtype.kind, variable.dtype))
            hdus.append(fits.ImageHDU(values, name=_printable(name), ver=len(entries)))
            entries[name]["hdu"] = [hdus[-1].name, hdus[-1].ver]
        elif variable.dtype.kind in "fiubOUT":
            entries[name]["values"] = variable.values.tolist()
        else:
            raise InputError(
                f"FITS cannot hold the {variable.dtype} values of {name}; save to .zarr"
            )
    if "beam_fwhm" in ds.coords and kind in CUBES:
        widths = [fits.Column(n, "D", "deg", array=ds.beam_fwhm.values) for n in ("BMAJ", "BMIN")]
        hdus.append(fits.BinTableHDU.from_columns(widths, name="BEAMS"))
    manifest = {
        "attrs": ds.attrs,
        "variables": entries,
        "cards": _defining_cards(fits.HDUList(hdus)),
    }
    text = json.dumps(manifest, default=lambda item: item.tolist())
    hdus.append(fits.ImageHDU(np.frombuffer(text.encode(), np.uint8), name=MANIFEST))
    fits.HDUList(hdus).writeto(path)


def read_dataset(path: Path, hdus: fits.HDUList) -> xr.Dataset:
    """What `write_dataset` wrote, read on demand."""
    manifest = json.loads(hdus[MANIFEST].data.tobytes())
    if manifest["cards"] != _defining_cards(hdus):
        raise InputError(
            f"the header of {path} was edited after xska21 saved it; to read the cube alone, as "
            f"that header describes it, give variable='{_cube_hdu(hdus).name}'"
        )
    coords: dict[str, xr.Variable] = {}
    variables: dict[str, xr.Variable] = {}
    for name, entry in manifest["variables"].items():
        dims, attrs, dtype = entry["dims"], entry["attrs"], np.dtype(entry["dtype"])
        if "values" in entry:
            variable = xr.Variable(dims, np.array(entry["values"], dtype), attrs)
        elif entry["hdu"] == "SKY":
            stored = read_healpix(path, hdus, hdus.index_of("SKY"), None).values
            variable = lazy_variable(dims, stored, attrs)
        else:
            image = Image(path, hdus, entry["hdu"] and hdus.index_of(tuple(entry["hdu"])))
            image.dtype = dtype
            variable = lazy_variable(dims, image, attrs)
        (coords if entry["coordinate"] else variables)[name] = variable
    return xr.Dataset(variables, {k: v.load() for k, v in coords.items()}, manifest["attrs"])


def _cube_hdu(hdus: fits.HDUList) -> Any:
    return hdus["SKY"] if "SKY" in hdus else hdus[0]


def _defining_cards(hdus: fits.HDUList) -> dict[str, str]:
    """The cards that the JSON repeats, to the digits that survive rewriting."""
    return {
        key: f"{value:.10g}" if isinstance(value, int | float) else str(value).strip()
        for key, value in _cube_hdu(hdus).header.items()
        if _DEFINING.match(key)
    }


def _printable(text: Any) -> str:
    return str(text).encode("unicode_escape").decode()[:68]


def _flat_image(ds: xr.Dataset) -> tuple[fits.PrimaryHDU, tuple[Any, ...]]:
    sky = ds.SKY.transpose(*extra_dims(ds), "frequency", "y", "x")
    hdu = fits.PrimaryHDU(sky.values)
    cards = dict(read_record(ds, "projection", equal_area_projection()))
    cards["BUNIT"] = _printable(sky.attrs.get("units", "K"))
    for number, dim in enumerate("xy", start=1):
        step = even_step(ds[dim].values, dim)
        cards |= {f"CDELT{number}": step, f"CRPIX{number}": 1 - ds[dim].values[0] / step}
        cards[f"CUNIT{number}"] = "deg"
    cards |= _linear_axis(3, "FREQ", ds.frequency.values, CUNIT3="Hz")
    if sky.dims[-4:-3] == ("polarization",):
        codes = {name: code for code, name in STOKES.items()}
        values = [codes.get(name, np.nan) for name in ds.polarization.values]
        cards |= _linear_axis(4, "STOKES", np.array(values, float))
    hdu.header.update(cards)
    return hdu, sky.dims


def _linear_axis(number: int, kind: str, values: np.ndarray, **more: str) -> dict[str, Any]:
    """WCS cards for ``values``; none if they are uneven, since wrong cards are worse."""
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else 1.0
    if not (np.isfinite(values).all() and np.allclose(np.diff(values), step, rtol=1e-6)):
        return {}
    cards = {"CTYPE": kind, "CRVAL": values[0], "CDELT": step, "CRPIX": 1.0}
    return {f"{key}{number}": value for key, value in cards.items()} | more


def _healpix_table(ds: xr.Dataset) -> fits.BinTableHDU:
    if extra_dims(ds) or ds.sizes["frequency"] > _MOST_COLUMNS:
        raise InputError(
            f"a HEALPix FITS table holds up to {_MOST_COLUMNS} channels and no further "
            "dimension; save to .zarr or .nc"
        )
    grid, maps = HealpixGrid(ds), ds.SKY.transpose("frequency", "cell").values
    form, unit = (
        "E" if maps.dtype == np.float32 else "D",
        _printable(ds.SKY.attrs.get("units", "K")),
    )
    columns = [fits.Column(f"CHANNEL{n}", form, unit, array=row) for n, row in enumerate(maps)]
    if not grid.whole_sky:
        columns.insert(0, fits.Column("PIXEL", "K", array=grid.cells))
    table = fits.BinTableHDU.from_columns(columns, name="SKY")
    scheme, cover = ("IMPLICIT", "FULLSKY") if grid.whole_sky else ("EXPLICIT", "PARTIAL")
    table.header.update(
        PIXTYPE="HEALPIX", ORDERING="RING", NSIDE=grid.nside, INDXSCHM=scheme, OBJECT=cover
    )
    if system := _COORDSYS.get(ds.attrs.get("frame", "")):
        table.header["COORDSYS"] = system
    return table
