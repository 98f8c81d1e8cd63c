"""Generalised morphological component analysis."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.graph import Solution, solve
from xska21.core.model import CUBES, Kind, ascending, voxels_of
from xska21.core.options import Model, Whole
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.mixture import Decomposition, Mixture, ModeCount, labelled, principal_modes
from xska21.foregrounds.scales import bands_of, ladder_for
from xska21.foregrounds.sources import Amplitudes, reduced, remixed
from xska21.geometry.wavelets import Ladder
from xska21.numerics.sparse import sparse_mixing

# The modes may lean out of the principal ones into so many more. The rest hold only noise.
_SPARE_MODES = 4
# Past this many times the least variance that so many modes can leave, foregrounds remain.
_MOST_VARIANCE = 1.5


@METHODS.register("gmca")
@dataclass(frozen=True)
class GMCA(Mixture, Model):
    """Remove the modes under which the maps are sparse in starlets.

    The search runs on the maps of the leading principal components, in one task.

    Parameters
    ----------
    n_modes
        As for `PCA`.
    scales
        The detail scales of the starlet. With none, the maps are taken to be sparse in pixels.
    iterations
        The threshold falls during the first half of them.

    References
    ----------
    Bobin et al. (2007), IEEE Trans. Image Processing 16, 2662; Carucci, Irfan & Bobin (2020),
    MNRAS 499, 304.
    """

    kinds: ClassVar[tuple[Kind, ...]] = CUBES

    n_modes: ModeCount = None
    scales: Annotated[int, Whole(0)] = 3
    iterations: Annotated[int, Whole(2)] = 60

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """The same variables as `PCA` finds."""
        return self.fit_within(cube, principal_modes(cube, self.n_modes, _SPARE_MODES))

    def fit_within(self, cube: xr.Dataset, principal: Solution) -> xr.Dataset:
        """The fit whose modes are combinations of the shapes of a `Decomposition`."""
        ladder = ladder_for(ascending(voxels_of(cube)), "starlet", self.scales)
        found = solve(self._search, ladder, principal, reduced(cube, principal))
        return labelled(found, cube, self.n_modes)

    def _search(self, ladder: Ladder, principal: Decomposition, maps: Amplitudes) -> Decomposition:
        count, sound = principal.n_modes, maps.sound
        if not count:
            return principal
        if sound.sum() <= len(maps.values):
            raise InputError("too few spectra cover half of the band for GMCA; use PCA")
        bands = np.stack(bands_of(ladder, np.where(sound, maps.values, np.nan)), axis=1)
        mixing = sparse_mixing(bands[..., sound], count, self.iterations)
        _require_clean(mixing, principal.eigenvalues, count)
        return remixed(principal, mixing)


def _require_clean(mixing: np.ndarray, eigenvalues: np.ndarray, count: int) -> None:
    outside = np.linalg.svd(mixing)[0][:, np.linalg.matrix_rank(mixing) :]
    left = np.sum(eigenvalues[: len(mixing)] @ outside**2) + eigenvalues[len(mixing) :].sum()
    least = eigenvalues[count:].sum() + 1e-20 * eigenvalues[0]
    if left > _MOST_VARIANCE * least:
        raise InputError(
            f"GMCA did not converge on the foregrounds: its {count} modes leave "
            f"{left / least:.2g} times the variance that PCA's do; raise n_modes, or use PCA"
        )
