"""The No-U-Turn Sampler of numpyro, one step at a time.

It moves in z, where y = centre + root z is unbounded and x is y folded into the priors' limits.
The root is that of the covariance at the mode, so the posterior of z is nearly round.

References
----------
Hoffman & Gelman (2014), JMLR 15, 1593.
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.options import Number, Whole, field_names, require_known
from xska21.inference.chains import Chains, Draw
from xska21.inference.gradients.extra import compiled, library
from xska21.inference.gradients.targets import Code, Target
from xska21.inference.optima import Optimum
from xska21.inference.posteriors import labelled_draws, posterior_tree
from xska21.inference.spaces import Axes
from xska21.numerics.random import Key, stream

# A warm-up can measure the whole covariance of this many numbers.
_MOST_FOR_DENSE = 20
# In widths of the posterior: how far apart chains start, and how far inside a limit they centre.
_SPREAD, _MARGIN = 2.0, 0.5
_TRIES = 30


@dataclass(frozen=True)
class NUTS(Chains):
    """The options of `Chains`, with other defaults, and those of the No-U-Turn Sampler.

    Parameters
    ----------
    acceptance
        The rate for which the warm-up tunes the step. Raise it if steps diverge.
    depth
        A step takes at most 2 to this power of gradients.
    """

    warmup: Annotated[int, Whole(20)] = 300
    chains: Annotated[int, Whole(1)] = 4
    acceptance: Annotated[float, Number(above=0, most=0.9999)] = 0.9
    depth: Annotated[int, Whole(1)] = 10

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        """From the options of a call, once the extra is seen to be there."""
        require_known(options, field_names(cls), "option of NUTS")
        library("numpyro")
        return cls(**options)

    def sample(self, target: Target, optimum: Optimum, best: xr.Dataset) -> xr.DataTree:
        """The posterior about an ``optimum``, with that as the labelled ``best`` fit."""
        space, tuning = target.space, _Tuning(target.code, self.warmup, self.acceptance, self.depth)
        sampler = _Sampler(target, tuning, _Frame.of(space.axes, optimum))
        # The likelihood may be any code, so its values stand for it.
        probes = [f"{sampler.energy(z):.9g}" for z in stream(0).normal(size=(2, space.size))]
        inputs = space.shapes, *space.axes.priors, *probes, self.acceptance, self.depth
        groups = labelled_draws(self.run(sampler, *inputs), space.layout, space.coords)
        root = xr.Dataset(
            attrs={k: best.attrs[k] for k in ("history", "unmeasured") if k in best.attrs}
        )
        return posterior_tree(groups | {"best_fit": best}, root, held=space.names(free=False))


class _Frame(NamedTuple):
    """x is y where ``limits`` is 0, and else ``base`` + ``span`` × its softplus or sigmoid."""

    limits: Array
    base: Array
    span: Array
    centre: Array
    root: Array

    @classmethod
    def of(cls, axes: Axes, optimum: Optimum) -> "_Frame":
        low, high, curvature = axes.low, axes.high, optimum.curvature
        limits = np.isfinite(low).astype(int) + np.isfinite(high)
        base = np.select([np.isfinite(low), np.isfinite(high)], [low, high])
        span = np.select([limits == 2, np.isfinite(high)], [high - low, -1], 1)
        widths = np.ones(len(low)) if curvature is None else np.sqrt(curvature.diagonal(-1))
        margin = np.minimum(_MARGIN * widths, (high - low) / 4)
        x = optimum.x.clip(low + margin, high - margin)
        share = (x - base) / span
        with np.errstate(all="ignore"):
            inverses = [x, share + np.log(-np.expm1(-share)), np.log(share / (1 - share))]
        frame = cls(limits, base, span, np.choose(limits, inverses), widths)
        slope = span * np.exp(frame.folded(np, 0 * x)[1])
        root = widths if curvature is None else curvature.root(np.zeros(len(x), bool))
        return frame._replace(root=(root.T / slope).T)

    def folded(self, xp: Any, z: Array) -> tuple[Array, Array]:
        """x, and the logarithm of its slope with y, over the ``span``."""
        y = self.centre + (self.root @ z if self.root.ndim == 2 else self.root * z)
        rise, fall, both = xp.logaddexp(0, y), xp.logaddexp(0, -y), self.limits == 2
        x = self.base + self.span * xp.where(both, xp.exp(-fall), rise)
        return xp.where(self.limits > 0, x, y), -fall * (self.limits > 0) - rise * both


class _Tuning(NamedTuple):
    code: Code
    warmup: int
    acceptance: float
    depth: int


@dataclass(frozen=True)
class _Sampler:
    """Its state is the leaves of numpyro's, the warm-up's running sums among them."""

    target: Target
    tuning: _Tuning
    frame: _Frame

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return self.target.space.axes, self.target.data, self.frame

    def energy(self, z: np.ndarray) -> float:
        return float(compiled(_begin)(self.tuning, self._arrays, z).potential_energy)

    def start(self, key: Key) -> dict[str, Array]:
        z = _SPREAD * stream(*key).normal(size=self.target.space.size)
        z = next((z / 2**n for n in range(_TRIES) if np.isfinite(self.energy(z / 2**n))), 0 * z)
        return _leaves(compiled(_begin)(self.tuning, self._arrays, z))

    def step(self, state: dict[str, Array], key: Key, number: int) -> Draw:
        seed = stream(*key).integers(2**32, size=2, dtype=np.uint32)
        leaves = [state[str(n)] for n in range(len(state))]
        new = compiled(_advance)(self.tuning, self._arrays, leaves, seed)
        space = self.target.space
        values = space.values(self.frame.folded(np, new.z)[0])
        stats = {"diverging": new.diverging, "energy": new.energy, "lp": -new.potential_energy}
        stats |= {"acceptance_rate": new.accept_prob, "n_steps": new.num_steps}
        stats |= {"step_size": new.adapt_state.step_size}
        return Draw(_leaves(new), {name: values[name] for name in space.free}, stats)


def _leaves(state: Any) -> dict[str, Array]:
    return {str(n): leaf for n, leaf in enumerate(library("jax").tree.leaves(state))}


def _kernel(tuning: _Tuning, arrays: tuple[Any, ...], start: Any) -> tuple[Any, Any]:
    """The first state, and the function that gives each next one."""
    (axes, data, frame), xp = arrays, library("jax.numpy")

    def potential(z: Array) -> Array:
        x, slopes = frame.folded(xp, z)
        return tuning.code.misfit(axes, data, x) - slopes.sum()

    begin, advance = library("numpyro.infer.hmc").hmc(potential)
    state = begin(
        start,
        tuning.warmup,
        step_size=0.3,
        dense_mass=len(frame.centre) <= _MOST_FOR_DENSE,
        adapt_mass_matrix=len(frame.centre) <= _MOST_FOR_DENSE or frame.root.ndim == 1,
        target_accept_prob=tuning.acceptance,
        max_tree_depth=tuning.depth,
        trajectory_length=None,
        rng_key=xp.zeros(2, "uint32"),
    )
    return state, advance


def _begin(tuning: _Tuning, arrays: tuple[Any, ...], z: Array) -> Any:
    return _kernel(tuning, arrays, z)[0]


def _advance(tuning: _Tuning, arrays: tuple[Any, ...], leaves: list[Array], seed: Array) -> Any:
    tree, z = library("jax").tree, arrays[2].centre
    like, advance = _kernel(tuning, arrays, library("numpyro.infer.util").ParamInfo(z, 0.0, z))
    return advance(tree.unflatten(tree.structure(like), leaves)._replace(rng_key=seed))
