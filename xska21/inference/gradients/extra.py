"""The libraries of the ``ml`` extra, imported on first use."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from xska21.core.errors import InputError


def library(name: str) -> Any:
    """``jax`` or ``numpyro``, or a module of one."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise InputError('gradients need JAX and numpyro; run: pip install "xska21[ml]"') from None


def double_precision() -> AbstractContextManager[Any]:
    """JAX's 64-bit mode, in this thread and for this block alone."""
    return library("jax").enable_x64(True)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function`` in double precision, compiled for each first argument, and giving NumPy."""
    jax = library("jax")
    fast = jax.jit(function, static_argnums=0)

    def call(*args: Any) -> Any:
        with double_precision():
            return jax.tree.map(np.asarray, fast(*args))

    return call
