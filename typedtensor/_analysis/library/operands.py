"""Values in the form in which a rule takes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Final

from ..._shapes.dims import Polynomial, Unknown
from ..._shapes.indexing import Span
from ..hints.reading import DTYPE_NAMES
from ..values.conditions import Condition, is_zero
from ..values.objects import (
    ANYTHING,
    DIMS,
    ITEMS,
    Choice,
    Class,
    DTypeValue,
    Instance,
    ListValue,
    Opaque,
    Ratio,
    Repeat,
    Value,
    inside,
)
from ..values.tensors import NO_TAPE, Array, Run, Static, in_full
from .probing import Either

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_AS_THEY_ARE: Final = frozenset(
    (
        *(Static, int, Polynomial, Unknown, bool, float, str, type(None), type(...)),
        *(DTypeValue, Ratio, Span, Run, Either),
    )
)


def key_of(values: Iterable[Value]) -> tuple[object, ...] | None:
    """It is equal only for values that no op tells apart, as it does `1` from `True`.

    There is none for values that have yet to be frozen, or that hold a choice.
    """
    key: list[object] = []
    for value in values:
        kind = type(value)
        if kind is Static:
            key.append(in_full(value))
        elif kind is int:
            key.append(value)
        elif kind is tuple or kind is Repeat:
            items = value if kind is tuple else (*value.items, value.count)
            if (inner := items if DIMS.issuperset(map(type, items)) else key_of(items)) is None:
                return None
            key += kind, inner
        elif kind in _AS_THEY_ARE or (isinstance(value, Opaque) and not _is_a_flag(value)):
            key += kind, value
        else:
            return None
    return tuple(key)


def frozen(m: Interpreter, value: Value, depth: int = 0) -> Value:
    """The value as a rule takes it: with a tuple for each list, and nothing that can change."""
    if depth > 8:
        return ANYTHING
    if type(value) in _AS_THEY_ARE or type(value := m.resolved(value)) in _AS_THEY_ARE:
        return value
    if type(value) is tuple and _AS_THEY_ARE.issuperset(map(type, value)):
        return value
    if isinstance(value, ListValue):
        return frozen(m, m.read(value, ITEMS, ()), depth + 1)
    if isinstance(value, Instance) and value.cls.is_named_tuple:
        return frozen(m, m.items(value), depth + 1)
    if isinstance(value, tuple):
        return tuple([frozen(m, item, depth + 1) for item in value])
    if isinstance(value, Repeat):
        return Repeat(frozen(m, value.items, depth), value.count)
    if isinstance(value, Choice):
        return Choice(value.condition, frozen(m, value.yes, depth), frozen(m, value.no, depth))
    if isinstance(value, Array):
        return Static(value.shape, NO_TAPE, value.dtype)
    if isinstance(value, Class) and value.is_library and value.name in DTYPE_NAMES:
        return DTypeValue(value.name)
    if not isinstance(value, Opaque):
        return ANYTHING
    if _is_a_flag(value) and isinstance(is_false := is_zero(value.size), Condition):
        return m.resolved(Choice(is_false, False, True))
    return value


def _is_a_flag(value: Opaque) -> bool:
    return value.kind == "bool" and type(value.size) is Polynomial


def for_each_option(m: Interpreter, values: Value, work: Callable[[Value], Value]) -> Value:
    """`work(values)` for each way of taking the choices in a frozen value."""
    if (choice := _first_choice(values)) is None:
        return work(values)
    return m.each([choice], lambda x: for_each_option(m, _with(values, choice, x), work))


def _first_choice(value: Value) -> Choice | None:
    if type(value) is Choice:
        return value
    for part in inside(value) or ():
        if type(part) not in _AS_THEY_ARE and (choice := _first_choice(part)) is not None:
            return choice
    return None


def _with(value: Value, choice: Choice, option: Value) -> Value:
    if type(value) is tuple:
        return tuple(_with(item, choice, option) for item in value)
    if type(value) is Repeat:
        return Repeat(_with(value.items, choice, option), value.count)
    return option if value is choice else value
