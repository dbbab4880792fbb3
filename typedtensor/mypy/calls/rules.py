"""Passing a call's arguments to its rule, by the rule's own parameters and annotations."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from types import EllipsisType
from typing import Any, Final, get_args, get_origin, get_type_hints

from mypy.nodes import ARG_STAR, ARG_STAR2

from ..._shapes.dims import UNKNOWN, Polynomial
from ..._shapes.indexing import Span
from ..._shapes.spec import RULES, Spec
from ..values.static import ANY_AXES, ANY_TENSOR, NO_TAPE, Run, Static, joint_tape
from ..values.value import (
    ANYTHING,
    DTypeValue,
    Either,
    Many,
    Opaque,
    Value,
    is_dim,
    is_fixed,
    is_float,
    tensors_in,
)
from .call import Call
from .probing import Unfollowed, probe

_Kind: Final = inspect.Parameter
_STARRED: Final = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
_AXIS_NAMES: Final = frozenset({"axis", "axes", "first", "second", "start", "end"})
_ANY_AXIS: Final = Either((0, 1, 2, 3, 4, 5))


@dataclass(frozen=True)
class Parameter:
    """One of a rule's parameters, and the classes that its annotation admits at any depth."""

    name: str
    kind: object
    default: object
    classes: frozenset[object]
    takes_tuple_only: bool

    def admits(self, cls: type) -> bool:
        return not self.classes.isdisjoint((cls, object, Any))


def _classes(annotation: object) -> frozenset[object]:
    inner = get_args(annotation)
    return frozenset([get_origin(annotation) or annotation]).union(*map(_classes, inner))


@cache
def _hints(name: str) -> dict[str, Any]:
    rule = RULES[name]
    return get_type_hints(inspect.unwrap(rule.func if isinstance(rule, partial) else rule))


@cache
def parameters(name: str) -> tuple[Parameter, ...]:
    found = []
    for p in inspect.signature(RULES[name]).parameters.values():
        hint = _hints(name).get(p.name, Any)
        found.append(
            Parameter(p.name, p.kind, p.default, _classes(hint), get_origin(hint) is tuple)
        )
    return tuple(found)


def fallback(name: str, values: list[Value]) -> Value:
    """The answer when the rule cannot be asked, or has refused."""
    tapes = [x.tape for value in values for x in tensors_in(value)]
    tensor = Static(tape=joint_tape(tapes) if ANYTHING not in values and tapes else None)

    def like(hint: object) -> Value:
        if hint is Spec:
            return tensor
        if get_origin(hint) is not tuple or Spec not in _classes(hint):
            return ANYTHING  # It may be a tensor or a tuple, as attention's is.
        return (tensor, ...) if ... in get_args(hint) else tuple(map(like, get_args(hint)))

    return like(_hints(name).get("return"))


def bind(name: str, call: Call, *leading: Value) -> dict[str, Value]:
    """The values for the rule's parameters. `leading` come before the call's own arguments."""
    signature, declared = call.signature, parameters(name)
    names = signature.arg_names
    given = {p.name: value for p, value in zip(declared, leading, strict=False)}
    for position, p in enumerate(declared[len(leading) :]):
        if p.kind in _STARRED:
            kind = ARG_STAR if p.kind is _Kind.VAR_POSITIONAL else ARG_STAR2
            arguments = call.arguments[signature.arg_kinds.index(kind)]
            if kind is ARG_STAR:
                given[p.name] = tuple(argument.value for argument in arguments)
            else:
                given.update({f"**{argument.name}": argument.value for argument in arguments})
        elif p.name in names:
            for argument in call.arguments[names.index(p.name)]:
                given[p.name] = argument.value
        elif p.default is _Kind.empty:
            given[p.name] = call.arguments[position][0].value
    return given


def ask(name: str, given: dict[str, Value]) -> Value:
    """The rule's answer. It raises the rule's error, or `Unfollowed`."""
    return _answer(name, **given)


@lru_cache(maxsize=4096, typed=True)
def _answer(name: str, /, **given: Value) -> Value:
    for key, value in given.items():
        if type(value) is tuple and any(map(_is_counted, value)):
            return _extrapolated(name, given, key)
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    for p in parameters(name):
        if p.kind is _Kind.VAR_KEYWORD:
            if "**None" in given:
                raise Unfollowed
            extra = {key[2:]: value for key, value in given.items() if key.startswith("**")}
            keywords.update({key: _prepared(value, p) for key, value in extra.items()})
        elif p.kind is _Kind.VAR_POSITIONAL:
            positional += _prepared_tuple(given[p.name], p)
        else:
            optional = p.name == "dtype" and p.default is not _Kind.empty
            absent = p.name not in given or (optional and given[p.name] is None)
            if not absent and p.takes_tuple_only and given[p.name] is ANYTHING:
                given[p.name] = (Many(ANYTHING),)
            value = p.default if absent else _prepared(given[p.name], p)
            if p.kind is _Kind.KEYWORD_ONLY:
                keywords[p.name] = value
            else:
                positional.append(value)
    rule = RULES[name]
    if not keywords:
        return probe(rule, tuple(positional))

    def with_keywords(*values: Any) -> Any:
        count = len(values) - len(keywords)
        return rule(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    return probe(with_keywords, (*positional, *keywords.values()))


def _is_counted(item: Value) -> bool:
    return type(item) is Many and type(item.item) is Static and item.count is not UNKNOWN


def _extrapolated(name: str, given: dict[str, Value], key: str) -> Value:
    """The answer for `count` like tensors, from those for one and for two of them."""
    items = given[key]
    at = next(at for at, item in enumerate(items) if _is_counted(item))
    many = items[at]

    def answer(*instead: Value) -> Value:
        return _answer(name, **{**given, key: (*items[:at], *instead, *items[at + 1 :])})

    vague = answer(Many(many.item))
    if not isinstance(vague, Static):
        return vague
    one, two = answer(many.item), answer(many.item, many.item)
    shape = (
        a if a == b else a + (b - a) * (many.count - 1)
        for a, b in zip(one.shape, two.shape, strict=True)
    )
    return replace(one, shape=tuple(shape)) if len(one.shape) == len(two.shape) else vague


def _prepared(value: Value, p: Parameter) -> Value:
    """The value in a form that the parameter takes."""
    if isinstance(value, Static):
        if not p.admits(Spec):
            raise Unfollowed
        return value
    if p.name == "dtype":
        return value if isinstance(value, DTypeValue) else DTypeValue(None)
    if isinstance(value, tuple):
        if not p.admits(tuple):
            raise Unfollowed
        return _prepared_tuple(value, p)
    if isinstance(value, Either):
        return replace(value, options=tuple(_prepared(option, p) for option in value.options))
    if is_dim(value) and not isinstance(value, int):
        return value if p.admits(Polynomial) else _stand_in(p, 1)
    if value is ANYTHING and p.admits(Polynomial):
        return UNKNOWN
    if value is ANYTHING and p.admits(Spec):
        return ANY_TENSOR
    if isinstance(value, Opaque | DTypeValue):
        if object in p.classes:
            return None
        return _stand_in(p, 1.0 if is_float(value) else None)
    if value is None and not p.admits(type(None)):
        raise Unfollowed
    if isinstance(value, int | float | str):
        kinds = (bool, int, float) if isinstance(value, int) else (type(value),)
        if not any(map(p.admits, kinds)):
            raise Unfollowed  # mypy reports that itself.
    return value


def _stand_in(p: Parameter, number: float | None) -> Value:
    """What to pass for a value that is not known, where a few values show all that can happen."""
    if number is not None and p.admits(float) and not p.admits(Polynomial):
        return number
    if bool in p.classes:
        return Either((False, True))
    if p.name in _AXIS_NAMES and p.kind is not _Kind.VAR_POSITIONAL and number == 1:
        return _ANY_AXIS
    raise Unfollowed


def _prepared_tuple(items: tuple[Value, ...], p: Parameter) -> tuple[Value, ...]:
    return tuple(part for item in items for part in _prepared_items(item, p))


def _prepared_items(item: Value, p: Parameter) -> tuple[Value, ...]:
    if not isinstance(item, Many | Run):
        return (_prepared(item, p),)
    if isinstance(item, Many) and EllipsisType in p.classes and Span not in p.classes:
        return _prepared(item.item, p), ...
    if p.admits(Polynomial) and (p.kind is _Kind.VAR_POSITIONAL or isinstance(item, Run)):
        return (item if isinstance(item, Run) else ANY_AXES,)
    raise Unfollowed


def index_key(key: Value, is_tuple: bool, lists: list[bool]) -> tuple[Value, ...]:
    """A subscript as the rule of indexing takes it. `lists` marks the items that are lists."""
    items = key if is_tuple else (key,)
    if not is_fixed(items):
        raise Unfollowed
    return tuple(map(_index_item, items, lists or [False] * len(items)))


def _index_item(item: Value, is_list: bool) -> Value:
    if isinstance(item, tuple):
        if is_list and all(is_dim(x.item if isinstance(x, Many) else x) for x in item):
            return Static((len(item) if is_fixed(item) else UNKNOWN,), NO_TAPE, "i64")
        raise Unfollowed
    if isinstance(item, Static) and item.dtype is None:
        return Either((replace(item, dtype="i64"), replace(item, dtype="bool_")))
    if isinstance(item, Opaque | bool | float | str) or item == Either((False, True)):
        raise Unfollowed
    return item
