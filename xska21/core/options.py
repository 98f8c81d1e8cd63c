"""Models as frozen dataclasses whose numbers are converted and checked when they are made."""

import dataclasses
import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, dataclass
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_args

import numpy as np

from xska21.core.errors import InputError
from xska21.core.units import checked_frequency, in_units, whole_number

Value = TypeVar("Value")


@dataclass(frozen=True)
class Number:
    """A finite number in ``unit``, within limits; or a ``pair`` of them."""

    unit: str = ""
    least: float = -math.inf
    most: float = math.inf
    above: float = -math.inf
    pair: bool = False

    def __call__(self, value: Any, name: str) -> Any:
        """``value`` as plain floats."""
        given = value if self.pair and isinstance(value, tuple | list) else [value]
        if any(item is None or isinstance(item, bool) for item in given):
            raise InputError(f"{name} must be a number, not {value!r}")
        found = np.array([in_units(item, self.unit, name) for item in given], object).ravel()
        if len(found) != 1 + self.pair or any(np.ndim(item) for item in found):
            raise InputError(f"{name} must be {'two numbers' if self.pair else 'one number'}")
        for item in found:
            if not (math.isfinite(item) and self.least <= item <= self.most and item > self.above):
                raise InputError(f"{name} must be {self._limits()}, not {float(item):g}")
        return tuple(map(float, found)) if self.pair else float(found[0])

    def _limits(self) -> str:
        limits = {"over": self.above, "at least": self.least, "at most": self.most}
        words = [f"{word} {limit:g}" for word, limit in limits.items() if math.isfinite(limit)]
        return f"{' and '.join(words)} {self.unit}".strip() if words else "finite"


@dataclass(frozen=True)
class Whole:
    """A whole number."""

    least: int = 0

    def __call__(self, value: Any, name: str) -> int:
        """``value`` as an int."""
        return whole_number(value, name, least=self.least)


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def _band(value: Any, name: str) -> tuple[float, float]:
    low, high = Number("Hz", pair=True)(value, name)
    if low >= high:
        raise InputError(f"{name} must be the lowest frequency and then the highest")
    checked_frequency([low, high])
    return low, high


Real: TypeAlias = Annotated[float, Number()]
Positive: TypeAlias = Annotated[float, Number(above=0)]
Size: TypeAlias = Annotated[float, Number(least=0)]
Fraction: TypeAlias = Annotated[float, Number(least=0, most=1)]
Kelvin: TypeAlias = Annotated[float, Number("K", least=0)]
Seconds: TypeAlias = Annotated[float, Number("s", above=0)]
Switch: TypeAlias = Annotated[bool, _switch]
Band: TypeAlias = Annotated[tuple[float, float], _band]


@dataclass(frozen=True)
class Model:
    """Each annotated field takes bare numbers, quantities, or text such as ``"13.5 m"``."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            for check in getattr(field.type, "__metadata__", ()):
                if value is not None or type(None) not in get_args(get_args(field.type)[0]):
                    self._set(field.name, check(value, field.name))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


def field_names(model: Any) -> list[str]:
    """The options of a dataclass."""
    return [field.name for field in dataclasses.fields(model)]


def options_for(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of ``options`` that the dataclass has."""
    return {name: options[name] for name in field_names(model) if name in options}


def require_known(names: Iterable[Any], known: Collection[str], what: str) -> None:
    """Refuse a name that is not ``known``, and suggest the nearest one."""
    for name in names:
        if not isinstance(name, str) or name not in known:
            close = difflib.get_close_matches(str(name).lower(), known, n=1)
            fix = f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}"
            raise InputError(f"there is no {what} {name!r}; {fix}")


def by_name(name: Any, choices: Mapping[str, Value], what: str) -> Value:
    """The choice that ``name`` stands for, in any letter case."""
    key = name.strip().lower() if isinstance(name, str) else name
    require_known([key], choices, what)
    return choices[key]


def built(cls: type[Value], value: Any, what: str) -> Value:
    """``value`` if it is a ``cls``, or else one made from a mapping of its options."""
    if isinstance(value, cls):
        return value
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be {cls.__name__} or a table of its options, not {value!r}")
    require_known(value, field_names(cls), f"option of {what}")
    needed = [f.name for f in dataclasses.fields(cast("Any", cls)) if f.default is MISSING]
    if lacking := [name for name in needed if name not in value]:
        raise InputError(f"{what} lacks {', '.join(lacking)}; add that")
    return cls(**value)


def built_if_wanted(cls: type[Value], value: Any, what: str) -> Value | None:
    """`built`, or the default one for True; or None, for None and False."""
    if value is None or value is False:
        return None
    return built(cls, {} if value is True else value, what)
