"""From a labelled cube to its sampler, and from the chains back to labels."""

from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, dataset_to_host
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
_MARGIN_WEIGHT = 0.2


def sample_cube(cube: xr.Dataset, chains: Chains, **options: Any) -> dict[str, xr.Dataset]:
    """The groups of the posterior of a flat cube."""
    model = CubeModel(cube, **options)
    records = chains.run(model.sampler, *model.identity)
    maps = in_order_of(model.maps(records, cube.SKY.data), cube).transpose(*cube.SKY.dims)
    return model.draws(records) | {"maps": maps}


class CubeModel:
    """A cube in memory, less PCA's fit, as a ``sampler``."""

    def __init__(
        self,
        cube: xr.Dataset,
        n_modes: int | None = None,
        bins: Any = None,
        noise: Any = None,
        signal: Any = None,
    ) -> None:
        if cube.SKY.size > _MOST_VOXELS:
            raise InputError(f"the cube has over {_MOST_VOXELS:,} voxels; select a part of it")
        n_modes = None if n_modes is None else whole_number(n_modes, "n_modes", least=0)
        ds = ascending(_with_noise(cube, noise))
        waves, self._place = Waves.of(ds)
        ds = computed(ds)
        self._fit = dataset_to_host(clean(ds, "pca", n_modes=n_modes)).transpose(*_DIMS, ...)
        self._shape, self._unit = waves.gain.shape, unit_of(ds.SKY)
        weight, spectra = self._weights_and_spectra()
        self._rms, self._count = np.median(weight[weight > 0]) ** -0.5, np.count_nonzero(weight)
        data, weight = self._block(self._fit.SKY.values) / self._rms, weight * self._rms**2
        variance = np.sum(weight * data**2) / self._count
        dtype = np.float32 if variance * weight.max() < _SINGLE_UP_TO else np.float64
        data = beside(data.astype(dtype), cube.SKY.data)
        margin = ~np.isin(np.arange(len(weight)), self._place[0])
        share = margin.reshape(len(waves.rows), -1) * _MARGIN_WEIGHT / max(variance - 1, 1)
        bright = self._block((self._fit.FOREGROUND - self._fit.mean_spectrum).values)
        sky = Foregrounds.of(weight, spectra, bright, share, data)
        self.sampler = CubeSampler(data, margin, waves, sky, bins, _shape(signal))
        #: The power that the sampler calls 1.
        self.scale = self._rms**2 * waves.volume
        given = as_block(dataset_to_host(ds), _DIMS)
        records = (ds[name].values.tolist() for name in sorted(map(str, ds.coords)))
        self.identity = np.where(given.good(), given.values, 0), given.weights(), *records
        self.identity += spectra.shape, np.asarray(bins).tolist()
        self.identity += () if signal is None else (_shape(signal)(np.geomspace(0.01, 1, 9)),)

    def _block(self, values: np.ndarray) -> np.ndarray:
        """Values of the cube's voxels among the sampler's, where any other is zero."""
        block = np.zeros(self._shape)
        block[self._place] = np.nan_to_num(values).reshape(-1, values.shape[-1])
        return block

    def _weights_and_spectra(self) -> tuple[np.ndarray, np.ndarray]:
        count, weight = int(self._fit.n_modes), self._block(as_block(self._fit, _DIMS).weights())
        weight *= np.count_nonzero(weight, axis=1, keepdims=True) > count
        if min(np.count_nonzero(weight.sum(axis)) for axis in (0, 1)) <= count + 1:
            raise InputError("the foregrounds leave nothing of this cube; ask for fewer n_modes")
        spectra = np.zeros((self._shape[1], count))
        spectra[self._place[1][0]] = self._fit.mixing_matrix[:, :count]
        return weight, spectra

    def draws(self, records: list[Record]) -> dict[str, xr.Dataset]:
        """The groups that have a value for each draw."""
        bands = self.sampler.bands
        axes = {"k": bands.k, "k_lower": bands.edges[:-1], "k_upper": bands.edges[1:]}
        coords = {name: xr.Variable("k", at, {"units": "1 / Mpc"}) for name, at in axes.items()}
        coords |= {name: c.variable for name, c in self._fit.coords.items() if name == "cosmology"}
        layout = {"power": (("k",), label(self._unit**2 * u.Mpc**3))}
        groups = labelled_draws(records, layout, coords)
        groups["posterior"]["power"] *= self.scale
        groups["sample_stats"]["chi_squared"] /= self._count
        return groups

    def maps(self, records: list[Record], like: Array) -> xr.Dataset:
        """On the device of ``like``. Foregrounds are known only where there are data."""
        bright, found = self._fit.FOREGROUND, xr.Dataset(coords=self._fit.SKY.coords)
        place, fitted = [beside(index, like) for index in self._place], beside(bright.values, like)
        for name, offset in (("signal", 0), ("foreground", fitted)):
            mean, deviation = (
                self._rms * values[*place].reshape(bright.shape)
                for values in mean_and_deviation(records, name, like)
            )
            attrs = {"units": label(self._unit)}
            found[f"{name}_mean"] = (_DIMS, mean + offset, attrs)
            found[f"{name}_std"] = (_DIMS, deviation + 0 * offset, attrs)
        return found


def _shape(signal: Any) -> Any:
    if signal is None:
        return None
    if not callable(signal):
        raise InputError("signal must be a function P(k) of k in 1/Mpc; only its shape matters")

    def checked(k: np.ndarray) -> np.ndarray:
        # The one wave of k = 0 stands for those longer than the cube.
        power = np.broadcast_to(signal(np.maximum(k, k[k > 0].min())), k.shape)
        if not (np.isfinite(power) & (power > 0)).all():
            raise InputError("signal must give a positive, finite power at every k")
        return power

    return checked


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
