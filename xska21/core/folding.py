"""Many small results merged into one, with few of them in memory at once."""

from collections.abc import Callable, Iterable
from typing import Any

from xska21.core.graph import Solution, solve

_AT_ONCE = 4


def fold(merge: Callable[..., Any], parts: Iterable[Solution]) -> Solution:
    """``merge(*parts)`` in a tree that depends only on their order, and so always rounds alike."""
    level = list(parts)
    while len(level) > 1:
        level = [solve(merge, *level[i : i + _AT_ONCE]) for i in range(0, len(level), _AT_ONCE)]
    return level[0]
