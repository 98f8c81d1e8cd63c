"""What the standard analysis measures of a cleaned cube, as lazy Datasets."""

import math
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xska21.core.backend import dataset_to_gpu, dataset_to_host
from xska21.core.model import BIN_DIMS, kind_of
from xska21.geometry.cone import WIDEST_UNROLLED
from xska21.geometry.grid import field_radius, grid_of
from xska21.numerics.wishart import has_enough
from xska21.pipeline.reduction import Reduction
from xska21.stats.plan import SpectrumKind
from xska21.stats.power import pspec
from xska21.stats.prediction import predict
from xska21.stats.stacking import FEWEST_CHANNELS, stack
from xska21.validation.amplitude import fit_amplitude
from xska21.validation.covariance import covariance
from xska21.validation.nulls import null_test
from xska21.validation.transfer import transfer_function

_PATCHES = 32

#: By name: a spectrum, its ``loss`` and any ``covariance``; or else null tests, or a stack.
Measurements = dict[str, dict[str, xr.Dataset]]


@dataclass(frozen=True)
class Choices:
    """The options of the verbs that an analysis calls."""

    flag: bool = True
    n_modes: int | list[int] | None = None
    n_mocks: int = 100
    seed: int = 0
    bins: int | None = None
    noise: Any = None
    signal: Any = None
    gpu: bool = False
    k_perp: Any = None
    k_par: Any = None
    galaxies: xr.Dataset | None = None
    reduction: Reduction = Reduction()
    #: For visibilities: a table of gains, and the least and the most MHz to keep.
    gains: xr.Dataset | None = None
    band: Any = None

    def place(self, ds: xr.Dataset) -> xr.Dataset:
        """``ds`` on the device that does the work."""
        return dataset_to_gpu(ds) if self.gpu else dataset_to_host(ds)

    @property
    def binning(self) -> dict[str, Any]:
        """The options that every spectrum shares."""
        return {"bins": self.bins, "k_perp": self.k_perp, "k_par": self.k_par}

    @property
    def mocks(self) -> dict[str, Any]:
        """Those that all mocks share."""
        return {"n_mocks": self.n_mocks, "seed": self.seed}


def is_wide(cube: xr.Dataset) -> bool:
    """Whether the cube covers too much sky for one line of sight."""
    return kind_of(cube) == "healpix" and field_radius(grid_of(cube)) > WIDEST_UNROLLED


def measure(cleaned: xr.Dataset, combined: xr.Dataset, choices: Choices) -> Measurements:
    """All that the data allow. ``combined`` is the cleaned mean of any splits."""
    kinds: dict[str, SpectrumKind] = {"pspec": "spherical"}
    if is_wide(cleaned):
        kinds = {"pspec": "angular", "pspec_radial": "radial"}
    splits, (last, kind) = cleaned.sizes.get("split"), [*kinds.items()][-1]
    cross = "split" if splits else None
    found = {n: _spectrum(cleaned, k, cross, choices.noise, choices) for n, k in kinds.items()}
    can_mock = choices.noise is not None and has_enough(
        choices.n_mocks, _bin_count(found[last]["loss"])
    )
    options = {"kind": kind, "signal": choices.signal, **choices.mocks, **choices.binning}
    nulls = {}
    if splits and can_mock:
        nulls["difference"] = null_test(cleaned, noise=choices.noise, **options)
    if (galaxies := choices.galaxies) is not None:
        noise = choices.noise
        noise = noise / math.sqrt(splits or 1) if hasattr(noise, "unit") else noise
        found["pspec_galaxies"] = _spectrum(combined, kind, galaxies, noise, choices)
        if can_mock and "bias" in galaxies.attrs:
            nulls["shuffled"] = null_test(
                combined, "shuffled", cross=galaxies, noise=noise, **options
            )
        if combined.sizes["frequency"] >= FEWEST_CHANNELS:
            found["stack"] = {"stack": (stacked := stack(combined, galaxies))}
            if has_enough(choices.n_mocks, stacked.sizes["offset"]):
                nulls["random_positions"] = null_test(
                    combined, "random_positions", cross=galaxies, **choices.mocks
                )
    return found | ({"nulls": nulls} if nulls else {})


def _bin_count(result: xr.Dataset) -> int:
    return math.prod(size for dim, size in result.sizes.items() if dim in BIN_DIMS)


def _spectrum(
    cleaned: xr.Dataset, kind: SpectrumKind, cross: Any, noise: Any, choices: Choices
) -> dict[str, xr.Dataset]:
    """The corrected spectrum; with a fit, if it is free of noise and there are samples enough."""
    options, signal = {"cross": cross, **choices.binning}, choices.signal
    loss = transfer_function(cleaned, kind, signal=signal, **choices.mocks, **options)
    spectrum = pspec(
        cleaned, kind, noise=noise if cross is None else None, transfer=loss, **options
    )
    with_galaxies = isinstance(cross, xr.Dataset)
    can_model = "bias" in cross.attrs if with_galaxies else cross is not None or noise is not None
    if not (
        can_model and has_enough(_PATCHES if noise is None else choices.n_mocks, _bin_count(loss))
    ):
        return {"spectrum": spectrum, "loss": loss}
    method: dict[str, Any] = {"signal": signal, "noise": noise, **choices.mocks}
    if noise is None:
        method = {"method": "jackknife", "n_patches": _PATCHES}
    spread = covariance(cleaned, kind, transfer=loss, **method, **options)
    model = predict(cleaned, kind, signal=None if with_galaxies else signal, **options)
    fit = fit_amplitude(spectrum, model=model, covariance=spread)
    return {"spectrum": fit, "loss": loss, "covariance": spread}
