"""Cleaning each wavelet scale on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import Model, Whole
from xska21.foregrounds.method import METHODS, Cleaner
from xska21.foregrounds.mixture import mode_count
from xska21.foregrounds.scales import Scalewise, wavelet_name
from xska21.geometry.wavelets import Ladder


def _counts(value: Any, _: str) -> Any:
    return tuple(map(mode_count, value)) if np.ndim(value) else mode_count(value)


def _methods(value: Any, _: str) -> Any:
    several = isinstance(value, list | tuple)
    for method in value if several else [value]:
        METHODS.resolve(method, {})
    return tuple(value) if several else value


@METHODS.register("mpca")
@dataclass(frozen=True)
class Multiscale(Scalewise, Model):
    """Cut the maps into wavelet scales, clean each, and add them up. The defaults are mPCA.

    Parameters
    ----------
    n_modes, methods
        Each is one for all scales; a pair, for the detail scales and the coarse one; or one for
        each scale, finest first. ``n_modes`` goes to the methods that are given by name.
    wavelet
        ``"starlet"`` or ``"needlet"``.
    scales
        The number of detail scales, an octave each. None is as many, up to 4, as leave the coarse
        scale 8 independent values for each channel.

    References
    ----------
    Carucci et al. (2025), on multiscale cleaning of MeerKLASS data.
    """

    n_modes: Annotated[int | Sequence[int | None] | None, _counts] = None
    methods: Annotated[str | Cleaner | Sequence[str | Cleaner], _methods] = "pca"
    wavelet: Annotated[str, wavelet_name] = "starlet"
    scales: Annotated[int | None, Whole(1)] = 1

    def _cleaners(self, cube: xr.Dataset, ladder: Ladder) -> list[Cleaner]:
        scales = ladder.scales
        methods, counts = (_each(getattr(self, k), scales, k) for k in ("methods", "n_modes"))
        return [
            METHODS.resolve(method, {"n_modes": n} if n is not None and type(method) is str else {})
            for method, n in zip(methods, counts, strict=True)
        ]


def _each(value: Any, scales: int, option: str) -> tuple[Any, ...]:
    """One value for each detail scale, and one for the coarse."""
    if not isinstance(value, tuple):
        return (value,) * (scales + 1)
    if len(value) not in (2, scales + 1):
        raise InputError(
            f"{option} has {len(value)} entries for {scales} detail scales and the coarse one; "
            f"give one, two or {scales + 1}"
        )
    return value if len(value) == scales + 1 else value[:1] * scales + value[1:]


@METHODS.register("mixgmca")
@dataclass(frozen=True)
class MixGMCA(Multiscale):
    """`Multiscale` with GMCA on starlet details and PCA on the coarse scale.

    References
    ----------
    Spinelli et al. (2022), MNRAS 509, 2048.
    """

    methods: Annotated[str | Cleaner | Sequence[str | Cleaner], _methods] = ("gmca", "pca")
    scales: Annotated[int | None, Whole(1)] = None


@METHODS.register("need-pca")
@dataclass(frozen=True)
class NeedPCA(Multiscale):
    """`Multiscale` with PCA on needlets.

    References
    ----------
    De Caro et al. (2025), arXiv:2509.02644.
    """

    wavelet: Annotated[str, wavelet_name] = "needlet"
    scales: Annotated[int | None, Whole(1)] = None


@METHODS.register("need-gmca")
@dataclass(frozen=True)
class NeedGMCA(NeedPCA):
    """`Multiscale` with GMCA on needlets."""

    methods: Annotated[str | Cleaner | Sequence[str | Cleaner], _methods] = "gmca"
