"""The `fit_signal` verb."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.model import good_values, measured
from xska21.core.options import by_name
from xska21.core.units import in_units, parse_unit, unit_of, whole_number
from xska21.core.verb import verb
from xska21.instrument.layers import DIPOLE_FWHM, layers_of
from xska21.sky.monopole import FORMS, signal_model
from xska21.validation.monopole.problem import Setup
from xska21.validation.monopole.search import fit_spectrum
from xska21.validation.monopole.space import IONOSPHERE, Signal

_CURVES = ("measured", "signal", "foreground", "residual", "foreground_residual")


@verb("global")
def fit_signal(
    spectrum: xr.Dataset,
    /,
    model: Any = "flattened-gaussian",
    *,
    free: Any = None,
    foreground: str | None = "edges",
    n_terms: int = 5,
    ionosphere: Any = False,
) -> xr.Dataset:
    """Fit a 21-cm signal and its foregrounds to a global spectrum, by least squares.

    It needs no starting point. ``WEIGHT`` in 1/K² gives the noise; other weights are relative,
    and the residual then sets its level. The noise must be independent between channels.

    Parameters
    ----------
    spectrum
        From `open`, `global_spectrum` or `~xska21.simulate.global_spectrum`.
    model
        ``"flattened-gaussian"``, ``"physical"`` or None; or a `~xska21.sky.FlattenedGaussian` or
        an `~xska21.sky.Astrophysics` that gives the parameters that are not ``free``.
    free
        The names of the parameters to fit, or a dict from each name to its limits. By default all
        four of a flattened Gaussian; or ``stellar_fraction``, ``escape_fraction``,
        ``turnover_mass`` and ``xray_luminosity``, which are fitted as logarithms.
    foreground, n_terms
        A form of `~xska21.sky.SmoothForeground`, or None; and how many terms it has.
    ionosphere
        A `~xska21.instrument.LayeredIonosphere` that is known, or True to fit its ``opacity`` and
        ``temperature``. The beam has the data's ``beam_fwhm``, or 90 degrees.

    Returns
    -------
    xarray.Dataset
        - each parameter with its error, as ``amplitude`` and ``amplitude_error`` or
          ``log10_turnover_mass``; their ``correlation``; and the foreground's ``coefficients``;
        - ``converged``; and whether each ``parameter`` is ``constrained``. If it is not, its value
          and its error mean little;
        - in K, what was ``measured``, the ``signal`` and ``foreground`` as they are received, and
          the ``residual``; the ``foreground_residual`` of a fit with no signal; and each one's rms;
        - ``delta_chi2``, which the signal gains; and, if the noise is known, ``chi2``, its ``dof``
          and its probability to exceed, ``pte``.
    """
    if not unit_of(spectrum.SPECTRUM).is_equivalent("K"):
        raise InputError("fit_signal needs a spectrum in K or mK; set the units of SPECTRUM")
    setup = _setup(spectrum, model, free, foreground, n_terms, ionosphere)
    solution = solve(_fit, measured(spectrum), setup)
    labels = np.array([each.label for each in setup.ranges], object)
    coords = spectrum.SPECTRUM.coords.to_dataset()
    coords = coords.drop_vars([each.name for each in setup.ranges], errors="ignore")
    result = coords.assign_coords(parameter=labels, parameter_2=labels, term=range(setup.n_terms))
    like, variables = spectrum.SPECTRUM.data, {}
    for name, (dims, dtype, unit) in _layout(setup).items():
        values = part_of(solution, name, [result.sizes[dim] for dim in dims], like, dtype)
        variables[name] = (dims, values, {"units": unit})
    return result.assign(variables).assign_attrs(foreground=str(foreground))


def _setup(
    spectrum: xr.Dataset, model: Any, free: Any, foreground: Any, n_terms: int, ionosphere: Any
) -> Setup:
    hertz = spectrum.frequency.values
    form = by_name("linlog" if foreground is None else foreground, FORMS, "foreground")
    if whole_number(n_terms, "n_terms", least=1) > form.most:
        raise InputError(f"the foreground {foreground!r} has at most {form.most} terms")
    if model is None and free is not None:
        raise InputError("free= names the parameters of a model; give one")
    signal = None
    if model is not None:
        signal = Signal.of(signal_model(model), free, hertz, cosmology_of(spectrum))
    beam = in_units(spectrum.coords.get("beam_fwhm", DIPOLE_FWHM), "deg", "beam_fwhm")
    terms, layers = n_terms * (foreground is not None), IONOSPHERE * (ionosphere is True)
    overhead = layers_of(ionosphere)
    rays = None if overhead is None else overhead.rays(hertz, beam)
    setup = Setup(hertz, signal, form, terms, rays, layers)
    if not 0 < (unknowns := terms + len(setup.ranges)) < len(hertz):
        raise InputError(
            f"{len(hertz)} channels cannot fit {unknowns} parameters; give at least one "
            "parameter, and more channels than parameters"
        )
    return setup


def _layout(setup: Setup) -> dict[str, tuple[tuple[str, ...], type, str]]:
    """The dimensions, type and unit of each variable."""
    layout: dict[str, tuple[tuple[str, ...], type, str]] = {}
    for each in setup.ranges:
        layout |= dict.fromkeys((each.label, f"{each.label}_error"), ((), float, each.unit))
    term_unit = "1" if setup.form.is_exponential else "K"
    return layout | {
        "converged": ((), bool, "1"),
        "constrained": (("parameter",), bool, "1"),
        "correlation": (("parameter", "parameter_2"), float, "1"),
        **dict.fromkeys(("coefficients", "coefficients_error"), (("term",), float, term_unit)),
        **dict.fromkeys(_CURVES, (("frequency",), float, "K")),
        **dict.fromkeys(("residual_rms", "foreground_residual_rms"), ((), float, "K")),
        **dict.fromkeys(("delta_chi2", "chi2", "pte"), ((), float, "1")),
        "dof": ((), int, "1"),
    }


def _fit(spectrum: xr.Dataset, setup: Setup) -> Any:
    spectrum = dataset_to_host(spectrum)
    good, given = good_values(spectrum).values, spectrum.get("WEIGHT", xr.DataArray(1.0))
    unit = parse_unit(given.attrs.get("units", "1"))
    is_absolute = unit.is_equivalent("K-2")
    weight = np.where(good, given.values, 0).astype(float) * (unit.to("K-2") if is_absolute else 1)
    kelvin = np.where(good, spectrum.SPECTRUM.values, 0).astype(float)
    return fit_spectrum(setup, kelvin * unit_of(spectrum.SPECTRUM).to("K"), weight, is_absolute)
