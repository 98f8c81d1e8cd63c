"""An 8 GiB zarr cube, cleaned and saved on two workers of 1.5 GiB."""

import shutil
import time
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import xska21 as xs
from tests.support import skies

from . import unit

SHAPE = (512, 2048, 2048)
FREQUENCY = np.linspace(900e6, 1100e6, SHAPE[0])


def slab(block_id=None):
    rng = np.random.default_rng(block_id)
    sky = skies.foregrounds(rng, FREQUENCY, (16, SHAPE[2])).astype(np.float32)
    sky += skies.SIGNAL_RMS * rng.standard_normal(sky.shape, np.float32)
    sky[rng.random(sky.shape, np.float32) < 0.01] = np.nan
    return sky


def watch_reads():
    """Count, in this worker, the bytes of the input that are read."""
    from zarr.storage import LocalStore

    get, LocalStore.bytes_read = LocalStore.get, 0

    async def counting_get(self, key, *args, **kwargs):
        found = await get(self, key, *args, **kwargs)
        if found is not None and self.root.name == "sky.zarr" and key.startswith("SKY/c"):
            LocalStore.bytes_read += len(found)
        return found

    LocalStore.get = counting_get


def usage(dask_worker):
    from zarr.storage import LocalStore

    spilled = dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)
    status = Path("/proc/self/status").read_text()
    return LocalStore.bytes_read, spilled, 1024 * int(status.split("VmHWM:")[1].split()[0])


class LargerThanMemory:
    def setup_cache(self):
        chunks = ((SHAPE[0],), (16,) * (SHAPE[1] // 16), (SHAPE[2],))
        sky = da.map_blocks(slab, chunks=chunks, meta=np.empty((0, 0, 0), np.float32))
        path = xs.cube(sky, frequency=FREQUENCY, pixel_size=0.01).ska.save("sky.zarr")
        stored = sum(part.stat().st_size for part in (path / "SKY/c").rglob("*") if part.is_file())
        options = {"threads_per_worker": 1, "memory_limit": "1.5GiB", "dashboard_address": None}
        with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
            client.run(watch_reads)
            start = time.perf_counter()
            cleaned = xs.open(path).ska.clean()
            cleaned.ska.save("cleaned.zarr")
            seconds = time.perf_counter() - start
            read, spilled, peak = np.array(list(client.run(usage).values())).T
        rms = xs.open("cleaned.zarr").SKY.isel(y=slice(16)).std().values / skies.SIGNAL_RMS
        for name in ("sky.zarr", "cleaned.zarr"):
            shutil.rmtree(name)
        return {
            "reads": read.sum() / stored,
            "spilled": spilled.sum(),
            "peak": peak.max(),
            "seconds": seconds,
            "tasks": len(cleaned.__dask_graph__()),
            "rms": rms,
        }

    @unit("passes")
    def track_reads(self, found):
        return float(found["reads"])

    @unit("bytes")
    def track_spilled(self, found):
        return float(found["spilled"])

    @unit("bytes")
    def track_peak_worker_memory(self, found):
        return float(found["peak"])

    @unit("seconds")
    def track_time(self, found):
        return found["seconds"]

    @unit("tasks")
    def track_tasks(self, found):
        return found["tasks"]

    @unit("ratio")
    def track_residual_over_signal(self, found):
        return float(found["rms"])
