import math
from fractions import Fraction

import astropy.units as u
import numpy as np
import pytest
from scipy.special import gamma, kv
from scipy.stats import multivariate_normal

import xska21 as xs
from xska21.foregrounds import RBF, Custom, Exponential, Matern, SpectralIndex
from xska21.numerics.evidence import Search, Term
from xska21.numerics.gaussian import Modes, Whitener, posterior_covariance
from xska21.numerics.kernels import Covariance, as_kernel, as_text

NU = np.linspace(900e6, 1100e6, 24)
LAG = np.abs(NU[:, None] - NU)


@pytest.mark.parametrize("length", [1e6, 1.1e7, 5e7, 1e10])
def test_rbf_is_its_formula_as_a_series_and_as_a_matrix(length):
    wanted = 3 * np.exp(-((LAG / length) ** 2) / 2)
    np.testing.assert_allclose(RBF(variance=3, length=length)(NU), wanted, atol=1e-13)


@pytest.mark.parametrize("order", [0.5, 1.5, 2.5])
def test_matern_is_the_bessel_form(order):
    s = math.sqrt(2 * order) * (LAG + 1e-6) / 3e7
    wanted = 2 * 2 ** (1 - order) / gamma(order) * s**order * kv(order, s)
    np.testing.assert_allclose(Matern(order, variance=2, length=30 * u.MHz)(NU), wanted, rtol=1e-9)


def test_kernels_add_and_multiply_at_frequencies_in_any_order():
    def wave(a, b):
        return np.cos((a - b) / 2e7)

    smooth = SpectralIndex(variance=2, index=-2) * RBF(length=1e8, logarithmic=True)
    kernel = (smooth + Exponential(variance=1, length=1e7)) * (smooth + Custom(wave, variance=5))
    middle = np.sqrt(NU[0] * NU[-1])
    log = np.log(NU / middle)
    first = 2 * np.exp(-2 * (log[:, None] + log) - ((log[:, None] - log) * middle / 1e8) ** 2 / 2)
    wanted = (first + np.exp(-LAG / 1e7)) * (first + 5 * np.cos(LAG / 2e7))
    order = np.random.default_rng(0).permutation(len(NU))
    np.testing.assert_allclose(kernel(NU[order]), wanted[np.ix_(order, order)], atol=1e-12)


def test_kernels_survive_as_text():
    kernel = (RBF(length=("5 MHz", "1 GHz")) + Matern(2.5)) * SpectralIndex(
        index=-2.7
    ) + Exponential()
    text = "(rbf(length=('5 MHz', 1e9)) + matern(2.5)) * SpectralIndex(index=-2.7) + exponential"
    assert as_kernel(text) == kernel == as_kernel(as_text(kernel))
    assert isinstance(as_text(kernel), str)
    assert not isinstance(as_text(np.minimum + RBF()), str)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("rfb", "did you mean 'rbf'"),
        ("rbf(lenght=1e6)", "did you mean 'length'"),
        ("rbf - rbf", "not a kernel"),
        ("rbf(length=len('x'))", "not a kernel"),
        ("matern(1.0)", "0.5, 1.5 or 2.5"),
        ("rbf(length='3 K')", "Hz"),
        ("rbf(variance=(2, 1))", "must rise"),
        (RBF, "not a kernel"),
    ],
)
def test_bad_kernels_are_refused(given, message):
    with pytest.raises(xs.InputError, match=message):
        as_kernel(given)


def test_likelihood_and_posterior_are_the_textbook_ones():
    rng = np.random.default_rng(1)
    bright = RBF().at(NU, iter([50.0, 8e7]))
    faint = Exponential(variance=1, length=1e7)(NU) + np.eye(len(NU))
    whole = bright.matrix() + faint
    spectra = rng.multivariate_normal(0 * NU, whole, 40)
    whitener = Whitener(bright + Covariance.of(faint))
    wanted = multivariate_normal(cov=whole).logpdf(spectra).mean()
    assert whitener.log_likelihood(spectra.T / np.sqrt(40)) == pytest.approx(wanted, rel=1e-11)
    gain = bright.matrix() @ np.linalg.inv(whole)
    posterior = posterior_covariance(faint, whitener)
    np.testing.assert_allclose(posterior, bright.matrix() - gain @ bright.matrix(), atol=1e-10)
    np.testing.assert_allclose(Modes.of(faint, posterior).filter(), np.eye(24) - gain, atol=1e-10)


def test_likelihood_keeps_its_digits_at_any_contrast():
    """Against exact fractions, where the covariance as one float64 matrix is singular."""
    size = 8
    root = RBF().at(NU[:size], iter([1e18, 3e9])).root
    data = root @ np.ones(root.shape[1]) + np.cos(np.arange(size))
    exact = np.vectorize(Fraction)
    table = exact(root) @ exact(root).T + exact(np.eye(size))
    table = np.block([[table, exact(data)[:, None]], [exact(data), Fraction(0)]])
    log_determinant = 0.0
    for _ in range(size):
        log_determinant += math.log(table[0, 0])
        table = table[1:, 1:] - np.outer(table[1:, 0], table[0, 1:]) / table[0, 0]
    wanted = (float(table[0, 0]) - log_determinant - size * math.log(2 * math.pi)) / 2
    found = Whitener(Covariance(root, np.eye(size))).log_likelihood(data[:, None])
    assert found == pytest.approx(wanted, abs=1e-5)


def test_search_finds_the_settings_that_made_the_covariance():
    def wave(a, b, period):
        return np.cos(2 * np.pi * (a - b) / period) * np.exp(-np.abs(a - b) / 1e8)

    truth = Matern(variance=30, length=6e7) + Custom(wave, {"period": 3e7}, variance=4)
    terms = [
        Term(Matern(), [(1e-2, 1e4), (1e6, 1e9)], [1.0, 1e7]),
        Term(Custom(wave, {"period": 1}), [(1e-2, 1e4), (2e7, 6e7)], [1.0, 5e7]),
    ]
    noise = np.eye(len(NU))
    search = Search(NU, np.linalg.cholesky(truth(NU) + noise), terms, Covariance.of(noise))
    point, converged = search.best()
    assert converged
    found = [*search.values(point, 0), *search.values(point, 1)]
    np.testing.assert_allclose(found, [30, 6e7, 4, 3e7], rtol=2e-3)
