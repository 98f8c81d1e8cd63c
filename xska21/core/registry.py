"""Methods by name, and as JSON, so that a result can say how to repeat it."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import xarray as xr
from dask.base import tokenize

from xska21.core.errors import InputError
from xska21.core.model import require_kind
from xska21.core.options import by_name

Method = TypeVar("Method")
Class = TypeVar("Class", bound=type)


class Registry(Generic[Method]):
    """The methods of one verb: frozen dataclasses that follow ``protocol``."""

    def __init__(self, verb: str, protocol: type) -> None:
        self._verb = verb
        self._protocol = protocol
        self._classes: dict[str, type] = {}
        self._met: dict[str, Method] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._classes))

    def __getitem__(self, name: str) -> type:
        return by_name(name, self._classes, "method")

    def register(self, name: str) -> Callable[[Class], Class]:
        """A class decorator that makes ``name`` shorthand for the class."""

        def add(cls: Class) -> Class:
            self._classes[name] = cls
            return cls

        return add

    def resolve(self, method: str | Method, options: dict[str, Any]) -> Method:
        """The method that a name or an instance stands for, with ``options`` set."""
        if not isinstance(method, str):
            if isinstance(method, type) or not isinstance(method, self._protocol) or options:
                raise InputError(
                    f"{self._verb} takes a method's name with its options, or an instance that "
                    f"follows {self._protocol.__name__} and holds its own"
                )
            return method
        cls = self[method]
        fields = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(options.keys() - set(fields)):
            raise InputError(f"{method} has no option {unknown[0]!r}; it takes {', '.join(fields)}")
        return cls(**options)

    def suited(self, method: str | Method, options: dict[str, Any], data: xr.Dataset) -> Method:
        """`resolve`, but a method that lists its ``kinds`` of data refuses any other."""
        found = self.resolve(method, options)
        if kinds := getattr(found, "kinds", None):
            require_kind(data, type(found).__name__, kinds)
        return found

    def chain(self, methods: Any, options: dict[str, Any], data: xr.Dataset) -> list[Method]:
        """One method, or a list of them to apply in turn, each `suited` to ``data``."""
        if not isinstance(methods, list | tuple):
            return [self.suited(methods, options, data)]
        if options or not methods:
            raise InputError(
                f"{self._verb} takes a list of one method or more, which hold their own options: "
                "give each as a name, or as an instance of its class"
            )
        return [self.suited(method, {}, data) for method in methods]

    def describe(self, method: Method) -> dict[str, Any]:
        """A record of ``method`` that JSON can hold."""
        name = next((name for name, cls in self._classes.items() if type(method) is cls), None)
        if name is not None:
            try:
                options = json.dumps(vars(method), default=np.generic.item)
                return {"method": name, "options": json.loads(options)}
            except TypeError:
                pass
        # A file must never name code to import, so other methods are kept in this process.
        token = tokenize(method)
        self._met[token] = method
        return {"method": type(method).__name__, "token": token}

    def recall(self, record: dict[str, Any]) -> Method:
        """The method that `describe` recorded."""
        if "token" not in record:
            return self.resolve(record["method"], record["options"])
        if record["token"] not in self._met:
            raise InputError(
                f"the method {record['method']} is not known to this process; "
                f"call {self._verb} with it again, or register its class"
            )
        return self._met[record["token"]]
