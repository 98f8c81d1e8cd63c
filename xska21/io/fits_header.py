"""What a FITS header says of frequency, beam and origin. astropy does the parsing."""

import re

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from xska21.core.errors import InputError
from xska21.core.units import REST_FREQUENCY, parse_unit

_DESCRIPTIVE = ("OBJECT", "TELESCOP", "INSTRUME", "OBSERVER", "DATE-OBS", "ORIGIN")
_DOPPLER = {"VRAD": u.doppler_radio, "VOPT": u.doppler_optical, "VELO": u.doppler_relativistic}
STOKES = {1: "I", 2: "Q", 3: "U", 4: "V", -1: "RR", -2: "LL", -3: "RL", -4: "LR"}
STOKES |= {-5: "XX", -6: "YY", -7: "XY", -8: "YX"}


def world_coordinates(header: fits.Header) -> WCS:
    """The header's WCS, after mending what wcslib would misread."""
    header = header.copy()
    has_matrix = any(re.fullmatch(r"CD\d_\d", key) for key in header)
    for axis in range(1, header["NAXIS"] + 1):
        if unit := str(header.get(f"CUNIT{axis}", "")).strip():
            header[f"CUNIT{axis}"] = _fits_spelling(unit)
        if kind := str(header.get(f"CTYPE{axis}", "")).upper():
            header[f"CTYPE{axis}"] = "FREQ" if kind == "FREQUENCY" else kind
        # Once any CD card is present wcslib ignores CDELT, and makes the channels 1 Hz wide.
        if has_matrix and f"CDELT{axis}" in header and not header[f"CD{axis}_*"]:
            header[f"CD{axis}_{axis}"] = header[f"CDELT{axis}"]
    if not (header.get("RESTFRQ") or header.get("RESTFREQ") or header.get("RESTWAV")):
        header.remove("RESTFREQ", ignore_missing=True)
        header["RESTFRQ"] = REST_FREQUENCY
    try:
        return WCS(header)
    except (ValueError, MemoryError) as error:
        cause = " ".join(str(error).split()[-14:]).rstrip(".")
        raise InputError(f"the header's coordinates are not valid ({cause}); mend them") from None


def _fits_spelling(unit: str) -> str:
    try:
        return parse_unit(unit).to_string("fits")
    except ValueError:
        return unit


def axis_values(wcs: WCS, axis: int, size: int) -> np.ndarray:
    """World values along one WCS axis (counted from 0), in SI units."""
    return wcs.sub([axis + 1]).wcs_pix2world(np.arange(size), 0)[0]


def spectral_frequency(wcs: WCS, size: int) -> np.ndarray:
    """The frequency of each channel, from a frequency, velocity, redshift or wavelength axis."""
    values, kind = axis_values(wcs, wcs.wcs.spec, size), wcs.wcs.ctype[wcs.wcs.spec][:4]
    rest = wcs.wcs.restfrq * u.Hz if wcs.wcs.restfrq else wcs.wcs.restwav * u.m
    if kind == "ZOPT":
        return rest.to_value(u.Hz, u.spectral()) / (1 + values)
    equivalence = _DOPPLER[kind](rest) if kind in _DOPPLER else u.spectral()
    return (values * wcs.wcs.cunit[wcs.wcs.spec]).to_value(u.Hz, equivalence)


def stated_frequency(*headers: fits.Header) -> np.ndarray | None:
    """The frequency of a single map, from a FREQ card such as 1e9 or '1000 MHz'."""
    for header in headers:
        key = next((key for key in ("FREQ", "FREQUENC") if key in header), None)
        found = key and re.fullmatch(r"\s*([\d.eE+]+)\s*([a-zA-Z]*)\s*", str(header[key]))
        if found:
            noted = re.search(r"\b[kMG]?Hz\b", header.comments[key], re.IGNORECASE)
            unit = parse_unit(found[2] or (noted[0] if noted else "Hz"))
            return np.array([float(found[1]) * unit.to(u.Hz)])
    return None


def beam_widths(hdus: fits.HDUList, header: fits.Header, channels: int) -> np.ndarray | None:
    """Each channel's FWHM in degrees: that of the round beam of equal area."""
    if "BEAMS" in hdus:
        table = hdus["BEAMS"]
        unit = parse_unit(table.columns["BMAJ"].unit or "arcsec")
        rows = table.data
        if "CHAN" in table.columns.names:
            rows = rows[np.unique(rows["CHAN"], return_index=True)[1]]
        widths = np.sqrt(rows["BMAJ"].astype(float) * rows["BMIN"]) * unit.to(u.deg)
        if len(widths) != channels:
            raise InputError(
                f"the BEAMS table has {len(widths)} rows for {channels} channels; mend it"
            )
        # Blank channels have no beam; they take their neighbours'.
        known = np.flatnonzero(widths > 0)
        return np.interp(np.arange(channels), known, widths[known]) if len(known) else None
    for cards in (header, hdus[0].header):
        if cards.get("BMAJ", 0) > 0:
            return np.full(channels, np.sqrt(cards["BMAJ"] * (cards.get("BMIN") or cards["BMAJ"])))
    return None


def description(*headers: fits.Header) -> dict[str, str]:
    """The cards that say what was observed, as attributes."""
    return {k.lower(): str(h[k]) for h in reversed(headers) for k in _DESCRIPTIVE if h.get(k)}
