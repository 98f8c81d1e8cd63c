"""Benchmarks. They share their simulated skies and their studies with the tests."""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
from threadpoolctl import threadpool_limits

# The first is for the tests; the second lets dask workers import the benchmarks.
sys.path += [str(Path(__file__).parents[2]), str(Path(__file__).parents[1])]


@contextmanager
def threads(count):
    with dask.config.set(num_workers=count), threadpool_limits(count):
        yield


def time_ratio(first, second, rounds, clock=time.perf_counter):
    """Least time of one (function, thread count) over another's, taken in turn on one machine."""
    best = [float("inf")] * 2
    for _ in range(rounds):
        for number, (function, count) in enumerate((first, second)):
            with threads(count):
                start = clock()
                function()
                best[number] = min(best[number], clock() - start)
    return best[0] / best[1]


def ratio(first, second, rounds=15):
    return time_ratio((first, 1), (second, 1), rounds, time.process_time)


def two_core_gain(function, rounds=25):
    return time_ratio((function, 1), (function, 2), rounds)


def worst_percent(departures):
    return 100 * float(np.abs(departures).max())


def unit(name):
    def set_unit(function):
        function.unit = name
        return function

    return set_unit
