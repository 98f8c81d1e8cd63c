"""Kernel: what a dish would have read, at the times of its diode, had the diode been off."""

from typing import NamedTuple

import numpy as np


class Stencil(NamedTuple):
    """For each sample ``on``, four samples ``off`` and their weights, as (4, sample).

    The ``cubic`` weights are the ``linear`` ones where four distinct times are not to be had.
    Samples of one firing have the same ``firing`` number.
    """

    on: np.ndarray
    firing: np.ndarray
    off: np.ndarray
    linear: np.ndarray
    cubic: np.ndarray


def stencil(firing: np.ndarray, time: np.ndarray, own: slice) -> Stencil | None:
    """That of the ``own`` samples in which the diode fires; None if it never changes state."""
    on, off = own.start + np.flatnonzero(firing[own]), np.flatnonzero(~firing)
    if not (len(on) and len(off)):
        return None
    number = np.searchsorted(off, on)
    nodes = off[_places(number).clip(0, len(off) - 1)]
    at_once = time[nodes[1:3]] == time[on]
    nodes = np.where(at_once[0], nodes[1], np.where(at_once[1], nodes[2], nodes))
    # From one side alone the slope of the sky is taken for the diode, so that is a last resort.
    sound = (time[nodes[1]] <= time[on]) & (time[on] <= time[nodes[2]])
    keep = sound if sound.any() else ~sound
    on, number, nodes = on[keep], number[keep], nodes[:, keep]
    return Stencil(on, number, nodes, *_weights(time[nodes] - time[on]))


def _places(number: np.ndarray) -> np.ndarray:
    """Places among the samples that are off. A long firing takes as many as it has itself."""
    first, last = (np.searchsorted(number, number, side) for side in ("left", "right"))
    inner = (np.arange(len(number)) - first) // 2
    outer = inner + (last - first + 1) // 2
    return number + np.array([-1 - outer, -1 - inner, inner, outer])


def _weights(lag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lagrange's, from the inner two nodes and from all four, at lag zero."""
    span = lag[2] - lag[1]
    share = np.where(span > 0, -lag[1] / span, 0).clip(0, 1)
    linear = np.array([0 * share, 1 - share, share, 0 * share])
    factors = np.where(np.eye(4, dtype=bool)[..., None], 1, lag / (lag - lag[:, None]))
    distinct = (np.diff(lag, axis=0) > 0).all(axis=0)
    return linear, np.where(distinct, factors.prod(axis=1), linear)
