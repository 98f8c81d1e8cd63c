"""The promises of reduce, solve, apply: how often the data are read, and how much is held."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import xska21 as xs
from tests.support import skies
from tests.support.scheduling import CountedArray, PeakHeld

CHANGES = {
    "as it is": lambda ds: ds,
    "flipped": lambda ds: ds.isel(frequency=slice(None, None, -1), y=slice(None, None, -1)),
    "sliced": lambda ds: ds.isel(frequency=slice(2, None), x=slice(1, None)),
    "rechunked": lambda ds: ds.chunk(y=8),
    "transposed": lambda ds: ds.transpose("x", "y", "frequency"),
}


@pytest.fixture(scope="module")
def data():
    frequency, bright, signal = skies.bright_sky(shape=(16, 256, 8))
    return frequency, bright + signal


def counted(data):
    source = CountedArray(data[1])
    lazy = da.from_array(source, (-1, 4, -1), name=False, meta=np.empty((0, 0, 0)))
    return source, skies.as_cube(lazy, data[0])


def drain(ds):
    """Compute every variable and keep none of it, as saving does."""
    with PeakHeld() as held:
        dask.compute(
            [values.data.sum() for values in ds.data_vars.values()],
            scheduler="sync",
            optimize_graph=False,
        )
    return held.peak


@pytest.mark.parametrize("change", CHANGES)
def test_cleaning_reads_three_times_and_holds_a_few_chunks(data, change):
    source, cube = counted(data)
    peak = drain(CHANGES[change](cube).ska.clean().isel(y=slice(1, None)))
    assert source.passes <= 3
    assert peak < data[1].nbytes / 4


def test_each_chained_verb_adds_only_its_own_passes(data):
    source, cube = counted(data)
    peak = drain(cube.ska.flag().ska.clean(n_modes=1).ska.clean(n_modes=2).drop_vars("FOREGROUND"))
    assert source.passes == 1 + 2 + 2 + 1
    assert peak < data[1].nbytes / 4


@pytest.mark.slow
def test_a_real_cluster_gives_the_same_answer_and_spills_nothing(data, tmp_path):
    cube = skies.as_cube(data[1].reshape(16, 32, 64), data[0], beam_fwhm=1.0)

    def analyse(sky):
        cleaned = sky.ska.flag().ska.clean()
        return cleaned, cleaned.ska.pspec(transfer=cleaned.ska.transfer_function(n_mocks=3))

    cube.chunk(y=8).ska.save(tmp_path / "sky.zarr")
    options = {"threads_per_worker": 1, "memory_limit": "1.5GiB", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        cleaned, spectrum = analyse(xs.open(tmp_path / "sky.zarr", chunks={"y": 8}))
        stored = [
            xs.open(cleaned.ska.save(tmp_path / f"x.{end}")).compute() for end in ("zarr", "nc")
        ]
        spectrum = spectrum.compute()
        persisted = analyse(cube.chunk(y=8).persist())[1].compute()
        spilled = client.run(
            lambda dask_worker: dask_worker.data.cumulative_metrics["disk-write", "bytes"]
        )
    here = analyse(cube)
    assert not any(spilled.values())
    for result in stored:
        xr.testing.assert_allclose(result.SKY, here[0].SKY, atol=1e-6)
    for result in (spectrum, persisted):
        xr.testing.assert_allclose(result.power, here[1].power, rtol=1e-3, atol=0)
