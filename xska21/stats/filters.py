"""The filter along frequency that a Gaussian process leaves on record in a cleaned cube."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace, to_host
from xska21.core.block import Block
from xska21.core.spectra import tiles
from xska21.core.threads import in_parallel
from xska21.numerics.gaussian import Modes
from xska21.numerics.primitives import subtract
from xska21.numerics.projection import SpectralModel, fit_spectra

_PARTS = ["prior_covariance", "posterior_covariance", "channel_weight"]
# Foregrounds crowd into large angles, so there even this share of a mode can outshine noise.
_LEAST_LOSS = 0.01


def recorded_filters(fields: list[xr.Dataset]) -> list[xr.Dataset]:
    """The filter of each field, empty if it was not cleaned; none unless all are known."""
    cleaned = [field for field in fields if "cleaning" in field.attrs]
    if not cleaned or not all(map(_has_filter, cleaned)):
        return []
    return [field[_PARTS] if "cleaning" in field.attrs else xr.Dataset() for field in fields]


def _has_filter(ds: xr.Dataset) -> bool:
    records = json.loads(ds.attrs["cleaning"])
    if not records or not all(name in records[-1]["fit"] and name in ds for name in _PARTS):
        return False
    same_steps = set(ds.channel_weight.dims) <= set(ds.SKY.dims)
    return same_steps and bool(np.isin(ds.frequency.values, ds.frequency_1.values).all())


def is_sole_cleaning(fields: list[xr.Dataset]) -> bool:
    """Whether the filters are all that was done. A blind step before one takes signal by chance."""
    chains = [json.loads(field.attrs.get("cleaning", "[]")) for field in fields]
    return all([record["method"].lower() for record in chain] in ([], ["gpr"]) for chain in chains)


@dataclass(frozen=True)
class Filter:
    """The cleaning, and then the removal of the modes that it left ``tainted``.

    ``matrix`` leads from the channels at ``frequency`` to those of the cube. In the latter are
    the covariances of the foregrounds that still ``leak`` through, and of the ``prior``.
    """

    frequency: np.ndarray
    #: The variance of the noise at ``frequency``, up to a factor.
    noise: np.ndarray
    tainted: SpectralModel
    matrix: np.ndarray
    leak: np.ndarray
    prior: np.ndarray
    lost_modes: float

    @classmethod
    def of(cls, fit: xr.Dataset) -> Self:
        """From a Gaussian process's fit, whose ``frequency`` is that of the ascending cube."""
        prior, posterior = (to_host(fit[f"{k}_covariance"].data) for k in ("prior", "posterior"))
        frequency, weight = fit.frequency_1.values, to_host(fit.channel_weight.data)
        rows, noise = np.searchsorted(frequency, fit.frequency.values), np.ones(len(frequency))
        noise[rows] = 1 / np.where(weight > 0, weight, 1.0)
        modes = Modes.of(prior, posterior)
        bright, touched = (int((modes.lost > share).sum()) for share in (0.5, _LEAST_LOSS))
        count = min(touched, 3 * bright // 2 + 2, int((weight > 0).sum()) // 2)
        basis = modes.basis(count, weight, rows)
        tainted = SpectralModel(np.zeros(len(rows)), basis, weight)
        clear = np.eye(len(rows)) - basis @ tainted.dual
        matrix = clear @ modes.filter()[rows]
        leak = matrix @ posterior[:, rows] @ clear.T
        lost = count + modes.lost[count:].sum()
        return cls(frequency, noise, tainted, matrix, leak, prior[np.ix_(rows, rows)], lost)

    def untainted(self, block: Block) -> Array:
        """The values of a block of residual spectra, less those modes."""
        model, clear = self.tainted, namespace(block.values).empty_like(block.values)

        def fill(tile: slice) -> None:
            part = block[tile]
            fit = fit_spectra(part, model)
            outputs = {"residual": clear[:, tile], "gain": fit.good}
            subtract(part.values, model.mean, model.basis, fit.amplitudes, fill=0.0, **outputs)

        in_parallel(fill, tiles(block))
        return clear
