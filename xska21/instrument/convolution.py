"""Kernels: a beam applied to maps, at a grid's pixels or along a telescope's track."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from xska21.core.backend import Array, beside, namespace
from xska21.geometry.canvas import Canvas, Harmonic

#: For each angular order, the beam's factor at each wavenumber, as (channel, wavenumber).
Windows = Mapping[int, np.ndarray]

#: The orders at which a beam that is not round depends on its turn.
TURNING_ORDERS = (2, 4)

_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class View:
    """Where a beam is read (by default, at the grid's pixels), and how it is turned there.

    ``turns`` holds, for each order m, the mean of exp(i m a) over the headings a of the beam's
    vertical axis. Without it, the beam is seen at all turns alike.
    """

    places: Any = None
    turns: Mapping[int, np.ndarray] = field(default_factory=dict)
    directions: Any = None

    @classmethod
    def along(cls, surface: Harmonic, directions: np.ndarray, zenith: np.ndarray) -> Self:
        """The view from each pointing of a track."""
        turns = turns_of(surface.heading(directions, zenith))
        return cls(surface.places(directions), turns, directions)


def turns_of(heading: np.ndarray) -> dict[int, np.ndarray]:
    """`View.turns` for one heading at each place."""
    return {order: np.exp(1j * order * heading) for order in TURNING_ORDERS}


def through_beam(surface: Harmonic, coefficients: Array, windows: Windows, view: View) -> Array:
    """What the beam sees of fields with these coefficients, as (channel, place)."""

    def filtered(order: int) -> Array:
        return coefficients * beside(windows[order].take(surface.ring, axis=1), coefficients)

    seen = surface.read(filtered(0), view.places)
    for order in sorted(windows.keys() & view.turns.keys()):
        cos, sin = surface.read_oriented(filtered(order), order, view.places)
        turn = beside(view.turns[order], seen)
        seen += cos * turn.real + sin * turn.imag
    return seen


def _blurred(
    surface: Harmonic, maps: Array, coefficients: Array, windows: Windows, view: View
) -> Array:
    """`through_beam`, for a grid's ``maps`` that may have detail finer than their coefficients.

    That detail is damped as the finest wave is, so a very narrow beam changes nothing.
    """
    floor = windows[0][:, -1:]
    if view.places is not None or np.abs(floor).max() < _NEGLIGIBLE:
        return through_beam(surface, coefficients, windows, view)
    seen = through_beam(surface, coefficients, {**windows, 0: windows[0] - floor}, view)
    seen += maps * beside(floor, maps)
    return seen


def see_canvas(canvas: Canvas, sky: np.ndarray, windows: Windows, view: View) -> np.ndarray:
    """What the beam sees of a whole canvas, given as its maps or as complex coefficients."""
    if np.iscomplexobj(sky):
        return through_beam(canvas, sky, windows, view)
    return _blurred(canvas, canvas.crop(sky), canvas.analyse(sky), windows, view)


def see_field(surface: Harmonic, maps: Array, windows: Windows, view: View, closed: bool) -> Array:
    """What the beam sees of a grid's maps: their mean over the part of it that is not NaN.

    ``closed`` says that the grid is the whole surface. Far from any data the result is rubbish.
    """
    xp = namespace(maps)
    good = xp.isfinite(maps)

    def blurred(values: Array) -> Array:
        return _blurred(surface, values, surface.analyse_field(values), windows, view)

    if closed and good.all():
        return blurred(maps.astype(np.float64, copy=False))
    total = blurred(xp.where(good, maps, 0).astype(np.float64, copy=False))
    cover = blurred((good[:1] if (good == good[:1]).all() else good).astype(np.float64))
    return total / xp.where(cover != 0, cover, np.nan)
