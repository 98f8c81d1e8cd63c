"""The temperature and the coupling of the gas in each cell of a box."""

from collections.abc import Sequence

import numpy as np

from xska21.core.backend import Array, beside, irfftn, namespace, rfftn
from xska21.geometry.modes import unsigned_index
from xska21.sky.early.atoms import Gas
from xska21.sky.early.history import WAVENUMBERS, History

# Emptier cells are an artefact of counting particles, and would have no logarithm.
_EMPTIEST = 0.05


def gas_in_box(history: History, density: Array, lengths: Sequence[float], redshift: float) -> Gas:
    """The neutral gas of a periodic box, from its overdensity and its sides in Mpc.

    The result's ``temperature``, ``spin_temperature()`` and ``contrast()`` have the type and the
    device of ``density``. Heat and light follow the density as `History.response` says, but as
    logarithms: that is the same while waves are slight, and keeps both positive when they are
    not. Their means over the box are those of the history.
    """
    xp, mean, response = namespace(density), history.gas(redshift), history.response(redshift)
    ratio = xp.maximum(1 + density, _EMPTIEST)
    logarithm = xp.log(ratio)
    modes, cold = rfftn(logarithm), float(response.cold)
    heat = _stretched(modes, response.heating, density.shape, lengths)
    light = _stretched(modes, response.intensity, density.shape, lengths)
    warmed = cold + max(float(mean.temperature) - cold, 0) * heat
    return Gas(
        hydrogen=float(mean.hydrogen) * ratio,
        ionised=float(mean.ionised),
        temperature=warmed * xp.exp(float(response.adiabatic) * logarithm),
        intensity=float(mean.intensity) * light,
        cmb=float(mean.cmb),
        expansion=float(mean.expansion),
    )


def _stretched(
    modes: Array, transfer: np.ndarray, shape: Sequence[int], lengths: Sequence[float]
) -> Array:
    """The exponential of the filtered field, with a mean of 1."""
    x, y, z = (
        (2 * np.pi / length * np.arange(size // 2 + 1)) ** 2
        for size, length in zip(shape, lengths, strict=True)
    )
    octant = np.interp(np.sqrt(x[:, None, None] + y[:, None] + z), WAVENUMBERS, transfer)
    octant = beside((octant / np.prod(shape)).astype(modes.real.dtype), modes)
    field = irfftn(modes * octant[unsigned_index(shape[0])][:, unsigned_index(shape[1])], shape)
    field = namespace(field).exp(field - field.max())
    return field / field.mean()
