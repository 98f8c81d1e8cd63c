"""Covariance kernels along frequency, with their sums and products."""

import ast
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Switch, by_name, field_names, require_known
from xska21.core.units import in_units

#: A number to hold; the least and the most to try; or None, to leave it to the data.
Setting: TypeAlias = Any

# Half a band of more lengths than this takes too many terms of an RBF's series.
_LONGEST_SERIES = 10.0
_LOG_LEAST_TERM = math.log(1e-26)
_DEEPEST_DECAY = 80.0
_ORDERS = (0.5, 1.5, 2.5)


def setting(unit: str = "", above: float = 0.0) -> Callable[[Any, str], Setting]:
    """The check of an option that is a `Setting`."""

    def check(value: Any, name: str) -> Setting:
        if value is None:
            return None
        is_pair = isinstance(value, tuple | list) or np.ndim(value) == 1
        found = Number(unit, above=above, pair=is_pair)(value, name)
        if is_pair and found[0] >= found[1]:
            raise InputError(f"the limits of {name} must rise from the least to the most")
        return found

    return check


Variance: TypeAlias = Annotated[Setting, setting()]
Length: TypeAlias = Annotated[Setting, setting("Hz")]


@dataclass(frozen=True)
class Covariance:
    """``dense + root @ root.T``. A root keeps digits that a bright, smooth matrix would lose."""

    root: np.ndarray
    dense: np.ndarray | None = None

    @classmethod
    def of(cls, dense: np.ndarray) -> "Covariance":
        """One that has no root."""
        return cls(dense[:, :0], dense)

    def matrix(self) -> np.ndarray:
        """The whole, as one matrix."""
        return self.root @ self.root.T + (0.0 if self.dense is None else self.dense)

    def __add__(self, other: "Covariance") -> "Covariance":
        parts = [part.dense for part in (self, other) if part.dense is not None]
        dense = sum(parts[1:], parts[0]) if parts else None
        root = np.concatenate([self.root, other.root], axis=1) if other.root.size else self.root
        return Covariance(root, dense)

    def __mul__(self, other: "Covariance") -> "Covariance":
        root = (self.root[:, :, None] * other.root[:, None]).reshape(len(self.root), -1)
        product = Covariance(root)
        if self.dense is not None:
            product += Covariance.of(self.dense * other.matrix())
        if other.dense is not None and self.root.size:
            product += Covariance.of(other.dense * (self.root @ self.root.T))
        return product


@dataclass(frozen=True)
class Kernel(Model):
    """A covariance between channels. ``+`` and ``*`` join kernels, and functions f(ν₁, ν₂).

    Each ``variance``, ``length`` or ``index`` is a number to hold, a pair of limits to fit it
    within, or None to fit it freely. A variance is in the square of the data's unit.
    """

    def __add__(self, other: Any) -> "Kernel":
        return Sum((*self.terms(), *as_kernel(other).terms()))

    def __radd__(self, other: Any) -> "Kernel":
        return as_kernel(other) + self

    def __mul__(self, other: Any) -> "Kernel":
        return Product(self, as_kernel(other))

    def __rmul__(self, other: Any) -> "Kernel":
        return as_kernel(other) * self

    def __call__(self, frequency: Any) -> np.ndarray:
        """The matrix at ``frequency``, in Hz, of a kernel that has nothing left to fit."""
        settings = self.settings()
        if free := [name for name, value in settings if not isinstance(value, float)]:
            raise InputError(f"the kernel's {free[0]} is not set; give it a number")
        rising, places = np.unique(in_units(frequency, "Hz", "frequency"), return_inverse=True)
        return self.at(rising, (value for _, value in settings)).matrix()[np.ix_(places, places)]

    def __str__(self) -> str:
        given = ((f, getattr(self, f.name)) for f in dataclasses.fields(self))
        options = [f"{f.name}={value!r}" for f, value in given if value != f.default]
        return f"{type(self).__name__}({', '.join(options)})"

    def terms(self) -> tuple["Kernel", ...]:
        """The kernels of which this is the sum."""
        return (self,)

    def settings(self) -> list[tuple[str, Setting]]:
        """The name and the setting of each number that `at` takes."""
        names = [name for name in ("variance", "length", "index") if hasattr(self, name)]
        return [(name, getattr(self, name)) for name in names]

    def is_unscaled(self) -> bool:
        """Whether a variance is left wholly to the data."""
        return ("variance", None) in self.settings()

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """At rising ``frequency``, with the next of ``values`` in place of each setting."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Stationary(Kernel):
    _: KW_ONLY
    variance: Variance = None
    length: Length = None
    logarithmic: Switch = False

    def _positions(self, frequency: np.ndarray, length: float) -> np.ndarray:
        """In lengths from the middle of the band."""
        middle = _middle(frequency)
        along = middle * np.log(frequency / middle) if self.logarithmic else frequency
        return (along - (along[0] + along[-1]) / 2) / length


@dataclass(frozen=True)
class RBF(_Stationary):
    """``variance`` × exp(−s² / 2), where s = Δν / ``length``.

    With ``logarithmic``, Δν is Δ ln ν times the band's geometric middle.
    """

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """The covariance, with the next of ``values`` in place of each setting."""
        variance, x = next(values), self._positions(frequency, next(values))
        if (half := max(float(x[-1]), 1e-30)) > _LONGEST_SERIES:
            return Covariance.of(_decayed(variance, (x[:, None] - x) ** 2 / 2))
        # exp(−(x − y)² / 2) = exp(−x² / 2) exp(−y² / 2) Σ (xy)ⁿ / n!
        order, size = 0, -(half**2)
        while order < half**2 or size > _LOG_LEAST_TERM:
            order += 1
            size += math.log(half**2 / order)
        steps = np.empty((order + 1, len(x)))
        steps[0] = math.sqrt(variance) * np.exp(-0.5 * x * x)
        np.divide(x, np.sqrt(np.arange(1, order + 1))[:, None], out=steps[1:])
        return Covariance(steps.cumprod(axis=0).T)


@dataclass(frozen=True)
class Matern(_Stationary):
    """The Matérn kernel of ``order`` 0.5, 1.5 or 2.5, with the options of `RBF`."""

    order: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.order, float) or self.order not in _ORDERS:
            raise InputError(f"a Matern kernel's order is 0.5, 1.5 or 2.5, not {self.order!r}")

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """The covariance, with the next of ``values`` in place of each setting."""
        variance, x = next(values), self._positions(frequency, next(values))
        x *= math.sqrt(2 * self.order)
        lag = np.abs(x[:, None] - x)
        matrix = _decayed(variance, lag)
        if self.order > 1:
            matrix *= 1 + (lag if self.order < 2 else lag + lag**2 / 3)
        return Covariance.of(matrix)


@dataclass(frozen=True)
class Exponential(Matern):
    """``variance`` × exp(−Δν / ``length``), with the options of `RBF`."""

    order: float = dataclasses.field(default=0.5, init=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class SpectralIndex(Kernel):
    """``variance`` × (ν₁ν₂ / ν₀²) to the power ``index``, ν₀ being the band's geometric middle.

    Alone it is one spectral shape. As a factor, it lets another kernel's rms follow a power law.
    """

    variance: Variance = None
    index: Annotated[Setting, setting(above=-math.inf)] = None

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """The covariance, with the next of ``values`` in place of each setting."""
        rms = math.sqrt(next(values))
        return Covariance(rms * (frequency[:, None] / _middle(frequency)) ** next(values))


@dataclass(frozen=True)
class Custom(Kernel):
    """``variance`` × ``function(ν₁, ν₂, **parameters)``, for a column and a row of Hz.

    Each of ``parameters`` is a number, or a pair of limits to fit it within.
    """

    function: Callable[..., Any]
    parameters: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    _: KW_ONLY
    variance: Variance = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function) or any(v is None for v in self.parameters.values()):
            raise InputError("Custom takes a function, and a number or limits for each parameter")
        check = setting(above=-math.inf)
        self._set("parameters", {k: check(value, k) for k, value in self.parameters.items()})

    def settings(self) -> list[tuple[str, Setting]]:
        """The name and the setting of each number that `at` takes."""
        return [*super().settings(), *self.parameters.items()]

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """The covariance, with the next of ``values`` in place of each setting."""
        variance, options = next(values), {name: next(values) for name in self.parameters}
        matrix = np.asarray(self.function(frequency[:, None], frequency[None], **options), float)
        sound = matrix.shape == (len(frequency),) * 2 and np.isfinite(matrix).all()
        if not sound or not np.allclose(matrix, matrix.T, atol=1e-12 * np.abs(matrix).max()):
            raise InputError(
                "a kernel's function did not give a finite, symmetric matrix; "
                "make it take a column and a row of frequencies"
            )
        return Covariance.of(variance * matrix)


@dataclass(frozen=True)
class Sum(Kernel):
    """What ``+`` makes."""

    parts: tuple[Kernel, ...]

    def __str__(self) -> str:
        return " + ".join(map(str, self.parts))

    def terms(self) -> tuple[Kernel, ...]:
        """The kernels of which this is the sum."""
        return self.parts

    def settings(self) -> list[tuple[str, Setting]]:
        """The name and the setting of each number that `at` takes."""
        return [item for part in self.parts for item in part.settings()]

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """The covariance, with the next of ``values`` in place of each setting."""
        first, *rest = (part.at(frequency, values) for part in self.parts)
        return sum(rest, first)


@dataclass(frozen=True)
class Product(Kernel):
    """What ``*`` makes. One variance is enough for it, so one that is left open becomes 1."""

    first: Kernel
    second: Kernel

    def __post_init__(self) -> None:
        for name in ("second", "first"):
            if getattr(getattr(self, name), "variance", 1.0) is None:
                other = self.first if name == "second" else self.second
                if getattr(other, "variance", None) != 1.0:
                    self._set(name, dataclasses.replace(getattr(self, name), variance=1.0))
                return

    def __str__(self) -> str:
        parts = (self.first, self.second)
        return " * ".join(f"({part})" if isinstance(part, Sum) else str(part) for part in parts)

    def settings(self) -> list[tuple[str, Setting]]:
        """The name and the setting of each number that `at` takes."""
        return [*self.first.settings(), *self.second.settings()]

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        """The covariance, with the next of ``values`` in place of each setting."""
        return self.first.at(frequency, values) * self.second.at(frequency, values)


_NAMED = {cls.__name__.lower(): cls for cls in (RBF, Matern, Exponential, SpectralIndex)}


def as_kernel(given: Any) -> Kernel:
    """From a kernel, a function f(ν₁, ν₂), or text such as ``"rbf + matern(length='3 MHz')"``."""
    if isinstance(given, Kernel):
        return given
    if isinstance(given, str):
        try:
            return _from_syntax(ast.parse(given.strip(), mode="eval").body)
        except InputError:
            raise
        except (SyntaxError, ValueError, TypeError):
            pass
    elif callable(given) and not isinstance(given, type):
        return Custom(given)
    raise InputError(
        f"{given!r} is not a kernel; give a function, or a sum or product such as "
        "\"rbf + matern(1.5, length='3 MHz')\""
    )


def as_text(kernel: Kernel) -> str | Kernel:
    """The text that `as_kernel` reads as ``kernel``; or itself, if it has none."""
    try:
        return str(kernel) if as_kernel(str(kernel)) == kernel else kernel
    except InputError:
        return kernel


def _from_syntax(node: ast.expr) -> Kernel:
    """Text is only read, never run."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _from_syntax(left) + _from_syntax(right)
        case ast.BinOp(left, ast.Mult(), right):
            return _from_syntax(left) * _from_syntax(right)
        case ast.Name(name):
            return by_name(name, _NAMED, "kernel")()
        case ast.Call(ast.Name(name), args, keywords):
            cls = by_name(name, _NAMED, "kernel")
            options = {str(item.arg): ast.literal_eval(item.value) for item in keywords}
            require_known(options, field_names(cls), f"option of {name}")
            return cls(*map(ast.literal_eval, args), **options)
    raise ValueError


def _middle(frequency: np.ndarray) -> float:
    return math.sqrt(frequency[0] * frequency[-1])


def _decayed(variance: float, exponent: np.ndarray) -> np.ndarray:
    """``variance`` × exp(−exponent), kept clear of subnormal numbers, whose arithmetic is slow."""
    if exponent[0, -1] > _DEEPEST_DECAY:
        exponent = np.minimum(exponent, _DEEPEST_DECAY)
    return np.exp(math.log(variance) - exponent)
