"""`assert_type`, for tensors and for whatever holds them."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN, differ
from ..hints.conforming import accepts, filled_in
from ..hints.generics import arguments_of
from ..hints.matching import Matcher
from ..hints.reading import Hint, Reader
from ..running.expressions import holds_ours
from ..showing import as_type
from ..syntax import written
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    Arguments,
    Instance,
    ListValue,
    Value,
    is_dim,
    is_vague,
    options,
    size_of,
)
from ..values.tensors import ANY_AXES, Run, Static
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter


class NotAsAsserted(Exception):
    pass


@native("typing.assert_type")
def assert_type(m: Interpreter, given: Arguments) -> Value:
    value, scope, node = given.get(0), m.frame.scope, m.frame.node
    if m.depth or not isinstance(node, ast.Call) or len(node.args) != 2:
        return value
    hint = filled_in(Reader(m, scope).read(given.get(1)), scope.variables or Matcher())
    if _is_ours(hint) or holds_ours(m, value):
        m.records.asserted.add(node)
        fits = all(_is_just(m, x, hint) for x in options(m.under_facts(m.resolved(value))))
        if not fits and not m.records.faults:  # After a mistake, sizes are unknown.
            found = as_type(value) or "Any"
            m.fail(NotAsAsserted(f'Expression is of type "{found}", not "{written(node.args[1])}"'))
    return value


def _is_ours(hint: Hint) -> bool:
    is_sized = hint.kind == "size" and hint.detail is not UNKNOWN
    return is_sized or hint.kind == "tensor" or any(map(_is_ours, hint.parts))


def _is_size(given: Value, asserted: Value) -> bool:
    """`Any` stands for any size."""
    if asserted is UNKNOWN or isinstance(given, Run) or isinstance(asserted, Run):
        return asserted in (UNKNOWN, given)
    return given is not UNKNOWN and not differ(given, asserted)


def _is_just(m: Interpreter, value: Value, hint: Hint) -> bool:
    if hint.kind == "union":
        return any(_is_just(m, value, part) for part in hint.parts)
    if hint.kind == "tensor" and type(value) is Static:
        x = hint.detail
        is_alike = len(x.shape) == len(value.shape) and all(map(_is_size, value.shape, x.shape))
        has_markers = x.tape in (None, value.tape) and x.dtype in (None, value.dtype)
        return (is_alike or ANY_AXES in x.shape) and has_markers
    if hint.kind == "size":
        return is_dim(value) and _is_size(value, hint.detail)
    if hint.kind == "tuple" and hint.detail is None:
        items = m.items(value) if isinstance(value, tuple | Instance) else None
        pairs = zip(items or (), hint.parts, strict=False)
        return (
            is_fixed(items)
            and len(items or ()) == len(hint.parts)
            and all(_is_just(m, *x) for x in pairs)
        )
    if hint.kind in ("tuple", "list") and isinstance(value, tuple | ListValue):
        return all(_is_just(m, any_one([item]), hint.parts[0]) for item in m.items(value))
    if hint.kind == "instance" and accepts(value, hint) and hint.detail in value.cls.mro:
        pairs = zip(arguments_of(m, value, hint.detail), hint.parts, strict=False)
        return all(_is_size(size_of(x), part.detail) for x, part in pairs if part.kind == "size")
    return accepts(value, hint) or (is_vague(value) and not _is_ours(hint))
