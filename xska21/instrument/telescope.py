"""An array of dishes that all point the same way: its site, receivers and beam."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import ndtri

from xska21.core.brightness import CMB_TEMPERATURE, galactic_temperature
from xska21.core.errors import InputError
from xska21.core.options import (
    Band,
    Kelvin,
    Model,
    Number,
    Whole,
    built,
    field_names,
    options_for,
    require_known,
)
from xska21.instrument.beam import Beam, in_band, require_band
from xska21.instrument.response import Response
from xska21.numerics.random import scramble

# Three widths with these shares have the first five moments of a normal scatter.
_SCATTER_NODES, _SCATTER_SHARES = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6


@dataclass(frozen=True)
class Dishes(Model):
    """Dishes of one design, or the feeds of one dish.

    Parameters
    ----------
    n_dishes, diameter
        How many, and their size in metres.
    receiver_band
        The lowest and the highest frequency that they receive.
    receiver_temperature, receiver_curvature
        T_rx = ``receiver_temperature`` + ``receiver_curvature`` (ν / GHz - 0.75)², in K.
    """

    n_dishes: Annotated[int, Whole(1)]
    diameter: Annotated[float, Number("m", above=0)]
    receiver_band: Band
    receiver_temperature: Kelvin
    receiver_curvature: Kelvin = 0.0

    def receiver(self, frequency: np.ndarray) -> np.ndarray:
        """The receiver's temperature; NaN outside its band."""
        rise = self.receiver_curvature * (frequency / 1e9 - 0.75) ** 2
        return np.where(
            in_band(frequency, self.receiver_band), self.receiver_temperature + rise, np.nan
        )


def _groups(value: Any, name: str) -> tuple[Dishes, ...]:
    if isinstance(value, int):
        raise InputError(f"dishes describes each design; for their number, give n_dishes={value}")
    groups = value if isinstance(value, tuple | list) and value else [value]
    return tuple(built(Dishes, group, name) for group in groups)


def beam_option(value: Any, name: str) -> Beam:
    """A `Beam`, from one, its options or the name of a pattern."""
    return built(Beam, value, name) if isinstance(value, Beam | Mapping) else Beam(value)


@dataclass(frozen=True)
class Telescope(Model):
    """A single-dish telescope, or an array that is used as many of them.

    Parameters
    ----------
    dishes
        One `Dishes`, or several designs. A map is their inverse-variance mean.
    latitude, longitude
        The site, in degrees north and east.
    beam
        A `Beam`, or the name of a pattern.
    spill
        The ground's share of the system temperature, in K.
    lowest_elevation
        Degrees below which the dishes do not point.
    name
        For the record.
    """

    dishes: Annotated[tuple[Dishes, ...], _groups]
    latitude: Annotated[float, Number("deg", least=-90, most=90)]
    longitude: Annotated[float, Number("deg", least=-180, most=360)] = 0.0
    beam: Annotated[Beam, beam_option] = Beam()
    spill: Kelvin = 3.0
    lowest_elevation: Annotated[float, Number("deg", least=0, most=89)] = 15.0
    name: Annotated[str, lambda value, _: str(value)] = "the telescope"

    @staticmethod
    def options() -> list[str]:
        """Everything that `but` can change."""
        return [*field_names(Telescope), *field_names(Beam), *field_names(Dishes)]

    def but(self, **changes: Any) -> Self:
        """A copy with any of its own options changed, or those of its `Beam` or its `Dishes`.

        ``n_dishes`` is shared between the designs in proportion. ``beam="jinc"`` changes the
        pattern alone, and a mapping just the options that it holds.
        """
        require_known(changes, self.options(), "option of a telescope")
        if not isinstance(beam := changes.get("beam", self.beam), Beam):
            options = beam if isinstance(beam, Mapping) else {"pattern": beam}
            changes["beam"] = built(Beam, {**vars(self.beam), **options}, "beam")
        changed = replace(self, **options_for(self, changes))
        groups = [replace(group, **options_for(group, changes)) for group in changed.dishes]
        if "n_dishes" in changes:
            ends = np.cumsum([0, *(group.n_dishes for group in changed.dishes)])
            counts = np.diff((ends * groups[0].n_dishes / ends[-1]).round().astype(int))
            groups = [replace(g, n_dishes=n) for g, n in zip(groups, counts, strict=True) if n]
        beam = replace(changed.beam, **options_for(Beam, changes))
        return replace(changed, dishes=tuple(groups), beam=beam)

    @property
    def designs(self) -> np.ndarray:
        """For each dish, its place in ``dishes``."""
        return np.repeat(range(len(self.dishes)), [group.n_dishes for group in self.dishes])

    def system_temperature(self, frequency: np.ndarray) -> np.ndarray:
        """(design, channel): receiver, ground and mean sky, in K; NaN outside a design's band."""
        sky = CMB_TEMPERATURE + galactic_temperature(frequency)
        return np.array([group.receiver(frequency) for group in self.dishes]) + self.spill + sky

    def dish_weights(self, frequency: np.ndarray) -> np.ndarray:
        """(design, channel): one dish's inverse variance in 1 s and 1 Hz, on both polarisations."""
        return np.nan_to_num(2 / self.system_temperature(frequency) ** 2)

    def weights(self, frequency: np.ndarray) -> np.ndarray:
        """`dish_weights` of all the dishes of each design, once some are seen to receive."""
        weights = self.dish_weights(frequency) * np.bincount(self.designs)[:, None]
        if not weights.any(axis=0).all():
            bands = np.array([group.receiver_band for group in self.dishes])
            require_band(frequency, (bands.min(), bands.max()), f"the receiver of {self.name}")
            raise InputError(f"some channels lie between the receivers of {self.name}; drop them")
        return weights

    def response(self, frequency: np.ndarray) -> Response:
        """The beam of the map that all the dishes make together."""
        weights, widths, shares = self.weights(frequency), [], []
        for design, group in enumerate(self.dishes):
            scales = self._scales()[self.designs == design]
            nodes, parts = (_SCATTER_NODES, _SCATTER_SHARES) if scales.std() else ([0], [1])
            for node, part in zip(nodes, parts, strict=True):
                scale = scales.mean() + node * scales.std()
                widths.append(self.beam.widths(frequency, group.diameter) * scale)
                shares.append(part * weights[design] / weights.sum(axis=0))
        return Response(self.beam.shape, frequency, np.stack(widths, 1), np.stack(shares, 1))

    def dish_response(self, dish: int, frequency: np.ndarray) -> Response:
        """The beam of one dish."""
        diameter = self.dishes[self.designs[dish]].diameter
        widths = self.beam.widths(frequency, diameter) * self._scales()[dish]
        return Response(self.beam.shape, frequency, widths[:, None], np.ones((len(frequency), 1)))

    def _scales(self) -> np.ndarray:
        """Each dish's width over its design's. They belong to the telescope, so take no seed."""
        count = len(self.designs)
        quantiles = ndtri((scramble(np.arange(count)).argsort() + 0.5) / count)
        return 1 + self.beam.scatter * quantiles / (quantiles.std() or 1.0)
