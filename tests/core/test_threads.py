import threading
from concurrent.futures import ThreadPoolExecutor

import dask
from threadpoolctl import threadpool_info, threadpool_limits

from xska21.core.threads import in_parallel, serial_blas, thread_count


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


def test_one_thread_may_set_the_limit_and_another_lift_it():
    with threadpool_limits(2), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        first, second = serial_blas(), serial_blas()
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert set(blas_threads()) == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert set(blas_threads()) == {2}
