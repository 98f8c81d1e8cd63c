"""Many small results merged into one, with few of them in memory at once."""

from collections.abc import Callable, Iterable
from typing import Any

from xska21.core.graph import Solution, solve

_AT_ONCE = 4


def fold(merge: Callable[..., Any], parts: Iterable[Solution]) -> Solution:
    """``merge(*parts)`` as a running total, in their order, so that it always rounds alike."""
    total, *rest = parts
    for start in range(0, len(rest), _AT_ONCE):
        total = solve(merge, total, *rest[start : start + _AT_ONCE])
    return total
