"""The methods of `inpaint`."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, on_host, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import CUBES, WATERFALLS, Kind, kind_of, layout_of
from xska21.core.options import Model, Number, Positive
from xska21.core.spectra import map_spectra
from xska21.core.timing import stretches
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.numerics.kernels import Kernel, as_kernel
from xska21.numerics.sampling import sample_spectra
from xska21.rfi.gaps import carried, fill
from xska21.rfi.method import INPAINTERS
from xska21.rfi.priors import Prior, most_evident, principal_shapes, prolates, trial_delays

_TILE, _FEWEST_CHANNELS = 2**20, 8
# An RBF kernel of this length has little power beyond a delay of one.
_LENGTH_BY_DELAY = 0.6


@dataclass(frozen=True, kw_only=True)
class _Linear(Model):
    """Fills gaps with a weighted fit of some shapes. The work is done on the host."""

    kinds: ClassVar[tuple[Kind, ...]] = (*CUBES, *WATERFALLS)
    tolerance: Positive = 2.0

    def inpaint(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with its gaps filled, and ``INPAINTED`` to say which."""
        main, frequency = layout_of(data)[0], data.frequency.values.astype(float)
        self._check(frequency)
        outputs: dict[str, Any] = {main: data[main].dtype, "INPAINTED": bool}
        outputs |= {"WEIGHT": data.WEIGHT.dtype} if "WEIGHT" in data else {}
        if kind_of(data) in CUBES:
            prior = solve(self._prior_of_cube, sample_spectra(data), frequency)
            return map_spectra(data, self._fill_cube, prior, outputs=outputs)
        tiling = Tiling.of(data, stretches(data), times=max(_TILE // len(frequency), 1))
        return data.assign(
            map_tiles(data, tiling, partial(self._fill_tile, frequency), outputs=outputs)
        )

    def _check(self, frequency: np.ndarray) -> None:
        if len(frequency) < _FEWEST_CHANNELS:
            raise InputError(f"inpaint needs {_FEWEST_CHANNELS} channels or more; select more")

    def _prior(self, values: np.ndarray, weight: np.ndarray, frequency: np.ndarray) -> Prior:
        raise NotImplementedError

    def _prior_of_cube(self, sample: Block, frequency: np.ndarray) -> Prior | None:
        values, weight = sample.values.T, sample.weight.T
        return self._prior(values, weight, frequency) if weight.any() else None

    def _fill_cube(self, block: Block, prior: Prior | None, *outputs: Array) -> None:
        values, weight = (array.T for array in _on_host(block))
        self._fill(values, weight, prior, [output.T for output in outputs])

    def _fill_tile(self, frequency: np.ndarray, block: Block, _: Tile, *outputs: Array) -> None:
        values, weight = (array[:, 0] for array in _on_host(block))
        has_gaps = weight.any() and not weight.all()
        prior = self._prior(values, weight, frequency) if has_gaps else None
        self._fill(values, weight, prior, [output[:, 0] for output in outputs])

    def _fill(
        self, values: np.ndarray, weight: np.ndarray, prior: Prior | None, outputs: list[Array]
    ) -> None:
        new = outputs[0] if on_host(outputs[0]) else np.empty_like(values)
        new[...] = values
        done = fill(new, weight, prior, self.tolerance) if prior else np.zeros(new.shape, bool)
        found = [new, done, carried(weight, done)] if len(outputs) > 2 else [new, done]
        for output, array in zip(outputs, found, strict=True):
            output[...] = beside(array, output)


def _on_host(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return to_host(block.values), to_host(block.good() if block.weight is None else block.weights())


@INPAINTERS.register("dpss")
@dataclass(frozen=True)
class DPSS(_Linear):
    """Fill each spectrum with its least-squares fit of discrete prolate spheroidal sequences.

    Parameters
    ----------
    delay
        The fit holds every delay within ± this. By default it is the likeliest for the data.
    tolerance
        A gap stays flagged if the error of its fit would anywhere exceed this times the noise.

    References
    ----------
    Ewall-Wice et al. (2021), MNRAS 500, 5195.
    """

    delay: Annotated[float | None, Number("s", above=0)] = None

    def _check(self, frequency: np.ndarray) -> None:
        super()._check(frequency)
        if self.delay and self.delay >= (most := 0.5 / np.median(np.diff(frequency))):
            raise InputError(
                f"a delay of {self.delay:g} s is past the {most:.3g} s that the channels resolve; "
                "give a shorter one, in seconds or as '300 ns'"
            )

    def _prior(self, values: np.ndarray, weight: np.ndarray, frequency: np.ndarray) -> Prior:
        of_delay = partial(prolates, tuple(frequency.tolist()))
        if self.delay:
            prior = of_delay(self.delay)
        else:
            trials = map(of_delay, trial_delays(frequency))
            prior = most_evident(trials, values, weight)
        return replace(prior, variance=np.full_like(prior.variance, np.inf))


@INPAINTERS.register("gp")
@dataclass(frozen=True)
class GaussianProcess(_Linear):
    """Fill each spectrum with the posterior mean of a Gaussian process along frequency.

    Parameters
    ----------
    kernel
        As for `~xska21.foregrounds.GPR`. The ratio of the whole to the noise is fitted, and so is
        one ``length`` if it is left open. A ``variance`` left open counts as 1.
    tolerance
        A gap stays flagged if the posterior's error would anywhere exceed this times the noise.
    """

    kernel: Annotated[Any, lambda given, _: as_kernel(given)] = "rbf"

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = [item for item in self.kernel.settings() if item != ("variance", None)]
        if [name for name, value in settings if not isinstance(value, float)] not in (
            [],
            ["length"],
        ):
            raise InputError("inpaint fits only one length of a kernel; give numbers for the rest")

    def _prior(self, values: np.ndarray, weight: np.ndarray, frequency: np.ndarray) -> Prior:
        lengths = _LENGTH_BY_DELAY / trial_delays(frequency)
        given = [value for name, value in self.kernel.settings() if name == "length"]
        for limits in (value for value in given if isinstance(value, tuple)):
            lengths = np.unique(lengths.clip(*limits))[::-1]
        lengths = lengths[:1] if all(isinstance(value, float) for value in given) else lengths
        of_length = partial(_shapes_of, _Same(self.kernel), tuple(frequency.tolist()))
        return most_evident(map(of_length, lengths), values, weight)


@dataclass(frozen=True)
class _Same:
    """A kernel as the key of a cache, though it may hold a table of parameters."""

    kernel: Kernel

    def __hash__(self) -> int:
        return hash(tuple(self.kernel.settings()))


@lru_cache(maxsize=24)
def _shapes_of(same: _Same, channels: tuple[float, ...], length: float) -> Prior:
    fitted = {"length": length, "variance": 1.0}
    values = (v if isinstance(v, float) else fitted[name] for name, v in same.kernel.settings())
    return principal_shapes(same.kernel.at(np.array(channels), values))
