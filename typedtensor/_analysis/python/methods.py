"""The methods of lists, dicts and texts."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from ..._shapes.dims import UNKNOWN
from ..running import unsettling
from ..syntax import written
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    ITEMS,
    MISSING,
    SOME_STR,
    Arguments,
    DictValue,
    Instance,
    ListValue,
    Native,
    Opaque,
    Repeat,
    Value,
    empty_class,
)
from ..values.sequences import LONGEST, Items, backwards, length, mapped
from . import containers, dicts

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Method = Callable[[Any, "Interpreter", Arguments], Value]

_PLAIN_FORMAT: Final = re.compile(r"([^{}]|\{\w*(:0?\dd?)?\})*")
_OF_TEXTS: Final = frozenset(
    """lower upper title capitalize strip lstrip rstrip split rsplit partition rpartition replace
    join count find startswith endswith removeprefix removesuffix isdigit isalpha""".split()  # noqa: SIM905
)
_KINDS: Final[dict[str, Any]] = {
    **dict.fromkeys(("lower", "upper", "strip"), "str"),
    **dict.fromkeys(("startswith", "endswith"), "bool"),
}
_LONGEST_TEXT: Final = 10_000


def method_of(holder: Value, name: str) -> Value:
    """`MISSING` for one that is not followed and changes nothing."""
    if type(holder) is str and name in _OF_TEXTS:
        return Native(partial(_of_text, getattr(holder, name)))
    if type(holder) is Opaque and holder.kind == "str" and name in _KINDS:
        return Native(partial(_of_some_text, holder, name))
    if type(holder) in (str, int) and name == "value":  # Such an enum's members are their values.
        return holder
    if type(holder) is int and name == "bit_length":
        return Native(lambda m, given: holder.bit_length())
    if type(holder) is str and name == "format":
        return Native(partial(_formatted, holder))
    if type(holder) in (tuple, ListValue) and name in ("index", "count"):
        return Native(partial(_position if name == "index" else _count, holder))
    if type(holder) is ListValue and name in ("add", "appendleft", "extendleft"):
        return Native(partial(_add_anywhere, holder, name))
    if type(holder) is ListValue:
        return Native(partial(_OF_LISTS.get(name, _shuffle), holder))
    if type(holder) is DictValue:
        return Native(partial(_OF_DICTS.get(name, _shuffle), holder))
    return MISSING


def namespace_of(m: Interpreter, instance: Instance) -> Value:
    """`vars(instance)`. If it is there to be changed, the attributes are no longer known."""
    text = m.frame.scope.source.lines[m.frame.node.lineno - 1]
    if "__dict__.update(" in text:
        proxy = Instance(empty_class("dict"))
        proxy.cells["update"] = Native(partial(_set_attributes, instance))
        return proxy
    if any(f"{end}{use}" in text for end in ("__dict__", ")") for use in (".update(", "[")):
        unsettling.open_up(m, instance)
        return ANYTHING
    return DictValue(
        tuple((name, x) for name, x in instance.cells.items() if isinstance(name, str))
    )


def _set_attributes(instance: Instance, m: Interpreter, given: Arguments) -> None:
    pairs = DictValue(())
    update(pairs, m, given)
    named, is_open = dicts.as_named(m, pairs)
    if is_open:
        unsettling.open_up(m, instance)
    for name, value in named.items():
        m.write(instance, name, value)


def _of_text(method: Callable[..., Any], m: Interpreter, given: Arguments) -> Value:
    values = [m.items(x) if type(x) is ListValue else x for x in given.positional]
    parts = [part for x in values for part in (x if type(x) is tuple else [x])]
    if given.named or not all(type(x) in (str, int) for x in parts):
        return ANYTHING
    try:
        result = method(*values)
    except (TypeError, ValueError, OverflowError):
        return ANYTHING
    if isinstance(result, str) and len(result) > _LONGEST_TEXT:
        return SOME_STR
    return ListValue(tuple(result)) if isinstance(result, list) else result


def _of_some_text(text: Opaque, name: str, m: Interpreter, given: Arguments) -> Value:
    """The same question about the same text has the same answer."""
    if not all(type(x) is str for x in given.positional):
        return Opaque(_KINDS[name])
    return Opaque(_KINDS[name], m.derived(written(m.frame.node), text.size, name, given.positional))


def _formatted(text: str, m: Interpreter, given: Arguments) -> Value:
    values = (*given.positional, *given.named.values())
    if _PLAIN_FORMAT.fullmatch(text) and all(type(x) in (str, int) for x in values):
        with suppress(LookupError, ValueError):
            return text.format(*given.positional, **given.named)
    return SOME_STR


def _position(holder: Value, m: Interpreter, given: Arguments) -> Value:
    items, wanted = m.items(holder), given.positional
    is_known = len(wanted) == 1 and all(type(x) in (str, int) for x in (*items, *wanted))
    return items.index(wanted[0]) if is_known and wanted[0] in items else UNKNOWN


def in_order(m: Interpreter, source: Value, options: dict[str, Value]) -> Items:
    """`sorted(source, **options)`"""
    items = containers.members_of(m, source) if type(source) is ListValue else m.items(source)
    key, is_reversed = options.get("key"), options.get("reverse", False)
    keys = [x[0] if type(x) is tuple and x else x for x in items]  # A dict's pairs go by key.
    is_known = keys == list(items) or len(set(keys)) == len(keys)
    if key is not None:
        is_known = is_fixed(items) and len(items) <= LONGEST
        keys = [m.call(key, Arguments((x,))) for x in items] if is_known else []
    is_known &= set(map(type, keys)) <= {int, float} or set(map(type, keys)) == {str}
    if not is_known or type(is_reversed) is not bool:
        return (Repeat((any_one(items),), length(items)),)
    places = sorted(range(len(items)), key=keys.__getitem__, reverse=is_reversed)
    return tuple(items[at] for at in places)


def _sort(holder: ListValue, m: Interpreter, given: Arguments) -> None:
    items = in_order(m, holder, given.named)
    containers.change(m, holder, lambda _: items)


def _remove(holder: ListValue, m: Interpreter, given: Arguments) -> None:
    containers.delete(m, holder, _position(holder, m, given))


def _count(holder: Value, m: Interpreter, given: Arguments) -> Value:
    items = m.items(holder)
    is_known = all(type(x) in (str, int) for x in (*items, given.get(0)))
    return items.count(given.get(0)) if is_known else UNKNOWN


def _shuffle(holder: ListValue | DictValue, m: Interpreter, given: Arguments) -> Value:
    """Any other method leaves some of the items, in some order."""
    containers.change(m, holder, lambda items: (Repeat((any_one(items),)),) if items else ())
    return ANYTHING


def _add_anywhere(holder: ListValue, name: str, m: Interpreter, given: Arguments) -> None:
    more = m.items(given.get(0)) if name == "extendleft" else (given.get(0),)
    containers.change(m, holder, lambda items: (Repeat((any_one(items + more),)),))


def _adding(items: Items, given: Arguments, holder: ListValue, m: Interpreter, name: str) -> None:
    if containers.add(m, holder, items, f"{name}: argument 1"):
        m.frame.accepted = list(given.positional)


def _insert(holder: ListValue, m: Interpreter, given: Arguments) -> None:
    at = given.get(0)
    _adding((given.get(1),), given, holder, m, "insert")

    def moved(items: Items) -> Items:
        if type(at) is int and (at == 0 or is_fixed(items)):
            return (*items[:-1][:at], items[-1], *items[:-1][at:])
        return (Repeat((any_one(items),)),)

    containers.change(m, holder, moved)


def _pop(holder: ListValue, m: Interpreter, given: Arguments) -> Value:
    key = given.get(0, default=-1)
    name = written(getattr(getattr(m.frame.node, "func", None), "value", m.frame.node))
    containers.need_item(m, holder, key, name)
    holder.is_drained |= bool(m.contents(holder))
    value = containers.item(m, holder, key)
    containers.delete(m, holder, key)
    m.frame.picks += 1
    return value


def _clear(holder: ListValue | DictValue, m: Interpreter, given: Arguments) -> None:
    m.write(holder, ITEMS, ())


def _copy(holder: ListValue | DictValue, m: Interpreter, given: Arguments) -> Value:
    return type(holder)(m.read(holder, ITEMS, ()))


def _part(at: int | None, holder: DictValue, m: Interpreter, given: Arguments) -> Value:
    pairs = dicts.pairs_of(m, holder)
    if not dicts.has_known_keys(pairs) and len(pairs) > 1 and not is_fixed(pairs):
        pairs = (Repeat((any_one(pairs),), UNKNOWN),)  # A later key may be an earlier one.
    view = ListValue(pairs if at is None else mapped(pairs, lambda pair: pair[at]))
    view.is_a_view = True
    return view


def _take(holder: DictValue, m: Interpreter, given: Arguments) -> Value:
    value = dicts.look_up(m, holder, given.get(0), given.get(1, default=MISSING))
    dicts.remove(m, holder, given.get(0))
    return value


def _set_default(holder: DictValue, m: Interpreter, given: Arguments) -> Value:
    value = dicts.look_up(m, holder, given.get(0), given.get(1))
    containers.store(m, holder, given.get(0), value, "setdefault: argument 2")
    return value


def update(holder: DictValue, m: Interpreter, given: Arguments) -> None:
    for source in given.positional[:1]:
        dicts.update(m, holder, source)
    dicts.update(m, holder, tuple(given.named.items()))
    if given.is_open:
        dicts.update(m, holder, ANYTHING)


_OF_LISTS: Final[dict[str, Method]] = {
    "append": lambda holder, m, given: _adding((given.get(0),), given, holder, m, "append"),
    "extend": lambda holder, m, given: _adding(m.items(given.get(0)), given, holder, m, "extend"),
    "insert": _insert,
    "pop": _pop,
    "popleft": lambda holder, m, given: _pop(holder, m, Arguments((0,))),
    "sort": _sort,
    "remove": _remove,
    "clear": _clear,
    "copy": _copy,
    "reverse": lambda holder, m, given: containers.change(m, holder, backwards),
}
_OF_DICTS: Final[dict[str, Method]] = {
    "keys": partial(_part, 0),
    "values": partial(_part, 1),
    "items": partial(_part, None),
    "get": lambda holder, m, given: dicts.look_up(m, holder, given.get(0), given.get(1)),
    "pop": _take,
    "setdefault": _set_default,
    "update": update,
    "clear": _clear,
    "copy": _copy,
}
