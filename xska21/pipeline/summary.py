"""A description of a Dataset from its metadata, for ``xska21 info`` and for reports."""

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from xska21.core.coordinates import read_record
from xska21.core.cosmology import DEFAULT
from xska21.core.model import CUBES, NOUNS, kind_of, pixel_dims
from xska21.core.timing import seconds_of
from xska21.core.units import REST_FREQUENCY
from xska21.core.visibilities import (
    PAIR,
    PHASE_CENTRE,
    POSITION,
    baseline_vectors,
    pairs_of,
    tracks,
)
from xska21.geometry.grid import grid_of
from xska21.geometry.sphere import HealpixGrid
from xska21.pipeline.tables import score_table

_INTERNAL = (
    "cleaning",
    "scan_cleaning",
    "estimator",
    "grid",
    "frame",
    "noise",
    "beam",
    "signal_loss",
    "kind",
    "first_mode",
)
_MOST_LINES = 12


def describe(ds: xr.Dataset) -> dict[str, str]:
    """Names and values that say what ``ds`` holds."""
    kind = kind_of(ds)
    names = ("SKY", "SPECTRUM", "VISIBILITY", "power", "transfer", "null", "gain")
    main = next((ds[name] for name in names if name in ds), ds)
    facts = {
        "Kind": " ".join(filter(None, (ds.attrs.get("kind"), NOUNS[kind] if kind else "unknown"))),
        "Shape": " × ".join(f"{size} {dim}" for dim, size in main.sizes.items()),
        "Variables": ", ".join(sorted(map(_variable, ds.data_vars.values()))),
        "Size": format_bytes(ds.nbytes),
    }
    if "frequency" in ds.dims:
        low, high = ds.frequency.values.min(), ds.frequency.values.max()
        redshifts = f"{REST_FREQUENCY / high - 1:.3f} to {REST_FREQUENCY / low - 1:.3f}"
        facts["Band"] = f"{low / 1e6:.6g} to {high / 1e6:.6g} MHz"
        facts["Band"] += f", redshift {redshifts}" if low < REST_FREQUENCY else ""
    if kind in CUBES:
        facts |= _sky(ds)
    if kind == "visibilities":
        facts |= _array(ds)
    if kind not in ("scoreboard", "gains"):
        facts["Cosmology"] = str(read_record(ds, "cosmology", DEFAULT))
    if kind == "scoreboard":
        facts["Ranking"] = "\n".join(f"{row[0]:>2} {row[1]}" for row in score_table(ds)[1:])
    elif "n_modes" in ds:
        facts["Modes removed"] = _counts(ds.n_modes)
    return facts | {
        str(key).capitalize().replace("_", " "): _last_lines(str(value))
        for key, value in ds.attrs.items()
        if key not in _INTERNAL and str(key).capitalize() not in facts
    }


def _last_lines(text: str) -> str:
    """The history that a correlator's pipeline leaves can run to pages."""
    lines = [line for line in text.splitlines() if line.strip()]
    return "\n".join(lines if len(lines) <= _MOST_LINES else ["…", *lines[-_MOST_LINES:]])


def _array(ds: xr.Dataset) -> dict[str, str]:
    seconds = seconds_of(ds)
    start = np.datetime64(int(seconds.min()), "s")
    facts = {"Time": f"{np.ptp(seconds) / 60:.4g} minutes from {start} UTC"}
    if "polarization" in ds.coords:
        facts["Polarisation"] = ", ".join(np.ravel(ds.polarization))
    if {*PAIR, *POSITION} <= ds.variables.keys():
        lengths = np.linalg.norm(baseline_vectors(ds), axis=1)
        facts["Array"] = (
            f"{len(pairs_of(ds).names)} antennas, baselines up to {lengths.max():.5g} m, "
            f"{np.count_nonzero(lengths == 0)} autocorrelations"
        )
    if not tracks(ds):
        return facts | {"Phase centre": "none, in a drift scan"}
    (ra, dec), *others = np.unique(np.column_stack([ds[k].values for k in PHASE_CENTRE]), axis=0)
    more = f", and {len(others)} more" if others else ""
    return facts | {"Phase centre": f"RA {ra:.4f}°, Dec {dec:.4f}°{more}"}


def _counts(n_modes: xr.DataArray) -> str:
    if pixel_dims(n_modes):
        return "a number for each pixel"
    return ", ".join(map(str, np.ravel(n_modes.values)))


def _variable(values: xr.DataArray) -> str:
    unit = values.attrs.get("units", "1")
    return str(values.name) if unit == "1" else f"{values.name} [{unit}]"


def _sky(cube: xr.Dataset) -> dict[str, str]:
    grid = grid_of(cube)
    if isinstance(grid, HealpixGrid):
        share = len(grid.cells) / (12 * grid.nside**2)
        frame = cube.attrs.get("frame", "not stated")
        sky = f"HEALPix nside {grid.nside}, {share:.1%} of the sphere, frame {frame}"
    else:
        middle = grid_of(cube.isel({dim: [cube.sizes[dim] // 2] for dim in grid.dims}))
        place = ", ".join(
            f"{n} {a[0]:.3f}°" for n, a in zip(grid.frame, middle.sky_angles(), strict=True)
        )
        sky = f"{np.ptp(cube.x.values):.3g}° × {np.ptp(cube.y.values):.3g}° about {place}"
    if "beam_fwhm" not in cube.coords:
        return {"Sky": sky, "Beam": "not stated"}
    widths = cube.beam_fwhm.values
    return {"Sky": sky, "Beam": f"FWHM {widths.min():.3g}° to {widths.max():.3g}°"}
