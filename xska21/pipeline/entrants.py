"""The methods that a comparison runs, each under a label of its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import field_names
from xska21.core.units import whole_number
from xska21.foregrounds import METHODS, Cleaner

#: A method's name, its name with its options, or the method itself.
Entry: TypeAlias = str | tuple[str, Mapping[str, Any]] | Cleaner
Entries: TypeAlias = Entry | Sequence[Entry] | Mapping[str, Entry] | None


def entrants(methods: Entries, n_modes: int | Sequence[int] | None) -> dict[str, Cleaner]:
    """The methods by label. Those that would share one are told apart by their options."""
    counts = [] if n_modes is None else list(n_modes) if np.ndim(n_modes) else [n_modes]  # type: ignore[arg-type]
    counts = [whole_number(count, "n_modes", least=0) for count in counts]
    named = [
        (str(label or METHODS.describe(method)["method"]), method)
        for label, entry in _labelled(methods)
        for method in _variants(entry, counts)
    ]
    if not named:
        raise InputError("there is no method to compare; name one, or omit methods")
    labels = [
        _told_apart(name, method, [rival for other, rival in named if other == name])
        for name, method in named
    ]
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"{repeated[0]} is listed twice; give it once, or label each in a mapping")
    return {label: method for label, (_, method) in zip(labels, named, strict=True)}


def _has_options(entry: Any) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Mapping)


def _labelled(methods: Any) -> list[tuple[Any, Entry]]:
    if isinstance(methods, Mapping):
        return list(methods.items())
    methods = METHODS if methods is None else methods
    is_one = isinstance(methods, str) or _has_options(methods) or not np.iterable(methods)
    return [(None, entry) for entry in ([methods] if is_one else methods)]


def _variants(entry: Any, counts: Sequence[Any]) -> list[Cleaner]:
    """A named method once for each count of modes, if it takes one and has none of its own."""
    name, options = entry if _has_options(entry) else (entry, {})
    method = METHODS.resolve(name, dict(options))
    if not (counts and isinstance(name, str)) or "n_modes" not in {*field_names(method)} - {
        *options
    }:
        return [method]
    return [METHODS.resolve(name, {**options, "n_modes": count}) for count in counts]


def _told_apart(name: str, method: Cleaner, namesakes: list[Cleaner]) -> str:
    own, *others = (getattr(each, "__dict__", {}) for each in (method, *namesakes))
    differing = [key for key in own if any(repr(o.get(key)) != repr(own[key]) for o in others)]
    return " ".join([name, *(f"{key}={own[key]}" for key in differing)])
