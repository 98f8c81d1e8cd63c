"""From a labelled cube to its sampler, and from the chains back to labels."""

from dataclasses import replace
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import beside, dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import as_block, ascending, in_order_of, measured
from xska21.core.units import in_units, label, unit_of, variance_per_weight, whole_number
from xska21.foregrounds.cleaning import clean
from xska21.inference.chains import Chains
from xska21.inference.checkpoints import Record
from xska21.inference.cubes.foregrounds import Foregrounds
from xska21.inference.cubes.sampler import CubeSampler
from xska21.inference.cubes.waves import Waves
from xska21.inference.posteriors import labelled_draws, mean_and_deviation

_DIMS = ("y", "x", "frequency")
_MOST_VOXELS = 2**28
# Single precision serves a residual of up to this many times the noise's variance.
_SINGLE_UP_TO = 100
# Of the mean weight, times noise over signal. More holds the margins still; less costs iterations.
_MARGIN_WEIGHT = 0.3


def sample_cube(
    cube: xr.Dataset,
    chains: Chains,
    n_modes: int | None = None,
    bins: Any = None,
    noise: Any = None,
) -> dict[str, xr.Dataset]:
    """The groups of the posterior of a flat cube."""
    if cube.SKY.size > _MOST_VOXELS:
        raise InputError(f"the cube has over {_MOST_VOXELS:,} voxels; select a part of it")
    n_modes = None if n_modes is None else whole_number(n_modes, "n_modes", least=0)
    ds = computed(ascending(_with_noise(cube, noise)))
    waves, place = Waves.of(ds)
    fit = dataset_to_host(clean(ds, "pca", n_modes=n_modes))

    def voxels(values: np.ndarray) -> np.ndarray:
        full = np.zeros(waves.gain.shape)
        full[place] = np.nan_to_num(values).reshape(-1, values.shape[-1])
        return full

    block, spectra = as_block(fit, _DIMS), np.zeros((waves.gain.shape[1], int(fit.n_modes)))
    spectra[place[1][0]] = fit.mixing_matrix.transpose("frequency", "mode")[:, : int(fit.n_modes)]
    weight = voxels(block.weights())
    weight *= ((weight > 0).sum(axis=1) > spectra.shape[1])[:, None]
    if (weight.any(axis=0).sum() <= spectra.shape[1] + 1) or (
        weight.any(axis=1).sum() <= spectra.shape[1] + 1
    ):
        raise InputError("the foreground modes leave nothing of this cube; ask for fewer n_modes")
    rms = float(np.median(weight[weight > 0]) ** -0.5)
    data, weight = voxels(block.values) / rms * (weight > 0), weight * rms**2
    variance = np.sum(weight * data**2) / np.count_nonzero(weight)
    single = variance * weight.max() < _SINGLE_UP_TO
    data = beside(data.astype(np.float32 if single else float), cube.SKY.data)
    bright = voxels((fit.FOREGROUND - fit.mean_spectrum).transpose(*_DIMS).values)
    margin, count = ~np.isin(np.arange(len(weight)), place[0]), np.count_nonzero(weight)
    sky = Foregrounds.of(
        weight,
        spectra,
        bright,
        margin.reshape(len(waves.rows), -1) * _MARGIN_WEIGHT / max(variance - 1, 1),
        data,
    )
    sampler = CubeSampler(data, margin, waves, sky, bins)
    source = as_block(dataset_to_host(ds), _DIMS)
    inputs = np.where(source.good(), source.values, 0), source.weights(), waves.k.shape
    records = chains.run(
        sampler, *inputs, ds.frequency.values, spectra.shape, *sampler.edges.round(9)
    )
    groups = _draws(records, sampler, rms**2 * waves.volume, unit_of(ds.SKY), ds)
    groups["sample_stats"]["chi_squared"] /= count
    maps = _maps(records, fit, place, rms, cube)
    return groups | {"maps": in_order_of(maps, cube).transpose(*cube.SKY.dims)}


def _with_noise(cube: xr.Dataset, noise: Any) -> xr.Dataset:
    """The measured variables, with a ``WEIGHT`` that is the inverse variance of ``SKY``."""
    unit, factor = unit_of(cube.SKY), variance_per_weight(cube)
    if "uv_sampling" in cube:
        raise InputError("an interferometer's noise is not white, as gibbs needs; use pspec")
    if cube.attrs.keys() & {"cleaning", "scan_cleaning"}:
        raise InputError("the cube has lost signal to cleaning; give gibbs the cube before that")
    if noise is not None:
        rms = in_units(noise, unit, "noise")
        if rms.shape not in ((), cube.frequency.shape) or not (np.isfinite(rms) & (rms > 0)).all():
            raise InputError("noise must be a positive rms: one value, or one for each channel")
        weight = xr.Variable(("frequency",) * rms.ndim, beside(rms**-2, cube.SKY.data))
        if "WEIGHT" in cube:
            weight = weight * (cube.WEIGHT.variable > 0)
    elif factor is None:
        raise InputError(
            f"gibbs needs the noise: give WEIGHT as an inverse variance with units "
            f"{label(unit**-2)}, or give the rms as noise="
        )
    else:
        weight = cube.WEIGHT.variable / factor
    return measured(cube).assign(WEIGHT=(weight.dims, weight.data, {"units": label(unit**-2)}))


def _draws(
    records: list[Record], sampler: CubeSampler, scale: float, unit: u.UnitBase, cube: xr.Dataset
) -> dict[str, xr.Dataset]:
    """A band's k is the mean of its waves', weighted by what each tells of its power."""
    band, precision = sampler.band.ravel(), sampler.precision.ravel()
    told = (precision / (1 + sampler.bands.estimate[band] * precision)) ** 2
    k = np.bincount(band, told * sampler.waves.k.ravel()) / np.bincount(band, told)
    axes = {"k": k, "k_lower": sampler.edges[:-1], "k_upper": sampler.edges[1:]}
    coords = {name: xr.Variable("k", values, {"units": "1 / Mpc"}) for name, values in axes.items()}
    coords |= {"cosmology": cube.cosmology.variable} if "cosmology" in cube.coords else {}
    scaled = [replace(r, posterior={"power": scale * r.posterior["power"]}) for r in records]
    return labelled_draws(scaled, {"power": (("k",), label(unit**2 * u.Mpc**3))}, coords)


def _maps(
    records: list[Record],
    fit: xr.Dataset,
    place: tuple[np.ndarray, ...],
    rms: float,
    cube: xr.Dataset,
) -> xr.Dataset:
    like, bright = cube.SKY.data, fit.FOREGROUND.transpose(*_DIMS)
    found: dict[str, Any] = {}
    fitted = beside(bright.values.astype(float), like)
    for name in ("signal", "foreground"):
        mean, deviation = (
            rms * values[tuple(beside(index, like) for index in place)].reshape(bright.shape)
            for values in mean_and_deviation(records, name, like)
        )
        if name == "foreground":
            mean, deviation = mean + fitted, deviation + 0 * fitted
        found |= {f"{name}_mean": mean, f"{name}_std": deviation}
    attrs = {"units": label(unit_of(cube.SKY))}
    variables = {name: (_DIMS, values, attrs) for name, values in found.items()}
    coords = {name: c.variable for name, c in bright.coords.items() if name in cube.coords}
    return xr.Dataset(variables, coords)
