"""The report of an analysis: one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import dask
import jinja2
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xska21.core.model import good_values, pixel_dims
from xska21.core.provenance import __version__
from xska21.pipeline.summary import describe
from xska21.plotting.dispatch import plot
from xska21.validation.transfer import LEAST_TRANSFER


@dataclass(frozen=True)
class Findings:
    """What an analysis chose and measured. The cube's figures are PNG, in base 64."""

    spectra: list[xr.Dataset]
    losses: list[xr.Dataset]
    truths: list[xr.Dataset]
    about: dict[str, str]
    choices: dict[str, str]
    flags: dict[str, str]
    figures: dict[str, str]

    @classmethod
    def of(
        cls,
        cleaned: xr.Dataset,
        given: int,
        spectra: list[xr.Dataset],
        losses: list[xr.Dataset],
        truths: list[xr.Dataset],
        options: Mapping[str, Any],
    ) -> Self:
        """From the cleaned cube, the count of good voxels before flagging, and the results."""
        figures = {
            view or "residual": _png(plot(cleaned, view)) for view in (None, "flags", "eigenvalues")
        }
        choices = _choices(cleaned, spectra[0], options)
        return cls(
            spectra, losses, truths, describe(cleaned), choices, _flags(cleaned, given), figures
        )


def write_report(findings: Findings, path: Path) -> None:
    """Write the report. Text from the user's files is escaped."""
    sections = []
    for number, (spectrum, loss) in enumerate(zip(findings.spectra, findings.losses, strict=True)):
        figure, (left, right) = plt.subplots(1, 2, figsize=(11.5, 4.4), layout="constrained")
        plot(spectrum, ax=left, truth=findings.truths[number] if findings.truths else None)
        plot(loss, ax=right)
        sections.append({**spectrum.attrs, "figure": _png(figure), "table": _table(spectrum)})
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    page = template.render(
        found=findings, sections=sections, version=__version__, least=LEAST_TRANSFER
    )
    path.write_text(page, encoding="utf-8")


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    plt.close(figure)
    return base64.b64encode(image.getvalue()).decode()


def _choices(
    cleaned: xr.Dataset, spectrum: xr.Dataset, options: Mapping[str, Any]
) -> dict[str, str]:
    modes = ", ".join(map(str, np.ravel(cleaned.n_modes.values)))
    how = "chosen from the eigenvalues" if options["n_modes"] is None else "as asked"
    signal = "the fiducial HI model" if options["signal"] is None else "the given P(k)"
    noise = "still in the spectrum"
    if (level := options["noise"]) is not None:
        noise = "subtracted: " + ("1 / weight" if isinstance(level, str) else f"{level} per voxel")
    return {
        "Flagging": "bad channels, pixels and voxels" if options["flag"] else "none",
        "Cleaning": f"PCA, {modes} modes, {how}",
        "Signal loss": f"corrected with {options['n_mocks']} mocks of {signal}",
        "Seed": str(options["seed"]),
        "Noise": noise,
        "Beam": "still in the spectrum; beam_window gives its size"
        if spectrum.attrs["beam"] == "included"
        else "not known, so still in the spectrum and not applied to the mocks",
    }


def _flags(cleaned: xr.Dataset, given: int) -> dict[str, str]:
    good = good_values(cleaned)
    kept, channels, pixels = dask.compute(
        good.sum(), good.any(pixel_dims(good)), good.any("frequency")
    )
    return {
        "Missing in the input": f"{1 - given / good.size:.2%} of voxels",
        "Newly flagged": f"{(given - int(kept)) / good.size:.2%} of voxels",
        "Channels without data": f"{int((~channels).sum())} of {channels.size}",
        "Pixels without data": f"{int((~pixels).sum())} of {pixels.size}",
    }


def _table(spectrum: xr.Dataset) -> list[list[str]] | None:
    """The numbers of a spectrum that is a single curve, under their headings."""
    if spectrum.power.dims != ("k",):
        return None
    names = ("k", "power", "error", "transfer", "beam_window", "mode_count")
    units = [spectrum[name].attrs["units"] for name in names]
    head = [
        name if unit == "1" else f"{name} [{unit}]" for name, unit in zip(names, units, strict=True)
    ]
    rows = zip(*(spectrum[name].values for name in names), strict=True)
    return [
        head,
        *([f"{value:.4g}" if np.isfinite(value) else "–" for value in row] for row in rows),
    ]
