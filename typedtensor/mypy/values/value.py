"""What an expression can be known to be: a tensor, a size, a literal, or a tuple of those."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from ..._shapes.dims import UNKNOWN, Dim, Polynomial, Unknown
from .static import Marker, Run, Static, merged, surely_distinct

if TYPE_CHECKING:
    from mypy.types import Instance

Value: TypeAlias = Any
"""A `Static`, a size, a Python literal, a `Span`, a tuple of values, or one of the classes here."""

LONGEST_TUPLE: Final = 256


@dataclass(frozen=True)
class Opaque:
    """A value that no rule can take."""

    name: str


ANYTHING: Final = Opaque("of type Any")
SOME_FLOAT: Final = Opaque("a float")
NUMPY_FLOAT: Final = Opaque("a float of NumPy's")
SOMETHING_ELSE: Final = Opaque("of another type")


@dataclass(frozen=True)
class LayerValue(Opaque):
    """A module. In a list it keeps its own type, where mypy has one for all the items."""

    type: Instance


@dataclass(frozen=True)
class Either:
    """One of several values. After a loop, one of them is only what it was before the loop."""

    options: tuple[Value, ...]
    is_after_loop: bool = False

    @property
    def must_all_fit(self) -> bool:
        return not self.is_after_loop and surely_distinct(tensors_in(self))


@dataclass(frozen=True)
class Many:
    """In a tuple, like items whose count is not a number."""

    item: Value
    count: Dim = UNKNOWN


@dataclass(frozen=True)
class DTypeValue:
    """A dtype that is passed as an argument."""

    marker: Marker


def is_dim(value: Value) -> bool:
    return type(value) in (int, Polynomial, Unknown)


def is_float(value: Value) -> bool:
    return isinstance(value, float) or value is SOME_FLOAT or value is NUMPY_FLOAT


def is_fixed(value: Value) -> bool:
    """Whether it is a tuple of known length."""
    return isinstance(value, tuple) and not any(isinstance(item, (Many, Run)) for item in value)


def tensors_in(value: Value) -> list[Static]:
    """The tensors that the value may be."""
    options = value.options if isinstance(value, Either) else (value,)
    return [option for option in options if isinstance(option, Static)]


def tensor_of(value: Value) -> Static:
    """What holds of it as a tensor."""
    options = tensors_in(value)
    return merged(options) if options else Static()


def either(options: list[Value]) -> Value:
    """A union's value. A tensor that may be absent is checked as if it were there."""
    if any(isinstance(option, Static) for option in options):
        options = [option for option in options if option is not None]
    if ANYTHING in options:
        options = [Static() if option is ANYTHING else option for option in options]
        return Either(tuple(options)) if len(tensors_in(Either(tuple(options)))) > 1 else ANYTHING
    distinct = tuple(dict.fromkeys(options))
    if len(distinct) == 1:
        return distinct[0]
    return UNKNOWN if all(map(is_dim, distinct)) else Either(distinct)


def spread(value: Value) -> tuple[Value, ...]:
    """The items that `*value` gives."""
    if isinstance(value, Static) and value.shape and not isinstance(value.shape[0], Run):
        return (Many(replace(value, shape=value.shape[1:]), value.shape[0]),)
    return value if isinstance(value, tuple) else (Many(ANYTHING),)


def length(value: Value) -> Dim:
    """How many items `*value` gives."""
    total: Dim = 0
    for item in spread(value):
        total += item.count if isinstance(item, Many) else UNKNOWN if isinstance(item, Run) else 1
    return total


def repeated(items: tuple[Value, ...], count: Dim) -> tuple[Value, ...]:
    """`items * count`. Where that is too long to spell out, each item is kept with its likes."""
    items = tuple(map(_at_any_time, items))
    if isinstance(count, int) and count * len(items) <= LONGEST_TUPLE:
        return items * count
    if any(isinstance(item, Run) for item in items):
        return (Many(UNKNOWN),)
    return tuple(
        Many(item.item, item.count * count) if isinstance(item, Many) else Many(item, count)
        for item in items
    )


def _at_any_time(item: Value) -> Value:
    """A loop's union has each of its members in turn."""
    is_union = isinstance(item, Either) and len(tensors_in(item)) == len(item.options)
    return merged(item.options) if is_union else item
