"""The libraries of the radio extra, kept off the network."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from xska21.core.celestial import offline
from xska21.core.errors import InputError

_FAULTS = (
    *(OSError, ValueError, LookupError, RuntimeError, TypeError, AttributeError),
    *(EOFError, tarfile.TarError),
)


def library(name: str) -> Any:
    """``pyuvdata`` or ``xarray_ms``."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise InputError(f'this format needs {name}; run: pip install "xska21[radio]"') from None


@contextmanager
def pyuvdata() -> Iterator[Any]:
    """The module, which meanwhile knows only of the sites that it lists itself."""
    from astropy.coordinates import EarthLocation

    module = library("pyuvdata")
    # astropy has no option by which to do without downloading its list.
    with offline(), patch.object(EarthLocation, "get_site_names", list):
        yield module


@contextmanager
def blaming(what: Path | str, fault: str = "is truncated or damaged") -> Iterator[None]:
    """What goes wrong is put down to the input."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except _FAULTS as error:
        cause = " ".join(str(error).split()).split(". ")[0].rstrip(".")
        raise InputError(f"{what} {fault} ({cause})") from error
