import numpy as np
import pytest
import scipy.signal
import xarray as xr

import xska21 as xs
from tests.support import skies
from tests.support.transmitters import gappy_spectra, hera, noise, scan_of, visibilities

both = pytest.mark.parametrize("method", ["dpss", "gp"])


def error(result, truth):
    """Of each real part of what was filled."""
    filled = result.INPAINTED.values[:, 0]
    return np.sqrt(np.mean(np.abs(result.VISIBILITY.values[:, 0] - truth)[filled] ** 2) / 2)


@pytest.mark.parametrize("weighted", [False, True])
def test_dpss_is_the_least_squares_fit_of_scipys_sequences(weighted, rng):
    _, values, flag = gappy_spectra(0, 5, 256)
    weight = rng.uniform(0.2, 3, flag.shape) if weighted else np.ones(flag.shape)
    ds = visibilities(values, FLAG=flag, **{"WEIGHT": weight} if weighted else {})
    result = ds.ska.inpaint(delay="300 ns").squeeze()
    shapes, shares = scipy.signal.windows.dpss(256, 256 * 0.03, 40, return_ratios=True)
    shapes = shapes[shares > 1e-12].T
    assert result.INPAINTED.sum() > 0.9 * flag.sum()
    for row, root in enumerate(np.sqrt(weight * ~flag)):
        fit = shapes @ np.linalg.lstsq(root[:, None] * shapes, root * values[row])[0]
        wanted = np.where(result.INPAINTED[row], fit, values[row])
        np.testing.assert_allclose(result.VISIBILITY[row], wanted, rtol=0, atol=1e-4)


def test_the_gaussian_process_comes_close_to_the_true_posterior_mean(rng):
    channel = np.arange(200)
    prior = 1e4 * np.exp(-0.5 * ((channel[:, None] - channel) / 17) ** 2)
    values = rng.multivariate_normal(0 * channel, prior + np.eye(200), 20, method="cholesky")
    gap = (channel % 40 > 15) & (channel % 40 < 22)
    wanted = prior[gap][:, ~gap] @ np.linalg.solve(
        (prior + np.eye(200))[~gap][:, ~gap], values.T[~gap]
    )
    ds = scan_of(np.where(gap, np.nan, values))
    for kernel, limit in {"rbf(length='3.4 MHz')": 0.03, "rbf": 0.15, "matern(2.5)": 1}.items():
        found = ds.ska.inpaint("gp", kernel=kernel).SPECTRUM.values[:, 0, gap]
        assert (found - wanted.T).std() < limit


@both
@pytest.mark.parametrize("delay", [20e-9, 280e-9, 900e-9])
def test_the_default_finds_how_smooth_the_data_are(method, delay):
    sky, values, flag = gappy_spectra(1, 12, 256, delay=delay)
    result = visibilities(values, FLAG=flag).ska.inpaint(method)
    assert result.INPAINTED.sum() > 0.8 * flag.sum()
    assert error(result, sky) < 0.9


@both
def test_edges_and_wide_gaps_stay_flagged_and_no_flag_is_lost(method):
    sky, values, flag = gappy_spectra(2, 8, 400)
    flag[:, :5] = flag[:, -30:] = flag[:, 150:230] = flag[3] = True
    values[0, 50] = np.nan
    ds = visibilities(values, FLAG=flag)
    result = ds.ska.inpaint(method)
    still, filled = result.FLAG.values[:, 0], result.INPAINTED.values[:, 0]
    assert still[:, np.r_[:5, 150:230, 370:400]].all()
    assert still[3].all()
    assert filled[0, 50]
    np.testing.assert_array_equal(still ^ filled, flag | np.isnan(values))
    np.testing.assert_array_equal(result.VISIBILITY.values[:, 0][~filled], values[~filled])
    assert error(result, sky) < 0.8
    assert (result.ska.inpaint(method).INPAINTED >= result.INPAINTED).all()


@both
def test_uneven_and_unsorted_channels_are_fitted_where_they_lie(method, rng):
    sky, values, flag = gappy_spectra(3, 8, 300)
    kept = rng.permutation(300)[:240]
    assert (
        error(
            visibilities(values, FLAG=flag).isel(frequency=kept).ska.inpaint(method), sky[:, kept]
        )
        < 0.8
    )


def test_values_of_no_weight_take_that_of_their_neighbour(rng):
    weight = rng.uniform(1, 2, (4, 64))
    weight[:, 20:22] = 0
    result = visibilities(50 + noise(rng, weight.shape), WEIGHT=weight).ska.inpaint()
    weight[:, 20:22] = weight[:, 19:20]
    np.testing.assert_array_equal(result.WEIGHT[:, 0], weight)
    assert not result.FLAG.any()


@both
def test_a_cube_is_filled_to_the_level_of_its_signal(method, rng):
    frequency, bright, signal = skies.bright_sky(1, (48, 10, 12))
    flag = rng.random(bright.shape) < 0.05
    cube = skies.as_cube(
        bright + signal, frequency, flag=flag, weight=rng.uniform(1, 2, flag.shape)
    )
    result = cube.ska.inpaint(method)
    assert result.INPAINTED.sum() > 0.8 * flag.sum()
    assert (result.SKY.values - bright)[result.INPAINTED.values].std() < 1.5 * skies.SIGNAL_RMS
    turned = cube.isel(frequency=slice(None, None, -1)).transpose("x", "frequency", "y").chunk(x=5)
    lazy = turned.ska.inpaint(method).transpose(*result.SKY.dims).sortby("frequency")
    xr.testing.assert_allclose(lazy, result.sortby("frequency"), rtol=1e-9)


@both
@pytest.mark.radio
def test_hidden_channels_of_a_hera_file_are_recovered(method, public_data):
    ds = hera(public_data, "zen.2458101.46106.xx.HH.OCR_53x_54x_only.uvh5").isel(baseline_id=[1])
    hidden = ~ds.FLAG & (xr.Variable("frequency", np.arange(1024)) % 50 < 4)
    result = ds.assign(FLAG=ds.FLAG | hidden).ska.inpaint(method)
    assert result.INPAINTED.where(hidden).mean() > 0.9
    misses = abs(result.VISIBILITY - ds.VISIBILITY).where(hidden).median()
    steps = abs(ds.VISIBILITY.where(~ds.FLAG).diff("frequency")).median()
    assert misses < steps


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": 300}, "past the 5e-06 s"),
        ({"method": "gp", "kernel": "rbf + matern"}, "only one length"),
        ({"method": "gp", "kernel": "nonsense"}, "no kernel"),
        ({"tolerance": 0}, "tolerance must be over 0"),
    ],
)
def test_faults_are_named(options, message, rng):
    with pytest.raises(xs.InputError, match=message):
        visibilities(noise(rng, (4, 16))).ska.inpaint(**options)
