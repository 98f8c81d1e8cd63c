"""Kernels: what passes from one major cycle to the next, and the restored cube."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xska21.core.threads import in_parallel
from xska21.geometry.gridding import Field
from xska21.geometry.planes import Sums
from xska21.mapmaking.imaging.beams import Gaussians, convolved, sampling_of
from xska21.mapmaking.imaging.cleaners import Deconvolver, Progress, Residual
from xska21.mapmaking.imaging.dirty import Brightness


@dataclass(frozen=True)
class Problem:
    """A dirty cube in flux per beam. Planes of no ``weight`` are left alone."""

    dirty: np.ndarray
    sampling: np.ndarray
    frequency: np.ndarray
    weight: np.ndarray
    beam: Gaussians
    step: tuple[float, float]

    def residual(self, images: np.ndarray, planes: np.ndarray) -> Residual:
        """What a method sees of some ``planes``."""
        width = np.sqrt(self.beam.major * self.beam.minor)[planes].mean() / np.array(self.step)
        parts = images, self.sampling, self.frequency, self.weight
        return Residual(*(part[planes] for part in parts), width)  # type: ignore[call-arg]


@dataclass(frozen=True)
class State:
    """The progress of each group of planes; ``changed`` if the residual does not yet show it."""

    residual: np.ndarray
    groups: list[np.ndarray]
    progress: list[Progress]
    changed: list[bool]
    cycles: np.ndarray

    @classmethod
    def first(cls, method: Deconvolver, problem: Problem, depth: float) -> Self:
        """After the first minor cycle."""
        live = np.flatnonzero(problem.weight > 0)
        groups = [live] if method.joined and len(live) else list(live[:, None])
        blank = [Progress(np.zeros_like(problem.dirty[planes])) for planes in groups]
        start = cls(
            problem.dirty, groups, blank, [True] * len(groups), np.zeros(len(problem.dirty))
        )
        return start._improved(method, problem, depth)

    def following(self, method: Deconvolver, problem: Problem, depth: float, sums: Sums) -> Self:
        """After a major cycle that gave ``sums``, and the minor cycle that comes next."""
        residual, cycles = self.residual.copy(), self.cycles.copy()
        for planes, changed in zip(self.groups, self.changed, strict=True):
            if changed:
                residual[planes] = sums[0][0, planes] / problem.weight[planes, None, None]
                cycles[planes] += 1
        return replace(self, residual=residual, cycles=cycles)._improved(method, problem, depth)

    def _improved(self, method: Deconvolver, problem: Problem, depth: float) -> Self:
        def improve(number: int) -> Progress:
            if not self.changed[number]:
                return self.progress[number]
            residual = problem.residual(self.residual, self.groups[number])
            return method.improve(residual, self.progress[number], depth)

        found = in_parallel(improve, range(len(self.groups)))
        changed = [
            new.iterations > old.iterations for new, old in zip(found, self.progress, strict=True)
        ]
        return replace(self, progress=found, changed=changed)

    def new_model(self, plane: int) -> np.ndarray | None:
        """That of one plane, if it has changed."""
        for planes, progress, changed in zip(self.groups, self.progress, self.changed, strict=True):
            if changed and plane in planes:
                return progress.model[np.searchsorted(planes, plane)]
        return None

    def by_convolution(self, problem: Problem) -> Self:
        """With the residual that the PSF gives, for want of visibilities."""

        def left(plane: int) -> np.ndarray:
            if (model := self.new_model(plane)) is None:
                return self.residual[plane]
            return (
                problem.dirty[plane]
                - convolved(model[None], problem.sampling[None, None, plane])[0]
            )

        return replace(self, residual=np.array(in_parallel(left, range(len(self.residual)))))


@dataclass(frozen=True)
class Restored:
    """The variables that `deconvolve` sets."""

    SKY: np.ndarray
    RESIDUAL: np.ndarray
    MODEL: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray
    major_cycles: np.ndarray

    @classmethod
    def of(cls, state: State, problem: Problem, scale: Brightness) -> Self:
        """The model through the Gaussian beam, plus the residual."""
        model, verdicts = np.full_like(state.residual, np.nan), np.zeros((2, len(state.residual)))
        for planes, progress in zip(state.groups, state.progress, strict=True):
            model[planes] = progress.model
            verdicts[0, planes], verdicts[1, planes] = progress.converged, progress.iterations
        offsets = Field(model.shape[1:], problem.step).doubled().cosines()

        def smoothed(plane: int) -> np.ndarray:
            if not (problem.weight[plane] > 0 and model[plane].any()):
                return model[plane]
            beam = sampling_of(problem.beam.image(plane, *(a.astype(model.dtype) for a in offsets)))
            return convolved(model[None, plane], beam[None, None])[0]

        factor = scale(problem.beam)[:, None, None].astype(model.dtype)
        sky = np.array(in_parallel(smoothed, range(len(model)))) + state.residual
        converged = np.where(problem.weight > 0, verdicts[0], True)
        return cls(
            sky * factor, state.residual * factor, model, converged, verdicts[1], state.cycles
        )
