"""Passing a call's arguments to its rule, by the rule's own parameters and annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from operator import itemgetter
from types import EllipsisType
from typing import Any, Final, TypeAlias, get_args, get_origin, get_type_hints

from ..._shapes.dims import UNKNOWN, Polynomial
from ..._shapes.indexing import Span
from ..._shapes.spec import RULES, Spec
from ..values.objects import ANYTHING, DTypeValue, Opaque, Repeat, Value, is_dim, is_float, is_vague
from ..values.tensors import ANY_AXES, ANY_TENSOR, Run, Static, joint_tape
from .obligations import Outcome, Refused, tried
from .probing import Either, Unfollowed, probe

Picking: TypeAlias = tuple[tuple[str, ...], Callable[[tuple[Value, ...]], tuple[Value, ...]]]

_Kind: Final = inspect.Parameter
_AXIS_NAMES: Final = frozenset({"axis", "axes", "first", "second", "start", "end"})
_ANY_AXIS: Final = Either((0, 1, 2, 3, 4, 5))
_TENSOR_OR_PAIR: Final = Either((ANY_TENSOR, (ANY_TENSOR, ANY_TENSOR)))
_NONE: Final = slice(0)
"""`itemgetter` gives a tuple only for two or more."""
_CONSTANTS: Final = (int, float, str, Span, EllipsisType, type(None))


@dataclass(frozen=True)
class Parameter:
    """One of a rule's parameters, and the classes that its annotation admits at any depth."""

    name: str
    kind: object
    default: object
    classes: frozenset[object]
    takes_tuple_only: bool

    @cached_property
    def takes_one_tensor(self) -> bool:
        is_one = self.kind is not _Kind.VAR_POSITIONAL and not self.admits(tuple)
        return is_one and Spec in self.classes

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


def fallback(name: str, values: tuple[Value, ...] = ()) -> Value:
    """The answer when the rule cannot be asked, or has refused: all that its annotation says."""
    tapes = [x.tape for x in values if isinstance(x, Static)]
    is_known = tapes and not any(is_vague(x) or type(x) is tuple for x in values)
    tensor = Static(tape=joint_tape(tapes) if is_known else None)

    def like(hint: object) -> Value:
        if hint is Spec:
            return tensor
        if get_origin(hint) is not tuple or Spec not in _classes(hint):
            return ANYTHING  # It may be a tensor or a tuple, as attention's is.
        is_of_any_length = ... in get_args(hint)
        return (tensor, ...) if is_of_any_length else tuple(map(like, get_args(hint)))

    return like(_hints(name).get("return"))


def by_rule_names(
    name: str, leading: tuple[Value, ...], given: dict[str, Value], names: tuple[str, ...] = ()
) -> dict[str, Value]:
    """The values for the rule's parameters. `leading` come before the call's own arguments.

    `names` are the function's parameters, with "*" and "**" for those that take the rest.
    """
    keys, pick = _places(name, len(leading), tuple(given), names)
    return dict(zip(keys, pick((*leading, *given.values(), (), ANYTHING)), strict=False))


def picking(places: dict[str, Any]) -> Picking:
    """The names, and a function that gives their values first. Each has an index or a slice."""
    return tuple(places), itemgetter(*places.values(), _NONE, _NONE)


@lru_cache(maxsize=1024)
def _places(name: str, count: int, keys: tuple[str, ...], names: tuple[str, ...]) -> Picking:
    """Where each one is among `count` leading values, the given ones, `()` and `ANYTHING`."""
    declared, given = parameters(name), {key: count + at for at, key in enumerate(keys)}
    found = {p.name: at for at, p in enumerate(declared[:count])}
    for position, p in enumerate(declared[count:]):
        if p.kind is _Kind.VAR_POSITIONAL:
            found[p.name] = given.get("*", -2)
        elif p.kind is _Kind.VAR_KEYWORD:
            found.update({key: at for key, at in given.items() if key.startswith("**")})
        elif p.name in given:
            found[p.name] = given[p.name]
        elif p.default is _Kind.empty:
            found[p.name] = given.get(names[position], -1) if names[position:] else -1
    return picking(found)


def tensors_among(given: dict[str, Value]) -> list[Static]:
    """The arguments that are tensors, and those in an argument that is a tuple."""
    found: list[Static] = []
    for value in given.values():
        if type(value) is Static:
            found.append(value)
        elif type(value) is tuple:
            found += [x for x in value if type(x) is Static] if Static in map(type, value) else ()
    return found


def ask(name: str, given: dict[str, Value]) -> Value:
    """The rule's answer, or `None` if too little is known. It raises the rule's error."""
    outcome = _outcome(name, _kinds_of(tuple(given.values())), **given)
    if outcome.error is not None:
        optional = (p for p in parameters(name) if p.admits(type(None)) and p.name != "dtype")
        if not outcome.clashes and any(is_vague(given.get(p.name)) for p in optional):
            return None  # What is not known may be `None`, as if it were left out.
        items = (x for value in given.values() if type(value) is tuple for x in value)
        if not outcome.clashes and any(map(is_vague, items)):
            return None  # Or a pair, where it was taken for a number.
        raise Refused(outcome)
    return outcome.result


def _kinds_of(values: tuple[Value, ...]) -> tuple[object, ...]:
    """To a cache, `(1, 2)` would be `(True, 2.0)`."""
    kinds = tuple(map(type, values))
    return (kinds, *[_kinds_of(x) for x in values if type(x) is tuple]) if tuple in kinds else kinds


@lru_cache(maxsize=8192)
def _outcome(name: str, kinds: object, /, **given: Value) -> Outcome:
    try:
        return tried(partial(_answer, name, given))
    except (Unfollowed, TypeError, ValueError, AttributeError, AssertionError):
        return Outcome()  # The arguments are of kinds that the rule does not take; mypy says so.


def _answer(name: str, given: dict[str, Value]) -> Value:
    for key, value in given.items():
        if type(value) is tuple and any(map(_is_counted, value)):
            return _extrapolated(name, given, key)
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    for p in parameters(name):
        if p.kind is _Kind.VAR_KEYWORD:
            if "**" in given:
                raise Unfollowed
            extra = {key[2:]: value for key, value in given.items() if key.startswith("**")}
            keywords.update({key: _prepared(value, p) for key, value in extra.items()})
        elif p.kind is _Kind.VAR_POSITIONAL:
            positional += _prepared_tuple(given[p.name], p)
        else:
            optional = p.name == "dtype" and p.default is not _Kind.empty
            value = given.get(p.name)
            absent = p.name not in given or (optional and value is None)
            if p.takes_tuple_only and is_vague(value):
                value = (Repeat((ANYTHING,)),)
            value = p.default if absent else _prepared(value, p)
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
    is_repeat = type(item) is Repeat and item.count is not UNKNOWN
    return is_repeat and all(type(x) is Static for x in item.items)


def _extrapolated(name: str, given: dict[str, Value], key: str) -> Value:
    """The answer for `count` rounds of like tensors, from those for one and for two rounds."""
    items = given[key]
    at = next(at for at, item in enumerate(items) if _is_counted(item))
    run = items[at]

    def answer(*instead: Value) -> Value:
        return _answer(name, {**given, key: (*items[:at], *instead, *items[at + 1 :])})

    vague = answer(Repeat(run.items))
    if not isinstance(vague, Static) or any(isinstance(axis, Run) for axis in vague.shape):
        return vague
    one, two = answer(*run.items), answer(*run.items, *run.items)
    shape = (
        a if a == b else a + (b - a) * (run.count - 1)
        for a, b in zip(one.shape, two.shape, strict=True)
    )
    return replace(one, shape=tuple(shape)) if len(one.shape) == len(two.shape) else vague


def _prepared(value: Value, p: Parameter) -> Value:
    """The value in a form that the parameter takes."""
    if isinstance(value, Either):
        return value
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
    if is_dim(value) and not isinstance(value, int):
        return value if p.admits(Polynomial) else _stand_in(p, 1)
    if is_vague(value) and p.admits(Polynomial):
        may_be_several = p.admits(Spec) or (p.admits(tuple) and p.name in ("size", "output_size"))
        return UNKNOWN if may_be_several else value.size
    if is_vague(value) and p.admits(Spec):
        return _TENSOR_OR_PAIR if p.admits(tuple) else ANY_TENSOR
    if not isinstance(value, _CONSTANTS):
        if object in p.classes:
            return None
        is_flag = isinstance(value, Opaque) and value.kind == "bool"
        return _stand_in(
            p, 1.0 if is_float(value) else 1 if is_flag and bool not in p.classes else None
        )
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
    if p.name in ("padding_mode", "mode") and isinstance(p.default, str) and number is None:
        return p.default  # These say what fills the result, and not how large it is.
    raise Unfollowed


def _prepared_tuple(items: tuple[Value, ...], p: Parameter) -> tuple[Value, ...]:
    return tuple(part for item in items for part in _prepared_items(item, p))


def _prepared_items(item: Value, p: Parameter) -> tuple[Value, ...]:
    if not isinstance(item, Repeat | Run):
        return (_prepared(item, p),)
    if isinstance(item, Repeat) and EllipsisType in p.classes and Span not in p.classes:
        return *_prepared_tuple(item.items, p), ...
    if p.admits(Polynomial) and (p.kind is _Kind.VAR_POSITIONAL or isinstance(item, Run)):
        return (item if isinstance(item, Run) else ANY_AXES,)
    raise Unfollowed
