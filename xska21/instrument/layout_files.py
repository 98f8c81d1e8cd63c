"""Antenna positions from text tables, CASA configurations and simms's YAML."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from xska21.core.errors import InputError

_HEADINGS = {
    "name": ("name", "names", "antenna", "ant", "station", "label", "antenna_name", "tile", "id"),
    "east": ("e", "east", "easting", "x"),
    "north": ("n", "north", "northing", "y"),
    "up": ("u", "up", "z", "h", "height", "alt", "altitude", "elevation"),
    "longitude": ("lon", "long", "longitude"),
    "latitude": ("lat", "latitude"),
    "diameter": ("diam", "diameter", "size", "dish_diameter"),
}
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings}
_UNITS = {"m": 1.0, "km": 1e3, "ft": 0.3048, "deg": 1.0, "rad": 180 / np.pi}
_HEADING = re.compile(rf"(.+?)(?:[_(\[]({'|'.join(_UNITS)})[)\]]?)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A point this far from the origin is on the Earth's surface.
_GEOCENTRIC = (6.3e6, 6.4e6)


def read_layout(path: Path) -> dict[str, Any]:
    """The options of the `Layout` in a file."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read as text in UTF-8: {error}") from None
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(text)
    columns = _columns(text.replace("−", "-").splitlines())
    level = np.zeros(len(next(iter(columns.values()))))
    across = ("longitude", "latitude") if "longitude" in columns else ("east", "north")
    points = np.stack([*(columns[role] for role in across), columns.get("up", level)], axis=-1)
    if re.search(r"coordsys\s*=\s*utm", text, re.IGNORECASE):
        raise InputError("UTM coordinates are not read; give local or geocentric ones")
    return _placed(points, "longitude" in columns, None) | _described(
        columns.get("name", ()), columns.get("diameter")
    )


def _described(names: Any, diameters: Any) -> dict[str, Any]:
    return {"names": tuple(names), "diameter": None if diameters is None else np.median(diameters)}


def _from_yaml(text: str) -> dict[str, Any]:
    import yaml

    try:
        table = yaml.safe_load(text)
        points = np.array(table["antlocations"], float).reshape(len(table["antlocations"]), 3)
        geodetic = str(table.get("coord_sys", "geodetic")).lower() == "geodetic"
        centre = np.array(table["centre"], float).reshape(3) if "centre" in table else None
        return _placed(points, geodetic, centre) | _described(
            table.get("antnames", ()), table.get("size")
        )
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"it is not YAML with three antlocations an antenna: {cause}") from None


def _placed(points: np.ndarray, geodetic: bool, centre: np.ndarray | None) -> dict[str, Any]:
    """Positions east, north and up, and the site if the points tell it."""
    from astropy.coordinates import EarthLocation

    def is_geocentric(places: np.ndarray) -> bool:
        return _GEOCENTRIC[0] < np.median(np.linalg.norm(places, axis=-1)) < _GEOCENTRIC[1]

    def geocentric(places: np.ndarray) -> np.ndarray:
        if is_geocentric(places):
            return places
        if (abs(places[..., 1]) > 90).any():
            raise InputError("a latitude is beyond 90°; give longitude and latitude in degrees")
        return np.array([x.value for x in EarthLocation.from_geodetic(*places.T).geocentric]).T

    if not geodetic and not is_geocentric(points):
        return {"positions": points, "site": centre}
    points = geocentric(points)
    origin = np.median(points, axis=0) if centre is None else geocentric(centre)
    site = EarthLocation.from_geocentric(*origin, unit="m")
    longitude, latitude = site.lon.rad, site.lat.rad
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([*np.cos(latitude) * np.array([east[1], -east[0]]), np.sin(latitude)])
    return {
        "positions": (points - origin) @ np.array([east, np.cross(up, east), up]).T,
        "site": site,
    }


def _cells(line: str) -> list[str]:
    # A unit in brackets belongs to the heading before it.
    line = re.sub(r" +(?=[(\[])", "", re.split(r"^\s*#|\s#\s", line)[0].strip(" "))
    separator = next((mark for mark in ";," if mark in line), None)
    if separator is None or re.fullmatch(r"(\S+\s+)*\S*\d,\d+(\s+[^\s,;]\S*)+", line):
        return re.split(r" *\t\s*" if "\t" in line.strip() else r"\s+", line.strip())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _table(lines: list[str]) -> tuple[list[str], dict[int, list[str]]]:
    """Any headings, and the rows by their line. Titles, totals and empty columns are left out."""
    rows: dict[int, list[str]] = {}
    headings: list[str] = []
    for number, line in enumerate(lines, 1):
        cells = _cells(line)
        numbers = sum(bool(_NUMBER.fullmatch(cell.replace(",", "."))) for cell in cells)
        if not rows and _has_position(found := _cells(line.lstrip("#% "))):
            headings = found
        elif any(cells) and (rows or numbers >= (1 if headings else max(2, len(cells) / 2))):
            rows |= {} if cells[0].lower() in ("total", "sum", "mean") else {number: cells}
    if not rows:
        raise InputError("it has no rows of positions; give east, north and up in metres")
    used = {n for cells in (headings, *rows.values()) for n, cell in enumerate(cells) if cell}
    headings, *kept = (
        [c for n, c in enumerate(r) if n in used] for r in (headings, *rows.values())
    )
    for number, cells in zip(rows, kept, strict=True):
        if len(cells) != len(headings or kept[0]):
            raise InputError(
                f"line {number} has {len(cells)} values, not {len(headings or kept[0])}; give "
                "every antenna the same columns, with decimal points and no spaces in names"
            )
    return headings, dict(zip(rows, kept, strict=True))


def _columns(lines: list[str]) -> dict[str, Any]:
    """The columns by their roles."""
    headings, rows = _table(lines)
    roles = [_role(heading) for heading in headings] or _usual_roles(list(rows.values()))
    columns: dict[str, Any] = {}
    for index, (role, scale) in enumerate(roles):
        if role == "name":
            columns.setdefault(role, [cells[index] for cells in rows.values()])
        elif role in columns:
            raise InputError(f"two columns could each be {role}; keep one")
        elif role:
            columns[role] = scale * np.array([_number(row[index], n) for n, row in rows.items()])
    return columns


def _number(cell: str, line: int) -> float:
    if not _NUMBER.fullmatch(cell):
        raise InputError(f"line {line} has {cell!r} for a number; write it as in -1234.5")
    return float(cell)


def _role(heading: str) -> tuple[str, float]:
    """What a column holds, and its unit in metres or degrees."""
    match = _HEADING.fullmatch(heading.lower().strip(" \"'.").replace(" ", "_"))
    return (_ROLES.get(match[1], ""), _UNITS.get(match[2], 1.0)) if match else ("", 1.0)


def _has_position(headings: list[str]) -> bool:
    roles = {_role(heading)[0] for heading in headings}
    return roles >= {"longitude", "latitude"} or (
        roles >= {"east", "north"} and not roles & {"longitude", "latitude"}
    )


def _usual_roles(rows: list[list[str]]) -> list[tuple[str, float]]:
    """Without headings: a column of names anywhere, the position, and then CASA's diameter."""
    columns = list(zip(*rows, strict=True))
    named = [not any(_NUMBER.fullmatch(c.replace(",", ".")) for c in cells) for cells in columns]
    count = named.count(False)
    if count > 3 and not any(named) and all(map(str.isdigit, columns[0])):
        # Antenna numbers, unless the last column is a diameter that all share.
        named[0] = len(set(columns[0])) == len(rows) and not _is_diameter(columns[-1])
        count -= named[0]
    last = [cells for cells, is_name in zip(columns, named, strict=True) if not is_name][-1:]
    if count not in (2, 3) and not (count == 4 and _is_diameter(last[0])):
        raise InputError(
            f"it has {count} columns of numbers; head three of them east, north and up"
        )
    roles = iter(("east", "north", "up", "diameter"))
    return [("name" if is_name else next(roles), 1.0) for is_name in named]


def _is_diameter(cells: tuple[str, ...]) -> bool:
    values = {float(cell) if _NUMBER.fullmatch(cell) else 0.0 for cell in cells}
    return min(values) > 0 and len(values) <= min(3, len(cells) // 2)
