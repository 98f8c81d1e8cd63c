from dataclasses import replace

import dask
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support.scheduling import computing_forbidden
from xska21.instrument import prediction

HEXAGON, FREQUENCY = xs.instrument.hexagon(2), 150e6 + 2e5 * np.arange(12)
FAULTS = {"gains": {"leakage": 0.05}, "reflections": True, "ionosphere": True, "autos": True}


def simulated(**options):
    usual = {"frequency": FREQUENCY, "n_times": 3, "n_sources": 5}
    return xs.simulate.visibilities(HEXAGON, **usual | options)


def test_it_is_lazy_seeded_and_indifferent_to_tiles(monkeypatch):
    with computing_forbidden():
        ds = simulated(**FAULTS)
        whole = xs.simulate.visibilities("ska-low-aa4")
    assert dask.is_dask_collection(ds.UVW)
    assert whole.sizes["baseline_id"] == 512 * 511 // 2
    monkeypatch.setattr(prediction, "_TILE_VALUES", 300)
    monkeypatch.setattr(prediction, "_SHARED_TIMES", 2)
    tiled = simulated(**FAULTS)
    assert tiled.VISIBILITY.data.numblocks == (2, 1, 6, 1)
    xr.testing.assert_allclose(tiled.compute(), ds.compute())
    assert not np.allclose(simulated(seed=1, **FAULTS).VISIBILITY, ds.VISIBILITY)


def test_the_truth_adds_up():
    ds = simulated(gains=True, reflections=True, noise=False, components=True, chunks=None)
    one, other = (ds.true_gain.sel(antenna_name=ds[f"baseline_antenna{n}_name"]) for n in (1, 2))
    wanted = one.values * ds.COMPONENTS.sum("component").values * other.values.conj()
    np.testing.assert_allclose(ds.VISIBILITY, wanted, rtol=1e-5)
    again = simulated(sky=xs.simulate.true_sources(ds), n_sources=0, noise=False)
    np.testing.assert_allclose(again.VISIBILITY, ds.COMPONENTS.sel(component="sources"))


def test_noise_is_that_of_the_observatory():
    ds = xs.simulate.visibilities(
        "ska-low-aastar",
        frequency=[160e6, 160.1e6],
        max_baseline=100,
        n_sources=0,
        signal=None,
        polarization=["XX", "I"],
        chunks=None,
    )
    assert ds.VISIBILITY[..., 0].real.std() == pytest.approx(1820 / (2 * 1e5 * 10) ** 0.5, rel=0.1)
    scaled = (abs(ds.VISIBILITY) ** 2 * ds.WEIGHT).mean(("time", "baseline_id", "frequency"))
    np.testing.assert_allclose(scaled, 1, atol=0.05)
    np.testing.assert_allclose(ds.WEIGHT[..., 1], 2 * ds.WEIGHT[..., 0], rtol=1e-6)


def test_the_signal_has_its_power():
    """White power P gives ⟨|V|²⟩ = (2k/λ²)² P Ω_pp / (r² Δr)."""
    ds = xs.simulate.visibilities(
        "ska-low-aastar",
        frequency=FREQUENCY,
        max_baseline=200,
        n_times=1,
        n_sources=0,
        signal=lambda k: 3.0 + 0 * k,
        noise=False,
    )
    z = 1420.405752e6 / (FREQUENCY.mean() + np.array([-1e5, 1e5])) - 1
    far, near = Planck18.comoving_distance(z).value
    area = np.pi * np.radians(ds.beam_fwhm.values) ** 2 / (8 * np.log(2))
    per_kelvin = 2 * 1380.649 * (FREQUENCY / 299792458) ** 2
    wanted = per_kelvin**2 * 3.0 * area / (far**2 * (far - near))
    assert np.mean(abs(ds.VISIBILITY.values[..., 0]) ** 2 / wanted) == pytest.approx(1, abs=0.08)


def test_autocorrelations_are_hermitian_and_hold_the_system():
    ds = simulated(autos=True, polarization=["XX", "XY", "YX", "YY"], n_sources=0, sefd=5e3)
    autos = ds.VISIBILITY.values[:, ds.baseline_antenna1_name == ds.baseline_antenna2_name]
    np.testing.assert_allclose(autos[..., [0, 2, 1, 3]], autos.conj(), atol=1e-3)
    assert autos[..., 0].real.mean() == pytest.approx(5e3, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_baseline": 1}, "no baseline"),
        ({"centre": (0, 70)}, "elevation"),
        ({"max_baselines": 1}, "did you mean"),
        ({"frequency": [150, 151]}, "MHz"),
        ({"polarization": ["XX", "ee"]}, "polarisations"),
        ({"drift": True, "interval": 10800}, "shorten the drift"),
        ({"gains": {"amplitude": -1}}, "amplitude"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(xs.InputError, match=message):
        simulated(**options)


def test_a_layout_must_say_where_it_is():
    with pytest.raises(xs.InputError, match="give site="):
        xs.simulate.visibilities(np.array([[0, 0], [0, 20]]))
    with pytest.raises(xs.InputError, match="50 to 300 MHz"):
        xs.simulate.visibilities("ska-low-aa4", frequency=[400e6, 401e6])


def test_a_drift_scan_on_uneven_ground_keeps_the_delay_of_each_height(rng):
    array = xs.instrument.hexagon(2)
    array = replace(array, positions=array.positions + rng.normal(size=(7, 3)))
    options = {"drift": True, "noise": False, "n_times": 1, "frequency": FREQUENCY}
    zenith = xs.sky.point_sources(ra=0.0, dec=array.site[1], flux=1.0, spectral_index=0.0)
    ds = xs.simulate.visibilities(array, sky=zenith, **options).isel(time=0, polarization=0)
    wanted = 2 * np.pi * ds.UVW.sel(uvw_label="w") * ds.frequency / 299792458
    # The zenith has precessed from the source by a few minutes of arc.
    assert np.abs(np.angle(ds.VISIBILITY * np.exp(-1j * wanted))).max() < 0.4
