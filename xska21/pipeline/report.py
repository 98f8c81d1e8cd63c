"""The report of an analysis: one HTML file that needs nothing else."""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from xska21.pipeline.measurements import Choices, Measurements
from xska21.pipeline.summary import describe
from xska21.pipeline.tables import fit_table, null_table, spectrum_table
from xska21.plotting.dispatch import plot
from xska21.validation.transfer import LEAST_TRANSFER


@dataclass(frozen=True)
class Findings:
    """What an analysis chose and measured. The cube's figures are PNG, in base 64."""

    measured: Measurements
    about: dict[str, str]
    choices: dict[str, str]
    flags: dict[str, str]
    figures: dict[str, str]

    @classmethod
    def of(cls, cleaned: xr.Dataset, given: int, found: Measurements, choices: Choices) -> Self:
        """From the cleaned cube, the count of good voxels before flagging, and the results."""
        figures = {
            view or "residual": png(plot(cleaned, view)) for view in (None, "flags", "eigenvalues")
        }
        made = _choices(cleaned, found["pspec"]["spectrum"], vars(choices)) | _tests(found, choices)
        first = cleaned.isel(n_modes=0) if "n_modes" in cleaned.dims else cleaned
        return cls(found, describe(cleaned), made, _flags(first, given), figures)

    def after_scan(self, facts: dict[str, str], occupancy: xr.Dataset) -> Self:
        """With how the cube was made, and the flags of its scan."""
        figures = self.figures | {"occupancy": png(plot(occupancy))}
        return replace(self, choices=facts | self.choices, figures=figures)

    def summary(self) -> dict[str, str]:
        """The lines for the terminal."""
        return self.choices | self.flags | self.verdicts()

    def verdicts(self) -> dict[str, str]:
        """A line for each fit and each null test."""
        lines = {}
        for name, parts in self.measured.items():
            if "covariance" in parts:
                sigmas = ", ".join(
                    f"{x:.1f}σ" for x in parts["spectrum"].significance.values.ravel()
                )
                lines["With galaxies" if name == "pspec_galaxies" else "Detection"] = sigmas
        for name, null in self.measured.get("nulls", {}).items():
            chances = ", ".join(f"{x:.2g}" for x in null.pte.values.ravel())
            lines[f"Null: {name.replace('_', ' ')}"] = f"probability to exceed {chances}"
        return lines


def write_report(findings: Findings, path: Path) -> None:
    """Write the report of a cube or a scan."""
    found = findings.measured
    nulls = [
        {"name": name.replace("_", " "), "figure": png(plot(null)), "table": null_table(null)}
        for name, null in found.get("nulls", {}).items()
    ]
    write_page(
        path,
        "report.html",
        found=findings,
        sections=[_section(**parts) for parts in found.values() if "spectrum" in parts],
        stack=png(plot(found["stack"]["stack"])) if "stack" in found else None,
        nulls=nulls,
        least=LEAST_TRANSFER,
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill in one of this package's templates. Text from the user's files is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template(template).render(version=__version__, **values)
    path.write_text(page, encoding="utf-8")


def _section(
    spectrum: xr.Dataset,
    loss: xr.Dataset,
    covariance: xr.Dataset | None = None,
    truth: xr.Dataset | None = None,
) -> dict[str, Any]:
    count = 2 if covariance is None else 3
    figure, axes = plt.subplots(1, count, figsize=(5.2 * count + 1, 4.4), layout="constrained")
    plot(spectrum, ax=axes[0], truth=truth)
    plot(loss, ax=axes[1])
    if covariance is not None:
        plot(covariance, ax=axes[2])
    cross = json.loads(spectrum.attrs["estimator"]).get("cross")
    tables = {"table": spectrum_table(spectrum, loss), "fit": fit_table(spectrum)}
    return {**spectrum.attrs, **tables, "figure": png(figure), "cross": cross}


def png(figure: Figure) -> str:
    """The figure in base 64. It is then closed."""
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
    if "split" in cleaned.dims:
        noise = f"left out by crossing {cleaned.sizes['split']} splits"
    elif (level := options["noise"]) is not None:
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


def _tests(found: Measurements, choices: Choices) -> dict[str, str]:
    """What was done beyond the spectrum and, where something was not, what it needs."""
    facts, cuts = {}, {k: v for k, v in choices.binning.items() if k != "bins" and v is not None}
    if cuts:
        ranges = (
            f"{name} from {low or 0:g} to {high or 'any'}" for name, (low, high) in cuts.items()
        )
        facts["Modes kept"] = f"{'; '.join(ranges)}, in 1/Mpc"
    spreads = [parts["covariance"] for parts in found.values() if "covariance" in parts]
    facts["Covariance and fit"] = (
        "none: they need splits or a noise level, and at least 4 more mocks than bins"
    )
    if spreads:
        samples = "mock surveys" if spreads[0].attrs["method"] == "mocks" else "jackknife patches"
        factor = float(spreads[0].hartlap.min())
        facts["Covariance and fit"] = (
            f"{spreads[0].n_samples} {samples}, Hartlap factor {factor:.2f}"
        )
    if choices.galaxies is not None:
        census, listed = found["pspec_galaxies"]["spectrum"].attrs, choices.galaxies.attrs
        unusable = sum(count for name, count in listed.items() if name.startswith("dropped_"))
        facts["Galaxies"] = (
            f"{census['galaxies_used']:,} used, {census['galaxies_outside']:,} outside the cube, "
            f"{unusable:,} rows dropped" + ("" if "bias" in listed else "; a fit needs their bias")
        )
    return facts
