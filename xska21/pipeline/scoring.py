"""How near one cleaning of a simulated survey comes to the truth."""

import re
from functools import reduce
from time import perf_counter
from typing import Any

import dask
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host, namespace, to_host
from xska21.core.errors import InputError
from xska21.core.model import (
    CUBES,
    as_block,
    as_dataset,
    ascending,
    checked,
    extra_dims,
    good_values,
    measured,
    pixel_dims,
)
from xska21.core.units import unit_of
from xska21.foregrounds import clean
from xska21.geometry.line import LineOfSight
from xska21.pipeline.entrants import Chain
from xska21.stats.power import pspec

#: Every method removes the longest waves along the line of sight; they are judged from this one.
FIRST_MODE = 5
#: An angular bin is judged if the beam passes this share of its power.
LEAST_BEAM = 0.1

_MODES = re.compile(r"(step\d+_)?n_modes")
_RADIAL, _ANGULAR = ("k",), ("ell",)
#: What is measured of each method: its dimensions, and its meaning.
SCORES: dict[str, tuple[tuple[str, ...], str]] = {
    "error": ((), "rms of the radial and the angular error"),
    "radial_error": ((), "rms of the radial residual"),
    "worst_radial_error": ((), "largest radial residual"),
    "angular_error": ((), "rms of the angular residual"),
    "leakage": ((), "foreground power left, over the truth"),
    "loss": ((), "share of the HI power removed"),
    "kept": ((), "share of the good voxels returned"),
    "n_modes": ((), "modes removed"),
    "run_time": ((), "time to clean"),
    "radial_residual": (_RADIAL, "(P_clean - P_true) / P_true"),
    "angular_residual": (_ANGULAR, "(C_clean - C_true) / C_true"),
    "radial_leakage": (_RADIAL, "foreground power left, over the truth"),
    "radial_loss": (_RADIAL, "share of the HI power removed"),
}


class Judge:
    """A survey in memory, with the spectra of its truth."""

    def __init__(self, survey: xr.Dataset) -> None:
        survey = ascending(_checked_survey(survey))
        hi = survey.COMPONENTS.sel(component="hi", drop=True).variable
        truth = hi
        if "noise" in survey.component:
            truth = hi + survey.COMPONENTS.sel(component="noise").variable
        self.cube, hi, truth = dask.compute(measured(survey), hi, truth)
        self._foreground = _holding(self.cube, self.cube.SKY.variable - truth)
        self._hi, self._truth = (_centred(_holding(self.cube, part)) for part in (hi, truth))
        self._good, self._edges = good_values(self.cube).variable, _mode_edges(self.cube)
        self._reference = self._references(self._good)

    def blank(self) -> xr.Dataset:
        """The `SCORES`, all NaN, on the bins of this survey."""
        radial, angular, _ = self._reference
        names = ("k", "k_lower", "k_upper", "ell", "ell_lower", "ell_upper")
        bins = xr.Dataset(
            coords={n: (radial if n in radial else angular)[n].variable for n in names}
        )
        bins = bins.assign_coords(mode=("k", np.arange(1, len(self._edges)), {"units": "1"}))
        return bins.assign(
            {
                name: (
                    dims,
                    np.full([bins.sizes[dim] for dim in dims], np.nan),
                    {"units": "s" if name == "run_time" else "1", "long_name": meaning},
                )
                for name, (dims, meaning) in SCORES.items()
            }
        )

    def score(self, chain: Chain, *, warm: bool) -> tuple[xr.Dataset, str]:
        """The `SCORES` of a cleaning, and the reason for any that it has not got.

        Unless it is ``warm`` it is run twice, since a first call compiles and imports.
        """
        found: dict[str, Any] = {}
        reason = ""
        try:
            if not warm:
                _timed(self.cube, chain)
            cleaned, seconds = _timed(self.cube, chain)
            if extra := extra_dims(cleaned):
                raise InputError(f"it gives a {extra[0]} dimension; enter each value by itself")
            good = good_values(cleaned).variable & self._good
            same = bool((good == self._good).data.all())
            radial, angular, hi = self._reference if same else self._references(good)
            found = self._errors(cleaned, radial, angular) | {"run_time": seconds}
            found |= {"kept": int(good.data.sum()) / int(self._good.data.sum())}
            found |= {"n_modes": _modes_of(cleaned)}
            found |= self._parts(cleaned, good, radial, hi)
        except InputError as error:
            reason = f"no leakage or loss: {error}" if found else str(error)
        blank = self.blank()
        return blank.assign({k: blank[k].copy(data=v) for k, v in found.items()}), reason

    def _references(self, good: xr.Variable) -> tuple[xr.Dataset, xr.Dataset, xr.Dataset]:
        """Over the ``good`` voxels: the radial and angular spectra of the truth, and HI's."""
        truth, hi = (_centred(cube.assign(FLAG=~good)) for cube in (self._truth, self._hi))
        return self._radial(truth), _angular(truth), self._radial(hi)

    def _radial(self, cube: xr.Dataset) -> xr.Dataset:
        return dataset_to_host(pspec(cube, "radial", bins=self._edges))

    def _errors(self, cleaned: xr.Dataset, radial: xr.Dataset, angular: xr.Dataset) -> dict:
        cleaned = _centred(cleaned)
        along = _over(self._radial(cleaned).power, radial) - 1
        across = np.where(
            angular.beam_window >= LEAST_BEAM, _over(_angular(cleaned).power, angular) - 1, np.nan
        )
        judged, seen = _judged(along), across[np.isfinite(across)]
        if not (judged.size and seen.size):
            raise InputError("no radial or angular bin holds signal; compare on a larger survey")
        errors = {"radial_error": _rms(judged), "angular_error": _rms(seen)}
        return errors | {
            "error": _rms(np.array([*errors.values()])),
            "worst_radial_error": np.abs(judged).max(),
            "radial_residual": along,
            "angular_residual": across,
        }

    def _parts(
        self, cleaned: xr.Dataset, good: xr.Variable, truth: xr.Dataset, hi: xr.Dataset
    ) -> dict[str, Any]:
        def left_of(part: xr.Dataset) -> xr.DataArray:
            residual = _holding(part, clean(part, like=cleaned).SKY.variable)
            return self._radial(_centred(residual.assign(FLAG=~good))).power

        leakage, loss = _over(left_of(self._foreground), truth), 1 - _over(left_of(self._hi), hi)
        curves = {"leakage": leakage, "loss": loss}
        means = {name: _judged(curve).mean() for name, curve in curves.items()}
        return means | {f"radial_{name}": curve for name, curve in curves.items()}


def _checked_survey(survey: xr.Dataset) -> xr.Dataset:
    survey = checked(as_dataset(survey), "compare", CUBES)
    if "cleaning" in survey.attrs:
        raise InputError("this survey has been cleaned already; compare on the original")
    if "COMPONENTS" not in survey or "hi" not in survey.coords.get("component", ()):
        raise InputError(
            "compare needs the true signal, as the 'hi' of COMPONENTS; use xs.simulate.survey"
        )
    if extra := extra_dims(survey):
        raise InputError(f"the survey has a {extra[0]} dimension; select along it, or coadd it")
    if unit_of(survey.SKY) != unit_of(survey.COMPONENTS):
        raise InputError("SKY and COMPONENTS differ in their units; convert both alike")
    return survey


def _mode_edges(cube: xr.Dataset) -> np.ndarray:
    """A bin for each whole number of waves along the line of sight."""
    line = LineOfSight.of(cube)
    last = int(line.depth / line.width.max() / 2)
    if last <= FIRST_MODE:
        raise InputError(
            f"{len(line.width)} channels hold no radial mode past the first {FIRST_MODE - 1}; "
            "compare on a survey with more"
        )
    return 2 * np.pi / line.depth * np.arange(1, last + 1)


def _angular(cube: xr.Dataset) -> xr.Dataset:
    """The mean over channels: one alone has too few modes to judge by."""
    spectra = dataset_to_host(pspec(cube, "angular"))
    return spectra[["power", "beam_window"]].where(spectra.power.notnull()).mean("frequency")


def _holding(cube: xr.Dataset, values: xr.Variable) -> xr.Dataset:
    return cube.assign(SKY=(values.dims, values.data, cube.SKY.attrs))


def _centred(cube: xr.Dataset) -> xr.Dataset:
    """``cube`` less the mean of each channel, which some methods remove and others keep."""
    dims = ("frequency", *pixel_dims(cube.SKY))
    block, axes = as_block(cube, dims), tuple(range(1, len(dims)))
    weight, xp = block.weights(), namespace(block.values)
    values = xp.where(weight > 0, block.values, 0.0)
    total = xp.maximum(weight.sum(axes, keepdims=True), 1e-300)
    values = values - (weight * values).sum(axes, keepdims=True) / total
    return _holding(cube, xr.Variable(dims, xp.where(weight > 0, values, np.nan)))


def _timed(cube: xr.Dataset, chain: Chain) -> tuple[xr.Dataset, float]:
    start = perf_counter()
    cleaned = reduce(clean, chain, cube).compute()
    # A GPU has finished only once something has been read from it.
    to_host(cleaned.SKY.data[:1, :1])
    return cleaned, perf_counter() - start


def _modes_of(cleaned: xr.Dataset) -> float:
    """The sum over the steps of a chain, of the mean over any scales and pixels."""
    steps = [np.ravel(to_host(v.data)) for k, v in cleaned.items() if _MODES.fullmatch(str(k))]
    means = [counts[counts >= 0].mean() for counts in steps if (counts >= 0).any()]
    return float(sum(means)) if means else np.nan


def _over(power: xr.DataArray, truth: xr.Dataset) -> np.ndarray:
    return power.values / truth.power.where(truth.power > 0).values


def _judged(curve: np.ndarray) -> np.ndarray:
    curve = curve[FIRST_MODE - 1 :]
    return curve[np.isfinite(curve)]


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
