"""Polarisation labels: which Stokes parameters and which gains make each correlation."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.instrument.measurement import Term

STOKES = ("I", "Q", "U", "V")

# With the feeds fixed on the sky, and X to the north.
_CORRELATIONS = {
    "XX": (1, 1, 0, 0),
    "XY": (0, 0, 1, 1j),
    "YX": (0, 0, 1, -1j),
    "YY": (1, -1, 0, 0),
    "RR": (1, 0, 0, 1),
    "RL": (0, 1, 1j, 0),
    "LR": (0, 1, -1j, 0),
    "LL": (1, 0, 0, -1),
} | {name: tuple(row) for name, row in zip(STOKES, np.eye(4).tolist(), strict=True)}


def polarizations_of(ds: xr.Dataset) -> list[str]:
    """The labels along ``polarization``; Stokes I if the data do not say."""
    if "polarization" not in ds.coords:
        if ds.sizes.get("polarization", 1) > 1:
            raise InputError("the polarisations have no labels; give them some, such as XX and YY")
        return ["I"]
    return checked_polarizations(ds.polarization.values)


def checked_polarizations(labels: object) -> list[str]:
    """``labels`` as a list, once each is seen to be known and to come once."""
    names = [str(name) for name in np.atleast_1d(np.asarray(labels, object))]
    if not names or len(set(names)) < len(names) or not set(names) <= _CORRELATIONS.keys():
        raise InputError(
            f"the polarisations must be some of {', '.join(_CORRELATIONS)}, each once; not {names}"
        )
    return names


def from_stokes(polarizations: Sequence[str]) -> np.ndarray:
    """The (stokes, polarization) matrix that takes I, Q, U and V to correlations."""
    return np.array([_CORRELATIONS[name] for name in polarizations], complex).T


def share_of(label: str, polarizations: Sequence[str]) -> np.ndarray:
    """How much of a Stokes parameter, or of one correlation, is in each of ``polarizations``."""
    if label in STOKES:
        return from_stokes(polarizations)[STOKES.index(label)]
    return np.array([name == label for name in polarizations], complex)


def make_powers_real(values: Array, pairs: Any, polarizations: Sequence[str]) -> None:
    """Take the rounding out of each feed's correlation with itself, which files must hold real."""
    if len(autos := np.flatnonzero(pairs[0] == pairs[1])):
        for column, name in enumerate(polarizations):
            if name == name[::-1]:
                values[..., column][:, autos] = values[..., column][:, autos].real


def feeds_of(polarization: str) -> tuple[str, str]:
    """The ``jones`` label of the first antenna's gain, and of the second's."""
    return ("I", "I") if polarization in STOKES else (polarization[0] * 2, polarization[1] * 2)


def diagonal_of(polarizations: Sequence[str]) -> list[str]:
    """The sorted ``jones`` labels of the gains that these correlations have."""
    return sorted({feed for name in polarizations for feed in feeds_of(name)})


def matrix_of(labels: Sequence[str]) -> list[str]:
    """All four entries, row by row, of the Jones matrix that has these ``labels``."""
    letters = "XY" if set("".join(labels)) <= {"X", "Y"} else "RL"
    return [row + column for row, column in product(letters, repeat=2)]


def has_leakage(jones: Sequence[str]) -> bool:
    """Whether gains with these labels mix the feeds."""
    return any(len(set(name)) > 1 for name in jones)


def terms_of(wanted: Sequence[str], held: Sequence[str], jones: Sequence[str]) -> list[Term]:
    """What `with_gains` needs to make the ``wanted`` correlations from those ``held``."""

    def places(labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
        return np.array([labels.index(name) for name in names])

    if not has_leakage(jones):
        left, right = zip(*map(feeds_of, wanted), strict=True)
        return [Term(places(jones, left), places(held, wanted), places(jones, right))]
    return [
        Term(
            places(jones, [name[0] + inner[0] for name in wanted]),
            places(held, [inner] * len(wanted)),
            places(jones, [name[1] + inner[1] for name in wanted]),
        )
        for inner in matrix_of(jones)
    ]
