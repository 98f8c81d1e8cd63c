"""The standard analysis of a cube: flag, clean, correct and measure."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_gpu, dataset_to_host
from xska21.core.errors import InputError
from xska21.core.model import CUBES, checked, good_values, kind_of, measured
from xska21.foregrounds.cleaning import clean
from xska21.geometry.cone import WIDEST_UNROLLED
from xska21.geometry.grid import field_radius, grid_of
from xska21.io.atomic import staged
from xska21.io.opening import open
from xska21.io.saving import save
from xska21.pipeline.report import Findings, write_report
from xska21.rfi.flagging import flag
from xska21.stats.plan import SpectrumKind
from xska21.stats.power import pspec
from xska21.validation.transfer import transfer_function

#: What an analysis writes; only a wide sky has the radial spectrum.
OUTPUTS = ("cleaned.zarr", "pspec.nc", "pspec_radial.nc", "report.html")

Progress = Callable[[str], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Choices:
    """The options of the verbs that an analysis calls."""

    flag: bool = True
    n_modes: int | None = None
    n_mocks: int = 100
    seed: int = 0
    bins: int | None = None
    noise: Any = None
    signal: Any = None
    gpu: bool = False


def analyse(
    cube: xr.Dataset,
    directory: Path,
    choices: Choices,
    *,
    overwrite: bool = False,
    truth: xr.DataArray | None = None,
    progress: Progress = nullcontext,
) -> Findings:
    """Analyse ``cube`` and write the `OUTPUTS` to ``directory``: all of them, or none.

    ``truth`` is a signal whose spectrum the report draws behind the measured one.
    """
    cube = measured(checked(cube, "run", CUBES))
    if "cleaning" in cube.attrs:
        raise InputError("this cube has been cleaned already; run on the original")
    place = dataset_to_gpu if choices.gpu else dataset_to_host
    with staged(directory, OUTPUTS, overwrite) as folder:
        cube = cube if cube.SKY.chunks else cube.chunk()
        # Building the lazy analysis shows faults in the options now, before any long work.
        _spectra(_cleaned(place(cube), choices), _kinds(cube), choices)
        with progress("Reading"):
            cube, given = _footprint(cube)
        with progress("Flagging and cleaning" if choices.flag else "Cleaning"):
            stored = open(save(_cleaned(place(cube), choices), folder / "cleaned.zarr"))
        with progress("Injecting mocks and measuring"):
            (results,) = dask.compute(_spectra(place(stored), _kinds(stored), choices))
        with progress("Reporting"):
            findings = _findings(stored, given, results, truth, choices)
            for name, spectrum in zip(OUTPUTS[1:], findings.spectra, strict=False):
                save(spectrum, folder / name)
        write_report(findings, folder / "report.html")
    return findings


def _cleaned(cube: xr.Dataset, choices: Choices) -> xr.Dataset:
    return clean(flag(cube) if choices.flag else cube, n_modes=choices.n_modes)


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
        cube = cube if _is_wide(observed) else observed
    return cube, int(counts.sum())


def _is_wide(cube: xr.Dataset) -> bool:
    return kind_of(cube) == "healpix" and field_radius(grid_of(cube)) > WIDEST_UNROLLED


def _kinds(cube: xr.Dataset) -> list[SpectrumKind]:
    return ["angular", "radial"] if _is_wide(cube) else ["spherical"]


def _spectra(
    cleaned: xr.Dataset, kinds: list[SpectrumKind], choices: Choices
) -> list[tuple[xr.Dataset, xr.Dataset]]:
    results = []
    for kind in kinds:
        options = {"n_mocks": choices.n_mocks, "seed": choices.seed, "signal": choices.signal}
        loss = transfer_function(cleaned, kind, bins=choices.bins, **options)
        results.append(
            (pspec(cleaned, kind, bins=choices.bins, noise=choices.noise, transfer=loss), loss)
        )
    return results


def _findings(
    cleaned: xr.Dataset,
    given: int,
    results: list[tuple[xr.Dataset, xr.Dataset]],
    truth: xr.DataArray | None,
    choices: Choices,
) -> Findings:
    spectra = [dataset_to_host(p.assign(transfer=loss.transfer.variable)) for p, loss in results]
    true_spectra = []
    if truth is not None:
        signal = (
            measured(cleaned).assign(SKY=truth.where(good_values(cleaned))).drop_attrs(deep=False)
        )
        true_spectra = [
            pspec(signal, p.attrs["kind"], bins=choices.bins).compute() for p in spectra
        ]
    losses = [dataset_to_host(loss) for _, loss in results]
    return Findings.of(cleaned, given, spectra, losses, true_spectra, vars(choices))
