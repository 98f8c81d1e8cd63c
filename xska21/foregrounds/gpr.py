"""Gaussian process regression."""

from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from types import SimpleNamespace
from typing import Annotated, Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.options import Model
from xska21.core.spectra import map_spectra
from xska21.core.threads import shares
from xska21.core.units import label, unit_of
from xska21.foregrounds.gram import Gram, gram_of
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.mixture import kept_values, with_own_mean
from xska21.foregrounds.processes import FEWEST_CHANNELS, fit_processes
from xska21.numerics.gaussian import Modes
from xska21.numerics.kernels import Variance, as_kernel, as_text
from xska21.numerics.primitives import project, subtract
from xska21.numerics.projection import SpectraFit, SpectralModel, fit_spectra

Kernels = Annotated[Any, lambda given, _: as_text(as_kernel(given))]

_SMOOTH = "SpectralIndex() * RBF(logarithmic=True)"
_MOST_CHANNELS = 4096
# A mode that loses less than this share is left as it is.
_LEAST_LOSS = 1e-6
_NORMAL_VALUES = 2**23


@METHODS.register("gpr")
@dataclass(frozen=True)
class GPR(Model):
    """Remove the mean spectrum and the posterior mean of a Gaussian process along frequency.

    Each spectrum is foregrounds, signal and noise. What their kernels leave open is set by the
    marginal likelihood of the whole cube, which is read three times.

    Parameters
    ----------
    foreground, signal
        Each is a `Kernel`, a function f(ν₁, ν₂), or text such as ``"rbf + matern(1.5)"``.
    noise
        The variance of the noise in a typical voxel, or limits to it. It is fitted by default.
        From channel to channel, it follows ``WEIGHT``.

    References
    ----------
    Mertens, Ghosh & Koopmans (2018), MNRAS 478, 3640; Soares et al. (2022), MNRAS 510, 5872.
    """

    foreground: Kernels = f"{_SMOOTH} + {_SMOOTH}"
    signal: Kernels = "SpectralIndex() * Matern()"
    noise: Variance = None

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """The kernels' settings, the prior and posterior covariances, and the mean spectrum."""
        channels = cube.sizes["frequency"]
        if not FEWEST_CHANNELS <= channels <= _MOST_CHANNELS:
            raise InputError(
                f"gpr takes {FEWEST_CHANNELS} to {_MOST_CHANNELS} channels, not {channels}; "
                "select another band, or use pca"
            )
        frequency, unit = np.sort(cube.frequency.values), unit_of(cube.SKY)
        solution = solve(self._solve, gram_of(cube), cube.frequency.values)
        both = ("frequency_1", "frequency_2")
        layout = {
            "posterior_covariance": (both, unit**2),
            "prior_covariance": (both, unit**2),
            "foreground_error": (("frequency",), unit),
            "mean_spectrum": (("frequency",), unit),
            "channel_weight": (("frequency",), u.one),
            "log_likelihood": ((), u.one),
            "free_modes": ((), u.one),
            **{name: ((), own) for name, own in self._settings(unit).items()},
        }
        variables = {
            name: (
                dims,
                part_of(solution, name, (channels,) * len(dims), cube.SKY.data),
                {"units": label(own)},
            )
            for name, (dims, own) in layout.items()
        }
        coords = {dim: (dim, frequency, {"units": "Hz"}) for dim in both}
        return xr.Dataset(variables, {"frequency": cube.frequency.variable, **coords})

    def _settings(self, unit: u.UnitBase) -> dict[str, u.UnitBase]:
        """The name and the unit of each number that is fitted."""
        settings = [
            (f"{role}{number}", name, given)
            for role in ("foreground", "signal")
            for number, term in enumerate(as_kernel(getattr(self, role)).terms(), start=1)
            for name, given in term.settings()
        ]
        names, units = {}, {"variance": unit**2, "length": u.Hz}
        for term, name, given in [*settings, ("noise", "variance", self.noise)]:
            if not isinstance(given, float):
                spellings = (f"{term}_{name}{n if n > 1 else ''}" for n in count(1))
                names[next(s for s in spellings if s not in names)] = units.get(name, u.one)
        return names

    def _solve(self, gram: Gram, frequency: np.ndarray) -> SimpleNamespace:
        order = frequency.argsort()
        kernels = as_kernel(self.foreground), as_kernel(self.signal)
        found = fit_processes(gram.sorted(order), frequency[order], *kernels, self.noise)
        return SimpleNamespace(
            **vars(found),
            **dict(zip(self._settings(u.one), found.settings, strict=True)),
            foreground_error=np.sqrt(found.posterior_covariance.diagonal().clip(0))[
                order.argsort()
            ],
            mean_spectrum=gram.mean,
            channel_weight=gram.channel_weight,
        )

    def adapt(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``fit`` with the mean spectrum of ``cube``, which makes it a linear filter."""
        return with_own_mean(cube, fit, solve(attrgetter("bright"), solve(_Filter.of, fit)))

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the posterior mean of the foregrounds moved to ``FOREGROUND``."""
        outputs = dict.fromkeys(("SKY", "FOREGROUND"), cube.SKY.dtype)
        return map_spectra(cube, _separate, solve(_Filter.of, fit), outputs=outputs)


@dataclass(frozen=True)
class _Filter:
    """The foreground is ``shapes @ gains`` times a centred spectrum; ``bright`` fills its gaps."""

    shapes: np.ndarray
    gains: np.ndarray
    bright: SpectralModel

    @classmethod
    def of(cls, fit: xr.Dataset) -> "_Filter":
        mean, weight = (np.array(to_host(fit[k].data)) for k in ("mean_spectrum", "channel_weight"))
        modes = Modes.of(*(to_host(fit[f"{k}_covariance"].data) for k in ("prior", "posterior")))
        rows, lost = fit.frequency.values.argsort().argsort(), modes.lost[modes.lost > _LEAST_LOSS]
        shapes, duals = (part[rows, : len(lost)] for part in (modes.shapes, modes.duals))
        bright = lost[lost > 0.5]
        model = SpectralModel(mean, modes.basis(len(bright), weight, rows), weight, 1 / bright - 1)
        return cls(shapes, (duals * lost).T.copy(), model)


def _separate(block: Block, found: _Filter, residual: Array, foreground: Array) -> None:
    pixels = block.values.shape[1]
    for run in shares(pixels, 1 + pixels * found.bright.rank**2 // _NORMAL_VALUES):
        part = block[run]
        amplitudes, kept = _amplitudes(part, found)
        outputs = {"residual": residual[:, run], "fitted": foreground[:, run], "gain": kept}
        subtract(part.values, found.bright.mean, found.shapes, amplitudes, **outputs)


def _amplitudes(block: Block, found: _Filter) -> tuple[Array, Array]:
    """Of the shapes; and which values get a result, unless all do."""
    xp, model = namespace(block.values), found.bright
    if block.weight is None and block.is_plain() and model.channel_weight.all():
        with np.errstate(invalid="ignore"):
            amplitudes = project(found.gains, block.values)
        if len(amplitudes) and xp.isfinite(amplitudes).all():
            return amplitudes - beside(found.gains @ model.mean, amplitudes)[:, None], None
    fit = fit_spectra(block, model)
    rest = xp.empty(block.values.shape)
    gain = fit.good if block.weight is None or fit.good is None else _trust(fit, model)
    subtract(
        block.values, model.mean, model.basis, fit.amplitudes, residual=rest, gain=gain, fill=0.0
    )
    amplitudes = beside(found.gains, rest) @ rest
    amplitudes += beside(found.gains @ model.basis, rest) @ fit.amplitudes
    return amplitudes, kept_values(fit, model)


def _trust(fit: SpectraFit, model: SpectralModel) -> Array:
    """1 for each value, or less if it has under half the usual weight."""
    usual = beside(np.maximum(model.channel_weight, 1e-300), fit.weight)[:, None] * fit.pixel_weight
    return namespace(usual).minimum(2 * fit.weight / usual, 1.0)
