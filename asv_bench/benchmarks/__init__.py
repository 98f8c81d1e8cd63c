"""Benchmarks. They share their simulated skies and their studies with the tests."""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
from threadpoolctl import threadpool_limits

sys.path.append(str(Path(__file__).parents[2]))


@contextmanager
def threads(count):
    with dask.config.set(num_workers=count), threadpool_limits(count):
        yield


def on_threads(count, function):
    def call():
        with threads(count):
            function()

    return call


def best_times(*functions, rounds=7):
    """The least time of each function, taken in turn so that all meet the same machine."""
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for number, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best[number] = min(best[number], time.perf_counter() - start)
    return best


def ratio(first, second, rounds=7):
    """The time of ``first`` over that of ``second``, each on one thread."""
    top, bottom = best_times(on_threads(1, first), on_threads(1, second), rounds=rounds)
    return top / bottom


def two_core_gain(function, rounds=7):
    one, two = best_times(on_threads(1, function), on_threads(2, function), rounds=rounds)
    return one / two


def unit(name):
    def set_unit(function):
        function.unit = name
        return function

    return set_unit
