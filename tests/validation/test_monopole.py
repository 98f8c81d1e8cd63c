import numpy as np
import pytest

import xska21 as xs
from tests.support.dawn import one_antenna, recoveries
from xska21.simulate import global_signal, global_spectrum
from xska21.validation.monopole import search

BAND = np.linspace(50e6, 100e6, 64)


def observed(amplitude=0.5, **options):
    signal = global_signal("flattened-gaussian", frequency=BAND, amplitude=amplitude)
    return global_spectrum(signal, **options)


def test_edges_refits_to_its_published_trough(public_data):
    fit = xs.open(public_data / "reionization" / "edges_figure1.csv").ska.fit_signal()
    found = [fit[name] for name in ("amplitude", "centre", "width", "flattening")]
    np.testing.assert_allclose(found, [0.553, 78.32e6, 18.74e6, 6.78], rtol=1e-3)
    np.testing.assert_allclose(fit.coefficients, [-10111, -5674, -1832, 151, 11711], rtol=5e-3)
    assert fit.foreground_residual_rms == pytest.approx(0.088, abs=5e-4)
    assert fit.residual_rms == pytest.approx(0.024, abs=5e-4)
    assert fit.converged
    assert fit.constrained.all()


def test_errors_cover_troughs_found_with_no_starting_point():
    rows = recoveries("flattened-gaussian", range(200, 210), "edges")
    assert (rows.excess < 0).all()
    assert rows.converged.all()
    assert np.sqrt(np.mean(rows.pull**2)) == pytest.approx(1, abs=0.3)


def test_the_error_of_an_amplitude_is_that_of_linear_algebra():
    seen = observed()
    fit = seen.ska.fit_signal(free="amplitude", foreground="linlog", n_terms=4)
    terms = [(BAND / 75e6) ** -2.5 * np.log(BAND / 75e6) ** n for n in range(4)]
    design = np.array([xs.sky.FlattenedGaussian(1)(BAND), *terms]) * np.sqrt(seen.WEIGHT.values)
    covariance = np.linalg.inv(design @ design.T)
    best = covariance @ design @ (seen.SPECTRUM * np.sqrt(seen.WEIGHT)).values
    np.testing.assert_allclose([fit.amplitude, *fit.coefficients], best, rtol=1e-4)
    errors = [fit.amplitude_error, *fit.coefficients_error]
    np.testing.assert_allclose(errors, np.sqrt(covariance.diagonal()), rtol=1e-4)


def test_the_units_of_the_data_and_of_their_weights_are_heeded():
    seen, options = observed(), {"free": "amplitude", "foreground": "linlog"}
    fit = seen.ska.fit_signal(**options)
    scaled = {"frequency": BAND, "units": "mK", "weight": seen.WEIGHT.values / 1e6}
    same = xs.global_spectrum(1e3 * seen.SPECTRUM.values, **scaled).ska.fit_signal(**options)
    assert same.amplitude_error == pytest.approx(float(fit.amplitude_error), rel=1e-4)
    relative = seen.assign(WEIGHT=(7 * seen.WEIGHT).assign_attrs(units="1"))
    found = relative.set_coords("WEIGHT").SPECTRUM.ska.fit_signal(**options)
    expected = float(fit.amplitude_error * np.sqrt(fit.chi2 / fit.dof))
    assert found.amplitude_error == pytest.approx(expected, rel=1e-4)
    assert np.isnan(found.pte)


def test_the_physical_model_is_recovered_under_a_known_ionosphere():
    signal = global_signal(frequency=np.linspace(50e6, 200e6, 60), xray_luminosity=10**39.4)
    layers = xs.instrument.LayeredIonosphere(opacity=0.02)
    seen = global_spectrum(signal, ionosphere=layers, beam_fwhm=lambda hertz: 5e9 / hertz)
    options = {"foreground": "log-polynomial", "n_terms": 3, "ionosphere": layers}
    fit = seen.ska.fit_signal("physical", free="xray_luminosity", **options)
    assert abs(fit.log10_xray_luminosity - 39.4) < 3 * fit.log10_xray_luminosity_error < 0.05
    assert fit.pte > 0.01


def test_the_ionosphere_is_fitted_and_cannot_be_ignored():
    seen = observed(0, ionosphere={"opacity": 0.03, "temperature": 1200})
    options = {"foreground": "log-polynomial", "n_terms": 3}
    fit = seen.ska.fit_signal(None, ionosphere=True, **options)
    assert abs(fit.opacity - 0.03) < 3 * fit.opacity_error < 0.003
    assert abs(fit.temperature - 1200) < 3 * fit.temperature_error
    assert seen.ska.fit_signal(None, **options).pte < 1e-9


def test_noise_alone_constrains_nothing():
    fit = observed(0).ska.fit_signal()
    assert not fit.constrained.any()
    assert "centre unconstrained" in fit.ska.plot().axes[0].get_legend().get_texts()[1].get_text()


def test_a_parameter_at_its_limit_or_with_no_effect_is_unconstrained():
    fit = observed().ska.fit_signal(free={"amplitude": None, "width": ("10 MHz", "18.5 MHz")})
    assert fit.constrained.values.tolist() == [True, False]
    early = global_spectrum(global_signal(frequency=BAND / 5), foreground=None)
    fit = early.ska.fit_signal("physical", free="escape_fraction", foreground=None)
    assert not fit.constrained.any()


def test_a_fit_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(search, "_MOST_CALLS", 2)
    fit = observed().ska.fit_signal()
    assert not fit.converged
    assert "not converged" in fit.ska.plot().axes[0].get_title()


def test_a_spectrum_with_too_little_left_is_not_fitted():
    fit = one_antenna().assign(FLAG=("frequency", np.arange(48) > 5)).ska.fit_signal()
    assert np.isnan(fit.amplitude)
    assert not fit.converged
    assert "not converged" in fit.ska.plot().axes[0].get_title()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": ["center"]}, "did you mean 'centre'"),
        ({"free": {"centre": (60, 90)}}, "centre must be at least"),
        ({"free": {"width": (2e7, 1e7)}}, "limits of width must rise"),
        ({"n_terms": 6}, "at most 5 terms"),
        ({"foreground": "polynomial"}, "did you mean 'log-polynomial'"),
        ({"foreground": "log-polynomial"}, "needs a positive spectrum"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(xs.InputError, match=message):
        global_signal("flattened-gaussian", frequency=BAND).ska.fit_signal(**options)
