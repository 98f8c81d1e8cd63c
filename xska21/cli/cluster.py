"""Where the command's work runs, and the bars that show its progress."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
import rich.console
import rich.progress
from dask.callbacks import Callback
from dask.core import flatten

from xska21.cli.terminal import printable
from xska21.core.errors import InputError
from xska21.pipeline.progress import Progress

_CONNECT_SECONDS = 10

#: Takes the tasks done and their total.
Advance = Callable[[int, int], None]


@contextmanager
def workplace(scheduler: str | None, workers: int | None) -> Iterator[Progress]:
    """Threads, a local cluster or a remote one; yields the progress bar that works there."""
    if scheduler is not None and workers is not None:
        raise InputError("--scheduler and --workers exclude each other; give one")
    with ExitStack() as stack:
        watch: Callable[[Advance], AbstractContextManager[Any]] = _watch_threads
        if scheduler is not None or workers is not None:
            watch = partial(_watch_cluster, stack.enter_context(_connect(scheduler, workers)))
        yield partial(_bar, watch)


def _connect(scheduler: str | None, workers: int | None) -> Any:
    from distributed import Client

    # A worker's failure is reported once, by the command; and only the demo's graph holds data.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    if scheduler is None:
        quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL}
        return Client(n_workers=workers, threads_per_worker=1, **quiet)
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError):
        raise InputError(
            f"no dask scheduler answers at {scheduler}; start one, or check the address"
        ) from None


@contextmanager
def _bar(watch: Callable[[Advance], AbstractContextManager[Any]], label: str) -> Iterator[None]:
    console = rich.console.Console(stderr=True)
    columns = rich.progress.BarColumn(), rich.progress.TaskProgressColumn()
    timer = rich.progress.TimeElapsedColumn()
    name = rich.progress.TextColumn("{task.description:<30}", markup=False)
    with rich.progress.Progress(name, *columns, timer, console=console) as bar:
        task = bar.add_task(printable(label), total=1.0)
        # A stage may compute more than once, so only its end fills the bar.
        with watch(lambda done, total: bar.update(task, completed=0.99 * done / max(total, 1))):
            try:
                yield
            except BaseException:
                # Leave nothing of the bar, not even the empty line that it would end with.
                bar.live.transient = bar.disable = True
                bar.live.stop()
                raise
        bar.update(task, completed=1.0)


def _watch_threads(advance: Advance) -> AbstractContextManager[Any]:
    def count(_key: Any, _result: Any, _graph: Any, state: dict[str, Any], _worker: Any) -> None:
        done = len(state["finished"])
        advance(done, done + sum(len(state[stage]) for stage in ("ready", "waiting", "running")))

    return Callback(posttask=count)


def _watch_cluster(client: Any, advance: Advance) -> AbstractContextManager[Any]:
    from distributed.diagnostics.progressbar import TextProgressBar

    class Watcher(TextProgressBar):
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            advance(all - remaining, all)

        def _draw_stop(self, **_: Any) -> None:
            pass

    def compute(graph: Any, keys: Any, **options: Any) -> Any:
        futures = client.get(graph, keys, sync=False, **options)
        Watcher(list(flatten(futures)), interval="200ms")
        return client.gather(futures)

    return dask.config.set(scheduler=compute)
