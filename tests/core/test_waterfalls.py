import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xska21 as xs
from tests.support.scheduling import computing_forbidden
from xska21.core.timing import seconds_of, stretches
from xska21.core.waterfalls import Tiling, map_tiles, reduce_tiles

TIME = np.r_[0:23, 100:111].astype(float)


def scan():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(len(TIME), 3, 10))
    place = {"time": TIME, "ra": 2 * TIME, "dec": 0 * TIME, "frequency": 1e9 + 1e6 * np.arange(10)}
    return xs.scan(data, weight=rng.uniform(1, 2, 10), flag=rng.random(data.shape) < 0.2, **place)


def nearby_sum(block, tile, scale, out, total):
    time = tile.labels["time"].ravel()
    weighted = block.values * block.weights()
    out[...] = scale * np.tensordot(abs(time[tile.own, None] - time) <= 4, weighted, 1)
    total[...] = (weighted * tile.labels["ra"])[tile.own].sum(axis=0)


@settings(max_examples=25)
@given(st.integers(1, 30), st.integers(1, 3), st.integers(1, 10), st.none() | st.integers(3, 34))
@pytest.mark.slow
def test_tiles_with_halos_give_the_brute_force_sum(times, rows, channels, chunk):
    ds = scan()
    weighted = (ds.SPECTRUM * ds.WEIGHT * ~ds.FLAG).values
    tiling = Tiling.of(ds, stretches(ds), times=times, rows=rows, channels=channels, halo=4)
    data = ds.transpose() if chunk is None else ds.compute().chunk(time=chunk, frequency=4)
    data = data.assign_coords(ds.coords)
    wanted = {"outputs": {"near": float}, "summaries": {"total": float}, "labels": ["ra"]}
    with computing_forbidden():
        found = map_tiles(data, tiling, nearby_sum, 2.0, **wanted)
        counts = reduce_tiles(data, tiling, lambda block, tile: block.good()[tile.own].sum())
    near = np.tensordot(abs(TIME[:, None] - TIME) <= 4, weighted, 1)
    np.testing.assert_allclose(found["near"].values, 2 * near, atol=1e-12)
    np.testing.assert_allclose(found["total"].sum("stretch"), np.tensordot(2 * TIME, weighted, 1))
    assert sum(dask.compute(*counts.values())) == (~ds.FLAG).sum()


def test_stretches_end_at_gaps_and_at_new_scans():
    ds = scan().assign_coords(scan_number=("time", TIME > 9))
    assert stretches(ds) == [slice(0, 10), slice(10, 23), slice(23, 34)]
    assert stretches(ds.isel(time=[3])) == [slice(0, 1)]


@pytest.mark.parametrize("unit", ["datetime64[s]", "datetime64[ns]", "timedelta64[ms]"])
def test_dates_are_seconds(unit):
    dates = TIME.astype(int).astype(unit.split("[")[0] + "[s]").astype(unit)
    np.testing.assert_array_equal(seconds_of(scan().assign_coords(time=dates)), TIME)
