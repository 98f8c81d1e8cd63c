"""One universe: its snapshots, the boxes or the light cone that they give, and its history."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from xska21.core.backend import Array, namespace
from xska21.core.options import options_for
from xska21.simulate.early.excursion import Filling, photon_ratios
from xska21.simulate.early.matter import Flow, drawn_modes, infall
from xska21.simulate.early.mesh import Mesh
from xska21.simulate.early.moving import stretched
from xska21.simulate.early.plan import EARLIEST, EPOCHS, LATEST, MAGNITUDES, Plan
from xska21.sky.early.astrophysics import Astrophysics
from xska21.sky.early.atoms import Gas
from xska21.sky.early.fluctuations import gas_in_box
from xska21.sky.early.history import History

Fields: TypeAlias = dict[str, Array]

# In ln(1 + z): the most between a cone's snapshots, and from reionization to the nearest one.
_SNAPSHOT_STEP, _HISTORY_REACH = 0.1, 0.25
# Photons for each baryon at which about half of a box is ionised.
_HALFWAY = 0.7
_TIMES = np.linspace(0, math.log(61), 207)
_KM_YR_PER_S_MPC = 9.7779e11


def realize(plan: Plan, initial: Array | None, row: Mapping[str, Any]) -> tuple[Array, ...]:
    """The variables of `Plan.layout`, for one ``row`` of parameters with its seed."""
    model = Astrophysics(**options_for(Astrophysics, row))
    universe = _Universe(plan, model, row["seed"], initial)
    fields = universe.light_cone() if plan.is_cone else universe.boxes()
    return (*(fields[name] for name in plan.fields), *universe.means())


class _Universe:
    """A snapshot holds only what changes slowly; the means that it multiplies change fast."""

    def __init__(self, plan: Plan, model: Astrophysics, seed: int, initial: Array | None) -> None:
        self.plan, self.model, self.history = plan, model, History(model, plan.cosmology)
        self.mesh = mesh = Mesh(plan.shape, plan.sides, plan.like)
        self.collapse = self.history.sources.collapse
        modes = drawn_modes(mesh, self.collapse, seed) if initial is None else mesh.modes(initial)
        self.flow = Flow(mesh, modes)
        # Halos that merge into less efficient ones take back no photons.
        made = self.history.sources.ionising_budget(np.expm1(_TIMES)).clip(1e-30)
        self.ln_budget = np.log(np.maximum.accumulate(made[::-1])[::-1])
        self.fillings: dict[float, Filling] = {}

    def boxes(self) -> Fields:
        """The fields at each of the plan's redshifts."""
        redshifts, out = (
            self.plan.redshifts,
            self._empty(self.plan.redshifts.shape, self.mesh.shape),
        )
        for index in np.ndindex(redshifts.shape):
            redshift = np.asarray(redshifts[index])
            seen = self._seen(self._snapshot(float(redshift)), redshift)
            seen["SKY"] = self._displaced(seen["SKY"], seen.get("shift"))
            for name, values in out.items():
                values[index] = seen[name]
        return out

    def light_cone(self) -> Fields:
        """The fields of each slice at its own redshift. The box repeats along the cone."""
        margin, (nx, ny, _) = self.plan.margin, self.mesh.shape
        redshifts = np.pad(self.plan.slice_redshifts, margin, mode="edge")
        out = self._empty((), (nx, ny, len(redshifts)), ["shift"] * self.plan.redshift_space)
        for run, between in self._segments(redshifts, margin):
            seen = self._seen(between, redshifts[run])
            for name, values in out.items():
                values[..., run] = seen[name]
        out["SKY"] = self._displaced(out["SKY"], out.pop("shift", None))
        return {name: out.pop(name)[..., margin:-margin].copy() for name in list(out)}

    def _segments(self, redshifts: np.ndarray, margin: int) -> Iterator[tuple[slice, Fields]]:
        """The slices between each two snapshots, interpolated in the scale factor."""
        first, last = 1 + redshifts[0], 1 + redshifts[-1]
        nodes = np.geomspace(first, last, math.ceil(math.log(last / first) / _SNAPSHOT_STEP) + 1)
        cuts = [0, *np.searchsorted(1 + redshifts, nodes[1:-1]), len(redshifts)]
        far = self._snapshot(nodes[0] - 1)
        for (late, early), (start, stop) in zip(pairwise(nodes), pairwise(cuts), strict=True):
            near, far = far, self._snapshot(early - 1)
            cells = (np.arange(start, stop) - margin) % self.mesh.shape[2]
            share = (1 / late - 1 / (1 + redshifts[start:stop])) / (1 / late - 1 / early)
            weights = self.mesh.placed(1 - share), self.mesh.placed(share)
            between = {
                name: near[name][..., cells] * weights[0] + far[name][..., cells] * weights[1]
                for name in near
            }
            yield slice(start, stop), between

    def _empty(
        self, outer: tuple[int, ...], shape: tuple[int, ...], more: Sequence[str] = ()
    ) -> Fields:
        xp = namespace(self.plan.like)
        return {name: xp.empty(outer + shape, np.float32) for name in (*self.plan.fields, *more)}

    def _ionisation(self, redshift: float) -> tuple[Fields, Array]:
        """The density with its ratios of photons, and its modes. The history takes note of them."""
        growth = float(self.collapse.growth(redshift))
        density = self.flow.density(growth)
        modes = self.mesh.modes(density)
        own, best = photon_ratios(self.mesh, density, modes, self.model, self.collapse, growth)
        self.fillings[math.log1p(redshift)] = Filling(own, best)
        return {"density": density, "own": own, "best": best}, modes

    def _snapshot(self, redshift: float) -> Fields:
        (fields, modes), plan, mesh = self._ionisation(redshift), self.plan, self.mesh
        if plan.redshift_space or "velocity" in plan.fields:
            moved = infall(mesh, modes) * float(self.collapse.growth_rate(redshift))
            fields["shift"] = moved * (1 / mesh.steps[2])
        if "velocity" in plan.fields:
            pace = float(self.collapse.hubble(redshift)) * _KM_YR_PER_S_MPC / (1 + redshift)
            fields["velocity"] = (moved + namespace(moved).roll(moved, -1, 2)) * (pace / 2)
        if not plan.saturated:
            gas = gas_in_box(self.history, fields["density"], mesh.sides, redshift)
            mean = self.history.gas(redshift)
            fields["heat"] = gas.temperature * (1 / float(mean.temperature))
            fields["light"] = gas.intensity * (1 / float(mean.intensity))
        return fields

    def _seen(self, snapshot: Fields, redshift: np.ndarray) -> Fields:
        """The fields in real space, at one redshift or at that of each slice."""
        placed, xp = self.mesh.placed, namespace(self.plan.like)
        atomic, budget = map(placed, self._atoms_and_budget(redshift))
        outside = xp.where(budget * snapshot["best"] < 1, 1 - budget * snapshot["own"], 0)
        seen = snapshot | {"neutral_fraction": outside * atomic}
        ratio = 1 + snapshot["density"]
        if self.plan.saturated:
            return seen | {"SKY": outside * ratio * placed(self.history.saturated(redshift))}
        mean = Gas(**{name: placed(v) for name, v in vars(self.history.gas(redshift)).items()})
        gas = replace(
            mean,
            hydrogen=mean.hydrogen * ratio,
            temperature=mean.temperature * snapshot["heat"],
            intensity=mean.intensity * snapshot["light"],
        )
        seen["SKY"] = gas.contrast() * outside * placed(1 / (1 + redshift))
        if "spin_temperature" in self.plan.fields:
            seen["spin_temperature"] = gas.spin_temperature()
        return seen | {"kinetic_temperature": gas.temperature}

    def _displaced(self, sky: Array, shift: Array) -> Array:
        return stretched(sky, shift) if self.plan.redshift_space else sky

    def _atoms_and_budget(self, redshift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of atoms that X-rays leave outside bubbles, and the stars' photons for each."""
        free = 0 * redshift if self.plan.saturated else self.history.gas(redshift).ionised
        atomic = np.maximum(1 - free, 1e-6)
        return atomic, np.exp(np.interp(np.log1p(redshift), _TIMES, self.ln_budget)) / atomic

    def means(self) -> list[Array]:
        """The ionisation history, its Thomson depth, and the luminosity function."""
        halfway = np.interp(-math.log(_HALFWAY), -self.ln_budget, _TIMES)
        halfway = np.clip(round(halfway, 1), math.log1p(LATEST), math.log1p(EARLIEST))
        if min(abs(time - halfway) for time in self.fillings) > _HISTORY_REACH:
            self._ionisation(math.expm1(halfway))
        depth = self.history.thomson_depth(self._mean_neutral_fraction)
        counts = self.history.sources.luminosity_function(MAGNITUDES, EPOCHS[:, None])
        return [self.mesh.placed(v) for v in (self._mean_neutral_fraction(EPOCHS), depth, counts)]

    def _mean_neutral_fraction(self, redshift: np.ndarray) -> np.ndarray:
        """That which a box made from the nearest snapshots would have."""
        (atomic, budget), times = self._atoms_and_budget(redshift), sorted(self.fillings)
        ionised = sum(
            self.fillings[time](budget) * np.interp(np.log1p(redshift), times, chosen)
            for time, chosen in zip(times, np.eye(len(times)), strict=True)
        )
        return atomic * np.maximum(1 - ionised, 0)
