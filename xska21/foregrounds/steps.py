"""The record of how a cube was cleaned, from which the cleaning can be repeated.

The ``cleaning`` attribute lists the steps as JSON. The last step's fit lies in the Dataset
under its own names, and an earlier one's under ``step1_``, ``step2_`` and so on.
"""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xska21.core.backend import to_host
from xska21.core.coordinates import grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.model import measured
from xska21.core.units import label, unit_of
from xska21.foregrounds.method import METHODS, Adaptable, Cleaner
from xska21.foregrounds.spatial import Spatial


@dataclass(frozen=True)
class Step:
    """One cleaning: its method and, unless the method is to be fitted, the fit to reuse."""

    method: Cleaner
    fit: xr.Dataset | None = None

    def run(self, cube: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
        """The separated cube, and the fit that separated it."""
        cube = measured(cube)
        if isinstance(self.method, Spatial):
            return self.method.run(cube, self.fit)
        if self.fit is None:
            fit = self.method.fit(cube)
        elif isinstance(self.method, Adaptable):
            fit = self.method.adapt(cube, self.fit)
        else:
            fit = self.fit
        return self.method.separate(cube, fit), fit


def take_step(cube: xr.Dataset, step: Step) -> xr.Dataset:
    """``cube`` cleaned by ``step``, with the step and its fit on record."""
    records = json.loads(cube.attrs.get("cleaning", "[]"))
    separated, fit = step.run(cube)
    if records:
        earlier = cube[[name for name in records[-1]["fit"] if name in cube.data_vars]]
        cube = cube.rename(_own_names(earlier, cube, f"step{len(records)}_"))
    units = {"units": label(unit_of(cube.SKY))}
    foreground = separated.FOREGROUND.variable
    if records and "FOREGROUND" in cube:
        foreground = foreground + cube.FOREGROUND.variable
    tried = {dim: fit[dim].variable for dim in separated.SKY.dims if dim not in cube.SKY.dims}
    cleaned = cube.assign(measured(separated).data_vars).assign(fit.data_vars).assign_coords(tried)
    cleaned["FOREGROUND"] = foreground.transpose(*cleaned.SKY.dims)
    record = METHODS.describe(step.method) | {
        "refit": step.fit is None,
        "fit": [*fit.data_vars, *tried],
    }
    cleaning = {"cleaning": json.dumps([*records, record | {"grid": grid_fingerprint(cube)}])}
    # The residual says how it was cleaned even when it is taken out of the Dataset.
    labels = {
        "SKY": cleaning | {"long_name": "residual"},
        "FOREGROUND": {"long_name": "foreground"},
    }
    for name, attrs in labels.items():
        cleaned[name] = (cleaned[name].dims, cleaned[name].data, units | attrs)
    return cleaned.assign_attrs(cleaning)


def recorded_steps(cleaned: xr.Dataset, option: str) -> list[tuple[Step, dict[str, Any]]]:
    """Each step that made ``cleaned``, holding its fit, with its record."""
    records = json.loads(cleaned.attrs.get("cleaning", "[]"))
    if not records:
        raise InputError(f"{option} needs the Dataset that clean returned; clean the cube first")
    steps = []
    for number, record in enumerate(records, start=1):
        prefix = "" if number == len(records) else f"step{number}_"
        names = [prefix + name for name in record["fit"]]
        if lost := [name for name in names if name not in cleaned]:
            raise InputError(f"{option} needs {lost[0]}; keep every variable that clean returned")
        fit = cleaned[names].reset_coords(
            [n for n in names if n in cleaned.coords and not cleaned[n].ndim]
        )
        steps.append((Step(METHODS.recall(record), unprefixed(fit, prefix)), record))
    return steps


def prefixed(fit: xr.Dataset, prefix: str, cube: xr.Dataset) -> xr.Dataset:
    """``fit`` with a prefix on its variables, and on the dimensions that ``cube`` lacks."""
    return fit.rename(_own_names(fit, cube, prefix))


def unprefixed(fit: xr.Dataset, prefix: str) -> xr.Dataset:
    """The part of ``fit`` that was `prefixed`, as it was before."""
    fit = fit[[name for name in fit.data_vars if str(name).startswith(prefix)]]
    own = {str(key) for key in (*fit.variables, *fit.dims) if str(key).startswith(prefix)}
    return fit.rename({key: key.removeprefix(prefix) for key in own}) if prefix else fit


def _own_names(fit: xr.Dataset, cube: xr.Dataset, prefix: str) -> dict[Any, str]:
    dims = [dim for dim in fit.dims if dim not in cube.SKY.dims]
    return {key: f"{prefix}{key}" for key in (*fit.data_vars, *dims)}


def repeat_of(method: Any, record: dict[str, Any], fit: xr.Dataset) -> Step:
    """The step that repeats a recorded one on other data, with the choices that it made."""
    if not record["refit"]:
        return Step(method, fit)
    options = vars(method) if dataclasses.is_dataclass(method) else {}
    chosen = {
        name: to_host(fit[name].data).tolist()
        for name, value in options.items()
        if (value is None or isinstance(value, tuple))
        and name in fit
        and fit[name].dims in ((), ("scale",))
    }
    return Step(dataclasses.replace(method, **chosen) if chosen else method)


def residual_after(cube: xr.Dataset, steps: Sequence[Step]) -> xr.Dataset:
    """``cube`` with its ``SKY`` put through ``steps``."""
    for step in steps:
        cube = step.run(cube)[0]
    return cube
