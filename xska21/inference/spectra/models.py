"""`predict`, as a quick function of a few parameters.

A prediction is linear in the power. So a few templates go through the survey once, each split
among nodes in k and μ, and a model is a factor at each node.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from xska21.core.backend import Array, dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import CUBES, as_dataset, ascending, checked, extra_dims, measured
from xska21.core.options import Number, Size, require_known
from xska21.inference.priors import LogUniform
from xska21.inference.spaces import Space
from xska21.sky.hi import HI
from xska21.sky.matter import growth, wiggles
from xska21.sky.signal import Signal
from xska21.stats.pairing import crossed_dims
from xska21.stats.prediction import predict, predict_columns, prepared
from xska21.stats.suppression import AnisotropicLoss, LossModel

_LOSS = "loss_"
_KINDS = ("spherical", "cylindrical", "multipoles")
# In 1/Mpc. There are 20 nodes to each baryon oscillation.
_K = np.r_[
    np.geomspace(5e-4, 0.04, 90)[:-1], np.arange(0.04, 0.3, 0.002), np.geomspace(0.3, 50, 90)[1:]
]
# Even in ln(k∥ / k⊥), since a loss may cut off sharply toward either axis.
_TILTS = np.linspace(-6, 6, 41)
_MU = np.r_[0, 1 / np.hypot(1, np.exp(-_TILTS[1:]))]
_WIGGLES_AT = np.linspace(np.log(1e-4), np.log(1e2), 2**14)
#: The priors of the parameters of HI.
LIMITS: dict[str, tuple[float, float]] = {
    "amplitude": (-100, 100),
    "growth_rate": (0, 3),
    "bao_scale": (0.7, 1.3),
}
LIMITS |= {"shot_noise": (0, 1e4)}


class Templates(NamedTuple):
    """The ``response`` (template, bin, k, μ) of each bin to a factor at each node.

    For HI, the templates are its clustering at 0, 1 and 2 times the growth ``rate``, and its shot
    noise for each Mpc³. The ``wiggles`` are a fine table of the baryon oscillations.
    """

    response: Array
    k: Array
    mu: Array
    rate: Array = None
    wiggles: Array = None

    def power(self, xp: Any, loss: type[LossModel] | None, given: Mapping[str, Array]) -> Array:
        """In each bin, in NumPy or JAX."""
        k, factor = self.k[:, None], xp.ones(self.response.shape[2:])
        if loss is not None:
            factor = factor * loss.factor(xp, k, self.mu, **_of_loss(given))
        if self.wiggles is None:
            return given["amplitude"] * xp.tensordot(self.response[0], factor)
        moved, own = (
            xp.interp(xp.log(at), _WIGGLES_AT, self.wiggles) for at in (k / given["bao_scale"], k)
        )
        g = given.get("growth_rate", self.rate) / self.rate
        shares = xp.stack([(g - 1) * (g - 2) / 2, g * (2 - g), g * (g - 1) / 2])
        clustering = shares @ xp.tensordot(self.response[:3], factor * moved / own)
        shot = given.get("shot_noise", 0.0) * xp.tensordot(self.response[3], factor)
        return given["amplitude"] * (clustering + shot)


class SpectrumModel:
    """What `~xska21.predict` gives, as a function of the parameters that `fit` can free.

    It takes the same arguments, for a spherical, cylindrical or multipole spectrum, and runs at
    once. Call it with any of its ``parameters`` for that spectrum.

    Attributes
    ----------
    parameters
        The model's own value of each: ``amplitude``; for HI, ``growth_rate``, ``bao_scale`` and
        ``shot_noise``; and those of a ``loss`` such as `~xska21.stats.BrokenLoss`, with
        ``loss_`` before their names.
    priors
        What `fit` takes for each, unless it is given another.
    """

    def __init__(
        self,
        cube: xr.Dataset | xr.DataArray,
        /,
        kind: Any = "spherical",
        *,
        signal: Any = None,
        cross: Any = None,
        pixel_window: bool | None = None,
        loss: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        require_known([kind], _KINDS, "kind of SpectrumModel")
        ds = checked(as_dataset(cube), "SpectrumModel", CUBES)
        if extra := [dim for dim in extra_dims(ds) if dim not in crossed_dims({"cross": cross})]:
            raise InputError(f"a model is of one spectrum; select along {extra[0]}, or cross it")
        given = {"signal": signal, "cross": cross, "pixel_window": pixel_window, "loss": loss}
        ds = computed(ascending(measured(ds)))
        self.prediction = dataset_to_host(computed(predict(ds, kind, **given, **options)))
        setup, pairing, model, ideal = prepared(
            ds, kind, signal, cross, pixel_window, loss, options
        )
        self.loss = type(loss) if isinstance(loss, LossModel) else None
        powers, own, tables = _parts(model, float(ideal.line.redshift.mean()))
        mu = _MU if self.loss is AnisotropicLoss else np.ones(1)
        columns = partial(_columns, powers, None if self.loss else loss, mu)
        response = predict_columns(setup, pairing, ideal, ds, columns)
        response = response.reshape(len(response), len(powers), len(_K), len(mu)).swapaxes(0, 1)
        met = np.nan_to_num(response).any(axis=(0, 1, 3))
        self.templates = Templates(np.ascontiguousarray(response[:, :, met]), _K[met], mu, *tables)
        self.parameters = own | {_LOSS + k: v for k, v in (vars(loss) if self.loss else {}).items()}
        self.priors: dict[str, Any] = {name: LIMITS[name] for name in own}
        self.units = {"shot_noise": "Mpc3"}
        if self.loss:
            k = np.concatenate(
                [self.prediction[d] for d in ("k", "k_par") if d in self.prediction.dims]
            )
            for name, limits in self.loss.limits(k[k > 0].min()).items():
                self.priors[_LOSS + name] = (
                    LogUniform(*limits) if name in self.loss.wavenumbers else limits
                )
            self.units |= {_LOSS + name: "1 / Mpc" for name in self.loss.wavenumbers}

    def __call__(self, **parameters: Any) -> xr.Dataset:
        """The spectrum, with the model's own value of any parameter that is not given."""
        require_known(parameters, self.parameters, "parameter of this model")
        given = {k: Number(self.units.get(k, ""))(v, k) for k, v in parameters.items()}
        power, like = (
            self.templates.power(np, self.loss, self.parameters | given),
            self.prediction.power,
        )
        ds = self.prediction.drop_vars("omega_b", errors="ignore")
        return ds.assign(power=like.copy(data=power.reshape(like.shape)))

    def require_within(self, space: Space) -> None:
        """Refuse priors that reach where the model has no meaning."""
        priors = space.axes.priors
        least = np.select([priors.is_log, priors.scale > 0], [1, priors.least], priors.offset)
        for (name, _), value, held in zip(space.shapes, least, priors.scale == 0, strict=True):
            is_scale = name == "bao_scale" or self.units.get(name) == "1 / Mpc"
            if is_scale and value <= 0 and not (held and name.startswith("loss_k_") and value == 0):
                raise InputError(f"{name} must be positive; give its prior a lower limit above 0")


def _of_loss(given: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(_LOSS): value for name, value in given.items()}


@dataclass(frozen=True)
class _Faster(HI):
    """HI with any multiple of the growth rate."""

    redshift_space: Size = 1.0  # type: ignore[assignment]


def _parts(signal: Signal, redshift: float) -> tuple[list[Any], dict[str, float], list[Any]]:
    """The power of each template, the parameters' own values, and the rest of the `Templates`."""
    if not isinstance(hi := signal.model, HI):
        return [signal], {"amplitude": 1.0}, []
    at, cosmology = np.array(redshift), signal.cosmology
    rate, shot = float(growth(at, cosmology)[1]), float(hi.shot_power(at, cosmology))
    changes: list[Any] = [
        {"redshift_space": g * hi.redshift_space, "shot_noise": 0} for g in (0.0, 1.0, 2.0)
    ]
    powers: list[Any] = [replace(signal, model=_Faster(**vars(hi) | each)) for each in changes]
    noise = replace(hi, bias=0, redshift_space=False, shot_noise=hi.shot_noise if shot else 1)
    powers.append(
        lambda k, mu, z: replace(signal, model=noise)(k.max()[None], np.ones(1), z) / (shot or 1)
    )
    own = {"amplitude": 1.0, "bao_scale": 1.0} | (
        {"growth_rate": rate} if hi.redshift_space else {}
    )
    own |= {} if signal.galaxies else {"shot_noise": shot}
    return powers, own, [np.array(rate), wiggles(np.exp(_WIGGLES_AT), cosmology)]


def _columns(
    powers: Sequence[Any],
    loss: Any,
    mu_nodes: np.ndarray,
    k: np.ndarray,
    mu: np.ndarray,
    share: np.ndarray,
    redshift: float,
) -> sparse.csr_array:
    """(multipole × theta, template × node): each wave's power, shared among its nearest nodes."""
    share = share if loss is None else share * loss(k, mu)
    k_places, k_shares = _between(np.log(_K), np.log(k), 2)
    tilt = np.log(mu.clip(1e-9) / np.sqrt((1 - mu**2).clip(1e-18)))
    mu_places, mu_shares = _between(_TILTS[: len(mu_nodes)], tilt, min(4, len(mu_nodes)))
    places = (k_places[:, None] * len(mu_nodes) + mu_places).reshape(-1, *k.shape)
    shares = (k_shares[:, None] * mu_shares * share).reshape(-1, *k.shape)
    nodes, rows = len(_K) * len(mu_nodes), k[:, 0].size
    values = np.concatenate([power(k, mu, np.array(redshift)) * shares for power in powers])
    places = np.concatenate([places + number * nodes for number in range(len(powers))])
    values, places = (array.transpose(1, 3, 0, 2).ravel() for array in (values, places))
    starts = np.arange(rows + 1) * (len(values) // rows)
    return sparse.csr_array((values, places, starts), (rows, nodes * len(powers)))


def _between(nodes: np.ndarray, at: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """So many of the nearest nodes, and their shares in the polynomial through them."""
    place = np.interp(at, nodes, np.arange(len(nodes)))
    first = (place + 1 - count / 2).astype(np.int32).clip(0, len(nodes) - count)
    shares = np.ones((count, *at.shape))
    for own, other in permutations(range(count), 2):
        shares[own] *= (place - first - other) / (own - other)
    return np.add.outer(np.arange(count, dtype=np.int32), first), shares
