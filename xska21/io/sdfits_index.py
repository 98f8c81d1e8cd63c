"""What each spectrum of some SDFITS files is: its place, channels, time, pointing and diode."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from xska21.core.celestial import of_date_to_icrs, to_icrs
from xska21.core.errors import InputError, InputWarning
from xska21.core.units import parse_unit
from xska21.io.fits_file import inspect_fits
from xska21.io.fits_header import STOKES
from xska21.io.sdfits_table import Rows, Table, is_sdfits

_LONGITUDE, _LATITUDE = "RA|GLON|AZ", "DEC|GLAT|EL"
_NUMBERS = {
    "azimuth": ("AZIMUTH",),
    "elevation": ("ELEVATIO",),
    "integration_time": ("EXPOSURE", "DURATION"),
}


def holds_spectra(path: Path) -> bool:
    """Whether a FITS file is SDFITS."""
    with inspect_fits(path) as hdus:
        return any(map(is_sdfits, hdus))


def index_of(paths: Sequence[Path]) -> tuple[pd.DataFrame, list[Table]]:
    """A line for each spectrum, and the tables that the lines name by number."""
    tables: list[Table] = []
    parts = []
    for path in dict.fromkeys(paths):
        with inspect_fits(path, memmap=True) as hdus:
            numbers = [n for n, hdu in enumerate(hdus) if is_sdfits(hdu) and hdu.header["NAXIS2"]]
            if not numbers:
                raise InputError(f"{path.name} holds no single-dish spectra; leave it out")
            for number in numbers:
                rows = Rows(path, hdus, number)
                lines = _lines(rows).assign(table=len(tables))
                tables.append(Table(rows, number, hdus[number].data[:1][0]))
                parts.append(_by_product(lines, rows, tables[-1]))
    return pd.concat(parts, ignore_index=True), tables


def _lines(rows: Rows) -> pd.DataFrame:
    seconds, tdim = _seconds(rows), rows.shapes()
    lines = {
        **{"row": np.arange(rows.count), "tdim": tdim, "time": seconds, **_channels(rows)},
        "unit": rows.of_data("TUNIT", ""),
        "telescope": rows.get("TELESCOP", default=""),
        "window": rows.get("IFNUM", "IF", default=0).astype(int),
        "feed": rows.get("FDNUM", "FEED", "BEAM", default=0).astype(int),
        "signal": _true(rows.get("SIG", default=True)),
        "noise_diode": _true(rows.get("CAL", default=False)),
        "scan_number": rows.get("SCAN", default=0).astype(int),
        "field_name": rows.get("OBJECT", default=""),
    }
    lines |= {
        key: rows.get(*names, default=np.nan).astype(float) for key, names in _NUMBERS.items()
    }
    return pd.DataFrame(lines | dict(zip(("ra", "dec"), _pointing(rows, seconds), strict=True)))


def _true(values: np.ndarray) -> np.ndarray:
    return np.strings.upper(values) == "T" if values.dtype.kind == "U" else values.astype(bool)


def _seconds(rows: Rows) -> np.ndarray:
    """From the start of 1970. ``TIME`` counts from midnight, where the date has no time."""
    text = rows.need("DATE-OBS").astype(str)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        raise InputError(
            f"{rows.path.name} has the DATE-OBS {str(text[dates.isna()][0])!r}; "
            "write it as 2027-01-31T12:00:00"
        )
    seconds = np.asarray((dates - pd.Timestamp(0, tz="UTC")).total_seconds())
    return seconds + np.where(np.strings.find(text, "T") < 0, rows.get("TIME", default=0.0), 0)


def _channels(rows: Rows) -> dict[str, np.ndarray]:
    if (axis := rows.axis("FREQ")) is None:
        raise InputError(
            f"{rows.path.name} has no axis whose CTYPE is FREQ; read it with astropy, and use "
            "xs.scan"
        )
    hertz = parse_unit(str(rows.get(f"CUNIT{axis}", default="")[0]) or "Hz").to("Hz")
    value, step, pixel = (
        rows.need(f"{k}{axis}").astype(float) for k in ("CRVAL", "CDELT", "CRPIX")
    )
    first = (value + (1 - pixel) * step) * hertz
    if not (np.isfinite(first) & (step != 0)).all():
        raise InputError(f"a row of {rows.path.name} has no frequencies; mend or drop it")
    return {"first": first, "step": step * hertz}


def _by_product(lines: pd.DataFrame, rows: Rows, table: Table) -> pd.DataFrame:
    """A row that holds several polarisations becomes a line for each."""
    lengths = {tdim: table.lengths(tdim) for tdim in lines.tdim.unique()}
    channels, products = np.array([lengths[tdim] for tdim in lines.tdim]).T
    lines = lines.assign(channels=channels).loc[lines.index.repeat(products)]
    row, product = lines.row.to_numpy(), lines.groupby("row").cumcount().to_numpy()
    diode = rows.get("TCAL", default=np.nan).astype(float).reshape(rows.count, -1)
    return lines.assign(
        product=product,
        polarization=_polarization(rows, row, product),
        diode_temperature=diode[row, product.clip(max=diode.shape[1] - 1)],
    )


def _polarization(rows: Rows, row: np.ndarray, product: np.ndarray) -> list[str]:
    if (axis := rows.axis("STOKES")) is None:
        return [str(number) for number in rows.get("PLNUM", default=0)[row]]
    value = rows.need(f"CRVAL{axis}")[row]
    step, pixel = rows.get(f"CDELT{axis}"), rows.get(f"CRPIX{axis}", default=1)[row]
    codes = value + (product + 1 - pixel) * (np.sign(value) if step is None else step[row])
    return [STOKES.get(code, str(code)) for code in codes.round().astype(int).tolist()]


def _pointing(rows: Rows, seconds: np.ndarray) -> np.ndarray:
    """ICRS degrees. The frame can change from row to row."""
    found, across, up = (
        np.full((2, rows.count), np.nan),
        rows.axis(_LONGITUDE),
        rows.axis(_LATITUDE),
    )
    if across is None or up is None:
        return found
    angles = np.array([rows.need(f"CRVAL{across}"), rows.need(f"CRVAL{up}")], float)
    angles[:, ~(np.abs(angles[1]) <= 90)] = np.nan
    frames = {
        "kind": rows.need(f"CTYPE{across}"),
        "system": rows.get("RADESYS", "RADECSYS", default=""),
        "equinox": np.nan_to_num(rows.get("EQUINOX", "EPOCH", default=0).astype(float)),
    }
    for frame, some in pd.DataFrame(frames).groupby(list(frames)).indices.items():
        found[:, some] = _in_icrs(rows, angles[:, some], seconds[some], *frame)
    return found


def _in_icrs(
    rows: Rows, angles: np.ndarray, seconds: np.ndarray, kind: str, system: str, equinox: float
) -> np.ndarray:
    (across, up), kind, site = angles, kind.upper().split("-")[0], _site(rows)
    system = system.upper() or ("ICRS" if not equinox else "FK4" if equinox < 1984 else "FK5")
    if kind == "GLON":
        return to_icrs(across, up, "galactic")
    if kind.startswith("AZ") and site is not None:
        return of_date_to_icrs(across, up, "altaz", seconds, site)
    if kind == "RA" and system == "ICRS":
        return angles
    if kind == "RA" and system == "GAPPT":
        return of_date_to_icrs(across, up, "tete", seconds, None)
    if kind == "RA" and system[:3] in ("FK4", "FK5"):
        date = f"J{equinox or 2000}" if system == "FK5" else f"B{equinox or 1950}"
        return to_icrs(across, up, system[:3].lower(), equinox=date)
    message = f"{rows.path.name} has pointing in {kind!r}, {system}, whose ra and dec are not known"
    warnings.warn(message, InputWarning, stacklevel=2)
    return angles * np.nan


def _site(rows: Rows) -> object:
    from astropy.coordinates import EarthLocation

    place = [rows.get(name) for name in ("SITELONG", "SITELAT")]
    if any(value is None for value in place):
        return None
    return EarthLocation.from_geodetic(place[0][0], place[1][0], rows.get("SITEELEV", default=0)[0])
