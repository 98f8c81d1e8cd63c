"""Joint deconvolution and separation."""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import scipy.fft
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.options import Model
from xska21.foregrounds.deconvolution import less_sources
from xska21.foregrounds.domains import (
    Local,
    fit_domains,
    measure_domains,
    pixels_with_data,
    without_local_modes,
)
from xska21.foregrounds.gmca import GMCA
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.mixture import (
    MOST_CHOSEN_MODES,
    Decomposition,
    ModeCount,
    model_of,
    principal_modes,
)
from xska21.foregrounds.spatial import Spatial
from xska21.geometry.edges import depth_within
from xska21.geometry.grid import Grid, grid_of
from xska21.instrument.record import response_of
from xska21.instrument.smoothing import smooth
from xska21.numerics.eigen import count_bright_modes, leading_modes, with_fixed_signs

# A little wider than the widest beam, so that no channel keeps all of its noise.
_COMMON_WIDTH = 1.1
# In widths of the beam: how far the sky beyond an edge reaches into the sources and the model.
_SMOOTHING_REACH, _EDGE_REACH = 2.0, 5.0
# Less regularisation models more of the beam, and carries an edge further in. The last of
# these models none.
_REGULARISATIONS = (1e-4, 1e-2, np.inf)
# A source with less than this many times the floor's variance has a noisy spectrum, and too
# faint a ripple to matter. It is left to the zones.
_LEAST_CONTRAST = 100.0
# Every method loses the longest waves along the band, so an error in them has this weight.
_SMOOTH_WAVES, _SMOOTH_WEIGHT = 8, 0.15
_MOST_ZONES = 11
_ZONE_PIXELS_PER_CHANNEL = 8


@METHODS.register("sdecgmca")
@dataclass(frozen=True)
class SDecGMCA(Spatial, Model):
    """Remove sources that are seen through each channel's own beam, which the cube must state.

    Parameters
    ----------
    n_modes
        The sources of the true sky, which are fewer than `PCA` needs. By default, those whose
        eigenvalues stand a hundred times above the floor at a common resolution.

    References
    ----------
    Carloni Gertosio & Bobin (2021), Digital Signal Processing 110, 102946.
    """

    n_modes: ModeCount = None

    def _residual(
        self, whole: xr.Dataset, good: xr.DataArray, fit: xr.Dataset | None
    ) -> tuple[xr.Variable, xr.Dataset]:
        if (beam := response_of(whole)) is None:
            raise InputError("sdecgmca needs the beam; give the cube beam_fwhm, or use gmca")
        grid, width = grid_of(whole), float(np.radians(whole.beam_fwhm.values.max()))
        if is_new := fit is None:
            edges = solve(_Edges.of, grid, width, len(beam.frequency), pixels_with_data(whole))
            fit = self._mixing(whole.assign(FLAG=~good), edges)
        residuals = less_sources(whole, beam, solve(model_of, fit), _REGULARISATIONS)
        tries = [whole.assign(SKY=left, FLAG=~good) for left in residuals]
        if is_new:
            fit = fit.assign(_fit_zones(tries, solve(attrgetter("zone"), edges)).data_vars)
        left = tries[0].SKY.variable
        for value, other in zip(_REGULARISATIONS[1:], tries[1:], strict=True):
            left = left.where(fit.regularisation.variable != value, other.SKY.variable)
        return without_local_modes(whole.assign(SKY=left), fit).SKY.variable, fit

    def _mixing(self, cube: xr.Dataset, edges: Solution) -> xr.Dataset:
        """At a common resolution the beam is one more property of the sources."""
        grid = grid_of(cube)
        common = smooth(cube[["SKY"]], _COMMON_WIDTH * float(cube.beam_fwhm.values.max()))
        rim = xr.Variable(grid.dims, part_of(edges, "rim", grid.shape, cube.SKY.data, bool))
        common = cube.assign(SKY=common.SKY.variable, FLAG=cube.FLAG.variable | rim)
        principal = principal_modes(common, self.n_modes)
        if self.n_modes is None:
            principal = solve(_well_measured, principal)
        return GMCA(self.n_modes).fit_within(common, principal)


def _well_measured(principal: Decomposition) -> Decomposition:
    values = principal.eigenvalues
    count = int(np.sum(values[: principal.n_modes] > _LEAST_CONTRAST * values[principal.n_modes]))
    return replace(principal, shapes=principal.shapes[:, :count], n_modes=count)


@dataclass(frozen=True)
class _Edges:
    """The pixels too near an edge to fit the mixing matrix on, and zones by distance from one."""

    rim: np.ndarray
    zone: np.ndarray

    @classmethod
    def of(cls, grid: Grid, width: float, channels: int, has_data: Array) -> "_Edges":
        has_data = to_host(has_data).ravel()
        depth = depth_within(grid, has_data, _EDGE_REACH * width)
        rim = depth < min(_SMOOTHING_REACH * width, np.median(depth[has_data]))
        step = np.floor(depth / width * (_MOST_ZONES - 1) / _EDGE_REACH + 1e-6).astype(int)
        zones = _merged(np.bincount(step[has_data], minlength=_MOST_ZONES), channels)
        return cls(rim, np.where(has_data, zones[step], np.nan))


def _merged(sizes: np.ndarray, channels: int) -> np.ndarray:
    """The zone of each step inwards, such that every zone has pixels enough for a covariance."""
    least, zones, held = _ZONE_PIXELS_PER_CHANNEL * channels, np.zeros(len(sizes)), 0
    for step, size in enumerate(sizes[:-1]):
        held += size
        if held >= least and sizes[step + 1 :].sum() >= least:
            zones[step + 1 :], held = zones[step] + 1, 0
    return zones


def _fit_zones(tries: list[xr.Dataset], zones: Solution) -> xr.Dataset:
    """In each zone, the best of the ``tries`` and the bright modes that are left in it."""
    best = solve(_Best, zones, *(measure_domains(cube, zones) for cube in tries))
    cube, grid = tries[0], grid_of(tries[0])
    fit = fit_domains(cube, zones, solve(attrgetter("measured"), best), _bright_modes, _MOST_ZONES)
    chosen = part_of(best, "regularisation", grid.shape, cube.SKY.data)
    fit["regularisation"] = (grid.dims, chosen, {"units": "1"})
    return fit.rename(n_modes="extra_modes")


class _Best:
    def __init__(self, zones: np.ndarray, *tries: dict[int, Local]) -> None:
        self.measured, self.regularisation = {}, np.full(len(zones), np.nan)
        for zone in tries[0]:
            spectra = [_spectrum(each[zone])[:3] for each in tries]
            floor = min(values[count] for values, count, _ in spectra)
            errors = [_error(*spectrum, floor) for spectrum in spectra]
            # Where they tie, the last is the safest.
            best = int(np.flatnonzero(errors <= min(errors) + 0.01 * floor)[-1])
            self.measured[zone] = tries[best][zone]
            self.regularisation[zones == zone] = _REGULARISATIONS[best]


def _error(values: np.ndarray, count: int, vectors: np.ndarray, floor: float) -> float:
    """The squared error of a zone but for a constant, in which smooth waves count for little.

    A removed mode takes its share of the signal, which lowers the variance as if it were a gain.
    """
    smooth = scipy.fft.dct(vectors, norm="ortho", axis=0)[:_SMOOTH_WAVES]
    weight = 1 - (1 - _SMOOTH_WEIGHT) * np.sum(smooth**2, axis=0)
    return float(2 * floor * weight[:count].sum() + values[count:] @ weight[count:])


def _spectrum(local: Local) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    """Eigenvalues, how many are bright, eigenvectors, and the channels' root weights."""
    root = np.nan_to_num(np.sqrt(np.nanmedian(local.noise) / local.noise))[:, None]
    values, vectors = leading_modes(local.covariance * root * root.T, int((root > 0).sum()))
    limit = min(len(values) // 2, local.pixels // 2, MOST_CHOSEN_MODES)
    return values, count_bright_modes(values, limit), vectors, root


def _bright_modes(local: Local) -> tuple[np.ndarray, np.ndarray]:
    _, count, vectors, root = _spectrum(local)
    vectors = with_fixed_signs(vectors[:, :count])
    return vectors / np.where(root > 0, root, np.inf), vectors * root
