"""The measurement equation as a function of sky, beam, gains and reflections, under JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.core.model import as_dataset, in_order_of
from xska21.core.options import built_if_wanted, require_known
from xska21.core.provenance import with_history
from xska21.core.units import in_units
from xska21.core.visibilities import with_uvw
from xska21.inference.arrays import electronics, skies
from xska21.inference.arrays.observed import DIMS, Observed, described, through_gains
from xska21.inference.gradients.descent import descend
from xska21.inference.gradients.extra import library
from xska21.inference.gradients.hamiltonian import NUTS
from xska21.inference.gradients.targets import Target
from xska21.inference.optima import Optimum, labelled_optimum
from xska21.inference.spaces import Space, named
from xska21.instrument.electronics import GainErrors, Reflections
from xska21.instrument.emitters import is_polarised, parts_of
from xska21.instrument.feeds import has_leakage, polarizations_of

_LAYOUT = skies.LAYOUT | electronics.LAYOUT
_STARTS, _WORST_MISFIT = 4, 2.0


class _Array(NamedTuple):
    view: skies.View
    electronics: electronics.Electronics
    wiring: tuple[Array, ...]

    def visibilities(self, xp: Any, given: dict[str, Array]) -> Array:
        values, gains = self.view.visibilities(xp, given), self.electronics.gains(xp, given)
        return values if gains is None else through_gains(values, gains, self.wiring)


def _log_likelihood(given: dict[str, Array], array: _Array, values: Array, weight: Array) -> Array:
    xp = library("jax.numpy")
    residual = values - array.visibilities(xp, given)
    return -xp.sum(weight * (residual.real**2 + residual.imag**2))


class ForwardModel:
    """Visibilities as a differentiable function of the sky, the beam, gains and reflections.

    The data are read at once, and held on the host. Fitting needs the ``ml`` extra.

    Parameters
    ----------
    visibilities
        The data, with their flags, weights, ``UVW`` and any primary beam.
    sky
        Sources from `~xska21.sky.point_sources`, a cube, or a list of those: the middle of the
        priors on the sky.
    gains, reflections
        False for none; or True, a `~xska21.instrument.GainErrors` or
        `~xska21.instrument.Reflections`, or a mapping of options, which give their priors.
    priors
        In place of the default ones, as for `lbfgs`. A number or an array holds a parameter.
    noise
        The rms of a visibility, if ``WEIGHT`` is not an inverse variance.
    reference
        The antenna whose phase and delay are zero. By default, the one with most data.

    Attributes
    ----------
    priors
        That of every parameter.
    """

    def __init__(
        self,
        visibilities: xr.Dataset,
        /,
        sky: Any,
        *,
        gains: Any = True,
        reflections: Any = False,
        priors: Mapping[str, Any] | None = None,
        noise: Any = None,
        reference: str | None = None,
    ) -> None:
        ds = with_uvw(described(visibilities, "ForwardModel"))
        errors = built_if_wanted(GainErrors, gains, "gains")
        echoes = built_if_wanted(Reflections, reflections, "reflections")
        if errors and errors.leakage:
            raise InputError("the forward model has no leakage; calibrate with jones='full' first")
        if not isinstance(priors := {} if priors is None else priors, Mapping):
            raise InputError("priors must name each parameter, as {'beam_width': (0.5, 2)}")
        self._given, self._parts = as_dataset(visibilities), parts_of(sky, ds.frequency.values)
        emitters = skies.Sky.of(self._parts, ds)
        self._data = data = Observed.of(ds, noise)
        self._reference = _reference(data, reference)
        self.priors = dict(emitters.priors)
        if errors:
            self.priors |= electronics.gain_priors(
                errors, ds.frequency.values.mean(), self._turns()
            )
        self.priors |= electronics.reflection_priors(echoes) if echoes else {}
        require_known(priors, self.priors, "parameter of this model")
        self.priors |= priors
        chain = electronics.Electronics.of(ds, errors or GainErrors())
        coords = data.coords | emitters.coords | {"part": np.array(["real", "imaginary"], object)}
        sizes = chain.sizes | {str(k): n for k, n in xr.Dataset(coords=coords).sizes.items()}
        self._space = Space.of(self.priors, _LAYOUT, sizes, coords)
        self._array = _Array(emitters.view(data.ds), chain, data.wiring)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The middle of every prior: the given sky and beam, and gains of 1."""
        return self._space.values(np.zeros(self._space.size))

    def visibilities(self, parameters: Mapping[str, Any] | None = None) -> xr.DataArray:
        """Those of some ``parameters``, or of a fit. Any that are not given keep their own."""
        values = self._array.visibilities(np, self._completed(parameters))
        like = self._data.ds.VISIBILITY.transpose(*DIMS)
        found = in_order_of(like.copy(data=values).to_dataset(), self._given).VISIBILITY
        dims = self._given.VISIBILITY.dims
        return (found if "polarization" in dims else found.squeeze("polarization")).transpose(*dims)

    def gains(self, parameters: Mapping[str, Any] | None = None) -> xr.Dataset:
        """Their table of gains, with the reflections, for `~xska21.calibrate`."""
        found, data = self._array.electronics.gains(np, self._completed(parameters)), self._data
        shape = len(data.values), len(data.names), data.values.shape[2], len(data.jones)
        gains = np.ones(shape, complex) * (1 if found is None else found)
        # What no visibility has met is only its prior.
        gains[:, _depths(data) == 0] = np.nan
        return data.table(gains).assign_attrs(gain_scale="Jy")

    def log_likelihood(self, parameters: Mapping[str, Any]) -> Array:
        """−Σ ``WEIGHT`` × the squared residual, for JAX to differentiate in its 64-bit mode."""
        if not library("jax").config.jax_enable_x64:
            raise InputError("single precision is too coarse; call it in `with jax.enable_x64():`")
        require_known(parameters, self.priors, "parameter of this model")
        xp, target = library("jax.numpy"), self._target
        given = {
            k: xp.broadcast_to(xp.asarray(parameters.get(k, v), float), v.shape)
            for k, v in self.parameters.items()
        }
        return target.function(given, *target.data)

    def fit(self, *, start: Mapping[str, Any] | None = None) -> xr.Dataset:
        """The most probable parameters, by L-BFGS, from gains that StEFCal finds or from ``start``.

        Returns
        -------
        xarray.Dataset
            What `lbfgs` gives; ``chi_squared`` for each visibility; and ``gain``, so that
            `~xska21.calibrate` takes the result as ``gains=``.
        """
        return self._fitted(start, "fit", {})[1]

    def sample(self, *, start: Mapping[str, Any] | None = None, **options: Any) -> xr.DataTree:
        """The posterior about that fit, as `nuts` gives it, with the ``options`` of `NUTS`."""
        chains = NUTS.of(options)
        return chains.sample(self._target, *self._fitted(start, "sample", options))

    @property
    def _target(self) -> Target:
        data = self._array, self._data.values, self._data.weight
        return Target(_log_likelihood, data, self._space)

    def _turns(self) -> np.ndarray:
        """(antenna, jones): whether a phase can be told, once the reference's is zero."""
        turns = np.ones((len(self._data.names), len(self._data.jones)))
        joined = has_leakage(polarizations_of(self._data.ds)) and is_polarised(self._parts)
        turns[self._reference, : 1 if joined else None] = 0
        return turns

    def _completed(self, parameters: Any) -> dict[str, np.ndarray]:
        own, parameters = self.parameters, {} if parameters is None else parameters
        if not isinstance(parameters, xr.Dataset):
            require_known(parameters, own, "parameter of this model")
        for name in own.keys() & parameters.keys():
            (dims, unit), given = _LAYOUT[name], parameters[name]
            try:
                given = given.transpose(*dims) if isinstance(given, xr.DataArray) else given
                own[name] = np.broadcast_to(in_units(given, unit, name), own[name].shape)
            except ValueError:
                raise InputError(
                    f"{name} must be in {unit}, and {own[name].shape} on {dims}"
                ) from None
        return own

    def _optimum(self, start: Any) -> Optimum:
        space, target, data = self._space, self._target, self._data
        library("jax")
        if start is not None or not self.priors.keys() & electronics.LAYOUT.keys():
            return descend(target, space.point(self._completed(start)))
        gains, best = electronics.solved_gains(data, self._parts, self._reference), None
        for _ in range(_STARTS):
            guess = electronics.guess(gains, data.ds.frequency.values, self._delays())
            found = descend(target, space.point(guess))
            if best is not None and found.log_likelihood < best.log_likelihood + 1:
                break
            best, values = found, space.values(found.x)
            if -best.log_likelihood < (count := np.count_nonzero(data.weight)) + 3 * count**0.5:
                break
            # The errors of the first sky may have hidden an echo, which the residual now shows.
            factors = electronics.corrections(data, self._array.visibilities(np, values))
            gains = self.gains(values).gain.values * factors
        assert best is not None
        return best

    def _delays(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Where to look for each antenna's echo, if its prior has limits."""
        space, name = self._space, "reflection_delay"
        priors = space.axes.priors
        low, high = (named(space.shapes, v).get(name, np.inf) for v in (priors.least, priors.most))
        return (low, high) if np.isfinite([low, high]).all() else None

    def _fitted(self, start: Any, verb: str, options: Any) -> tuple[Optimum, xr.Dataset]:
        space, optimum = self._space, self._optimum(start)
        misfit, fault = -optimum.log_likelihood / np.count_nonzero(self._data.weight), None
        if misfit > _WORST_MISFIT:
            fault = f"χ² is {misfit:.3g} for each visibility; check the model and the noise"
        table, best = self.gains(space.values(optimum.x)), labelled_optimum(space, optimum, fault)
        best = best.assign(gain=table.gain, chi_squared=((), misfit, {"units": "1"}))
        best = best.assign_attrs(table.attrs)
        return optimum, with_history(best, self._given, f"ForwardModel.{verb}", [], options)


def _depths(data: Observed) -> np.ndarray:
    """How many visibilities each antenna has."""
    counts = np.count_nonzero(data.weight, axis=(0, 2, 3))
    return np.bincount(data.pairs.ravel(), np.tile(counts, 2), len(data.names))


def _reference(data: Observed, name: str | None) -> int:
    depths = _depths(data)
    if name is None:
        return int(depths.argmax())
    require_known([name], data.names[depths > 0].tolist(), "antenna with data called")
    return data.names.tolist().index(name)
