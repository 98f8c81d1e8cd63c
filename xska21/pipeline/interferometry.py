"""The standard analysis of visibilities: flag, apply any gains, and measure the delay spectrum."""

from pathlib import Path

import dask
import xarray as xr

from xska21.averaging.polarization import stokes
from xska21.calibration.calibrating import calibrate
from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.model import checked, measured
from xska21.core.units import parse_unit
from xska21.io.opening import open
from xska21.io.saving import save
from xska21.pipeline.measurements import Choices
from xska21.pipeline.progress import Progress
from xska21.pipeline.report import png, write_page
from xska21.pipeline.summary import describe
from xska21.pipeline.tables import limit_table
from xska21.plotting.dispatch import plot
from xska21.rfi.flagging import flag
from xska21.rfi.occupancy import occupancy
from xska21.stats.power import pspec

#: What it writes, besides the report.
OUTPUTS = ("flags.zarr", "pspec.nc", "pspec_delay.nc")

_INTENSITIES = ({"I"}, {"XX", "YY"}, {"RR", "LL"})


def analyse_visibilities(
    data: xr.Dataset, folder: Path, choices: Choices, progress: Progress
) -> dict[str, str]:
    """Write the `OUTPUTS` and the report to ``folder``. Returns what was chosen."""
    data = _prepared(data, choices)
    # Building the lazy analysis shows faults in the options now, before any long work.
    _spectra(_intensity(_calibrated(choices.place(data), choices)), choices)
    if choices.flag:
        with progress("Flagging"):
            flags = open(
                save(flag(choices.place(data))[["FLAG"]], folder / OUTPUTS[0]), chunks="auto"
            )
            data = data.assign(FLAG=flags.FLAG.variable)
    with progress("Measuring"):
        calibrated = _calibrated(choices.place(data), choices)
        spectra = _spectra(_intensity(calibrated), choices)
        *spectra, flagged = map(dataset_to_host, dask.compute(*spectra, occupancy(calibrated)))
    if not spectra[1].power.count():
        raise InputError("no pair of times is left unflagged; check the flags and any gains")
    with progress("Reporting"):
        for spectrum, name in zip(spectra, OUTPUTS[1:], strict=True):
            save(spectrum, folder / name)
        facts = _facts(spectra[0], flagged, choices)
        figures = {"limits": plot(spectra[0]), "wedge": plot(spectra[1]), "flags": plot(flagged)}
        write_page(
            folder / "report.html",
            "delay_report.html",
            choices=facts,
            about=describe(data),
            contents=spectra[0].attrs["contents"],
            limits=limit_table(spectra[0]),
            figures={name: png(figure) for name, figure in figures.items()},
        )
    return facts


def _prepared(data: xr.Dataset, choices: Choices) -> xr.Dataset:
    for_cubes = choices.n_modes, choices.noise, choices.signal, choices.galaxies
    if choices.reduction or any(option is not None for option in for_cubes):
        raise InputError(
            "the options for cleaning, mocks and maps do not suit visibilities; omit them"
        )
    data = checked(data, "run", ("visibilities",))
    data = data.drop_vars(data.data_vars.keys() - {*measured(data), "UVW", "INPAINTED"})
    if choices.band is not None:
        megahertz, (low, high) = data.frequency.values / 1e6, choices.band
        if not (within := (megahertz >= (low or 0)) & (megahertz <= (high or 1e99))).any():
            raise InputError(
                f"no channel lies in band=; the data run from {megahertz.min():g} to "
                f"{megahertz.max():g} MHz"
            )
        data = data.isel(frequency=within)
    return data if data.VISIBILITY.chunks else data.chunk()


def _calibrated(data: xr.Dataset, choices: Choices) -> xr.Dataset:
    return data if choices.gains is None else calibrate(data, gains=choices.gains)


def _intensity(data: xr.Dataset) -> xr.Dataset:
    """Stokes I if it can be made; otherwise each feed, whose phases need not then agree."""
    if "polarization" not in data.dims:
        return data
    held = set(data.polarization.values)
    is_calibrated = "gain" in data or parse_unit(data.VISIBILITY.attrs.get("units", "1")) != 1
    if "I" in held or (is_calibrated and any(terms <= held for terms in _INTENSITIES)):
        return stokes(data, "I")
    return data.sel(polarization=sorted(held & set().union(*_INTENSITIES) or held))


def _spectra(data: xr.Dataset, choices: Choices) -> list[xr.Dataset]:
    cuts = {"k_perp": choices.k_perp, "k_par": choices.k_par}
    return [pspec(data, "spherical", **choices.binning), pspec(data, "delay", **cuts)]


def _facts(spectrum: xr.Dataset, flagged: xr.Dataset, choices: Choices) -> dict[str, str]:
    labels = spectrum.coords.get("polarization", xr.DataArray("not stated")).values.ravel()
    return {
        "Flagging": "interference in each baseline" if choices.flag else "none",
        "Flagged": f"{float(flagged.occupancy.mean()):.2%} of samples",
        "Calibration": "none applied" if choices.gains is None else "the given gains",
        "Polarisation": ", ".join(labels),
        "Redshift": f"{spectrum.redshift:.3f}, in the middle of the band",
        "Beam": f"Gaussian; its square has {spectrum.beam_area:.3g} sr",
        "Noise": "left out by crossing alternate times",
        "Foregrounds": "avoided, by leaving out the wedge up to the horizon",
    }
