"""Markov chains side by side on dask, whatever their sampler."""

import time
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Protocol

import dask
import numpy as np
from rich.console import Console
from rich.progress import Progress

from xska21.core.backend import Array, beside, namespace
from xska21.core.errors import InputError
from xska21.core.graph import later, shared
from xska21.core.options import Model, Switch, Whole
from xska21.inference.checkpoints import Checkpoint, Record
from xska21.numerics.random import Key

# Between two updates of the progress bar, and two checkpoints.
_ROUND_SECONDS = 10.0


@dataclass(frozen=True)
class Draw:
    """What one step gives. Only the ``state`` reaches the next, and it may come from a file."""

    state: dict[str, Array]
    #: Kept for every draw, on the host: the parameters, and how the step went.
    posterior: dict[str, Any]
    sample_stats: dict[str, Any] = field(default_factory=dict)
    #: Too large for that, so only their mean and variance are kept.
    maps: dict[str, Array] = field(default_factory=dict)


class Sampler(Protocol):
    """It changes neither itself nor a state, and draws only what its ``key`` fixes."""

    def start(self, key: Key) -> dict[str, Array]:
        """A state that differs from chain to chain, by more than the posterior's width."""

    def step(self, state: dict[str, Array], key: Key, number: int) -> Draw:
        """The step of this ``number``, counting the warm-up."""


@dataclass(frozen=True)
class Chains(Model):
    """The options that every sampler takes.

    Parameters
    ----------
    draws, warmup
        The steps of each chain that are kept, and those before them that are not.
    chains
        How many to run. Each is one dask task at a time, on threads or on a cluster.
    seed
        It fixes every draw, whatever the workers.
    checkpoint
        A file in which to keep the chains as they run. The same call resumes from it, with the
        same draws as if it had never stopped; it may ask for more ``draws``.
    progress
        Whether to show a progress bar in a terminal or a notebook.
    """

    draws: Annotated[int, Whole(4)] = 500
    warmup: Annotated[int, Whole(0)] = 50
    chains: Annotated[int, Whole(1)] = 2
    seed: Annotated[int, Whole(0)] = 0
    checkpoint: Annotated[Any | None, lambda value, _: Path(value).expanduser()] = None
    progress: Switch = True

    def run(self, sampler: Sampler, *inputs: Any) -> list[Record]:
        """Each chain in full. The ``inputs`` are arrays and options by which to know the run."""
        store = self.checkpoint and Checkpoint.of(
            self.checkpoint, *inputs, self.warmup, self.chains, self.seed
        )
        saved, total = store and store.load(), self.warmup + self.draws
        done, stride = saved[0].steps if saved else 0, 1
        if done > total:
            raise InputError(f"the checkpoint has {done - self.warmup} draws; ask for no fewer")
        common, *records = dask.persist(*map(shared, [sampler, *(saved or [None] * self.chains)]))
        console = Console(stderr=True)
        shown = self.progress and (console.is_terminal or console.is_jupyter)
        with Progress(console=console, transient=True, disable=not shown) as bar:
            task = bar.add_task(f"{self.chains} chains", total=total, completed=done)
            while done < total:
                began, done = time.perf_counter(), min(done + stride, total)
                records = dask.persist(
                    *(
                        later(_advance, common, record, (self.seed, chain), done, self.warmup)
                        for chain, record in enumerate(records)
                    )
                )
                dask.compute(*(later(attrgetter("steps"), record) for record in records))
                pace = stride / (time.perf_counter() - began)
                stride = int(np.clip(_ROUND_SECONDS * pace, 1, 8 * stride))
                if store:
                    store.save(dask.compute(*records))
                bar.update(task, completed=done)
        return list(dask.compute(*records))


def _advance(sampler: Sampler, record: Record | None, key: Key, stop: int, warmup: int) -> Record:
    record = record or Record(0, sampler.start((*key, "start")))
    state, posterior, stats = record.state, [], []
    sums = {name: values.copy() for name, values in record.sums.items()}
    for number in range(record.steps, stop):
        draw = sampler.step(state, (*key, number), number)
        state = draw.state
        if number >= warmup:
            posterior.append(draw.posterior)
            stats.append(draw.sample_stats)
            _add(sums, draw.maps)
    traces = _extended(record.posterior, posterior), _extended(record.sample_stats, stats)
    return Record(stop, state, *traces, sums)


def _add(sums: dict[str, Array], maps: dict[str, Array]) -> None:
    for name, values in maps.items():
        wide = values.astype(np.float64)
        if name not in sums:
            sums[name] = namespace(wide).zeros((2, *wide.shape))
        sums[name] = total = beside(sums[name], wide)
        total[0] += wide
        wide *= wide
        total[1] += wide


def _extended(traces: dict[str, np.ndarray], draws: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    new = {name: np.array([draw[name] for draw in draws]) for name in (draws or [{}])[0]}
    return new | {name: np.concatenate([old, new[name]]) for name, old in traces.items()}
