"""Dicts, as their pairs in order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ..running import unsettling
from ..values.joining import any_one, either, is_fixed, one_of, same
from ..values.objects import (
    ANYTHING,
    ITEMS,
    MISSING,
    Arguments,
    Choice,
    Class,
    DictValue,
    Instance,
    Repeat,
    Value,
)
from ..values.sequences import ANY_PAIRS, Items, mapped

if TYPE_CHECKING:
    from ..interpreter import Interpreter

FACTORY: Final = ("factory",)
"""The cell of what makes a `defaultdict`'s missing items."""
MODULE: Final = ("module",)
"""The cell of the scope whose names `globals()` has given."""


def _is_constant(key: Value) -> bool:
    if type(key) is tuple:
        return all(map(_is_constant, key))
    return isinstance(key, str | int | float | Instance | Class | None)


def pairs_of(m: Interpreter, holder: DictValue) -> Items:
    return mapped(
        m.contents(holder), lambda x: x if is_fixed(x) and len(x) == 2 else (ANYTHING,) * 2
    )


def has_known_keys(pairs: Items) -> bool:
    return is_fixed(pairs) and all(_is_constant(key) for key, _ in pairs)


def look_up(m: Interpreter, holder: DictValue, key: Value, default: Value = MISSING) -> Value:
    """What it may hold under the key. Without a default, it is taken to have the key."""
    if type(key) is Choice:
        return m.each([key], lambda option: look_up(m, holder, option, default))
    found: list[Value] = []
    for pair in reversed(pairs_of(m, holder)):
        other, value = any_one([pair]) if type(pair) is Repeat else pair
        if type(pair) is tuple and _is_constant(key) and same(other, key):
            return one_of([*found, value]) if found else value
        if not _is_constant(key) or not _is_constant(other) or other == key:
            found.append(value)
    if default is not MISSING and not found:
        return default
    return either(one_of(found), default)


def item(m: Interpreter, holder: DictValue, key: Value) -> Value:
    """`holder[key]`, which a `defaultdict` makes if it is missing."""
    if (factory := holder.cells.get(FACTORY)) is not None:
        if not _is_constant(key) or not has_known_keys(pairs := pairs_of(m, holder)):
            m.write(holder, ITEMS, ANY_PAIRS)
        elif not any(same(other, key) for other, _ in pairs):
            store(m, holder, key, m.call(factory, Arguments()))
    return look_up(m, holder, key)


def _rebind(m: Interpreter, holder: DictValue, key: Value, value: Value) -> None:
    if (module := holder.cells.get(MODULE)) is not None and type(key) is str:
        m.write(module, key, value)
    elif module is not None:
        unsettling.forget_settings(m, module)


def store(m: Interpreter, holder: DictValue, key: Value, value: Value) -> None:
    _rebind(m, holder, key, value)
    pairs = pairs_of(m, holder)
    for at, pair in enumerate(pairs if _is_constant(key) else ()):
        if type(pair) is tuple and same(pair[0], key) and has_known_keys(pairs[at:]):
            return m.write(holder, ITEMS, (*pairs[:at], (key, value), *pairs[at + 1 :]))
    is_new = _is_constant(key) or not pairs
    m.write(holder, ITEMS, (*pairs, (key, value) if is_new else Repeat(((key, value),))))


def remove(m: Interpreter, holder: DictValue, key: Value) -> None:
    pairs = pairs_of(m, holder)
    if _is_constant(key):
        m.write(holder, ITEMS, tuple(x for x in pairs if type(x) is Repeat or not same(x[0], key)))
    elif pairs:
        m.write(holder, ITEMS, (Repeat((any_one(pairs),)),))


def update(m: Interpreter, holder: DictValue, source: Value) -> None:
    """From a dict, or from pairs."""
    if type(source) is Choice:
        return m.each([m.present(source)], lambda option: update(m, holder, option))  # type: ignore[no-any-return]
    for pair in pairs_of(m, source) if type(source) is DictValue else m.items(source):
        if type(pair) is Repeat:
            _rebind(m, holder, ANYTHING, ANYTHING)
            each = any_one([pair])
            more = (
                (Repeat((each,), pair.count),) if is_fixed(each) and len(each) == 2 else ANY_PAIRS
            )
            m.write(holder, ITEMS, m.contents(holder) + more)
        else:
            parts = m.items(pair)
            store(m, holder, *(parts if is_fixed(parts) and len(parts) == 2 else (ANYTHING,) * 2))


def as_named(m: Interpreter, value: Value) -> tuple[dict[str, Value], bool]:
    """What `**value` passes, and whether it may pass more."""
    if type(value) is not DictValue:
        return {}, True
    pairs = pairs_of(m, value)
    keys = [pair[0] for pair in pairs if type(pair) is tuple and type(pair[0]) is str]
    return {key: look_up(m, value, key) for key in keys}, len(keys) < len(pairs)
