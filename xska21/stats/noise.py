"""The known noise that ``pspec(noise=)`` subtracts."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.errors import InputError
from xska21.core.model import as_block
from xska21.core.units import in_units, label, parse_unit, unit_of, variance_per_weight
from xska21.stats.estimator import Estimator, as_field
from xska21.stats.plan import Plan


@dataclass(frozen=True)
class WhiteNoise:
    """Independent noise with ``variance`` in each voxel, or with ``factor / WEIGHT``."""

    variance: xr.Variable | None = None
    factor: float = 1.0

    def variance_in(self, ds: xr.Dataset, dims: tuple[str, ...]) -> Array:
        """Of each voxel of in-memory ``ds``, with the axes ``dims``."""
        block = as_block(ds, dims)
        xp = namespace(block.values)
        if self.variance is None:
            variance = self.factor / xp.where(block.weight > 0, block.weight.astype(float), np.inf)
        else:
            variance = beside(self.variance.set_dims(dims).data, block.values)
        return xp.broadcast_to(variance, block.values.shape)

    def power(self, estimator: Estimator, ds: xr.Dataset) -> np.ndarray:
        """Its power in each bin of each spectrum."""
        plan = estimator.plan
        variance = as_field(plan, self.variance_in(ds, plan.dims))
        return estimator.white_level(variance)[:, None] * plan.is_monopole


def known_noise(
    noise: Any, ds: xr.Dataset, plan: Plan, unit: u.UnitBase, order: np.ndarray
) -> WhiteNoise | xr.Dataset | np.ndarray:
    """``noise`` as white noise, a measured spectrum, or the power in each bin, in ``unit``.

    ``order`` takes values given per channel to the ascending channels of ``ds``.
    """
    sky = unit_of(ds.SKY)
    if isinstance(noise, str):
        if noise == "shot" and "shot_noise" in ds:
            return WhiteNoise(ds.shot_noise.variable.compute())
        return _from_weight(noise, ds, sky)
    if isinstance(noise, xr.Dataset | xr.DataArray) and set(noise.dims) & set(plan.axes):
        measured = noise.power if isinstance(noise, xr.Dataset) else noise
        factor = in_units(1.0 * parse_unit(measured.attrs.get("units", unit)), unit, "noise")
        return (measured * float(factor)).to_dataset(name="power")
    if isinstance(noise, xr.DataArray) and "units" in noise.attrs:
        noise = noise.values * unit_of(noise)
    if isinstance(noise, u.Quantity) and noise.unit.is_equivalent(sky):
        rms = noise.to_value(sky)
        if np.shape(rms) not in ((), order.shape) or not np.all(rms >= 0):
            raise InputError("an rms given as noise= must be one value, or one for each channel")
        return WhiteNoise(
            xr.Variable("frequency", rms[order] ** 2) if np.ndim(rms) else xr.Variable((), rms**2)
        )
    level = in_units(noise, unit, "noise")
    sizes = plan.sizes(len(order))
    if (level.ndim and level.shape != tuple(sizes.values())[-level.ndim :]) or not np.all(
        level >= 0
    ):
        raise InputError(f"noise= must be one power, or one for each bin {sizes}, none negative")
    full = np.broadcast_to(level, tuple(sizes.values()))
    if "multipole" in sizes and level.ndim < len(sizes):
        full = full * (np.array(plan.orders) == 0)[:, None]
    return full[order] if "frequency" in sizes else full


def noise_power(
    noise: WhiteNoise | xr.Dataset | np.ndarray, estimator: Estimator, ds: xr.Dataset
) -> np.ndarray:
    """What `known_noise` returned, as (spectrum, bin)."""
    if isinstance(noise, WhiteNoise):
        return noise.power(estimator, ds)
    power = to_host(noise.power.data) if isinstance(noise, xr.Dataset) else noise
    return power.reshape(estimator.empty.shape)


def _from_weight(noise: str, ds: xr.Dataset, sky: u.UnitBase) -> WhiteNoise:
    if noise != "weight":
        raise InputError(
            f"noise={noise!r} is not known; give 'weight', 'shot', an rms in K, or a power"
        )
    if (factor := variance_per_weight(ds)) is None:
        raise InputError(
            f"noise='weight' needs a WEIGHT that is an inverse variance, with units "
            f"{label(sky**-2)}; set its units if it is one, or give the rms"
        )
    return WhiteNoise(factor=factor)
