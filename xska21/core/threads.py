"""The one thread pool, and the rule that work inside it, or inside a dask task, is serial."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import dask.config
import dask.system
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import OpenBLASController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_THREADS = 2**17

_this_thread = threading.local()


class _SerialBlas:
    """Holds BLAS to one thread. The limit is process-wide, so the last to leave lifts it.

    threadpoolctl ignores all threads but the first to set a limit, unless it is told to forget it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = ExitStack()
        self._controller = ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                OpenBLASController.clear_controlling_thread(force=True)
                self._limit.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    OpenBLASController.clear_controlling_thread(force=True)
                    self._limit.close()


serial_blas = _SerialBlas()


def thread_count() -> int:
    """Threads that the caller may use: dask's ``num_workers``, or one inside a task."""
    if getattr(_this_thread, "in_task", False):
        return 1
    return dask.config.get("num_workers", None) or dask.system.CPU_COUNT


def as_task(function: Callable[..., Result], *args: Any) -> Result:
    """Call ``function`` as one of many concurrent tasks: it starts no threads of its own."""
    was_in_task = getattr(_this_thread, "in_task", False)
    _this_thread.in_task = True
    try:
        with serial_blas():
            return function(*args)
    finally:
        _this_thread.in_task = was_in_task


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="xska21")


# A forked child inherits the pools but not their threads, and would wait on them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``function`` of each item, in order."""
    with serial_blas():
        if thread_count() == 1 or len(items) == 1:
            return [function(item) for item in items]
        return list(_pool(thread_count()).map(partial(as_task, function), items))


def over_runs(function: Callable[[slice], Result], size: int, cost: int = 1) -> list[Result]:
    """``function`` of runs that cover ``range(size)``; only one if ``size * cost`` is small."""
    return in_parallel(function, shares(size, None if size * cost > _WORTH_THREADS else 1))


def shares(size: int, count: int | None = None) -> list[slice]:
    """``range(size)`` cut into at most ``count`` even slices: by default, one per thread."""
    count = max(1, min(size, count or thread_count()))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
