"""The cleanings that a comparison runs, each under a label of its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import field_names
from xska21.core.units import whole_number
from xska21.foregrounds import METHODS, Cleaner

#: A method's name, its name with its options, or the method itself.
Method: TypeAlias = str | tuple[str, Mapping[str, Any]] | Cleaner
#: A method, or a list of them to apply in turn.
Entry: TypeAlias = Method | list[Method]
Entries: TypeAlias = Method | Sequence[Entry] | Mapping[str, Entry] | None
Chain: TypeAlias = list[Cleaner]


def entrants(methods: Entries, n_modes: int | Sequence[int] | None) -> dict[str, Chain]:
    """The cleanings by label. Those that would share one are told apart by their options."""
    given: Any = [] if n_modes is None else np.ravel(n_modes)
    counts = [whole_number(count, "n_modes", least=0) for count in given]
    named = [
        (str(label or "+".join(METHODS.describe(method)["method"] for method in chain)), chain)
        for label, entry in _labelled(methods)
        for chain in _variants(entry if isinstance(entry, list) else [entry], counts)
    ]
    if not (named and all(chain for _, chain in named)):
        raise InputError("there is no method to compare; name one, or omit methods")
    labels = [
        _told_apart(name, chain, [rival for other, rival in named if other == name])
        for name, chain in named
    ]
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"{repeated[0]} is listed twice; give it once, or label each in a mapping")
    return {label: chain for label, (_, chain) in zip(labels, named, strict=True)}


def _has_options(method: Any) -> bool:
    return isinstance(method, tuple) and len(method) == 2 and isinstance(method[1], Mapping)


def _labelled(methods: Any) -> list[tuple[Any, Any]]:
    if isinstance(methods, Mapping):
        return list(methods.items())
    methods = METHODS if methods is None else methods
    is_one = isinstance(methods, str) or _has_options(methods) or not np.iterable(methods)
    return [(None, entry) for entry in ([methods] if is_one else methods)]


def _variants(methods: list[Any], counts: list[int]) -> list[Chain]:
    """One for each count of modes, if a named method takes that and has none of its own."""
    pairs: list[Any] = [method if _has_options(method) else (method, {}) for method in methods]
    plain = [METHODS.resolve(name, dict(options)) for name, options in pairs]
    takers = [
        number
        for number, (name, options) in enumerate(pairs)
        if isinstance(name, str) and "n_modes" in {*field_names(plain[number])} - {*options}
    ]
    return [
        [
            METHODS.resolve(name, dict(options, n_modes=count)) if n in takers else plain[n]
            for n, (name, options) in enumerate(pairs)
        ]
        for count in (counts if takers else ())
    ] or [plain]


def _told_apart(name: str, chain: Chain, namesakes: list[Chain]) -> str:
    own, *others = (
        {(n, k): str(v) for n, m in enumerate(each) for k, v in getattr(m, "__dict__", {}).items()}
        for each in (chain, *namesakes)
    )
    differing = [key for key in own if any(other.get(key) != own[key] for other in others)]
    return " ".join([name, *(f"{key[1]}={own[key]}" for key in differing)])
