"""The standard analysis of a cube or a scan: flag, clean, correct, measure and test."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.model import CUBES, checked, good_values, kind_of, measured
from xska21.foregrounds.cleaning import clean
from xska21.io.atomic import staged
from xska21.io.opening import open
from xska21.io.saving import save
from xska21.pipeline import reduction
from xska21.pipeline.interferometry import analyse_visibilities
from xska21.pipeline.measurements import Choices, Measurements, is_wide, measure
from xska21.pipeline.progress import Progress
from xska21.pipeline.report import Findings, write_report
from xska21.rfi.flagging import flag
from xska21.stats.power import pspec
from xska21.stats.splits import coadd

#: What an analysis may write.
OUTPUTS = (
    *("cleaned.zarr", "cleaned_coadd.zarr", "pspec.nc", "pspec_radial.nc"),
    *("pspec_galaxies.nc", "stack.nc", "nulls.nc", "report.html"),
    *reduction.OUTPUTS,
    "pspec_delay.nc",
)


def analyse(
    data: xr.Dataset,
    directory: Path,
    choices: Choices,
    *,
    overwrite: bool = False,
    truth: xr.DataArray | None = None,
    progress: Progress = nullcontext,
) -> Findings:
    """Analyse ``data`` and write its `OUTPUTS` to ``directory``: all of them, or none.

    ``truth`` is a signal whose spectrum the report draws behind the measured one.
    """
    is_scan = kind_of(data) == "scan"
    data = reduction.prepared(data) if is_scan else _prepared(data, choices)
    with staged(directory, OUTPUTS, overwrite) as folder:
        # Building the lazy analysis shows faults in the options now, before any long work.
        cube = choices.reduction.mapped(choices.place(data)) if is_scan else choices.place(data)
        _measured(_cleaned(measured(cube), choices), choices)
        if not is_scan:
            findings = _analysed(data, folder, choices, truth, progress)
        else:
            options = choices.reduction, choices.flag, choices.place
            cube, flagged = reduction.reduce_scan(data, folder, *options, progress)
            findings = _analysed(measured(cube), folder, choices, truth, progress)
            findings = findings.after_scan(choices.reduction.facts(data, cube, flagged), flagged)
        write_report(findings, folder / "report.html")
    return findings


def analyse_any(
    data: xr.Dataset,
    directory: Path,
    choices: Choices,
    *,
    overwrite: bool,
    truth: xr.DataArray | None,
    progress: Progress,
) -> dict[str, str]:
    """`analyse`, which visibilities may take too. Returns what was chosen and found, in words."""
    if kind_of(data) == "visibilities":
        with staged(directory, OUTPUTS, overwrite) as folder:
            return analyse_visibilities(data, folder, choices, progress)
    if choices.gains is not None or choices.band is not None:
        raise InputError("gains= and band= are for visibilities; omit them")
    options: dict[str, Any] = {"overwrite": overwrite, "truth": truth, "progress": progress}
    return analyse(data, directory, choices, **options).summary()


def _prepared(cube: xr.Dataset, choices: Choices) -> xr.Dataset:
    cube = measured(checked(cube, "run", (*CUBES, "scan", "visibilities")))
    if "cleaning" in cube.attrs:
        raise InputError("this cube has been cleaned already; run on the original")
    if choices.reduction:
        raise InputError("the options for calibrating and mapping need a scan, and this is a cube")
    return cube if cube.SKY.chunks else cube.chunk()


def _analysed(
    cube: xr.Dataset, folder: Path, choices: Choices, truth: xr.DataArray | None, progress: Progress
) -> Findings:
    with progress("Reading"):
        cube, given = _footprint(cube)
    with progress("Flagging and cleaning" if choices.flag else "Cleaning"):
        cubes = zip(_cleaned(choices.place(cube), choices), OUTPUTS, strict=False)
        stored = [open(save(cleaned, folder / name)) for cleaned, name in cubes]
    with progress("Injecting mocks and measuring"):
        (found,) = dask.compute(_measured([*map(choices.place, stored)], choices))
    with progress("Reporting"):
        found = {
            name: {k: dataset_to_host(v) for k, v in parts.items()} for name, parts in found.items()
        }
        _save(found, folder)
        if truth is not None:
            spectrum = found["pspec"]["spectrum"]
            found["pspec"]["truth"] = _true_spectrum(stored[0], truth, spectrum, choices)
        return Findings.of(stored[0], given, found, choices)


def _cleaned(cube: xr.Dataset, choices: Choices) -> list[xr.Dataset]:
    """The cleaned cube; and, if galaxies are to be crossed with splits, their cleaned mean."""
    cubes = [flag(cube) if choices.flag else cube]
    if "split" in cube.dims and choices.galaxies is not None:
        cubes.append(coadd(cubes[0]))
    return [clean(part, n_modes=choices.n_modes) for part in cubes]


def _measured(cubes: list[xr.Dataset], choices: Choices) -> Measurements:
    return measure(cubes[0], cubes[-1], choices)


def _footprint(cube: xr.Dataset) -> tuple[xr.Dataset, int]:
    """``cube`` without the empty part of a narrow HEALPix survey, and its count of good voxels."""
    good = good_values(cube)
    counts = good.sum([dim for dim in good.dims if dim != "cell"]).values
    if not counts.any():
        raise InputError(
            "every voxel is flagged, blank or of zero weight; check the cube and its weights"
        )
    if kind_of(cube) == "healpix" and not counts.all():
        observed = cube.isel(cell=np.flatnonzero(counts))
        cube = cube if is_wide(observed) else observed
    return cube, int(counts.sum())


def _save(found: Measurements, folder: Path) -> None:
    for name, parts in found.items():
        if "spectrum" not in parts:
            save(parts.get("stack", xr.DataTree.from_dict(parts)), folder / f"{name}.nc")
            continue
        ds = parts["spectrum"].assign(transfer=parts["loss"].transfer.variable)
        if "covariance" in parts:
            ds["covariance"] = parts["covariance"].covariance.reset_coords(drop=True)
        save(ds, folder / f"{name}.nc")


def _true_spectrum(
    cleaned: xr.Dataset, truth: xr.DataArray, spectrum: xr.Dataset, choices: Choices
) -> xr.Dataset:
    signal = measured(cleaned).assign(SKY=truth.where(good_values(cleaned))).drop_attrs(deep=False)
    return pspec(signal, spectrum.attrs["kind"], **choices.binning).compute()
