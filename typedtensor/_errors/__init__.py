"""The errors that the library raises."""

from functools import cache
from typing import Any, Final, TypeVar, cast

from .tracebacks import Brief

E = TypeVar("E", bound=Exception)

_PACKAGE: Final = __name__.partition(".")[0]

_VARIANTS: Final[dict[str, type[Exception]]] = {}
"""The library's private errors, each of which is a public one and a built-in one at once."""


class TypedTensorError(Brief):
    """The base of every error that typedtensor defines."""

    __module__ = _PACKAGE

    def __init_subclass__(cls) -> None:
        """A traceback names the class that a user can import and catch."""
        if not cls.__module__.startswith(f"{_PACKAGE}."):
            return
        if cls.__module__ == __name__ and cls.__bases__[0] is TypedTensorError:
            cls.__module__ = _PACKAGE
        else:
            _VARIANTS[f"{cls.__module__}:{cls.__name__}"] = cls
            public = cls.__bases__[0]
            cls.__module__, cls.__qualname__ = public.__module__, public.__qualname__

    def __reduce__(self) -> str | tuple[Any, ...]:
        for key, variant in _VARIANTS.items():
            if type(self) is variant:
                return _variant, (key, self.args), vars(self)
        return super().__reduce__()


def _variant(key: str, args: tuple[Any, ...]) -> Exception:
    __import__(key.partition(":")[0])
    return _VARIANTS[key](*args)


def brief(kind: type[E], message: str) -> E:
    """A built-in error, shown under its own name, that is also a `TypedTensorError`."""
    given: Any = kind
    return cast(E, (given if issubclass(given, Brief) else _made_brief(given))(message))


@cache
def _made_brief(kind: type) -> type:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return brief, (kind, *error.args), vars(error)

    members = {"__module__": kind.__module__, "__reduce__": reduce}
    return type(kind.__name__, (TypedTensorError, kind), members)


class ShapeError(TypedTensorError, ValueError):
    """Sizes, ranks or axes do not fit."""


class AxisError(ShapeError, IndexError):
    """An axis does not exist. As in NumPy, `except IndexError` catches it too."""


class DTypeError(TypedTensorError, TypeError):
    """Dtypes are mixed, or an op does not take this dtype."""


class TapeError(TypedTensorError):
    """A gradient is absent, or would be dropped without a `detach()`."""


class DeviceError(TypedTensorError):
    """Devices are mixed, or a device is not available."""


class CheckpointError(TypedTensorError):
    """A checkpoint cannot be read or written, or does not fit the model."""


class ConfigError(TypedTensorError, ValueError):
    """A setting is missing or outside its range."""


class VarStoreError(TypedTensorError):
    """A variable's name is taken, malformed or absent."""


class WorkerError(TypedTensorError):
    """A process that reads batches has died, or has failed in a way that cannot be passed on."""


class GraphError(TypedTensorError):
    """A lazy or compiled computation is used in a way that it cannot follow."""


def printable(line: str) -> str:
    """A file chooses its names, and must not send control codes to the terminal with them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
