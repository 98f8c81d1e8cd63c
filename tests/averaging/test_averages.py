import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.arrays import FREQUENCY, LIGHT, hexagon, observation, projected
from tests.support.averages import drifting, two_nights
from xska21.core import visibilities
from xska21.core.visibilities import PAIR, baseline_vectors

SOURCES = [(0.1, 0.05, 2.0), (-0.3, 0.2, 1.0)]


@pytest.fixture(params=[False, True], ids=["numpy", "dask"])
def tiled(request, monkeypatch):
    """Many tiles, in memory and lazily."""
    monkeypatch.setattr(visibilities, "_TILE_VALUES", 64)
    return (lambda ds: ds.chunk(time=5, baseline_id=4)) if request.param else (lambda ds: ds)


def polarised(positions):
    """Each source has its own brightness matrix, so XY is not the conjugate of YX."""
    matrices = [[3, 1 + 2j, 1 - 2j, 2], [1, -0.5j, 0.5j, 4]]
    parts = [observation(positions, [source]) for source in SOURCES]
    values = sum(p.VISIBILITY.values[..., :1] * m for p, m in zip(parts, matrices, strict=True))
    return parts[0].assign(VISIBILITY=parts[0].VISIBILITY.copy(data=values))


def test_redundant_baselines_agree_either_way_round(tiled, rng):
    ds = polarised(rng.permutation(hexagon()))
    ds["WEIGHT"] = ds.WEIGHT * rng.uniform(1, 2, ds.WEIGHT.shape)
    ds["FLAG"] = ds.FLAG | (rng.random(ds.FLAG.shape) < 0.2)
    mean = tiled(ds).ska.average("redundant").compute()
    assert sorted(mean.baseline_count.values) == [1, 1, 1, 2, 2, 2, 4, 4, 4]
    same = ds.sel(baseline_id=mean.baseline_id)
    np.testing.assert_allclose(mean.VISIBILITY, same.VISIBILITY.where(~mean.FLAG), atol=1e-9)
    np.testing.assert_allclose(mean.UVW, same.UVW, atol=1e-9)
    np.testing.assert_allclose(baseline_vectors(mean), baseline_vectors(same))
    assert mean.WEIGHT.sum() == pytest.approx(ds.WEIGHT.where(~ds.FLAG).sum())


def test_one_cross_hand_alone_is_never_turned_round(rng):
    ds = polarised(rng.permutation(hexagon())).sel(polarization="XY")
    mean = ds.ska.average()
    assert mean.sizes["baseline_id"] > 9
    np.testing.assert_allclose(mean.VISIBILITY, ds.VISIBILITY[:, mean.baseline_id], atol=1e-9)


def test_groups_do_not_chain():
    line = np.column_stack([np.r_[0, 50 + 0.6 * np.arange(6)], np.zeros((7, 2))])
    ds = observation(line)
    mean = ds.isel(baseline_id=ds[PAIR[0]] == "a000").ska.average(tolerance="100 cm")
    assert mean.baseline_count.values.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("method", "size"), [("time", {"samples": 3}), ("frequency", {"channels": 3})]
)
def test_runs_are_weighted_means(method, size, tiled):
    ds = two_nights().isel(time=slice(4)).assign_coords(phase_ra=0.0, phase_dec=0.0)
    mean = tiled(ds).ska.average(method, **size)
    weight = ds.WEIGHT.where(~ds.FLAG, 0)
    sums = xr.Dataset({"values": ds.VISIBILITY * weight, "weight": weight})
    sums = sums.coarsen({method: 3}, boundary="pad" if method == "time" else "trim").sum()
    np.testing.assert_allclose(mean.WEIGHT, sums.weight)
    np.testing.assert_allclose(mean.VISIBILITY, sums["values"] / sums.weight.where(sums.weight > 0))
    np.testing.assert_allclose(mean[method], sums[method], rtol=1e-14)
    assert mean.WEIGHT.units == "Jy-2"


def test_time_averages_stop_at_pauses_and_new_fields():
    ds = two_nights().assign_coords(phase_ra=("time", [1.0, *[2.0] * 7]), phase_dec=0.0)
    mean = ds.drop_vars(["WEIGHT", "FLAG"]).ska.average("time", samples=4)
    assert mean.WEIGHT[:, 0, 0, 0].values.tolist() == [1, 3, 4]
    assert mean.phase_ra.values.tolist() == [1, 2, 2]


def transit(time, ra):
    """A drift scan of 1 Jy that passes through the zenith."""
    ds = drifting(observation(20 * hexagon(), time=time))
    path = projected(baseline_vectors(ds), time, ra, float(ds.site_latitude))[..., 2]
    fringe = np.exp(2j * np.pi * path[..., None] * FREQUENCY / LIGHT)
    return ds.assign(VISIBILITY=ds.VISIBILITY * fringe[..., None])


@pytest.mark.parametrize("start", [1.8e9, 1.8e9 + 1650])
def test_nights_are_binned_by_sidereal_time_and_keep_their_flux(start, tiled):
    time = start + np.add.outer([0, 86400 - 330, 3 * 86400 - 600], 20.0 * np.arange(12)).ravel()
    ra = (
        360 * (0.7790572732640 + 1.00273781191135448 * (start / 86400 - 10957.5)) + 116.764448 + 0.4
    )
    ds = transit(time, ra).isel(baseline_id=slice(5))
    mean = tiled(ds).ska.average("lst", width="1 min").compute()
    assert mean.sizes["time"] in (8, 9)
    np.testing.assert_allclose(np.diff(mean.time), 60, atol=0.03)
    np.testing.assert_allclose(np.diff(mean.lst) % 360, 0.25, atol=1e-3)
    assert (mean.WEIGHT.sum("time") == 36).all()
    wanted = transit(mean.time.values, ra).VISIBILITY[:, :5]
    # Rephasing is exact only at the zenith, and the source is up to 1° from it.
    np.testing.assert_allclose(mean.VISIBILITY, wanted, atol=0.01)
    smeared = ds.ska.average("lst", width=60, rephase=False)
    assert abs(smeared.VISIBILITY - wanted).max() > 0.2


def test_sidereal_time_is_astropy_s_and_bins_run_through_midnight():
    from astropy.time import Time

    from xska21.core.celestial import offline

    ds = drifting(observation(hexagon(), time=1.5e9 + 4e4 + 600.0 * np.arange(100)))
    mean = ds.ska.average("lst", width=1200)
    with offline():
        wanted = Time(mean.time, format="unix").sidereal_time("apparent", float(ds.site_longitude))
    np.testing.assert_allclose(mean.lst, wanted.deg, atol=0.005)
    assert (np.diff(mean.lst) < 0).sum() == 1
    assert np.ptp(np.diff(mean.time)) < 1e-3


@pytest.mark.parametrize(
    ("labels", "correlations"),
    [
        (["XX", "XY", "YX", "YY"], [5 + 1, 2 + 0.5j, 2 - 0.5j, 5 - 1]),
        (["RR", "RL", "LR", "LL"], [5 + 0.5, 1 + 2j, 1 - 2j, 5 - 0.5]),
    ],
)
def test_stokes_parameters_of_a_known_source(labels, correlations):
    ds = observation(hexagon(), noise=1.0).assign_coords(polarization=labels)
    ds["VISIBILITY"] = xr.ones_like(ds.VISIBILITY) * np.array(correlations)
    ds["WEIGHT"] = ds.WEIGHT * np.array([1, 1, 1, 3])
    ds.FLAG[0, 0, 0, 3] = True
    found = ds.ska.stokes()
    np.testing.assert_allclose(found.VISIBILITY[1, 0, 0], [5, 1, 2, 0.5])
    assert found.WEIGHT.sel(polarization="I")[1, 0, 0] == pytest.approx(3)
    assert found.FLAG.sum() == 2
    xr.testing.assert_equal(found.ska.stokes("Q"), found.sel(polarization=["Q"]))
    doubled = ds.assign_attrs(pol_convention="sum").ska.stokes("I")
    assert doubled.VISIBILITY[1, 0, 0, 0] == 10


def test_faults_are_named():
    ds = two_nights()
    with pytest.raises(xs.InputError, match="U cannot be made from XX, YY"):
        ds.sel(polarization=["XX", "YY"]).ska.stokes("IU")
    with pytest.raises(xs.InputError, match="I cannot be made from XX"):
        ds.sel(polarization="XX").ska.stokes()
    with pytest.raises(xs.InputError, match="fewer than 50 channels"):
        ds.ska.average("frequency", channels=50)
    with pytest.raises(xs.InputError, match="several phase centres"):
        ds.assign_coords(phase_ra=ds.time.variable, phase_dec=0.0).ska.average("lst")
