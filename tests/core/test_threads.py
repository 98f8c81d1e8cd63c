import threading

import dask
from threadpoolctl import threadpool_info

from xska21.core.threads import in_parallel, thread_count


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_work_in_the_pool_starts_no_threads_and_blas_is_restored():
    before = blas_threads()
    with dask.config.set(num_workers=2):
        seen = in_parallel(lambda n: (n, thread_count(), max(blas_threads())), range(4))
    assert seen == [(n, 1, 1) for n in range(4)]
    assert blas_threads() == before


def test_one_worker_means_the_calling_thread():
    with dask.config.set(num_workers=1):
        assert set(in_parallel(lambda _: threading.get_ident(), range(3))) == {
            threading.get_ident()
        }
