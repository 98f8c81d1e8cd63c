"""Independent component analysis."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import xarray as xr

from xska21.core.graph import part_of, solve
from xska21.core.options import Model, Whole, by_name
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.mixture import Decomposition, Mixture, ModeCount, labelled, principal_modes
from xska21.foregrounds.sources import Amplitudes, reduced, remixed
from xska21.numerics.random import scramble

_MOST_PIXELS = 2**15
_TOLERANCE = 1e-6


def _contrast(name: Any, what: str) -> str:
    return by_name(name, {key: key for key in ("logcosh", "exp", "cube")}, what)


@METHODS.register("fastica")
@dataclass(frozen=True)
class FastICA(Mixture, Model):
    """Turn the principal modes until their maps are as far from Gaussian as they can be.

    The residual is PCA's; the mixing matrix and the `~xska21.sources` are not. Gaussian sources
    cannot be told apart: if the turn does not settle, ``converged`` is False, and the modes stay
    the principal ones.

    Parameters
    ----------
    n_modes
        As for `PCA`.
    contrast, iterations
        The ``fun`` and ``max_iter`` of scikit-learn's FastICA.

    References
    ----------
    Hyvärinen (1999), IEEE Trans. Neural Networks 10, 626; Wolz et al. (2014), MNRAS 441, 3271.
    """

    n_modes: ModeCount = None
    contrast: Annotated[str, _contrast] = "logcosh"
    iterations: Annotated[int, Whole(1)] = 100

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """What `PCA` finds, with the modes turned; and ``converged``."""
        principal = principal_modes(cube, self.n_modes)
        turned = solve(self._turn, principal, reduced(cube, principal))
        converged = part_of(turned, "converged", (), cube.SKY.data, bool)
        return labelled(turned, cube, self.n_modes).assign(
            converged=((), converged, {"units": "1"})
        )

    def _turn(self, principal: Decomposition, amplitudes: Amplitudes) -> Decomposition:
        from sklearn.decomposition import fastica

        if principal.n_modes < 2:
            return principal
        sound = np.flatnonzero(amplitudes.sound)
        sample = amplitudes.values[:, sound[scramble(sound).argsort()[:_MOST_PIXELS]]]
        white, root = np.linalg.qr((sample - sample.mean(axis=1, keepdims=True)).T)
        white *= np.sqrt(len(white))
        turn = np.eye(len(root))
        # One step at a time, since its warning of failure could not be caught in a thread.
        step = partial(fastica, whiten=False, fun=self.contrast, max_iter=1, tol=2.0)
        for _ in range(self.iterations):
            before, turn = turn, step(white, w_init=turn, compute_sources=False)[1]
            if np.abs(np.sum(before * turn, axis=1)).min() > 1 - _TOLERANCE:
                return remixed(principal, (turn @ root).T)
        return replace(principal, converged=False)
