"""An analysis that can be repeated on other data: a chain of verbs, and then a spectrum."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr
from dask.base import is_dask_collection

from xska21.core.coordinates import grid_fingerprint
from xska21.core.errors import InputError
from xska21.core.graph import Solution, solve
from xska21.core.model import CUBES, as_dataset, ascending, checked, extra_dims, measured
from xska21.foregrounds.steps import Step, recorded_steps
from xska21.stats.pairing import Pairing, crossed_dims
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup
from xska21.validation.bench import Bench, Chain, Recipe, part_in


def repeated_dims(options: Mapping[str, Any]) -> list[str]:
    """The dimensions that a verb must see whole: a chain gets the splits as they are."""
    return [*crossed_dims(options), *(["split"] if options.get("through") else [])]


@dataclass(frozen=True)
class Experiment:
    """The ``source`` that mocks are made like, and the ``result`` whose spectrum is measured.

    They are the same cleaned cube, unless a chain leads from one to the other.
    """

    source: xr.Dataset
    result: xr.Dataset
    through: Chain | None
    pairing: Pairing
    setup: Setup
    plan: Plan

    @classmethod
    def of(
        cls, cube: xr.Dataset, kind: str, cross: Any, through: Chain | None, options: dict[str, Any]
    ) -> Self:
        """From the arguments of a verb."""
        source = result = ascending(cube)
        if through is not None:
            result = _through(through, source)
        pairing, partner = Pairing.of(result, cross)
        if partner:
            raise InputError("mocks take cross= as 'split' or a catalogue, not another cube")
        if left := [dim for dim in extra_dims(result) if dim != pairing.dim]:
            raise InputError(
                f"the chain leaves a {left[0]} dimension; select along it, or cross it"
            )
        setup = Setup.of(result, kind, pairing, **options)
        return cls(source, result, through, pairing, setup, setup.plan())

    def bench(self) -> Solution:
        """The `Bench` on which mocks are run."""
        result, steps = measured(self.result), []
        if "cleaning" in result.attrs and (self.through is None or "FOREGROUND" in self.result):
            steps = (recorded_steps if self.through else _repeatable_steps)(self.result, "mocks")
            result = result.assign(FOREGROUND=self.result.FOREGROUND)
        methods, fits = [(s.method, record) for s, record in steps], [s.fit for s, _ in steps]
        plan, source = self.setup.shared(self.plan, result), self.through and measured(self.source)
        recipe = Recipe(self.setup, self.pairing, self.through, methods)
        return solve(Bench, recipe, plan, source, result, *fits)

    def labelled(self, solution: Solution, units: Mapping[str, Any]) -> xr.Dataset:
        """Parts of ``solution`` that have a value in each bin."""
        like = self.result.SKY.data
        return self.setup.labelled(self.sizes, self.plan.coords(), solution, units, like)

    @property
    def sizes(self) -> dict[str, int]:
        """The dimensions of the spectrum."""
        return self.plan.sizes(self.result.sizes["frequency"])


def _through(chain: Chain, source: xr.Dataset) -> xr.Dataset:
    if not callable(chain) or "cleaning" in source.attrs:
        raise InputError(
            "through= is a function of a cube; give it the uncleaned one that it takes"
        )
    result = ascending(checked(as_dataset(chain(measured(source))), "through=", CUBES))
    if is_dask_collection(result) and not is_dask_collection(source):
        result = result.compute()
    for record in json.loads(result.attrs.get("cleaning", "[]")):
        for name, value in record.get("options", {}).items():
            if value is None and name in record["fit"]:
                raise InputError(
                    f"give {name}= within through=, so that all mocks are cleaned alike"
                )
    part_in(source, result)
    return result


def _repeatable_steps(cleaned: xr.Dataset, option: str) -> list[tuple[Step, dict[str, Any]]]:
    if "FOREGROUND" not in cleaned:
        raise InputError("mocks need the whole Dataset that clean returned; keep its FOREGROUND")
    grids = {record["grid"] for record in json.loads(cleaned.attrs["cleaning"])}
    if grids != {grid_fingerprint(cleaned)}:
        raise InputError(
            "the cube was cut or smoothed after it was cleaned, so its cleaning cannot be "
            "repeated; do that before, flag the unwanted part, or give the chain as through="
        )
    return recorded_steps(cleaned, option)
