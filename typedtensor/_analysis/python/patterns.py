"""Whether a value fits a pattern of `match`, whose names then get its parts."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from ..running import classes
from ..values.conditions import Truth, all_of, any_of
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    Choice,
    Class,
    DictValue,
    Foreign,
    Instance,
    ListValue,
    Value,
    is_vague,
)
from . import dicts, truths

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def matches(m: Interpreter, pattern: ast.pattern, subject: Value) -> Truth:
    match pattern:
        case ast.MatchValue(value=given) | ast.MatchSingleton(value=given):
            value = m.evaluate(given) if isinstance(given, ast.expr) else given
            return m.facts.decide(truths.truth(m, truths.compare(m, ast.Eq, subject, value)))
        case ast.MatchOr():
            found: list[Truth] = []
            for option in pattern.patterns:
                found += [] if True in found else [matches(m, option, subject)]
            if any(not isinstance(truth, bool) for truth in found[:-1]):
                _forget(m, pattern)
            return any_of(found)
        case ast.MatchAs(name=name) | ast.MatchStar(name=name):
            if name:
                m.write(m.frame.scope, name, subject)
            inner = getattr(pattern, "pattern", None)
            return True if inner is None else matches(m, inner, subject)
        case ast.MatchClass():
            return _of_class(m, pattern, subject)
    if isinstance(pattern, ast.MatchSequence) and _is_a_sequence(subject):
        return _of_sequence(m, pattern, m.items(subject))
    if isinstance(pattern, ast.MatchMapping) and type(subject) is DictValue and not pattern.rest:
        keys = [m.evaluate(key) for key in pattern.keys]
        has = all_of(truths.truth(m, truths.compare(m, ast.In, key, subject)) for key in keys)
        parts = [dicts.look_up(m, subject, key) for key in keys]
        return has is not False and all_of([has, _all(m, pattern.patterns, parts)])
    _forget(m, pattern)
    may_be = is_vague(subject) or isinstance(subject, Choice | Instance)
    may_be |= isinstance(pattern, ast.MatchMapping) and type(subject) is DictValue
    return None if may_be else False


def _forget(m: Interpreter, pattern: ast.pattern) -> None:
    for part in ast.walk(pattern):
        if name := getattr(part, "name", None) or getattr(part, "rest", None):
            m.write(m.frame.scope, name, ANYTHING)


def _all(m: Interpreter, patterns: list[ast.pattern], parts: list[Value]) -> Truth:
    return all_of([matches(m, *pair) for pair in zip(patterns, parts, strict=True)])


def _is_a_sequence(value: Value) -> bool:
    is_a_record = type(value) is Instance and value.cls.is_named_tuple
    return is_a_record or isinstance(value, tuple | ListValue)


def _of_sequence(m: Interpreter, pattern: ast.MatchSequence, items: Value) -> Truth:
    if not is_fixed(items):
        _forget(m, pattern)
        return None
    parts, count = list(items), len(pattern.patterns)
    for at, part in enumerate(pattern.patterns):
        if isinstance(part, ast.MatchStar) and len(items) >= count - 1:
            stop = at + len(items) - count + 1
            parts[at:stop] = [ListValue(items[at:stop])]
    return len(parts) == count and _all(m, pattern.patterns, parts)


def _of_class(m: Interpreter, pattern: ast.MatchClass, subject: Value) -> Truth:
    cls = m.evaluate(pattern.cls)
    if (is_one := truths.is_instance(m, subject, cls)) is False:
        return False
    patterns = [*pattern.patterns, *pattern.kwd_patterns]
    parts = [ANYTHING] * len(patterns)
    if type(cls) is Foreign and cls.name.startswith("builtins.") and not pattern.kwd_patterns:
        parts = [subject] * len(patterns)
    elif type(cls) is Class and type(subject) is Instance:
        fields = [p.name for p, _, _ in classes.fields_of(m, cls)][: len(pattern.patterns)]
        if len(names := fields + pattern.kwd_attrs) == len(patterns):
            parts = [m.bound_attribute(subject, name) for name in names]
    return all_of([is_one, _all(m, patterns, parts)])
