"""The standard reduction of a scan: flag, calibrate and map."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xska21.calibration.calibrating import calibrate
from xska21.calibration.record import holds_diode, stated_unit
from xska21.core.errors import InputError, InputWarning
from xska21.core.model import ascending, checked, measured
from xska21.core.timing import stretches
from xska21.io.opening import open
from xska21.io.saving import save
from xska21.mapmaking.mapping import make_map
from xska21.pipeline.progress import Progress
from xska21.rfi.flagging import flag
from xska21.rfi.occupancy import occupancy

#: What a reduction writes.
OUTPUTS = ("flags.zarr", "map.zarr")

# Each split then has passes that can cross.
_STRETCHES_TO_SPLIT = 4


@dataclass(frozen=True)
class Reduction:
    """The options of the verbs that take a scan to a cube."""

    sky: xr.Dataset | None = None
    diode_temperature: float | None = None
    like: xr.Dataset | None = None
    pixel_size: float | None = None
    nside: int | None = None
    splits: str | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def mapped(self, scan: xr.Dataset) -> xr.Dataset:
        """The cube of a flagged scan, lazily."""
        grid: dict[str, Any] = {k: getattr(self, k) for k in ("like", "pixel_size", "nside")}
        return make_map(self._calibrated(scan), splits=self._splits(scan), **grid)

    def _calibrated(self, scan: xr.Dataset) -> xr.Dataset:
        if self.diode_temperature is not None:
            scan = scan.drop_vars("diode_temperature", errors="ignore")
            scan = scan.assign_attrs(diode_temperature=self.diode_temperature)
        if self.sky is not None:
            return calibrate(scan, sky=self.sky)
        return calibrate(scan) if _is_raw(scan) else scan

    def _splits(self, scan: xr.Dataset) -> str | None:
        """Faint interference reaches all dishes at once, so only splits in time are free of it."""
        if self.splits is None:
            return "time" if len(stretches(ascending(scan))) >= _STRETCHES_TO_SPLIT else None
        return None if self.splits == "none" else self.splits

    def facts(self, scan: xr.Dataset, cube: xr.Dataset, flagged: xr.Dataset) -> dict[str, str]:
        """What was done, for the report."""
        calibration = "on the noise diode" if _is_raw(scan) else "none: the scan is in K already"
        splits = self._splits(scan)
        return {
            "Scan": " × ".join(f"{size} {dim}" for dim, size in scan.SPECTRUM.sizes.items()),
            "Scan flags": f"{float(flagged.occupancy.mean()):.2%} of samples",
            "Calibration": calibration if self.sky is None else "against the sky model",
            "Map": f"GLS, in up to {int(cube.iterations.max())} steps"
            + (f"; {cube.sizes['split']} splits by {splits}" if splits else ""),
        }


def _is_raw(scan: xr.Dataset) -> bool:
    return holds_diode(scan) or not stated_unit(scan.SPECTRUM).is_equivalent("K")


def prepared(scan: xr.Dataset) -> xr.Dataset:
    """A lazy scan, without the truth of any simulation."""
    scan = checked(scan, "run", ("scan",))
    small = [
        name for name, values in scan.items() if values.ndim < 3 and name not in measured(scan)
    ]
    scan = scan[[*measured(scan), *small]]
    return scan if scan.SPECTRUM.chunks else scan.chunk()


def reduce_scan(
    scan: xr.Dataset,
    folder: Path,
    reduction: Reduction,
    find_flags: bool,
    place: Callable[[xr.Dataset], xr.Dataset],
    progress: Progress,
) -> tuple[xr.Dataset, xr.Dataset]:
    """The cube and the occupancy of the flags. The `OUTPUTS` are written to ``folder``."""
    if find_flags:
        with progress("Flagging the scan"):
            flags = open(save(flag(place(scan))[["FLAG"]], folder / OUTPUTS[0]), chunks="auto")
            scan = scan.assign(FLAG=flags.FLAG.variable)
    with progress("Calibrating and mapping"):
        cube = open(save(reduction.mapped(place(scan)), folder / OUTPUTS[1]))
        flagged = occupancy(scan).compute()
    if failed := np.count_nonzero(~cube.converged.values):
        raise InputError(
            f"{failed} maps did not converge; use larger pixels, or make_map with more iterations"
        )
    if int(cube.n_patches.max()) > 1:
        warnings.warn("no scan links some parts of the map, so their zeros differ", InputWarning, 2)
    return cube, flagged
