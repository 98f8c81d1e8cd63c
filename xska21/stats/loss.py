"""Correcting a spectrum for the signal that cleaning removed."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr

from xska21.core.backend import to_host
from xska21.core.coordinates import read_record
from xska21.core.errors import InputError
from xska21.core.model import BIN_DIMS
from xska21.geometry.bands import monopole_of

#: Below this share of the signal, a correction is no longer to be trusted.
LEAST_TRANSFER = 0.3


def cleaning_choices(cleaned: xr.Dataset) -> xr.Dataset:
    """The scalars of a cleaning's fit that are whole numbers, such as ``n_modes``."""
    records = json.loads(cleaned.attrs.get("cleaning", "[]"))
    fitted = tuple(name for record in records for name in record["fit"])
    scalars = [k for k, v in cleaned.items() if str(k).endswith(fitted) and _is_choice(v)]
    return xr.Dataset({name: cleaned[name].variable for name in scalars})


def _is_choice(values: xr.DataArray) -> bool:
    """Splits that are crossed may each have their own."""
    return values.ndim <= 1 and values.dtype.kind == "i"


def on_bins(
    other: xr.Dataset, option: str, sizes: Mapping[str, int], coords: Mapping[str, xr.Variable]
) -> xr.Dataset:
    """``other`` with its dimensions in order, once it is seen to have the same bins."""
    if "frequency" in sizes and "frequency" in other.dims:
        other = other.sortby("frequency")
    edges = [name for name in coords if name.endswith(("_lower", "_upper"))]
    found = {dim: size for dim, size in other.sizes.items() if dim in BIN_DIMS or dim in sizes}
    main = next(other[name] for name in ("power", "transfer", "error") if name in other)
    if (
        found != sizes
        or main.ndim != len(sizes)
        or not all(
            name in other.coords and np.allclose(other[name].values, coords[name].values, rtol=1e-6)
            for name in edges
        )
    ):
        raise InputError(
            f"{option}= was made for other bins; give both calls the same kind and bins"
        )
    return other.transpose(*sizes, ...)


def require_suitable(transfer: xr.Dataset, ds: xr.Dataset, record: Mapping[str, str]) -> None:
    """Refuse a transfer function of another cleaning, estimator, grid or cosmology."""
    if not isinstance(transfer, xr.Dataset) or "transfer" not in transfer:
        raise InputError("transfer= needs the Dataset that transfer_function returned")
    ours, theirs = (json.loads(item.attrs.get("cleaning", "[]")) for item in (ds, transfer))
    differences = {
        "another cleaning": ours != theirs,
        "another kind of spectrum, cross, cut, taper or weighting": (
            record["estimator"] != transfer.attrs.get("estimator")
        ),
        "another number of modes": "n_modes" in {*transfer.coords} & {*ds.coords}
        and not transfer.n_modes.variable.equals(ds.n_modes.variable),
        "another grid": record["grid"] != transfer.attrs.get("grid"),
        "another cosmology": (
            read_record(ds, "cosmology", None) != read_record(transfer, "cosmology", None)
        ),
    }
    for what, differs in differences.items():
        if differs:
            raise InputError(
                f"transfer= was made for {what}; call transfer_function on this cube, "
                "with the options of this spectrum"
            )


def corrected(
    power: np.ndarray,
    error: np.ndarray,
    noise: np.ndarray,
    transfer: xr.Dataset,
    choices: xr.Dataset,
    shells: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Power and error as they were before cleaning, less ``noise``. Arrays are (spectrum, bin).

    The first ``shells`` bins are divided by the transfer function. Any more are higher
    multipoles, from which the share of the monopole that cleaning leaks into them is taken.
    """
    for name, chosen in choices.items():
        theirs, ours = (to_host(v.data).tolist() for v in (transfer.get(name, chosen), chosen))
        if theirs != ours:
            raise InputError(
                f"transfer= was made for a cleaning with {name} = {theirs}, not {ours}; "
                "call transfer_function on this cube"
            )

    def part(name: str) -> np.ndarray:
        return to_host(transfer[name].data).reshape(power.shape)

    first = np.arange(power.shape[1]) < shells
    white, kept = monopole_of(noise, shells), part("transfer")
    power = power - np.where(first, 0, noise) - np.where(white, white * part("noise_transfer"), 0)
    signal = monopole_of(power, shells) / monopole_of(kept, shells)
    # The data's own loss scatters too, with about half the variance of a mock's, which also
    # has chance correlations with the data.
    unsure = signal * part("scatter") * np.sqrt(0.5 + 1 / transfer.attrs["n_mocks"])
    error = np.hypot(error, np.nan_to_num(unsure)) / np.where(first, kept, 1.0)
    power = np.where(first, signal, power - kept * signal)
    return power, np.where(np.isnan(power), np.nan, error)
