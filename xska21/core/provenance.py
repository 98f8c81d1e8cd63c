"""The ``history`` attribute: one line for each call that made a result."""

import reprlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import xarray as xr

__version__ = version("xska21")


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 200

    def repr_instance(self, value: Any, level: int) -> str:
        if isinstance(value, xr.Dataset | xr.DataArray) or getattr(value, "size", 1) > 8:
            return f"<{type(value).__name__}>"
        if hasattr(value, "__name__"):
            return value.__name__
        return " ".join(super().repr_instance(value, level).split())


def with_history(
    result: xr.Dataset,
    source: xr.Dataset,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> xr.Dataset:
    """``result`` with the history of ``source``, and the call that led from one to the other."""
    brief = _Brief().repr
    arguments = [*map(brief, args), *(f"{key}={brief(value)}" for key, value in kwargs.items())]
    line = f"{name}({', '.join(arguments)}) [xska21 {__version__}]"
    earlier = source.attrs.get("history")
    return result.assign_attrs(history=f"{earlier}\n{line}" if earlier else line)
