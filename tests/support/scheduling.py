"""Seeing what dask is asked to do."""

import threading

import dask.callbacks
import numpy as np


def computing_forbidden():
    def refuse(*_, **__):
        raise AssertionError("a lazy call computed")

    return dask.config.set(scheduler=refuse)


class CountedArray:
    """An array that counts how many of its values have been read."""

    def __init__(self, values):
        self._values, self._lock = values, threading.Lock()
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.read = 0

    def __getitem__(self, key):
        part = np.array(self._values[key])
        with self._lock:
            self.read += part.size
        return part

    @property
    def passes(self):
        return self.read / self._values.size


class PeakHeld(dask.callbacks.Callback):
    """The most bytes of arrays that the local scheduler held at once."""

    peak = 0

    def _posttask(self, key, result, graph, state, worker):
        arrays = {id(v): v for v in state["cache"].values() if isinstance(v, np.ndarray)}
        self.peak = max(self.peak, sum(array.nbytes for array in arrays.values()))
