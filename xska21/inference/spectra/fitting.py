"""The `fit` function."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import as_dataset, checked, extra_dims
from xska21.core.options import require_known
from xska21.core.provenance import with_history
from xska21.inference.gradients.hamiltonian import NUTS
from xska21.inference.gradients.targets import Target
from xska21.inference.optima import labelled_optimum
from xska21.inference.spaces import Space
from xska21.inference.spectra.likelihood import FORMS, Whitened, best_fit
from xska21.inference.spectra.models import LIMITS, SpectrumModel, Templates
from xska21.numerics.wishart import Goodness, inverse
from xska21.stats import comparison


def fit(
    spectrum: xr.Dataset,
    /,
    *,
    model: SpectrumModel | xr.Dataset,
    covariance: xr.Dataset,
    free: str | Sequence[str] = "amplitude",
    priors: Mapping[str, Any] | None = None,
    k_range: Any = None,
    likelihood: Literal["calibrated", "sellentin-heavens", "hartlap"] = "calibrated",
    method: Literal["best", "nuts"] = "best",
    **options: Any,
) -> Any:
    """The parameters of a model that a measured spectrum allows. It runs at once.

    Parameters
    ----------
    spectrum, covariance, k_range
        As for `~xska21.fit_amplitude`.
    model
        A `SpectrumModel`; or what `~xska21.predict` gives, which has only an ``amplitude``.
    free
        The parameters to fit, under the model's priors. The rest keep its own values.
    priors
        Priors of your own, as for `lbfgs`. Each frees its parameter, or holds it if it is a number.
    likelihood
        How the noise of the covariance is allowed for. By default, so that intervals hold the
        truth as often as they claim.
    method, **options
        ``"best"`` for the best fit; or ``"nuts"``, with the ``ml`` extra and the options of `NUTS`.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        The spectrum with the fitted ``model``, what `lbfgs` gives, ``chi2``, ``dof``, ``pte`` and,
        for HI, ``omega_b``. With NUTS, that is ``best_fit`` in the tree of the ``posterior``.
    """
    require_known([method], ("best", "nuts"), "method of fit")
    require_known([likelihood], FORMS, "likelihood")
    if options and method != "nuts":
        raise InputError(
            f"the best fit has no option {next(iter(options))}; is method='nuts' meant?"
        )
    chains = NUTS.of(options) if method == "nuts" else None
    ds = checked(as_dataset(spectrum), "fit", ("spectrum",))
    if extra := extra_dims(ds):
        raise InputError(f"fit takes one spectrum; select along {extra[0]}")
    rich = model if isinstance(model, SpectrumModel) else None
    others = comparison.comparable(ds, rich.prediction if rich else model, covariance)
    space, start = _space(rich, free, {} if priors is None else priors)
    ds, shape, covariance = (dataset_to_host(computed(each)) for each in (ds, *others))
    used = comparison.used_bins(ds, shape, covariance, comparison.in_range(ds, k_range))
    templates, loss = _templates(rich, shape), rich.loss if rich else None
    matrix, samples = comparison.matrix_of(covariance, "covariance", used), covariance.n_samples
    data, root = ds.power.values.ravel()[used], _root(matrix)
    response = np.einsum("ab,tbkm->takm", root, templates.response[:, used], optimize=True)
    given = Whitened(root @ data, templates._replace(response=response), float(samples))
    function, optimum = best_fit(likelihood, loss, given, space, start)
    best, power = (
        labelled_optimum(space, optimum),
        templates.power(np, loss, space.values(optimum.x)),
    )
    numbers = vars(Goodness.of(data - power[used], matrix, samples, function.fitted))
    if "omega_b" in shape:
        found = float(best.amplitude), float(best.amplitude_error)
        numbers |= comparison.omega_b_of(shape, *found, comparison.is_linear(ds))
    curves = {"model": power.reshape(ds.power.shape), "error": covariance.error.values}
    result = ds.assign(
        {k: (ds.power.dims, v, {"units": ds.power.units}) for k, v in curves.items()}
    )
    result = result.assign({k: ((), v, {"units": "1"}) for k, v in numbers.items()})
    result = result.assign(best.data_vars).assign_attrs(best.attrs)
    call = {"free": space.free, "priors": priors, "k_range": k_range, "likelihood": likelihood}
    result = with_history(result, ds, "inference.fit", [], call | {"method": method} | options)
    return chains.sample(Target(function, (given,), space), optimum, result) if chains else result


def _space(model: SpectrumModel | None, free: Any, priors: Any) -> tuple[Space, np.ndarray]:
    """The space of the fit, and the point in it that is nearest to the model's own values."""
    own = model.parameters if model else {"amplitude": 1.0}
    if not isinstance(priors, Mapping) or not isinstance(free, str | list | tuple):
        raise InputError("free must list names, and priors map them, as {'amplitude': (0, 5)}")
    free = [free] if isinstance(free, str) else free
    require_known(
        [*free, *priors], own, f"parameter of {'this model' if model else 'a prediction'}"
    )
    chosen = own | {name: (model.priors if model else LIMITS)[name] for name in free} | {**priors}
    units = model.units if model else {}
    space = Space.of(chosen, {name: ((), units.get(name, "1")) for name in own})
    if not space.size:
        raise InputError("every parameter is held; name some in free=")
    if model:
        model.require_within(space)
    return space, space.point(own)


def _templates(model: SpectrumModel | None, shape: xr.Dataset) -> Templates:
    """With the bins in the order of ``shape``."""
    if model is None:
        return Templates(shape.power.values.reshape(1, -1, 1, 1), np.ones(1), np.ones(1))
    like = model.prediction.power
    order = like.copy(data=np.arange(like.size).reshape(like.shape)).transpose(*shape.power.dims)
    return model.templates._replace(response=model.templates.response[:, order.values.ravel()])


def _root(covariance: np.ndarray) -> np.ndarray:
    """R, for which RᵀR is the inverse."""
    scale = np.sqrt(covariance.diagonal())
    strengths, ways = np.linalg.eigh(inverse(covariance) * np.outer(scale, scale))
    return (ways * np.sqrt(strengths.clip(0))).T / scale
