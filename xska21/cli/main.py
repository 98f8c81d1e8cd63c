"""The ``xska21`` command. The library is imported only once there is work to do."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from xska21.core.errors import InputError

app = typer.Typer(
    help="21-cm cosmology: from a sky cube, scans or visibilities to a power spectrum.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, show_default=more.pop("show_default", False), **more)


Files = Annotated[
    list[str],
    typer.Argument(
        help="A FITS, zarr or netCDF cube; several, as splits; FITS files, one per channel; "
        "scans; or visibilities.",
        metavar="FILE...",
    ),
]
Frequency = Annotated[
    str | None,
    _option(
        "Where the header has none: 'nu.txt MHz', '970,971,972 MHz', 'map_{MHz}.fits' or 'MHz'."
    ),
]
FrequencyAxis = Annotated[
    int | None, _option("The FITS axis that is frequency, where its length does not tell.")
]
Units = Annotated[
    str | None, _option("The unit of the cube or visibilities, in place of the file's.")
]
Variable = Annotated[str | None, _option("The array, FITS extension, set-up or column to read.")]
BeamFwhm = Annotated[float | None, _option("The beam's width in degrees, in every channel.")]
Overwrite = Annotated[bool, _option("Replace the results of an earlier run.", "--overwrite")]
Mocks = Annotated[
    int,
    _option(
        "Mocks for the transfer function, covariance and null tests.",
        "--n-mocks",
        min=1,
        show_default=True,
    ),
]
Seed = Annotated[int, _option("Seed of the mocks.", min=0, show_default=True)]
Scheduler = Annotated[
    str | None, _option("Run on the dask scheduler at this address.", metavar="ADDRESS")
]
Workers = Annotated[int | None, _option("Run on this many local worker processes.", min=1)]
Gpu = Annotated[bool, _option("Run on the GPU, with CuPy.", "--gpu")]


@app.command()
def run(
    files: Files,
    output: Annotated[Path, _option("The folder for the results.", "--output", "-o")],
    weight: Annotated[
        str | None, _option("A file, or quoted glob, of weights or hit counts.")
    ] = None,
    frequency: Frequency = None,
    frequency_axis: FrequencyAxis = None,
    units: Units = None,
    variable: Variable = None,
    beam_fwhm: BeamFwhm = None,
    dish_diameter: Annotated[
        float | None, _option("Metres; gives a beam of 1.16 wavelengths over it.")
    ] = None,
    cosmology: Annotated[
        str | None, _option("One of astropy's; Planck18 unless the file has its own.")
    ] = None,
    flag: Annotated[bool, _option("Whether to look for bad data.", show_default=True)] = True,
    n_modes: Annotated[
        str | None, _option("PCA modes to remove, as 4 or 3,4,5; by default chosen from the data.")
    ] = None,
    noise: Annotated[
        str | None, _option("Noise to subtract: a voxel's rms, as '0.5 mK', or 'weight'.")
    ] = None,
    signal: Annotated[
        Path | None, _option("The mocks' spectrum: columns of k [1/Mpc] and P [K2 Mpc3].")
    ] = None,
    bins: Annotated[int | None, _option("The number of bins.", min=1)] = None,
    k_perp: Annotated[str | None, _option("The range to keep, in 1/Mpc, as 0.02:0.3.")] = None,
    k_par: Annotated[str | None, _option("The range to keep, in 1/Mpc, as 0.05:")] = None,
    galaxies: Annotated[Path | None, _option("A FITS or CSV catalogue to cross and stack.")] = None,
    randoms: Annotated[
        str | None, _option("Its randoms; or 'uniform' if it fills the cube.")
    ] = None,
    galaxy_bias: Annotated[float | None, _option("Its linear bias, for a fit.", min=0)] = None,
    diode_temperature: Annotated[
        float | None, _option("For a scan: in K, in place of the file's.")
    ] = None,
    sky: Annotated[Path | None, _option("For a scan: a model cube to calibrate against.")] = None,
    like: Annotated[Path | None, _option("For a scan: a cube whose pixels the map takes.")] = None,
    pixel_size: Annotated[float | None, _option("For a scan: of a flat map, in degrees.")] = None,
    nside: Annotated[int | None, _option("For a scan: of a HEALPix map.", min=1)] = None,
    splits: Annotated[
        str | None, _option("For a scan: time, dish, none, or a coordinate of labels.")
    ] = None,
    gains: Annotated[
        str | None, _option("For visibilities: a file, or quoted glob, of gains to apply.")
    ] = None,
    band: Annotated[str | None, _option("For visibilities: the MHz to keep, as 150:160.")] = None,
    n_mocks: Mocks = 100,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
    gpu: Gpu = False,
    overwrite: Overwrite = False,
) -> None:
    """From a cube, raw scans or visibilities to a power spectrum and a report."""
    from xska21.cli import commands

    reading = {"weight": weight, "frequency": frequency, "frequency_axis": frequency_axis}
    reading |= {"units": units, "variable": variable, "cosmology": cosmology}
    noise_level, model = commands.parse_noise(noise), commands.read_signal(signal)
    choices = commands.Choices(
        *(flag, commands.parse_modes(n_modes), n_mocks, seed, bins, noise_level, model, gpu),
        k_perp=commands.parse_range(k_perp),
        k_par=commands.parse_range(k_par),
        galaxies=commands.read_galaxies(galaxies, randoms, galaxy_bias),
        gains=commands.read_gains(gains),
        band=commands.parse_range(band, "MHz"),
        reduction=commands.Reduction(
            *(commands.read_cube(sky), diode_temperature, commands.read_cube(like)),
            *(pixel_size, nside, splits),
        ),
    )
    cube = commands.open_cube(files, beam_fwhm, dish_diameter, reading)
    commands.run(cube, output, choices, scheduler, workers, overwrite)


@app.command()
def demo(
    output: Annotated[
        Path, _option("The folder for the results.", "--output", "-o", show_default=True)
    ] = Path("xska21-demo"),
    n_mocks: Mocks = 30,
    seed: Annotated[
        int, _option("Seed of the survey and the mocks.", min=0, show_default=True)
    ] = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
    gpu: Gpu = False,
    overwrite: Overwrite = False,
) -> None:
    """Analyse a built-in simulated survey, and draw the result over the true spectrum."""
    from xska21.cli import commands

    choices = commands.Choices(n_mocks=n_mocks, seed=seed, bins=14, noise="weight", gpu=gpu)
    commands.demo(output, choices, scheduler, workers, overwrite)


@app.command()
def challenge(
    survey: Annotated[
        str,
        typer.Argument(help="gaussian, ripple or polarization; a preset; or a saved survey."),
    ] = "gaussian",
    output: Annotated[
        Path, _option("The folder for the results.", "--output", "-o", show_default=True)
    ] = Path("xska21-challenge"),
    methods: Annotated[
        list[str] | None,
        _option(
            "As pca,gmca or pca:n_modes=4 or pca+gpr; may be repeated. By default, all.",
            "--method",
            "-m",
        ),
    ] = None,
    n_modes: Annotated[
        str | None, _option("For every method that takes it, as 4 or 3,4,5.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        _option("Change the survey, as hours=500 or point_sources.flux_cut=10.", "--set"),
    ] = None,
    seeds: Annotated[
        str | None,
        _option("Seeds of the survey, as 0,3,7 or 0-4; by default 0.", "--seeds", "--seed"),
    ] = None,
    gpu: Gpu = False,
    overwrite: Overwrite = False,
) -> None:
    """Rank foreground-cleaning methods on a simulated survey."""
    from xska21.cli.challenge import challenge

    options: dict[str, Any] = {"seeds": seeds, "n_modes": n_modes, "gpu": gpu}
    challenge(survey, output, methods or [], changes or [], overwrite=overwrite, **options)


@app.command()
def info(
    files: Annotated[
        list[str],
        typer.Argument(help="Data, gains, or a result that xska21 saved.", metavar="FILE..."),
    ],
    frequency: Frequency = None,
    frequency_axis: FrequencyAxis = None,
    units: Units = None,
    variable: Variable = None,
    beam_fwhm: BeamFwhm = None,
) -> None:
    """Describe a file."""
    from xska21.cli import commands

    reading = {
        "frequency": frequency,
        "frequency_axis": frequency_axis,
        "units": units,
        "variable": variable,
    }
    commands.info(commands.open_cube(files, beam_fwhm, None, reading))


def main() -> None:
    """Run the command. A fault in the input or the system is one line and exit status 1."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except (InputError, OSError, MemoryError) as error:
        from xska21.cli.terminal import in_command_terms

        sys.exit(f"error: {in_command_terms(str(error) or 'out of memory; select a smaller cube')}")


if __name__ == "__main__":
    main()
