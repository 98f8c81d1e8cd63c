"""A global spectrum from the columns of a CSV file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import pandas as pd
import xarray as xr

from xska21.core.constructors import global_spectrum
from xska21.core.errors import InputError
from xska21.core.units import label, parse_unit
from xska21.io.tables import read_csv

# Each matches a whole name, in lower case and with nothing but its letters and digits.
_ROLES = {
    "frequency": r"freq(uency|uencies)?|nu|ν|f",
    "weight": r"weights?|w",
    "flag": r"flag(s|ged)?",
    "error": r"(t(sky|b|ant)?|temperature)?(err(or)?|sigma|σ|uncertainty|noise|rms|std)t?",
    "temperature": r"t(sky|ant|a|b)?|(sky|antenna|brightness)?temp(erature)?|sky|spectrum",
}
# A panel's letter; the name; its unit; and the number that pandas gives a repeated heading.
_HEADING = re.compile(
    r"(?:\w:)?(.*?)(?:[\[(](.*)[\])]|(?:[\s_/]+)([kmg]?hz|[mu]?k))?\s*(?:\.\d+)?\Z",
    re.IGNORECASE | re.DOTALL,
)

_HEADINGS_FIRST = "put the headings in the first row, with no #; for galaxies use xs.catalogue"


@dataclass(frozen=True, eq=False)
class _Column:
    heading: str
    name: str
    unit: str | None
    cells: pd.Series

    @classmethod
    def of(cls, heading: str, cells: pd.Series) -> "_Column":
        name, unit, suffix = _HEADING.findall(heading.strip())[0]
        return cls(heading.strip(), _bare(name), (unit or suffix).strip() or None, cells)

    def numbers(self) -> np.ndarray:
        cells = self.cells
        if cells.dtype.kind not in "fiub":
            cells = cells.astype("string").str.strip().replace("", None)
            # A comma is a decimal one unless every comma could mark thousands.
            if cells.str.contains(r",(?!\d{3}\b)").any() and not cells.str.contains(r"\.").any():
                cells = cells.str.replace(",", ".")
        numbers = pd.to_numeric(cells, errors="coerce")
        if len(faults := self.cells[numbers.isna() & cells.notna()]):
            raise InputError(
                f"{self.heading!r} holds {faults.iloc[0]!r} in row {faults.index[0] + 1} under its "
                "heading; write plain numbers with decimal points, and leave missing ones empty"
            )
        return numbers.to_numpy(float, na_value=np.nan)

    def unit_like(self, wanted: u.UnitBase, given: Any, option: str) -> u.UnitBase:
        """The unit that is ``given``, or else the heading's."""
        text = self.unit if given is None else given
        if text is None or not parse_unit(text).is_equivalent(wanted):
            raise InputError(
                f"{self.heading!r} needs a unit such as {wanted}; add [{wanted}] to the heading, "
                f"or give {option}='{wanted}'"
            )
        return parse_unit(text)


def read_spectrum(
    paths: list[Path], *, frequency: Any, units: str | None, variable: str | None, **others: Any
) -> xr.Dataset:
    """The spectrum in K, with ascending frequencies in Hz. The options are those of `open`."""
    for option in ("weight", "frequency_axis"):
        if others[option] is not None:
            raise InputError(f"a CSV file holds all its own columns; omit {option}=")
    if not isinstance(frequency, str | u.UnitBase | None):
        raise InputError("a CSV file holds its frequencies; give frequency= only as their unit")
    if len(paths) > 1:
        raise InputError("open CSV files one at a time, and join them with xarray.concat")
    table = read_csv(paths[0]).dropna(how="all")
    columns = [_Column.of(str(heading), cells) for heading, cells in table.items()]
    found = _roles(columns, variable, paths[0])
    if table.empty:
        raise InputError(f"{paths[0].name} has no rows under its headings")
    channels, sky = found["frequency"], found["temperature"]
    hertz = channels.numbers() * channels.unit_like(u.MHz, frequency, "frequency").to(u.Hz)
    if len(lacking := table.index[~np.isfinite(hertz)]):
        raise InputError(f"row {lacking[0] + 1} under the headings has no frequency; add it")
    unit = sky.unit_like(u.K, units, "units")
    flag = np.nan_to_num(found["flag"].numbers()) != 0 if "flag" in found else None
    kelvin = sky.numbers() * unit.to(u.K)
    ds = global_spectrum(kelvin, frequency=hertz, beam_fwhm=others["beam_fwhm"], flag=flag)
    return ds.assign(_weight(found, unit)).sortby("frequency")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _roles(columns: list[_Column], variable: str | None, path: Path) -> dict[str, _Column]:
    matches = {
        role: [column for column in columns if re.fullmatch(names, column.name)]
        for role, names in _ROLES.items()
    }
    known = [column for found in matches.values() for column in found]
    if variable is not None:
        named = [c for c in columns if c.heading == variable]
        matches["temperature"] = named or [c for c in columns if c.name == _bare(variable)]
    elif not matches["temperature"]:
        matches["temperature"] = [c for c in columns if c not in known and c.cells.notna().any()]
    for role, found in matches.items():
        if len(found) > 1 or (not found and role in ("frequency", "temperature")):
            shown = ", ".join(repr(column.heading) for column in (found or columns)[:20])
            fault = f"each of {shown} could be" if found else f"none of {shown} is"
            fix = "keep one" if found else _HEADINGS_FIRST
            fix = "name it with variable=" if role == "temperature" else fix
            raise InputError(f"in {path.name}, {fault} the spectrum's {role}; {fix}")
    return {role: found[0] for role, found in matches.items() if found}


def _weight(found: dict[str, _Column], unit: u.UnitBase) -> dict[str, xr.Variable]:
    """Inverse variances from errors, which have the data's unit unless they state their own."""
    weight, error = found.get("weight"), found.get("error")
    if error is not None:
        sigma = error.numbers() * error.unit_like(u.K, error.unit or unit, "units").to(u.K)
        usable = (sigma > 0) & (True if weight is None else weight.numbers() > 0)
        values, units = usable / np.where(usable, sigma, 1) ** 2, label(u.K**-2)
    elif weight is not None:
        values, units = weight.numbers(), label(parse_unit(weight.unit or "1"))
    else:
        return {}
    return {"WEIGHT": xr.Variable("frequency", values, {"units": units})}
